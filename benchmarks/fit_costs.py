"""Processor time of a saved classifier's first question, and how a fit grows with its conversations' length.

    python -m benchmarks.fit_costs DATA

DATA holds banking77/train.csv. Only public names are used, so that an earlier release can be measured too.
"""

import csv
import random
import subprocess
import sys
import tempfile
import time
import warnings
import zlib
from pathlib import Path

import numpy as np

from ensembles import Pedal

FIRST_QUESTION = """
import sys, time
from ensembles import Pedal
decision = Pedal.from_config(sys.argv[1]).ask("My card has still not come.")
print(f"{time.process_time():.1f} s, {decision.text} at {decision.confidence:.4f}")
"""


def hashed_words(texts: list[str]) -> list[np.ndarray]:
    return [np.bincount([zlib.crc32(word.encode()) % 64 for word in text.split()], minlength=64) for text in texts]


def main(data: Path, saved: Path) -> None:
    with (data / "banking77/train.csv").open(newline="", encoding="utf-8") as file:
        rows = [{"question": row["text"], "answer": row["category"]} for row in csv.DictReader(file)]
    random.Random(0).shuffle(rows)

    Pedal(None).fit(rows[:2000], max_tried=200, holdout=0.1).save_config(saved)
    asked = subprocess.run([sys.executable, "-c", FIRST_QUESTION, saved], check=True, stdout=subprocess.PIPE, text=True)
    print(f"First question, 2,000 rows, {saved.stat().st_size / 1e6:.1f} MB: {asked.stdout.strip()}")

    for exchanges in (10, 100):
        turns = [
            turn
            for row in rows[: 40 * exchanges]
            for turn in (
                {"role": "user", "content": row["question"]},
                {"role": "assistant", "content": "card" if "card" in row["answer"] else "other"},
            )
        ]
        logs = [{"messages": turns[start : start + 2 * exchanges]} for start in range(0, len(turns), 2 * exchanges)]
        start = time.process_time()
        Pedal(None).fit(logs, embedder=hashed_words).save_config(saved)
        seconds, size = time.process_time() - start, saved.stat().st_size / 1e6
        print(f"40 conversations of {2 * exchanges} turns: {seconds:.1f} s, {size:.1f} MB")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        main(Path(sys.argv[1]), Path(folder, "fit.json"))
