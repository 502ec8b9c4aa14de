"""What each lever is worth: the time for a token with it, over the time without it."""

import contextlib
import threading
from functools import partial
from unittest import mock

from benchmarks import prompts
from benchmarks.harness import cold, report
from ensembles import PToco
from ensembles.members import HuggingFaceMember
from ensembles.members.huggingface import weights

SHORT_ANSWER = 48  # short turns, so that both sides meet the same machine
# Each kind of work is its batches of prompts, and the tokens to write for each prompt.
WORK = {
    **{kind: ([[text] for text in texts], SHORT_ANSWER) for kind, texts in prompts.KINDS.items()},
    "16 requests": ([prompts.MIXED], SHORT_ANSWER // 2),
    "prefill": ([[text] for text in prompts.RAG], 1),
}


class TakingTurns(HuggingFaceMember):
    """Runs on all the cores, while the other members wait."""

    turn = threading.Lock()

    def predict(self, queries, core_share=1.0):
        with self.turn:
            return super().predict(queries)


def levers(ensemble, stock, repeats):
    def variant(kind=HuggingFaceMember, **options):
        return PToco([kind(member.name, **options) for member in ensemble.members])

    passes = ["open prose", "16 requests", "prefill"]  # only drafts depend on the kind of text
    compare("drafts", ensemble, PToco(ensemble.members, drafts=False), prompts.KINDS, repeats)
    with variant(TakingTurns) as other:
        compare("members at once", ensemble, other, passes, repeats)
    with variant(pack_weights=False) as other:
        compare("packed weights", ensemble, other, passes, repeats)
    with variant(capture=False) as other:
        compare("recorded passes", ensemble, other, passes, repeats)
    with mock.patch.object(weights, "on_huge_pages", contextlib.nullcontext):
        other = variant(cache_bytes=2**30).load()  # another budget, so that it has weights of its own
    with other:
        compare("huge pages", ensemble, other, passes, repeats)
    with variant(dtype="bfloat16") as other:
        compare("bfloat16", other, ensemble, passes, repeats)
    with variant(quantization="int8") as other:
        compare("int8", other, ensemble, passes, repeats)
    compare("all members / the first", ensemble, PToco(ensemble.members[:1]), passes, repeats)


def compare(lever, with_it, without, kinds, repeats):
    for side in (with_it, without):
        side.generate("Hello", max_tokens=2)
    for kind in kinds:
        batches, tokens = WORK[kind]
        turns, same = [], True
        for batch in batches * repeats:
            (ours, our_time), (theirs, their_time) = (run(side, batch, tokens) for side in (with_it, without))
            turns.append((our_time, their_time))
            same &= ours == theirs
        report(f"{lever}: {kind}{'' if same else ' (other text)'}", turns)


def run(ensemble, batch, tokens):
    """The texts, and the seconds for each of their tokens."""
    replies, spent = cold(ensemble, partial(ensemble.generate_many, batch, max_tokens=tokens))
    return [reply.text for reply in replies], spent / sum(max(1, reply.usage.output_tokens) for reply in replies)
