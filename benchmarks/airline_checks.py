"""How often GPT-4o's own steps in tau-bench's airline conversations are doubted, and how often a planted slip is.

python -m benchmarks.airline_checks FOLDER [--tasks report]

Two functions replay each logged step, so they agree, and only the checks can lower the confidence. No model runs.
"""

import argparse
import copy
import json
import random
import string
import time
from pathlib import Path
from statistics import median

from benchmarks.airline import conversations_of, toolbox
from ensembles import Pedal
from ensembles.scoring import intervals


def decided(before, reply, tools):
    return Pedal([lambda messages, tools: reply, lambda messages, tools: copy.deepcopy(reply)]).ask(before, tools)


def fields(value):
    for key, part in value.items() if isinstance(value, dict) else enumerate(value):
        yield from fields(part) if isinstance(part, dict | list) else [(value, key)]


def slips(call, shuffler):
    """A copy of the call for each id, with one character changed, and for each amount, multiplied by ten."""
    for place in range(len(list(fields(call["arguments"])))):
        changed = copy.deepcopy(call)
        owner, key = list(fields(changed["arguments"]))[place]
        value = owner[key]
        if key == "amount":
            owner[key] = value * 10
            yield "amounts times ten", changed
        elif str(key).endswith(("_id", "flight_number")):
            at = shuffler.choice([at for at, character in enumerate(value) if character.isalnum()])
            kind = next(
                one for one in (string.digits, string.ascii_uppercase, string.ascii_lowercase) if value[at] in one
            )
            owner[key] = value[:at] + shuffler.choice(kind.replace(value[at], "")) + value[at + 1 :]
            yield "changed ids", changed


def steps(conversations):
    """The messages before each call, and before each text that follows a result, with what GPT-4o said."""
    for messages in conversations:
        for at, turn in enumerate(messages):
            for call in turn.get("tool_calls") or ():
                function = call["function"]
                yield messages[:at], {"name": function["name"], "arguments": json.loads(function["arguments"])}
            if turn["role"] == "assistant" and not turn.get("tool_calls") and messages[at - 1]["role"] == "tool":
                yield messages[:at], turn["content"]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--tasks", default="report", choices=["tune", "report"])
    arguments = parser.parse_args()
    tools, shuffler = toolbox(arguments.folder), random.Random(0)
    doubted, seconds = {}, []
    for before, reply in steps(conversations_of(arguments.folder, arguments.tasks)):
        started = time.process_time()
        confidence = decided(before, reply, tools).confidence
        is_call = isinstance(reply, dict)
        seconds += [time.process_time() - started] if is_call and len(before) >= 30 else []
        doubted.setdefault(f"{'calls' if is_call else 'replies after a result'} below 0.8", []).append(confidence < 0.8)
        for kind, slip in slips(reply, shuffler) if is_call else ():
            doubted.setdefault(f"{kind} at 0.5 or below", []).append(decided(before, slip, tools).confidence <= 0.5)
    for before, reply in steps(conversations_of(arguments.folder, arguments.tasks, solved=False)):
        if isinstance(reply, dict):
            doubted.setdefault("calls of unsolved conversations below 0.8", []).append(
                decided(before, reply, tools).confidence < 0.8
            )
    for kind, own in doubted.items():
        print(f"{kind}: {sum(own)} of {len(own)}, {intervals.accuracy(own).show()}")
    print(f"a decision after 30 messages or more: {1000 * median(seconds):.1f} ms, at most {1000 * max(seconds):.1f}")


if __name__ == "__main__":
    main()
