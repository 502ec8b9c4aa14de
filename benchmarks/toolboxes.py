"""Toolboxes with look-alikes, pooled from BFCL's `multiple`, and the requests that are put to them."""

import random
import re
from dataclasses import dataclass

from benchmarks.tool_calls import is_right, read_lines, tools_of

# For each box: its tools, the requests that have a tool in it, and those that have none.
SIZES = {"weights": [(60, 32, 10), (60, 32, 10)], "30": [(30, 20, 7)] * 3, "100": [(100, 56, 19)]}
PLAIN_SIZES = [(60, 60, 20), (60, 60, 40)]
"""Further boxes for the weights, from `simple`. Wrong calls are rare, and the weights must see some."""
COMMON_WORDS = {"get", "calculate", "calc", "find", "search", "fetch", "info", "details", "data", "by", "of", "in"}


@dataclass(frozen=True)
class Request:
    row: dict
    truth: list | None
    """None if no tool of the box fits."""
    tools: list

    @property
    def messages(self):
        return self.row["question"][0]

    def is_met_by(self, calls):
        if self.truth is None:
            return not calls
        return is_right([{"name": call.name, "arguments": call.arguments} for call in calls], self.row, self.truth)


def requests_of(folder):
    """The requests of each group of boxes. The `weights` boxes share no request and no tool with the others."""
    rows = read_lines(folder / "BFCL_v4_multiple.json")
    truths = {row["id"]: row["ground_truth"] for row in read_lines(folder / "BFCL_v4_multiple.answers.json")}
    asked = {text_of(row) for row in rows}
    strangers = [row for row in read_lines(folder / "BFCL_v4_simple_python.json") if text_of(row) not in asked]
    rows = list({text_of(row): row for row in rows}.values())
    shuffler = random.Random(0)
    shuffler.shuffle(rows)
    shuffler.shuffle(strangers)

    groups, kept_out = {}, set()
    for group, sizes in SIZES.items():
        groups[group] = []
        for size in sizes:
            groups[group] += fill_box(rows, strangers, truths, kept_out, *size)
        if group == "weights":
            kept_out = {name_of(tool) for request in groups[group] for tool in request.tools}
    reported = {name_of(tool) for group in ("30", "100") for request in groups[group] for tool in request.tools}
    truths |= {row["id"]: row["ground_truth"] for row in read_lines(folder / "BFCL_v4_simple_python.answers.json")}
    for size in PLAIN_SIZES:
        used = {request.row["id"]: request.row for request in groups["weights"] if len(request.row["function"]) == 1}
        groups["weights"] += fill_box(strangers, list(used.values()), truths, reported, *size)
    return groups


def fill_box(rows, strangers, truths, kept_out, size, with_tool, without_tool):
    """Takes its requests out of `rows` and `strangers`. A name with rival definitions enters once."""
    box, chosen = {}, []
    for row in list(rows):
        [name] = truths[row["id"]][0]
        if len(chosen) < with_tool and name not in box and name not in kept_out:
            box[name] = next(tool for tool in tools_of(row) if name_of(tool) == name)
            chosen.append(row)
            rows.remove(row)
    # The look-alikes are the other tools that BFCL offers with these requests, the most alike in name first.
    offered = [(likeness(name_of(tool), truths[row["id"]][0]), tool) for row in chosen for tool in tools_of(row)]
    for _, tool in sorted(offered, key=lambda pair: -pair[0]):
        if len(box) < size and name_of(tool) not in kept_out:
            box.setdefault(name_of(tool), tool)
    tools = [box[name] for name in sorted(box)]

    unserved = [row for row in strangers if likeness(row["function"][0]["name"], box) < 0.5][:without_tool]
    for row in unserved:
        strangers.remove(row)
    requests = [Request(row, truths[row["id"]], tools) for row in chosen]
    requests += [Request(row, None, tools) for row in unserved]
    random.Random(0).shuffle(requests)
    return requests


def likeness(name, others):
    """The greatest share of words that the name has in common with one of the others."""
    own = words_of(name)
    return max(len(own & words_of(other)) / max(1, len(own | words_of(other))) for other in others)


def words_of(name):
    return {word.lower().removesuffix("s") for word in re.findall("[A-Z]?[a-z]+|[A-Z]+", name)} - COMMON_WORDS


def name_of(tool):
    return tool["function"]["name"]


def text_of(row):
    return row["question"][0][-1]["content"]
