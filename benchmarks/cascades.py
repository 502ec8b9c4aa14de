"""Cascades and second opinions, on the recorded replies of large models.

python -m benchmarks.cascades DATA [TASK ...]
python -m benchmarks.cascades DATA --local JOURNAL

DATA holds replies/*.jsonl. A chat model replays them, so the library sees only their text, calls and tokens. Grades are
the data's own `right` and `final`. The reading of answers was settled on the even rows, and the odd ones are reported.
With --local, two small models escalate to a larger one on svamp/SVAMP.json.
"""

import argparse
import ast
import contextlib
import itertools
import json
import logging
import random
import re
import tempfile
import time
import warnings
from functools import cache, partial
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.utils.function_calling import convert_to_openai_tool

from ensembles import Pedal
from ensembles.backends.kinds import backends_of
from ensembles.evaluation import fits
from ensembles.fitting.journal import journal_at
from ensembles.rows.files import Row

TASKS = ("gsm8k", "mmlu_pro", "math_l5", "bfcl", "crux", "nq")
ROWS, SEEDS, MAX_LOSS = 300, 20, 0.01
PAIR = ["HuggingFaceTB/SmolLM2-360M-Instruct", "ibm-granite/granite-4.0-350m"]
OLMO = "allenai/OLMo-2-0425-1B-Instruct"
_TYPES = {"dict": "object", "float": "number", "tuple": "array"}


class Replay(BaseChatModel):
    model_name: str
    replies: Any = None

    @property
    def _llm_type(self):
        return "replay"

    def bind_tools(self, tools, **options):
        return self.bind(tools=list(map(convert_to_openai_tool, tools)), **options)

    def _generate(self, messages, stop=None, run_manager=None, tools=(), **options):
        reply = self.replies("".join(messages[-1].text.split()), tuple(tool["function"]["name"] for tool in tools))
        tokens = {kind: reply.get(kind, 0) for kind in ("input_tokens", "output_tokens")}
        calls = [{"name": _name(c["name"]), "args": c["arguments"], "id": "1"} for c in reply.get("tool_calls") or ()]
        usage = {**tokens, "total_tokens": sum(tokens.values())}
        message = AIMessage("" if calls else reply.get("text") or "", tool_calls=calls, usage_metadata=usage)
        return ChatResult(generations=[ChatGeneration(message=message)])


def _name(name):
    return name.replace(".", "_")


def _schema(part):
    """BFCL's schemas, in JSON Schema's words."""
    if not isinstance(part, dict):
        return part
    part = {key: _schema(value) for key, value in part.items() if (key, value) != ("type", "any")}
    return part | {"type": _TYPES.get(part["type"], part["type"])} if isinstance(part.get("type"), str) else part


def _accepts(output, expected):
    """BFCL's labels list the values that each argument may have, with "" if it may be left out."""
    wanted = [(re.sub(r"_\d+$", "", _name(name)), fields) for name, fields in expected["calls"].items()]
    calls = output if isinstance(output, list) else [output]
    calls = [call for call in calls if isinstance(call, dict) and "arguments" in call]

    def spelt(value):
        return "".join(filter(str.isalnum, json.dumps(value).lower().replace(".0", "")))

    def matches(call, name, fields):
        given = dict.fromkeys(fields, "") | call["arguments"]
        return call["name"] == name and all(spelt(v) in map(spelt, fields.get(k, ())) for k, v in given.items())

    return len(calls) == len(wanted) and all(any(matches(call, *one) for call in calls) for one in wanted)


class Task:
    def __init__(self, data, name):
        self.name, self.prices = name, json.loads((data / "replies/prices.json").read_text())
        rows = list(map(json.loads, (data / f"replies/{name}.jsonl").read_text().splitlines()))
        known = {}
        for place, row in enumerate(rows):
            row["is_reported"] = place % 2 == 1
            row["tools"] = [_schema(tool) | {"name": _name(tool["name"])} for tool in row.get("tools", ())]
            known.setdefault(("".join(row["question"].split()), tuple(tool["name"] for tool in row["tools"])), row)
        self.names = list(rows[0]["replies"])
        self.rows = [row for row in known.values() if len(row["replies"]) == len(self.names)]
        self.reported = [row for row in self.rows if row["is_reported"]]
        self.dear = "gpt-4" if name == "nq" else self.names[-1]
        self.cheap = [model for model in self.names if model != self.dear]
        replays = [
            Replay(model_name=model, replies=partial(lambda m, *asked: known[asked]["replies"][m], model))
            for model in self.names
        ]
        self.models = dict(zip(self.names, backends_of(replays), strict=True))  # once, so that a journal knows them

    def pedal(self, names, **options):
        return Pedal([self.models[name] for name in names], prices=self.prices, **options)

    def ask(self, pedal, journal):
        pedal.dispatch = journal.ask
        asked = [{"question": row["question"].strip(), "tools": row["tools"] or None} for row in self.reported]
        return pedal.ask_many(asked, return_exceptions=True)

    def labelled(self, row):
        if self.name != "bfcl":
            return Row(row["question"].strip(), row["answer"], row["answer"])
        return {"question": row["question"], "tools": row["tools"], "answer": {"calls": row["answer"] or {}}}

    def cost(self, row, model):
        reply, price = row["replies"][model], self.prices[model]
        return (reply["input_tokens"] * price["input"] + reply["output_tokens"] * price["output"]) / 1e6

    def is_right(self, row, decision):
        """The source's grade of the reply that was given."""
        if isinstance(decision, Exception):
            return False
        made = [(call.name, call.arguments) for call in decision.tool_calls]
        for reply in reversed(row["replies"].values()):
            calls = [(_name(call["name"]), call["arguments"]) for call in reply.get("tool_calls") or ()]
            if calls == made and (made or (reply.get("text") or "").strip().startswith(decision.text)):
                return reply["right"]
        raise LookupError(f"No model gave {decision.text!r}.")


def _value(final):
    """`final` is text as the source cut it out, so that 7.00 and 7, or 'a' and a, are different ones."""
    with contextlib.suppress(ValueError):
        return float(str(final).replace(",", "").lstrip("$"))
    with contextlib.suppress(ValueError, SyntaxError, TypeError), warnings.catch_warnings(action="ignore"):
        value = ast.literal_eval(str(final))
        return value if not isinstance(value, str) else _value(value) if value != final else value
    return final


def pairs(task, journal):
    """How often two models' replies are taken for the same answer."""
    agreed, seconds = {"same": [], "respelt": [], "other": []}, 0.0
    for names in itertools.combinations(task.names, 2):
        pedal = task.pedal(names, min_confidence=1, decline_with="?")
        start = time.process_time()
        decisions = task.ask(pedal, journal)
        seconds += time.process_time() - start
        for row, decision in zip(task.reported, decisions, strict=True):
            one, other = (row["replies"][name] for name in names)
            if None not in (one["final"], other["final"]):
                is_respelt = _value(one["final"]) == _value(other["final"]) or (one["right"] and other["right"])
                kind = "same" if one["final"] == other["final"] else "respelt" if is_respelt else "other"
                agreed[kind].append(decision.decided_by != "declined")
    shown = "; ".join(f"{kind} {sum(hits)} of {len(hits)} ({fmean(hits or [0]):.2%})" for kind, hits in agreed.items())
    print(f"  pairs that agree, by their final: {shown}")
    print(f"  {1000 * seconds / len(task.reported) / (len(task.names) * len(task.cheap) / 2):.1f} ms a question")


def prose(task):
    """Replies in sentences agree by their words, and by entailment too. Unlike grades show a false agreement."""
    names = "gpt-4", "chatgpt-3.5"
    for checker in (False, None):
        pedal = task.pedal(names, min_confidence=1, decline_with="?", checker=checker)
        decisions = zip(task.reported, pedal.ask_many(row["question"] for row in task.reported), strict=True)
        grades = [{row["replies"][name]["right"] for name in names} for row, one in decisions if one.text != "?"]
        print(f"  checker={checker}: {len(grades)} pairs agree, and {sum(len(g) > 1 for g in grades)} differ in grade")


def second_opinions(task, journal):
    """The dear model answers, under the two others that are most often right on the even rows, and the two cheapest."""
    even = [row for row in task.rows if not row["is_reported"]]
    bills = {model: sum(task.cost(row, model) for row in task.reported) for model in task.names if task.name != "nq"}
    best = sorted(task.cheap, key=lambda model: -sum(row["replies"][model]["right"] for row in even))
    for kind, names in {"most accurate": best, "cheapest": sorted(task.cheap, key=bills.get) if bills else []}.items():
        if not names:
            continue
        pedal = task.pedal([task.dear], second_opinions=[task.models[name] for name in names[:2]], checker=False)
        graded = [
            (decision.confidence, row["replies"][task.dear]["right"])
            for row, decision in zip(task.reported, task.ask(pedal, journal), strict=True)
            if not isinstance(decision, Exception)
        ]
        right, wrong = ([confidence for confidence, hit in graded if hit == wanted] for wanted in (True, False))
        auroc = fmean((one > other) + (one == other) / 2 for one in right for other in wrong)
        added = f", for {sum(map(bills.get, names[:2])) / bills[task.dear]:.0%} more" if bills else ""
        print(f"  the two {kind} as second opinions: AUROC {auroc:.3f} on {len(wrong)} wrong answers{added}")


def cascades(task, journal, path, seeds):
    """Each seed fits on rows of either half, and is scored on the reported rows that it did not see."""
    pedal, fitted, lines = task.pedal(task.cheap, escalate_to=task.models[task.dear]), {}, []
    decisions = cache(lambda tiers: task.ask(fitted[tiers], journal))
    for seed in range(seeds):
        seen = random.Random(seed).sample(task.rows, ROWS)
        scorer = _accepts if task.name == "bfcl" else None
        one = pedal.fit(list(map(task.labelled, seen)), scorer, max_loss=MAX_LOSS, journal=path)
        fitted[one.cascade.tiers], ids = one, set(map(id, seen))
        fresh = [
            pair for pair in zip(task.reported, decisions(one.cascade.tiers), strict=True) if id(pair[0]) not in ids
        ]
        best = max(task.cheap, key=lambda model: sum(row["replies"][model]["right"] for row in seen))
        right = {model: fmean(row["replies"][model]["right"] for row, _ in fresh) for model in (task.dear, best)}
        dear = sum(task.cost(row, task.dear) for row, _ in fresh)
        bill = sum(sum(task.cost(row, call.model) for call in getattr(made, "calls", ())) for row, made in fresh) / dear
        alone, gap = sum(task.cost(row, best) for row, _ in fresh) / dear, right[task.dear] - right[best]
        mixed = gap * (1 - min(1, max(0, (bill - alone) / (1 - alone))))
        loss = right[task.dear] - fmean(task.is_right(*pair) for pair in fresh)
        lines.append((100 * loss, bill, 100 * gap, alone, 100 * mixed, 100 * one.report["loss"]["value"]))
    loss, bill, gap, alone, mixed, said = map(fmean, zip(*lines, strict=True))
    losses = [line[0] for line in lines]
    print(f"  cascade: loses {loss:.2f} (sd {stdev(losses):.2f}, worst {max(losses):.2f}) at {bill:.1%} of the bill")
    print(f"  its reports said {said:.2f}; best cheap model loses {gap:.2f} at {alone:.1%}; a random mix {mixed:.2f}")


def search(task, path):
    """With every call in the journal, a fit is all search."""
    pedal = task.pedal(task.cheap, escalate_to=task.models[task.dear])
    fit = partial(pedal.fit, list(map(task.labelled, task.rows[:1000])), max_loss=MAX_LOSS, journal=path)
    fit()
    start = time.process_time()
    fit()
    print(f"  a fit of {len(task.names)} models on 1,000 recorded rows: {time.process_time() - start:.1f} s")


def local(data, journal):
    problems = random.Random(0).sample(json.loads((data / "svamp/SVAMP.json").read_text()), 103)
    rows = [{"question": f"{one['Body']} {one['Question']}", "answer": f"{one['Answer']:g}"} for one in problems]
    options = {"system": "Answer with the number alone.", "n_prompts": 1, "max_tokens": 6}
    with Pedal(PAIR, rows[:3], escalate_to=OLMO, **options) as pedal:
        report = pedal.fit(rows[3:], max_loss=MAX_LOSS, journal=journal).report
    print(report["verdict"], *fits.remarks(report), *fits.tables(report)[0].rows, sep="\n")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("tasks", nargs="*", default=TASKS)
    parser.add_argument("--seeds", type=int, default=SEEDS)
    parser.add_argument("--local", type=Path, metavar="JOURNAL")
    arguments = parser.parse_args()
    logging.getLogger("ensembles").setLevel(logging.ERROR)
    if arguments.local:
        local(arguments.data, arguments.local)
    for task in () if arguments.local else (Task(arguments.data, name) for name in arguments.tasks):
        print(f"{task.name}: {len(task.reported)} rows reported", flush=True)
        with tempfile.TemporaryDirectory() as folder, journal_at(None) as calls:
            if task.name not in ("bfcl", "nq"):
                pairs(task, calls)
            second_opinions(task, calls)
            if task.name == "nq":
                prose(task)
            else:
                cascades(task, calls, Path(folder, "fit.jsonl"), arguments.seeds)
            if task.name == "gsm8k":
                search(task, Path(folder, "fit.jsonl"))
