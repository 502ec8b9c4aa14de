"""The pair hands the GSM8K questions on which it disagrees to a larger model.

python -m benchmarks.tasks_escalation DATA RESULTS

DATA holds gsm8k/{train,test}.jsonl. Every model sees the same two exemplars, and every call is saved under RESULTS.
"""

import argparse
import random
from functools import partial
from pathlib import Path

from benchmarks.tasks import PAIR, show
from ensembles import Pedal
from ensembles.evaluation.published import DATA_SETS
from ensembles.fitting.journal import journal_at
from ensembles.members import HuggingFaceMember
from ensembles.scoring import intervals
from ensembles.scoring.text import read_number

OLMO, SMOL = "allenai/OLMo-2-0425-1B-Instruct", "HuggingFaceTB/SmolLM2-1.7B-Instruct"
ROWS, BATCH = 100, 50
member = partial(HuggingFaceMember, dtype="bfloat16")
roomy = partial(member, cache_bytes=5 * 2**30)  # for more of a batch at once


def measure(data, results, progress=show):
    train, test = (DATA_SETS["gsm8k"].from_file(data / f"gsm8k/{name}.jsonl") for name in ("train", "test"))
    random.Random(0).shuffle(test)
    rows, examples = test[:ROWS], random.Random(0).sample(train, 2)

    def ask(models, **arguments):
        options = {"n_prompts": 1, "n_shots": 2, "max_tokens": 256, "extract_answer": read_number, **arguments}
        decisions = []
        with journal_at(results / "gsm8k/calls.jsonl") as journal, Pedal(models, examples, **options) as pedal:
            pedal.dispatch = journal.ask
            for start in range(0, ROWS, BATCH):
                progress(pedal.name, start, ROWS)
                decisions += pedal.ask_many(row.question for row in rows[start : start + BATCH])
        return decisions

    def right(decisions):
        return [read_number(one.text) == read_number(row.answer) for one, row in zip(decisions, rows, strict=True)]

    alone = {name: ask(roomy(name)) for name in (OLMO, *PAIR, SMOL)}
    for name, decisions in alone.items():
        cut = sum(decision.finish_reason == "length" for decision in decisions)
        print(f"{name}: {intervals.accuracy(right(decisions)).show()}, {cut} cut off")
    for pair in (PAIR, [SMOL, OLMO]):
        decisions = ask(list(map(roomy, pair)), min_confidence=1, escalate_to=roomy(OLMO))
        kept = [hit for hit, one in zip(right(decisions), decisions, strict=True) if one.decided_by != "escalation"]
        print(f"{pair}: agree on {len(kept)} of {ROWS}, and are then right on {sum(kept)}")
        lead = intervals.difference(right(decisions), right(alone[OLMO])).show("+")
        print(f"  handing on the rest: {intervals.accuracy(right(decisions)).show()}; against OLMo alone {lead}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("results", type=Path)
    measure(**vars(parser.parse_args()))
