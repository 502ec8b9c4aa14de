"""Caches, batches, drafts and trees give what an uncached pass of the same weights in transformers gives."""

import itertools
import random
import threading
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from ensembles import MemberUnavailableError, PToco
from ensembles.members import GGUFMember, HuggingFaceMember
from ensembles.members.base import Query
from ensembles.runtime import forks
from ensembles.runtime.llama import context
from ensembles.runtime.llama.binding import llama
from ensembles.runtime.llama.context import Context
from tests.engine.test_forks import in_child
from tests.support.gguf_files import NEEDS_BINDING
from tests.support.oracle import naive_ptoco, naive_score
from tests.support.tiny import uncached

pytestmark = NEEDS_BINDING

FAMILIES = ["llama", "gemma2", "granitemoehybrid"]  # plain, with a sliding window, and recurrent
PROMPTS = ["The quick brown", "def add(a, b):\n   ", "東京 🦀 is 12", "the dog, the dog, the dog, the"]
CALL = {"raw": True, "max_tokens": 12}
ROUNDING = 0.05  # of a log-probability; llama.cpp caches 16 bits


def member_of(made, **options):
    return GGUFMember(made[0], threads=1, **options)


def assert_right(model, query, prediction):
    assert len(prediction.tops) == len(prediction.logits) == len(query.draft) + 1
    for step, (top, logits) in enumerate(zip(prediction.tops, prediction.logits, strict=True)):
        expected = uncached(model, query.tokens + query.draft[:step], query.temperature).log().numpy()
        assert np.log([p for _, p in top]) == pytest.approx(np.sort(expected)[::-1][: len(top)], abs=ROUNDING)
        assert (logits - logits.max()) / query.temperature == pytest.approx(expected - expected.max(), abs=ROUNDING)
        assert top[0][0] == logits.argmax()


@pytest.mark.parametrize("family", FAMILIES)
def test_any_mix_of_growing_going_back_and_sharing_gives_the_uncached_logits(tiny, family):
    made, rng, numbers = tiny(family), random.Random(0), itertools.count()
    member, texts, past = member_of(made, cache_tokens=512), {}, [[]]

    def some(most):
        return [rng.randrange(3, 300) for _ in range(rng.randint(1, most))]

    for _ in range(60):
        if len(texts) == 3:
            member.release(ended := rng.choice([*texts]))
            past.append(texts.pop(ended))
        source = rng.choice([*past[-3:], *texts.values()])
        texts[next(numbers)] = source[: rng.randint(0, 70)] + some(40)
        for sequence, text in texts.items():
            texts[sequence] = text[: max(0, min(100, len(text) - rng.choice([0, 0, 1, 2, 20])))] + some(4)
        queries = [Query(text, 3, 1.5, key, 20, some(3)[1:], wants_logits=True) for key, text in texts.items()]
        for query, prediction in zip(queries, member.predict(queries), strict=True):
            assert_right(made[1], query, prediction)


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("count", [5, 60])
def test_scores_equal_those_of_transformers(tiny, passes, family, count):
    made = tiny(family)
    texts = ["n fox", "n fog", "", " 🦀", "n f", *(f" {n} d" for n in range(55))][:count]
    for text, score in zip(
        texts, PToco([member_of(made)]).score("The brow", texts, raw=True, end=True)[0], strict=True
    ):
        expected = naive_score(*made[1:], "The brow", text, True)
        assert (score.logprob, score.tokens) == pytest.approx(expected, abs=ROUNDING)
    if family == "llama" and count == 5:
        assert len(passes) == 1


def test_a_pair_writes_what_the_naive_method_does_alone_in_a_batch_and_beside_transformers(tiny):
    team = [tiny(), tiny("granitemoehybrid", "legacy_sentencepiece", 1)]
    ensemble = PToco([member_of(made) for made in team])
    alone = [ensemble.generate(prompt, trace=True, **CALL) for prompt in PROMPTS]
    for prompt, reply in zip(PROMPTS, alone, strict=True):
        expected = naive_ptoco([made[1:] for made in team], prompt, len(reply.trace))
        assert [round.winner for round in reply.trace] == expected
    assert sum(len(reply.trace) for reply in alone) > 30
    mixed = PToco([ensemble.members[0], HuggingFaceMember(*team[1][1:])])
    for other in (ensemble, mixed):
        assert [reply.text for reply in other.generate_many(PROMPTS, **CALL)] == [reply.text for reply in alone]


def test_requests_share_a_pass_and_a_prefix(tiny, passes):
    member, prefix = member_of(tiny()), list(range(3, 103))
    member.predict([Query([*prefix, 5], 1, sequence=0)])
    member.predict([Query([*prefix, 6 + n], 1, sequence=1 + n, draft=[9]) for n in range(8)])
    assert [len(rows) for rows in passes] == [101, 16]


@pytest.mark.parametrize(
    ("cost_of_four", "share", "sizes", "steps"),
    [(2.3, 1, [6, 9], 3), (4, 1, [1, 1, 1, 1, 7], 1), (5, 0.5, [1, 1, 1, 1, 7], 1)],
)
def test_a_few_rows_go_one_at_a_time_and_without_drafts_where_that_is_faster(
    tiny, passes, uncalibrated, monkeypatch, cost_of_four, share, sizes, steps
):
    def clock():
        return sum(cost_of_four if len(rows) == 4 else 1 for rows in passes)

    monkeypatch.setattr(Context, "calibrate", uncalibrated)
    monkeypatch.setattr(context, "time", SimpleNamespace(thread_time=clock))
    made = tiny()
    member = member_of(made, cache_tokens=int(1000 * cost_of_four))
    for tokens in ([5, 6, 7, 8], [9] * 7):
        query = Query(tokens, 3, draft=[3, 4], wants_logits=True)
        (prediction,) = member.predict([query], share)
        assert len(prediction.tops) == steps
        assert_right(made[1], replace(query, draft=prediction.path), prediction)
    assert [len(rows) for rows in passes[5:]] == sizes


def test_a_recurrent_model_goes_back_without_reading_everything_again(tiny, passes):
    member, prefix = member_of(tiny("granitemoehybrid")), list(range(3, 103))

    def cost(sequence, tokens):
        passes.clear()
        member.predict([Query(tokens, 1, sequence=sequence, room=100)])
        return sum(map(len, passes))

    assert [cost(n, prefix + [110 + n] * 20) for n in range(3)] == [120, 120, 20]
    text = prefix + [112] * 20
    for token in range(120, 160):
        assert cost(2, [*text, token, token]) <= 12
        text.append(token + 1)
        assert cost(2, text) <= 12


@pytest.mark.parametrize("family", ["llama", "granitemoehybrid"])
def test_more_requests_than_sequence_ids_wait_their_turn(tiny, family):
    ensemble = PToco([member_of(tiny(family))], max_running=200)
    prompts = [f"{n} fox" for n in range(150)]
    replies = ensemble.generate_many(prompts, raw=True, max_tokens=2)
    assert [r.text for r in replies[-3:]] == [ensemble.generate(p, raw=True, max_tokens=2).text for p in prompts[-3:]]


def test_a_request_beyond_the_budget_gets_a_larger_cache_or_a_clear_error(tiny, monkeypatch):
    made = tiny()
    member = member_of(made, cache_tokens=100)
    short, long = (Query([5 + n % 200 for n in range(size)], 3, wants_logits=True) for size in (30, 700))
    member.load()
    with monkeypatch.context() as patch:
        patch.setattr(llama(), "llama_init_from_model", lambda *_: None)
        with pytest.raises(MemberUnavailableError, match="cannot make a cache of 1213 tokens"):
            member.predict([long])
    for query in (short, long, short):
        assert_right(made[1], query, member.predict([query])[0])


def test_a_full_cache_fails_its_pass_and_no_other(tiny):
    made = tiny()
    member = member_of(made, cache_tokens=512)
    first, second = (Query([n] * 300, 3, sequence=n, wants_logits=True) for n in (5, 6))
    member.predict([first])
    with pytest.raises(MemberUnavailableError, match="512 tokens is full; raise cache_tokens"):
        member.predict([second])
    member.release(5)
    assert_right(made[1], second, member.predict([second])[0])


def test_members_on_the_cpu_divide_its_threads(tiny, monkeypatch):
    counts = []
    monkeypatch.setattr(llama(), "llama_set_n_threads", lambda _, count, __: counts.append(count))
    pair = PToco([GGUFMember(tiny(seed=seed)[0], threads=6) for seed in (0, 1)])
    pair.generate("The", raw=True, max_tokens=1)
    assert counts[:2] == [3, 3]
    pair.subset([0]).generate("The", raw=True, max_tokens=1)
    assert counts[-1] == 6


def test_a_child_forked_during_a_pass_answers_as_its_parent_does(tiny, monkeypatch):
    monkeypatch.setattr(forks, "LONGEST_WAIT", 0.01)
    ensemble, held, gate = PToco([GGUFMember(tiny()[0], threads=2)]), threading.Event(), threading.Event()
    expected, decode = ensemble.generate("The fox", **CALL).text, Context._decode

    def hold_once(self, rows):
        count = decode(self, rows)
        if not held.is_set():
            held.set()
            assert gate.wait(60)
        return count

    monkeypatch.setattr(Context, "_decode", hold_once)
    thread = threading.Thread(target=ensemble.generate, args=("The dog",), kwargs=CALL)
    thread.start()
    held.wait()
    assert in_child(lambda: ensemble.generate("The fox", **CALL).text) == expected
    gate.set()
    thread.join()
    assert ensemble.generate("The fox", **CALL).text == expected
