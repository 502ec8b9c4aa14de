"""One model's tool calls on BFCL's `multiple`, through the library and through its own `transformers.generate`.

python -m benchmarks.tool_calls {stock,ours,report} FOLDER RESULTS [--model NAME] [--dtype DTYPE] [--seconds N]

FOLDER holds BFCL_v4_multiple.json and BFCL_v4_multiple.answers.json (BFCL's `possible_answer`). Calls are saved under
RESULTS batch by batch, so a run that `--seconds` ends goes on from there.
"""

import argparse
import contextlib
import json
import re
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks.stock import load
from ensembles import EnsembleError, PToco
from ensembles.members import HuggingFaceMember
from ensembles.scoring import intervals

BATCH, MAX_TOKENS = 8, 200
TYPES = {"dict": "object", "float": "number", "tuple": "array"}


def read_lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []


def as_json_schema(schema):
    """BFCL names Python's types."""
    schema = dict(schema)
    if (kind := schema.pop("type", "any")) != "any":
        schema = {"type": TYPES.get(kind, kind), **schema}
    if "items" in schema:
        schema["items"] = as_json_schema(schema["items"])
    if "properties" in schema:
        schema["properties"] = {name: as_json_schema(part) for name, part in schema["properties"].items()}
    return schema


def tools_of(row):
    functions = ({**function, "parameters": as_json_schema(function["parameters"])} for function in row["function"])
    return [{"type": "function", "function": function} for function in functions]


def is_right(calls, row, truth):
    """By BFCL's rules: one call, the right name, every required argument, no unknown one, and accepted values."""
    [(name, accepted)] = truth[0].items()
    if len(calls) != 1 or calls[0].get("name") != name or not isinstance(arguments := calls[0].get("arguments"), dict):
        return False
    schema = next(function["parameters"] for function in row["function"] if function["name"] == name)
    known = set(schema.get("required", ())) <= arguments.keys() <= schema["properties"].keys()
    return known and matches(arguments, accepted)


def matches(value, expected):
    """An expected object lists the accepted values of each key, with "" if it may be left out."""
    if isinstance(expected, dict):
        if not isinstance(value, dict) or not value.keys() <= expected.keys():
            return False
        return all(
            any(matches(value[key], option) for option in options) if key in value else "" in options
            for key, options in expected.items()
        )
    if isinstance(expected, list):
        return isinstance(value, list) and len(value) == len(expected) and all(map(matches, value, expected))
    if isinstance(expected, str):
        return isinstance(value, str) and plain(value) == plain(expected)
    return value == expected and (type(value) is type(expected) or (type(value), type(expected)) == (int, float))


def plain(text):
    return re.sub(r"[ ,./\-_*^]", "", text).lower().replace("'", '"')


def stock(name, dtype):
    model, tokenizer = load(name, dtype, "cpu")

    def answer(rows):
        prompts = [
            tokenizer.apply_chat_template(
                row["question"][0], tools=tools_of(row), add_generation_prompt=True, tokenize=False
            )
            for row in rows
        ]
        inputs = tokenizer(prompts, add_special_tokens=False, padding=True, return_tensors="pt")
        written = model.generate(**inputs, do_sample=False, max_new_tokens=MAX_TOKENS)
        texts = tokenizer.batch_decode(written[:, inputs["input_ids"].shape[1] :])
        return [{"text": text.replace(tokenizer.pad_token, ""), "calls": parse(text)} for text in texts]

    return answer


def parse(text):
    """Generously: arguments may be JSON inside a string, and a block that is not JSON is passed over."""
    calls = []
    for block in re.findall(r"<tool_call>(.*?)</tool_call>", text, re.DOTALL):
        with contextlib.suppress(ValueError, KeyError, TypeError):
            call = json.loads(block)
            arguments = call["arguments"]
            calls.append({**call, "arguments": json.loads(arguments) if isinstance(arguments, str) else arguments})
    return calls


def ours(name, dtype):
    ensemble = PToco([HuggingFaceMember(name, dtype=dtype)])

    def one(row):
        try:
            reply = ensemble.generate(row["question"][0], tools=tools_of(row), max_tokens=MAX_TOKENS)
        except EnsembleError as error:
            return {"text": repr(error), "calls": []}
        return {"text": reply.text, "calls": [{"name": c.name, "arguments": c.arguments} for c in reply.tool_calls]}

    def answer(rows):
        with ThreadPoolExecutor(BATCH) as pool:
            return list(pool.map(one, rows))

    return answer


def run(answer, rows, path, seconds):
    done, deadline = {result["id"] for result in read_lines(path)}, time.monotonic() + seconds
    left = sorted((row for row in rows if row["id"] not in done), key=lambda row: len(str(row)))  # less padding
    while left and time.monotonic() < deadline:
        batch, left = left[:BATCH], left[BATCH:]
        lines = [json.dumps({"id": row["id"], **result}) for row, result in zip(batch, answer(batch), strict=True)]
        with path.open("a") as file:
            print(*lines, sep="\n", file=file)
    print(f"{len(left)} rows left")


def report(rows, truths, results):
    calls = {side: {r["id"]: r["calls"] for r in read_lines(results / f"{side}.jsonl")} for side in ("ours", "stock")}
    rows = [row for row in rows if all(row["id"] in side for side in calls.values())]
    right = {side: [is_right(calls[side][row["id"]], row, truths[row["id"]]) for row in rows] for side in calls}
    for side, other in (("ours", "stock"), ("stock", "ours")):
        alone = [row["id"] for row, a, b in zip(rows, right[side], right[other], strict=True) if a and not b]
        print(f"{side}: {sum(right[side])} of {len(rows)} right; alone on {alone}")
    print("ours less stock, in points:", intervals.difference(right["ours"], right["stock"]).show("+"))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("side", choices=["stock", "ours", "report"])
    parser.add_argument("folder", type=Path)
    parser.add_argument("results", type=Path)
    parser.add_argument("--model", default="ibm-granite/granite-4.0-350m")
    parser.add_argument("--dtype", default="bfloat16")
    parser.add_argument("--seconds", type=float, default=float("inf"))
    arguments = parser.parse_args()
    rows = read_lines(arguments.folder / "BFCL_v4_multiple.json")
    if not rows:
        parser.error(f"{arguments.folder} has no BFCL_v4_multiple.json")
    if arguments.side == "report":
        answers = read_lines(arguments.folder / "BFCL_v4_multiple.answers.json")
        report(rows, {answer["id"]: answer["ground_truth"] for answer in answers}, arguments.results)
        return
    arguments.results.mkdir(parents=True, exist_ok=True)
    answer = {"stock": stock, "ours": ours}[arguments.side](arguments.model, arguments.dtype)
    run(answer, rows, arguments.results / f"{arguments.side}.jsonl", arguments.seconds)


if __name__ == "__main__":
    main()
