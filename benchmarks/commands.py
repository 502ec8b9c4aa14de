"""What the commands and the server add to a hosted model, on a small input and on a large one.

python -m benchmarks.commands [--only predict eval fit serve] [--rows 100 1000]

The model is a stand-in for OpenAI's API on loopback. Most of its replies take 50 ms, and one in twenty takes a second.
The commands are held against LangChain's `batch` on the same questions, and the server against the stand-in itself.
"""

import argparse
import os
import random
import re
import resource
import statistics
import subprocess
import sys
import tempfile
import time
import zlib
from pathlib import Path

import httpx

from tests.support.providers import OpenAIChat, Provider, Said

COMMAND = [sys.executable, "-c", "from ensembles.cli import app; app()"]
MODEL = ["-m", "openai:gpt-4o-mini"]
BATCH = """
import csv, sys
from langchain.chat_models import init_chat_model
questions = [row["question"] for row in csv.DictReader(open("rows.csv"))]
init_chat_model("openai:gpt-4o-mini").batch(questions, {"max_concurrency": 32})
"""


def slowly(sent):
    time.sleep(1 if zlib.crc32(sent.history.encode()) % 20 == 0 else 0.05)
    return Said("returns" if sent.history.rfind("parcel") > sent.history.rfind("invoice") else "billing")


def words(rng, count):
    return " ".join("".join(rng.choices("abcdefghijklmnop", k=6)) for _ in range(count))


def timed(name, command, provider):
    """Processor time is the command's own, and does not depend on what else the machine does."""
    provider.requests.clear()
    before, start = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]), time.perf_counter()
    subprocess.run(command, check=True, capture_output=True)
    wall, processor = time.perf_counter() - start, sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before
    print(f"  {name}: {wall:.1f} s, {processor:.1f} s of processor, {len(provider.requests)} calls", flush=True)


def commands(provider, count, only):
    rng, teams = random.Random(count), [("invoice", "billing"), ("parcel", "returns")]
    lines = ["{} {},{}\n".format(words(rng, 12), *teams[n % 2]) for n in range(count)]
    Path("rows.csv").write_text("question,answer\n" + "".join(lines))
    print(f"{count} rows")
    timed("LangChain's batch", [sys.executable, "-c", BATCH], provider)
    flags = {
        "predict": ["--out", f"{count}.csv"],
        "eval": ["--rows", str(count), "--out", f"run-{count}"],
        "fit": ["--embedder", "none", "--out", f"{count}.json"],
    }
    for name in (name for name in flags if name in only):
        timed(name, [*COMMAND, name, *MODEL, "--data", "rows.csv", *flags[name]], provider)


def server(provider):
    provider.answer, rng = lambda _: Said("billing"), random.Random(0)
    with subprocess.Popen([*COMMAND, "serve", *MODEL, "--port", "0"], stderr=subprocess.PIPE, text=True) as process:
        try:
            url = next(found[0] for line in process.stderr if (found := re.search(r"http://\S+/v1", line)))
            for turns in (1, 41, 401):
                messages = [{"role": ("user", "assistant")[n % 2], "content": words(rng, 150)} for n in range(turns)]
                direct, served = (median_milliseconds(base, messages) for base in (provider.url, url))
                print(f"{turns} turns of 1 kB: {served:.1f} ms through the server, {direct:.1f} ms directly")
        finally:
            process.terminate()


def median_milliseconds(url, messages):
    times = []
    with httpx.Client(timeout=60) as client:
        for _ in range(21):
            start = time.perf_counter()
            client.post(f"{url}/chat/completions", json={"model": "m", "messages": messages}).raise_for_status()
            times.append(time.perf_counter() - start)
    return 1000 * statistics.median(times)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", default=["predict", "eval", "fit", "serve"])
    parser.add_argument("--rows", nargs="*", type=int, default=[100, 1000])
    arguments = parser.parse_args()
    os.environ["PYTHONPATH"] = str(Path(__file__).parents[1])
    with Provider(OpenAIChat()) as provider, tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        os.environ |= {"OPENAI_BASE_URL": provider.url, "OPENAI_API_KEY": "unused", "ENSEMBLES_API_KEY": ""}
        provider.answer = slowly
        timed("--version", [*COMMAND, "--version"], provider)
        for count in arguments.rows:
            commands(provider, count, arguments.only)
        if "serve" in arguments.only:
            server(provider)


if __name__ == "__main__":
    main()
