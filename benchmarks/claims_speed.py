"""How long `check` takes on RAGTruth's questions, and how that grows with the reply and with the passages.

python -m benchmarks.claims_speed DATA
"""

import statistics
import sys
import time
from pathlib import Path

from benchmarks import claims_data as data
from ensembles import check
from ensembles.claims.values import values_in

TIMED, GROWN, FACTOR = 30, 3, 10


def seconds(text, passages, question, checker):
    values_in.cache_clear()
    start = time.perf_counter()
    check(text, context=passages, question=question, checker=checker)
    return time.perf_counter() - start


def main():
    replies = list({one.source: one for one in data.ragtruth(Path(sys.argv[1]), "questions")}.values())
    groups = [replies[start : start + FACTOR] for start in range(0, GROWN * FACTOR, FACTOR)]
    for name, checker in (("checker=False", False), ("default", None)):
        check("It is warm now.", context=["The sun is out."], checker=checker)
        times = [seconds(one.text, one.passages, one.question, checker) for one in replies[:TIMED]]
        print(f"{name}: median {1000 * statistics.median(times):.1f} ms, slowest {1000 * max(times):.0f} ms")
        longer = wider = 0.0
        for group in groups:
            passages = [passage for one in group for passage in one.passages]
            longer += seconds("\n\n".join(one.text for one in group), passages, group[0].question, checker)
            wider += seconds(group[0].text, passages, group[0].question, checker)
        print(f"  {FACTOR} times the passages: {wider / sum(times[: GROWN * FACTOR : FACTOR]):.1f} times as long")
        print(f"  {FACTOR} times the reply and the passages: {FACTOR * longer / sum(times):.1f} times as long")


if __name__ == "__main__":
    main()
