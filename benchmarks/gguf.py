"""The pair in Q8_0 against its slower member alone in llama-cpp-python.

python -m benchmarks.gguf [prose rag batch alone] [--repeats N] [--folder DIR]
"""

import argparse
import itertools
import platform
import re
import tempfile
from functools import partial
from pathlib import Path

import joblib
import llama_cpp

from benchmarks import prompts
from benchmarks.harness import cold, report, seconds
from ensembles import PToco
from tests.support.gguf_files import convert
from tests.support.models import GRANITE, SMOL

SECTIONS = ["prose", "rag", "batch", "alone"]
LONG_ANSWER = 128
THREADS = joblib.cpu_count(only_physical_cores=True)


class Stock:
    """The binding's bare greedy loop on the same threads, made to write as much text as the ensemble did."""

    def __init__(self, member, flash_attn):
        self.alone, self.flash_attn = PToco([member]), flash_attn
        threads = {"n_threads": THREADS, "n_threads_batch": THREADS}
        self.model = llama_cpp.Llama(member.name, n_ctx=1024, flash_attn=flash_attn, verbose=False, **threads)

    def generate(self, prompts, texts):
        for prompt, text in zip(prompts, texts, strict=True):
            self.model.reset()
            count = len(self.model.tokenize(text.encode(), add_bos=False))
            list(itertools.islice(self.model.generate(self.alone.tokenize(prompt), temp=0), count))


def slower(ensemble):
    """The slower member, with or without flash attention, whichever is faster for it."""

    def timed(stock):
        return min(seconds(lambda: stock.generate(prompts.PROSE[:1], prompts.PROSE[:1])) for _ in range(2)), stock

    def fastest(member):
        return min((timed(Stock(member, flash_attn)) for flash_attn in (False, True)), key=lambda pair: pair[0])

    return max(map(fastest, ensemble.members), key=lambda pair: pair[0])[1]


def compare(name, ensemble, stock, batches, max_tokens, target):
    turns = []
    for batch in batches:
        replies, ours = cold(ensemble, partial(ensemble.generate_many, batch, max_tokens=max_tokens))
        turns.append((ours, seconds(partial(stock.generate, batch, [reply.text for reply in replies]))))
    report(name, turns, target)


def processor():
    info = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    return named[1] if named else platform.processor()


def run(files, sections, repeats):
    ensemble = PToco(files)
    ensemble.generate("Hello", max_tokens=4)
    stock = slower(ensemble)
    print(f"{processor()}, {THREADS} threads, llama-cpp-python {llama_cpp.__version__}")
    print(f"seconds, ours / {Path(stock.alone.name).name} with flash_attn={stock.flash_attn}")
    prose, rag = ([[text] for text in texts * repeats] for texts in (prompts.PROSE, prompts.RAG))
    rows = {
        "prose": ("the pair, open prose", ensemble, stock, prose, LONG_ANSWER, 1.8),
        "rag": ("the pair, answers from retrieved text", ensemble, stock, rag, LONG_ANSWER, 1.3),
        "batch": ("the pair, 16 requests / 16 in turn", ensemble, stock, [prompts.MIXED] * repeats, 96, 0.7),
        "alone": ("one member alone, open prose", stock.alone, stock, prose, LONG_ANSWER, 1.1),
    }
    for section in sections:
        compare(*rows[section])


def pair_in(folder):
    Path(folder).mkdir(parents=True, exist_ok=True)
    paths = {name: Path(folder, f"{Path(name).name}-Q8_0.gguf") for name in (SMOL, GRANITE)}
    return [path if path.exists() else convert(name, path, "Q8_0") for name, path in paths.items()]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", help=" ".join(SECTIONS))
    parser.add_argument("--repeats", type=int, default=2)
    parser.add_argument("--folder", help="where the pair's files are written, or found; by default a temporary one")
    arguments = parser.parse_args()
    if unknown := set(arguments.sections) - set(SECTIONS):
        parser.error(f"unknown section {min(unknown)}")
    with tempfile.TemporaryDirectory() as temporary:
        run(pair_in(arguments.folder or temporary), arguments.sections or SECTIONS, arguments.repeats)


if __name__ == "__main__":
    main()
