"""How many real tools are refused, and whether the calls that they should get pass through the grammar unchanged.

python -m benchmarks.schemas DATA    # DATA holds mcp_tools/*.snap and bfcl/*.json
"""

import argparse
import json
import time
from collections import Counter
from pathlib import Path

from ensembles import EnsembleError, PToco
from ensembles.chat.schemas import Schema
from ensembles.members import FakeMember

BFCL_TYPES = {"dict": "object", "float": "number", "tuple": "array"}


def lines(path):
    return [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()]


def translated(part):
    """BFCL names types as Python does."""
    if isinstance(part, list):
        return [translated(item) for item in part]
    if not isinstance(part, dict):
        return part
    return {
        key: BFCL_TYPES.get(value, value) if key == "type" and isinstance(value, str) else translated(value)
        for key, value in part.items()
    }


def first_answer(allowed):
    """BFCL lists the right values of each argument, with "" for leaving it out. The order is reversed on purpose."""
    if isinstance(allowed, list):
        return [first_answer(item) for item in allowed]
    if not isinstance(allowed, dict):
        return allowed
    return {name: first_answer(values[0]) for name, values in reversed(allowed.items()) if values and values[0] != ""}


def count_refusals(title, tools):
    start, reasons = time.process_time(), []
    for tool in tools:
        try:
            Schema.of(tool["parameters"], tool["name"], arguments=True)
        except EnsembleError as error:
            reasons.append(str(error))
    each = (time.process_time() - start) / len(tools) * 1000
    print(f"{title}: {len(reasons)} of {len(tools)} refused, {each:.1f} ms of CPU each", *reasons, sep="\n  ")


def round_trip(tool, arguments):
    if Schema.of(tool["parameters"], tool["name"], arguments=True).violation(arguments):
        return "break their own schema"
    call = f'{{"name": {json.dumps(tool["name"])}, "arguments": {json.dumps(arguments, indent=2)}}}'
    with PToco([FakeMember(f"<tool_call>\n{call}\n</tool_call>")]) as ensemble:
        calls = ensemble.generate("Go.", tools=[tool], max_tokens=4000).tool_calls
    if [each.arguments for each in calls] == [arguments]:
        return "came back"
    print(f"  {tool['name']}: {arguments} became {calls}")
    return "changed"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    data = parser.parse_args().data

    snapshots = [json.loads(path.read_text(encoding="utf-8")) for path in sorted(data.glob("mcp_tools/*.snap"))]
    count_refusals("MCP tools", [{"name": tool["name"], "parameters": tool["inputSchema"]} for tool in snapshots])

    tools, calls = [], []
    for path in sorted(data.glob("bfcl/*.answers.json")):
        for row, answer in zip(lines(path.with_name(path.name.replace(".answers", ""))), lines(path), strict=True):
            offered = {tool["name"]: tool for tool in translated(row["function"])}
            tools += offered.values()
            calls += [(offered[name], first_answer(allowed)) for name, allowed in answer["ground_truth"][0].items()]
    count_refusals("BFCL functions", tools)
    outcomes = Counter(round_trip(*call) for call in calls)
    print(f"BFCL's {len(calls)} right calls:", ", ".join(f"{count} {what}" for what, count in outcomes.items()))


if __name__ == "__main__":
    main()
