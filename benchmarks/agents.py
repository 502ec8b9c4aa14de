"""Shortlists of tools against the same model shown all of them, and against its nearest one and four.

python -m benchmarks.agents {weights,toolboxes,single,mcp} FOLDER REPLIES [--seconds N] [--boxes 30 100]

weights    fits the shipped weights, on toolboxes that are never reported
toolboxes  the figures for boxes of 30 and of 100 tools
single     checks that a request with one tool gets the very call that the model alone would; it needs no model
mcp        runs agents over an MCP server's tools

FOLDER holds BFCL's v4 files, or for `mcp` the `.snap` files of github/github-mcp-server. The model is asked for up to
`--seconds`, and each reply is saved in the file REPLIES. The figures come from the replies that are there.
"""

import argparse
import contextlib
import time
from pathlib import Path
from statistics import fmean

import numpy as np
from sklearn.metrics import roc_auc_score

from benchmarks.recorded import BATCH, NotRecordedError, Recorded
from benchmarks.tool_calls import read_lines, tools_of
from benchmarks.toolboxes import requests_of, text_of
from ensembles import Pedal, PToco
from ensembles.backends.calls import completed, together
from ensembles.deciding.combiners.logit import Choice, Table
from ensembles.deciding.panel import Panel
from ensembles.deciding.poll import Poll
from ensembles.deciding.tools.ranking import similarities
from ensembles.deciding.voters.generate import Generate
from ensembles.deciding.voters.tools import Shortlist
from ensembles.members import FakeMember
from ensembles.scoring import intervals

MAX_TOKENS = 100
SIDES = {"shortlist": None, "all": None, "nearest one": 1, "nearest four": 4}


class Bench:
    def __init__(self, model):
        self.model, self.pedal = model, Pedal(model)
        self.panel = Panel(self.pedal.models, self.pedal.layout, self.pedal.options)

    def poll(self, request, tools):
        return Poll(self.pedal.layout.question(request.messages, {}, {"tools": tools}), self.panel)

    def answer(self, side, request):
        """The calls, and the confidence in them. A baseline's is the probability of its least likely token."""
        if side == "shortlist":
            decision = yield from self.pedal.steps(request.messages, {}, {"tools": request.tools})
            return decision.tool_calls, decision.confidence
        tools = request.tools
        if SIDES[side]:
            functions = [tool["function"] for tool in tools]
            [cosines] = yield from similarities([text_of(request.row)], functions, self.panel.tool_embedders[0])
            tools = [tools[index] for index in np.argsort(-cosines, kind="stable")[: SIDES[side]]]
        [result] = yield [Generate((0,)).call(self.poll(request, tools), [])]
        return completed(result).tool_calls, np.exp(min(result.logprobs))

    def collect(self, steps_of, requests):
        with contextlib.suppress(NotRecordedError):
            for start in range(0, len(requests), BATCH):
                self.pedal.run(together(list(map(steps_of, requests[start : start + BATCH])), return_exceptions=True))

    def replay(self, steps):
        """What the steps return and the seconds that their calls took, or None if a reply is missing."""
        self.model.used = []
        try:
            outcome = self.pedal.run(steps)
        except NotRecordedError:
            return None
        except RuntimeError:  # the model's own failure, such as a call that was cut off
            outcome = [], 0.0
        return outcome, sum(record["seconds"] for record in self.model.used)


def toolboxes(bench, requests, sides):
    boxes = {}
    for request in requests:
        boxes.setdefault(id(request.tools), []).append(request)
    for box in boxes.values():
        for side in sides:
            bench.collect(lambda request, side=side: bench.answer(side, request), box)
    bench.model.deadline, results = 0, {side: {} for side in SIDES}
    for side, own in results.items():
        for place, request in enumerate(requests):
            if replayed := bench.replay(bench.answer(side, request)):
                (calls, confidence), seconds = replayed
                own[place] = {"right": request.is_met_by(calls), "calls": bool(calls), "confidence": confidence}
                own[place] |= {"seconds": seconds, "has tool": request.truth is not None}
    for side, own in results.items():
        if own:
            print(f"{side}: {summary(list(own.values()))}")
            compare(results["shortlist"], own)


def summary(rows):
    with_tool = [row["right"] for row in rows if row["has tool"]]
    without = [row["right"] for row in rows if not row["has tool"]]
    calls = [row for row in rows if row["calls"]]
    auroc = roc_auc_score([row["right"] for row in calls], [row["confidence"] for row in calls])
    return (
        f"{sum(with_tool) + sum(without)} of {len(rows)} right; with a tool {sum(with_tool)} of {len(with_tool)}; "
        f"with none {sum(without)} of {len(without)}; AUROC {auroc:.2f} over {len(calls)} calls; "
        f"{fmean(row['seconds'] for row in rows):.1f} processor seconds"
    )


def compare(ours, theirs):
    shared = sorted(ours.keys() & theirs.keys())
    if ours is theirs:
        sure = [row["right"] for row in ours.values() if row["calls"] and row["confidence"] >= 0.8]
        print(f"  calls with a confidence of 0.8 or more: {sum(sure)} of {len(sure)} right")
    elif shared:
        lead = intervals.difference([ours[at]["right"] for at in shared], [theirs[at]["right"] for at in shared])
        print(f"  the shortlist's lead on {len(shared)} requests: {lead.show('+')}")


class _Listed(Shortlist):
    """The weights decide whether to ask without tools, so fitting them must not depend on that."""

    def _is_unconvincing(self, poll, ranking):
        return False


def weights(bench, requests):
    voter = _Listed((0,))

    def choice(request):
        poll = bench.poll(request, request.tools)
        yield from voter.ask(poll, [])
        calls = {poll.key(reply): reply for reply in voter.replies(poll) if reply.tool_calls}.values()
        right = [*(request.is_met_by(reply.tool_calls) for reply in calls), request.truth is None]
        options = [voter._features(poll, answer) for answer in (*calls, None)]
        return Choice([*options, {"none": 1.0}], [*right, not any(right)])

    bench.collect(choice, requests)
    bench.model.deadline = 0
    choices = [replayed[0] for request in requests if (replayed := bench.replay(choice(request)))]
    fitted = Table(choices).fit()
    print(f"from {len(choices)} requests:", {name: round(weight, 2) for name, weight in fitted.items()})
    return choices


def single(folder):
    for name in ("simple_python", "parallel", "irrelevance"):
        rows, same = read_lines(folder / f"BFCL_v4_{name}.json"), 0
        member = FakeMember("No.", window=2**16)
        pedal, alone = Pedal(member), PToco([member])
        for row in rows:
            member.prompts.clear()
            pedal.ask(row["question"][0], tools_of(row))
            alone.generate(row["question"][0], tools=tools_of(row))
            same += len(member.prompts) == 2 and member.prompts[0] == member.prompts[1]
        most = max(len(row["function"]) for row in rows)
        print(f"{name}: one call with the same prompt for {same} of {len(rows)} requests, of at most {most} tools")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("what", choices=["weights", "toolboxes", "single", "mcp"])
    parser.add_argument("folder", type=Path)
    parser.add_argument("replies", type=Path)
    parser.add_argument("--model", default="ibm-granite/granite-4.0-350m")
    parser.add_argument("--seconds", type=float, default=float("inf"))
    parser.add_argument("--boxes", nargs="+", default=["30", "100"], choices=["30", "100"])
    parser.add_argument("--sides", nargs="+", default=list(SIDES), choices=SIDES)
    parser.add_argument("--rows", type=int)
    parser.add_argument("--least-calls", type=int, default=0, help="for mcp, only requests that need so many")
    arguments = parser.parse_args()
    model = Recorded(arguments.model, arguments.replies, time.monotonic() + arguments.seconds, MAX_TOKENS)
    if arguments.what == "single":
        single(arguments.folder)
    elif arguments.what == "mcp":
        from benchmarks.mcp_agents import report

        report(Pedal(model), arguments.folder, arguments.least_calls)
    elif arguments.what == "weights":
        weights(Bench(model), requests_of(arguments.folder)["weights"])
    else:
        groups = requests_of(arguments.folder)
        requests = [request for size in arguments.boxes for request in groups[size][: arguments.rows]]
        toolboxes(Bench(model), requests, arguments.sides)


if __name__ == "__main__":
    main()
