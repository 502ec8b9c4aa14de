"""Steps of tau-bench's airline conversations: does the model name the tool that GPT-4o called there?

python -m benchmarks.airline FOLDER REPLIES [--mcp FOLDER] [--tasks report] [--sides default all] [--seconds N]

FOLDER holds `conversations.jsonl` and `tools.json`. With `--mcp`, the `.snap` files of github/github-mcp-server fill
the toolbox up to 100. The model is asked for up to `--seconds`, and each reply is saved in the file REPLIES.
"""

import argparse
import contextlib
import json
import random
import time
from pathlib import Path
from statistics import fmean

from benchmarks.recorded import Naming, NotRecordedError, Recorded
from benchmarks.tool_calls import read_lines
from ensembles import Pedal, PToco
from ensembles.backends.calls import Completion, together
from ensembles.backends.local import Local
from ensembles.members import FakeMember
from ensembles.reply import Usage
from ensembles.scoring import intervals

MAX_TOKENS = 100
FIRST_MESSAGES = 12
ABREAST = 8  # conversations, each walked in order so that its prefix stays cached
SIDES = {"default": None, "all": False, "shortlist": True}


def conversations_of(folder, tasks, *, solved=True):
    """Rules were chosen on the tasks with odd numbers, and the even ones are reported."""
    rows = [row for row in read_lines(folder / "conversations.jsonl") if row["solved"] == solved]
    rows = [row["messages"] for row in rows if int(row["task"].split("_")[1]) % 2 == (tasks == "tune")]
    random.Random(0).shuffle(rows)
    return rows


def toolbox(folder, mcp=None):
    tools = json.loads((folder / "tools.json").read_text())
    if mcp:
        listed = [json.loads(path.read_text()) for path in sorted(mcp.glob("*.snap"))]
        for one in random.Random(0).sample(listed, 100 - len(tools)):
            function = {"name": one["name"], "description": one["description"], "parameters": one["inputSchema"]}
            tools.append({"type": "function", "function": function})
    return sorted(tools, key=lambda tool: tool["function"]["name"])


def steps_of(messages, first=FIRST_MESSAGES):
    """Each early step that has a call, as the messages before it and the name that was called."""
    early = enumerate(messages[:first])
    return [(messages[:at], turn["tool_calls"][0]["function"]["name"]) for at, turn in early if turn.get("tool_calls")]


def record(pedal, conversations, tools):
    def walk(messages):
        for before, _ in steps_of(messages):
            with contextlib.suppress(RuntimeError):
                yield from pedal.steps(before, {}, {"tools": tools})

    with contextlib.suppress(NotRecordedError):
        for start in range(0, len(conversations), ABREAST):
            pedal.run(together(list(map(walk, conversations[start : start + ABREAST]))))


def replay(pedal, model, steps, tools):
    """For each step that is recorded, whether the first call names the logged tool, and the seconds that it took."""
    results = {}
    for place, (before, name) in enumerate(steps):
        model.used = []
        try:
            calls = pedal.ask(before, tools).tool_calls
        except NotRecordedError:
            continue
        except RuntimeError:  # the model's own failure
            calls = []
        results[place] = (bool(calls) and calls[0].name == name, sum(record["seconds"] for record in model.used))
    return results


class Listener(Local):
    """A local model that only notes what it is asked."""

    def __init__(self):
        super().__init__(PToco([FakeMember("No.", window=2**15)]))
        self.asked = []

    def ask(self, calls, context):
        self.asked += [(call.prompt, call.options.get("tools", ())) for call in calls]
        return [Completion("No.", Usage()) for _ in calls]


def without_a_model(conversations, tools):
    """On every step that has a call: how often the default shows all tools, and how often the logged one."""
    model, same, kept, lengths = Listener(), [], [], []
    pedal, alone = Pedal(model), Pedal(model, shortlist=False)
    for before, name in (step for messages in conversations for step in steps_of(messages, len(messages))):
        model.asked.clear()
        pedal.ask(before, tools), alone.ask(before, tools)
        shown = [tool["function"]["name"] for tool in model.asked[0][1]]
        same.append(model.asked[:-1] == model.asked[-1:])
        kept.append(name in shown)
        lengths.append(len(shown))
    print(f"of {len(same)} steps, {sum(same)} have the same prompt, and {sum(kept)} show the logged tool")
    print(f"  among {fmean(lengths):.1f} of {len(tools)} tools")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("replies", type=Path)
    parser.add_argument("--mcp", type=Path)
    parser.add_argument("--model", default="ibm-granite/granite-4.0-350m")
    parser.add_argument("--tasks", default="report", choices=["tune", "report"])
    parser.add_argument("--sides", nargs="+", default=["default", "all"], choices=SIDES)
    parser.add_argument("--conversations", type=int)
    parser.add_argument("--lists", action="store_true", help="only compare the lists of tools, with no language model")
    parser.add_argument("--seconds", type=float, default=float("inf"))
    arguments = parser.parse_args()
    saved = arguments.model, arguments.replies, time.monotonic() + arguments.seconds
    model = Recorded(*saved, MAX_TOKENS) if arguments.mcp else Naming(*saved)  # arguments can widen a shortlist
    conversations = conversations_of(arguments.folder, arguments.tasks)[: arguments.conversations]
    tools = toolbox(arguments.folder, arguments.mcp)
    if arguments.lists:
        without_a_model(conversations, tools)
        return
    pedals = {side: Pedal(model, shortlist=SIDES[side]) for side in arguments.sides}
    for pedal in pedals.values():
        record(pedal, conversations, tools)
    model.deadline, steps = 0, [step for messages in conversations for step in steps_of(messages)]
    results = {side: replay(pedal, model, steps, tools) for side, pedal in pedals.items()}
    first = results[arguments.sides[0]]
    for side, own in results.items():
        if own:
            hits, seconds = zip(*own.values(), strict=True)
            print(f"{side}, {len(tools)} tools: {sum(hits)} of {len(own)}; {fmean(seconds):.1f} processor seconds")
        if own is not first and (shared := sorted(own.keys() & first.keys())):
            ours, theirs = ([one[at][0] for at in shared] for one in (first, own))
            lead = intervals.difference(ours, theirs).show("+")
            print(f"  {arguments.sides[0]} has {sum(ours)} to {sum(theirs)} of {len(shared)}, a lead of {lead}")


if __name__ == "__main__":
    main()
