"""The pair, in Q8_0 and in transformers, against its slower member alone in llama-cpp-python.

python -m benchmarks.gguf [prose rag batch alone transformers] [--repeats N] [--folder DIR] [--other-build DIR]
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import weakref
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import joblib
import llama_cpp

from benchmarks import prompts
from benchmarks.harness import SETTINGS, cold, processor, report, seconds
from ensembles import PToco
from ensembles.members import HuggingFaceMember
from tests.support.gguf_files import convert
from tests.support.models import GRANITE, SMOL

SECTIONS = ["prose", "rag", "batch", "alone", "transformers"]
LONG_ANSWER = 128
TARGETS = {"int8": 2.0}
THREADS = joblib.cpu_count(only_physical_cores=True)


class Stock:
    """The binding's bare greedy loop on the same threads, made to write as much text as the ensemble did."""

    def __init__(self, member, flash_attn, build=None):
        """`build` is a folder of llama.cpp's libraries, to use in place of the installed ones."""
        self.alone, self.flash_attn, self.build = PToco([member]), flash_attn, build
        threads = {"n_threads": THREADS, "n_threads_batch": THREADS}
        options = {"model_path": member.name, "flash_attn": flash_attn, **threads}
        self._process = subprocess.Popen(
            [sys.executable, "-m", "benchmarks.stock_llama", json.dumps(options)],
            env=os.environ | ({"LLAMA_CPP_LIB_PATH": build} if build else {}),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        weakref.finalize(self, self._process.communicate)

    def generate(self, prompts, texts):
        for prompt, text in zip(prompts, texts, strict=True):
            print(json.dumps([self.alone.tokenize(prompt), text]), file=self._process.stdin, flush=True)
            if not self._process.stdout.readline():
                raise RuntimeError("The baseline's process has ended.")


def slower(ensemble, other_builds=()):
    """The slower member, with the build and the kind of attention that are fastest for it."""

    def timed(stock):
        work = partial(stock.generate, prompts.PROSE[:1], prompts.WORD_PROBLEMS[:1])
        return min(seconds(work) for _ in range(2)), stock

    def fastest(member):
        stocks = (Stock(member, flash_attn, build) for flash_attn in (False, True) for build in (None, *other_builds))
        return min(map(timed, stocks), key=lambda pair: pair[0])

    return max(map(fastest, ensemble.members), key=lambda pair: pair[0])[1]


def compare(name, ensemble, stock, batches, max_tokens, target):
    turns = []
    for batch in batches:
        replies, ours = cold(ensemble, partial(ensemble.generate_many, batch, max_tokens=max_tokens))
        turns.append((ours, seconds(partial(stock.generate, batch, [reply.text for reply in replies]))))
    report(name, turns, target)


def run(files, sections, repeats, other_builds=()):
    ensemble = PToco(files)
    ensemble.generate("Hello", max_tokens=4)
    stock = slower(ensemble, other_builds)
    print(f"{processor()}, {THREADS} threads, llama-cpp-python {llama_cpp.__version__}")
    build = stock.build or "the same build"
    print(f"seconds, ours / {Path(stock.alone.name).name} with flash_attn={stock.flash_attn}, in {build}")
    prose, rag = ([[text] for text in texts * repeats] for texts in (prompts.PROSE, prompts.RAG))
    rows = {
        "prose": ("the pair, open prose", ensemble, stock, prose, LONG_ANSWER, 1.8),
        "rag": ("the pair, answers from retrieved text", ensemble, stock, rag, LONG_ANSWER, 1.3),
        "batch": ("the pair, 16 requests / 16 in turn", ensemble, stock, [prompts.MIXED] * repeats, 96, 0.7),
        "alone": ("one member alone, open prose", stock.alone, stock, prose, LONG_ANSWER, 1.1),
    }
    for section in sections:
        if section in rows:
            compare(*rows[section])
    for name, options in SETTINGS.items() if "transformers" in sections else ():
        with PToco([HuggingFaceMember(model, **options) for model in (SMOL, GRANITE)]) as pair:
            pair.generate("Hello", max_tokens=4)
            compare(f"the pair in transformers, {name}, open prose", pair, stock, prose, LONG_ANSWER, TARGETS.get(name))


def pair_in(folder):
    Path(folder).mkdir(parents=True, exist_ok=True)
    paths = {name: Path(folder, f"{Path(name).name}-Q8_0.gguf") for name in (SMOL, GRANITE)}
    with ThreadPoolExecutor(1) as aside:  # torch's threads end with it; left idle, they would slow llama.cpp's
        return [p if p.exists() else aside.submit(convert, name, p, "Q8_0").result() for name, p in paths.items()]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", help=" ".join(SECTIONS))
    parser.add_argument("--repeats", type=int, default=2)
    parser.add_argument("--folder", help="where the pair's files are written, or found; by default a temporary one")
    parser.add_argument("--other-build", action="append", default=[], help="another llama_cpp/lib for the baseline")
    arguments = parser.parse_args()
    if unknown := set(arguments.sections) - set(SECTIONS):
        parser.error(f"unknown section {min(unknown)}")
    with tempfile.TemporaryDirectory() as temporary:
        files = pair_in(arguments.folder or temporary)
        run(files, arguments.sections or SECTIONS, arguments.repeats, arguments.other_build)


if __name__ == "__main__":
    main()
