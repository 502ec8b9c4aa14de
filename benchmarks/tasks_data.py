"""The six tasks that `fit` is measured on, read from their publishers' files and shuffled by seed 0."""

import csv
import json
import random
from dataclasses import dataclass, field
from typing import Any

from benchmarks import tool_calls
from ensembles.evaluation.generated import generator_for
from ensembles.evaluation.published import DATA_SETS
from ensembles.rows.files import Row, rows_of
from ensembles.scoring.values import as_calls, canonical

FITTED, TRIED, REPORTED = 200, 72, 96
FIELDS = ("people", "date", "time", "first_name", "last_name")


@dataclass(frozen=True)
class Task:
    fitted: list[Row]
    reported: list[Row]
    arguments: dict[str, Any] = field(default_factory=dict)
    """For `Pedal`, and so for the baseline too."""
    scorer: Any = None
    max_tried: int = TRIED
    """The other fitted rows still serve as exemplars and neighbours."""
    nearest: bool = True
    """Not where each row has a tool of its own, so that near rows call other tools."""
    both_models: bool = False
    """Only where the second has been seen to add something."""


def divided(rows, reported=REPORTED):
    rows = list({row.key: row for row in rows}.values())
    random.Random(0).shuffle(rows)
    return rows[:FITTED], rows[FITTED : FITTED + reported]


def banking77(folder):
    with (folder / "banking77/train.csv").open(newline="", encoding="utf-8") as file:
        records = [{"question": record["text"], "answer": record["category"]} for record in csv.DictReader(file)]
    labels = random.Random(0).sample(sorted({record["answer"] for record in records}), 12)
    arguments = {"system": "Name the intent of the bank customer's message.", "json_schema": {"enum": sorted(labels)}}
    return Task(*divided(rows_of(record for record in records if record["answer"] in labels)), arguments, "exact")


def restaurant8k(folder, reported=REPORTED):
    def row(record):
        text, answer = record["userInput"].get("text", ""), dict.fromkeys(FIELDS)
        for label in record.get("labels", ()):
            answer[label["slot"]] = text[label["valueSpan"].get("startIndex", 0) : label["valueSpan"]["endIndex"]]
        return {"question": text, "answer": answer}

    records = map(row, json.loads((folder / "restaurant8k/train_2.json").read_bytes()))
    properties = {name: {"type": ["string", "null"]} for name in FIELDS}
    arguments = {
        "system": "Copy the booking's details from the guest's message. Use null for any that it does not give.",
        "json_schema": {"type": "object", "properties": properties, "required": list(FIELDS)},
        "max_tokens": 96,
    }
    rows = rows_of(record for record in records if record["question"].strip())
    return Task(*divided(rows, reported), arguments, lambda output, expected: canonical(output) == canonical(expected))


def xquad(folder):
    articles = json.loads((folder / "xquad/xquad.en.json").read_bytes())["data"]
    passages = [passage for article in articles for passage in article["paragraphs"]]
    random.Random(0).shuffle(passages)
    fitted, reported = [], []
    for passage in passages:
        asked = [{"question": qa["question"], "answer": qa["answers"][0]["text"]} for qa in passage["qas"]]
        rows = [Row(one["question"], one["answer"], one["answer"], {"context": passage["context"]}) for one in asked]
        if not reported and len(fitted) + len(rows) <= FITTED:
            fitted += rows
        elif len({row.key for row in reported}) < REPORTED:
            reported += rows
    arguments = {
        "system": "Answer with the few words of the passage that answer the question, and nothing else.",
        "prompt": "{context}\n\nQuestion: {question}",
        "n_shots": 2,
        "max_tokens": 32,
    }
    return Task(fitted, reported, arguments, "f1")


def bfcl(folder):
    """A row's answer is the first of the accepted calls, and any of them is right."""
    records, truths = (tool_calls.read_lines(folder / f"bfcl/BFCL_v4_simple_python{x}.json") for x in ("", ".answers"))
    rows, sources = [], {}
    for record, truth in zip(records, truths, strict=True):
        [(name, accepted)] = truth["ground_truth"][0].items()
        answer = {"name": name, "arguments": first_accepted(accepted)}
        question, tools = record["question"][0][-1]["content"], tool_calls.tools_of(record)
        rows.append(Row(question, answer, json.dumps(answer), tools=tools))
        sources[id(answer)] = record, truth["ground_truth"]

    def scorer(output, expected):
        return tool_calls.is_right(as_calls(output), *sources[id(expected)])

    return Task(
        *divided(rows), {"tool_choice": "any", "parallel_tool_calls": False, "max_tokens": 160}, scorer, nearest=False
    )


def first_accepted(value):
    if isinstance(value, dict):
        chosen = {key: options[0] for key, options in value.items() if options and options[0] != ""}
        return {key: first_accepted(option) for key, option in chosen.items()}
    return list(map(first_accepted, value)) if isinstance(value, list) else value


def addition(folder):
    rng, generate = random.Random(0), generator_for("add-6")
    rows = [generate(rng) for _ in range(350)]
    arguments = {"system": "Reply with the number and nothing else.", "max_tokens": 32}
    return Task(*divided(rows), arguments, "number", both_models=True)


def svamp(folder):
    rows = DATA_SETS["svamp"].from_file(folder / "svamp/SVAMP.json")
    arguments = {"system": "Reply with one equation and its result, and nothing else.", "max_tokens": 96}
    return Task(*divided(rows), arguments, "number")


TASKS = {task.__name__: task for task in (banking77, restaurant8k, xquad, bfcl, addition, svamp)}
