"""Sampling, penalties and log-probabilities. Every draw is seeded."""

import math
import pickle
import string
from collections import Counter

import pytest
import torch
from scipy.stats import chisquare
from transformers.generation import MinPLogitsWarper, TemperatureLogitsWarper, TopKLogitsWarper, TopPLogitsWarper

from ensembles import InvalidInputError, PToco
from ensembles.members import FakeMember, HuggingFaceMember
from ensembles.options import CallOptions
from ensembles.ptoco.vote import END
from tests.support.tiny import tiny_model, tiny_tokenizer, uncached

SLOPE = {"a": 0.4, "b": 0.3, "c": 0.2, "d": 0.06, "e": 0.04}


def first_winners(ensemble, count, prompt="Q", **options):
    calls = [CallOptions(raw=True, max_tokens=1, trace=True, seed=seed, **options) for seed in range(count)]
    batches = ([ensemble.client.decode(prompt, call) for call in calls[i : i + 100]] for i in range(0, count, 100))
    return Counter(handle.result().trace[0].winner for batch in batches for handle in batch)


def letters(ensemble, **options):
    return "".join(sorted(text.decode() for text in first_winners(ensemble, 200, **{"temperature": 1, **options})))


@pytest.mark.parametrize(
    ("top_k", "call", "warpers"),
    [
        (None, {"temperature": 1}, []),
        (None, {"temperature": 0.6, "top_p": 0.8}, [TemperatureLogitsWarper(0.6), TopPLogitsWarper(0.8)]),
        (60, {"temperature": 1, "min_p": 0.05}, [TopKLogitsWarper(60), MinPLogitsWarper(0.05)]),
    ],
)
def test_first_tokens_follow_the_models_distribution_as_transformers_shapes_it(top_k, call, warpers):
    tokenizer, draws = tiny_tokenizer(), 1000
    model = tiny_model(tokenizer, initializer_range=0.2)
    member, logits = HuggingFaceMember(model, tokenizer), uncached(model, tokenizer.encode("The fox")).log()[None]
    for warp in warpers:
        logits = warp(None, logits)
    p = {END if t == 1 else member.vocabulary.piece(t): p for t, p in enumerate(logits[0].softmax(0).tolist()) if p}
    p.pop(None, None)
    drawn = first_winners(PToco([member], top_k=top_k), draws, "The fox", **call)
    assert drawn.keys() <= p.keys()
    ranked = sorted(p, key=p.get, reverse=True)
    bins = [ranked[i : i + len(p) // 12] for i in range(0, len(p), len(p) // 12)]
    expected = [draws * sum(p[text] for text in texts) / sum(p.values()) for texts in bins]
    assert chisquare([sum(drawn[text] for text in texts) for texts in bins], expected).pvalue > 0.01


def test_a_flat_distribution_gives_all_of_its_tokens():
    flat = FakeMember(dict.fromkeys(string.ascii_lowercase, 1))
    assert letters(PToco([flat])) == string.ascii_lowercase


def test_limits_apply_to_a_lone_member_only_if_set_and_stay_so_when_stored(tmp_path):
    member = FakeMember(SLOPE)
    limits = [{}, {"top_k": 2}, {"threshold": 0.05}]
    assert [letters(PToco([member], **limit)) for limit in limits] == ["abcde", "ab", "abcd"]
    for limit in limits:
        ensemble = PToco(["org/a"], **limit)
        ensemble.save_config(tmp_path / "e.json")
        copies = [PToco.from_config(tmp_path / "e.json"), pickle.loads(pickle.dumps(ensemble)), ensemble.subset([0])]
        assert [copy.options for copy in copies] == [ensemble.options] * 3
    assert len({PToco([member], **limit).fingerprint for limit in limits}) == 3


def test_an_ensemble_truncates_its_groups():
    pair = PToco([FakeMember(SLOPE), FakeMember(SLOPE)])
    assert [letters(pair, **cut) for cut in ({}, {"top_p": 0.7}, {"min_p": 0.4})] == ["abcd", "ab", "abc"]


def test_a_grammar_reaches_past_the_nucleus_only_if_it_must():
    ensemble = PToco([FakeMember({"x": 0.9, "7": 0.1})])
    assert ensemble.generate("Q", temperature=1, top_p=0.5, json_schema={"enum": [3, 7]}).text == "7"


def test_the_repetition_penalty_is_that_of_transformers():
    tokenizer = tiny_tokenizer()
    model = tiny_model(tokenizer, initializer_range=0.1)
    member, prompt = HuggingFaceMember(model, tokenizer), torch.tensor([tokenizer.encode("The fox")])
    control = [t for t in range(model.config.vocab_size) if t != 1 and member.vocabulary.piece(t) is None]
    texts = []
    for penalty in (1.0, 1.5):
        tokens = model.generate(prompt, max_new_tokens=30, repetition_penalty=penalty, suppress_tokens=control)
        texts.append(PToco([member]).generate("The fox", raw=True, max_tokens=30, repetition_penalty=penalty).text)
        assert texts[-1] == member.vocabulary.spell(tokens[0, prompt.shape[1] :].tolist()).decode(errors="ignore")
    assert texts[0] != texts[1]


@pytest.mark.parametrize("count", [1, 2])
@pytest.mark.parametrize(
    ("penalty", "text"),
    [
        ({}, "aaa"),
        ({"presence_penalty": 0.5}, "aaa"),
        ({"presence_penalty": 1}, "aab"),
        ({"frequency_penalty": 0.5}, "aab"),
    ],
)
def test_presence_counts_once_and_frequency_each_time_but_neither_counts_the_prompt(count, penalty, text):
    ensemble = PToco([FakeMember({"aaa": 2, "aab": 1}) for _ in range(count)])
    assert ensemble.generate("bbbb", raw=True, **penalty).text == text


def test_one_member_cannot_end_a_reply_before_it_has_begun():
    silent, talker = FakeMember({"": 0.99, "4": 0.01}), FakeMember({"42": 0.6, "7": 0.4})
    for rule in ("prefix", "byte_mean", "byte_product"):
        assert PToco([silent, talker], weights=[3, 1], rule=rule).generate("Q").text == "4"
        assert PToco([silent, FakeMember({"": 0.6, "a": 0.4})], rule=rule).generate("Q").text == ""


@pytest.mark.parametrize("count", [1, 2])
@pytest.mark.parametrize(
    ("written", "options", "text"),
    [
        ("a🦀 東京", {}, "a🦀 東京"),
        ("<think>one</think>\none two", {}, "one two"),
        ("one two three", {"stop": "wo"}, "one t"),
        ("a🦀🦀", {"max_tokens": 7}, "a🦀"),
        ('{"a": oops', {"json_schema": {"const": {"a": 1}}}, '{"a": 1}'),
    ],
)
def test_the_bytes_of_logprobs_spell_the_text(count, written, options, text):
    ensemble = PToco([FakeMember(written, tokens=[" two", "one"]) for _ in range(count)])
    reply = ensemble.generate("Q", logprobs=True, **options)
    assert bytes(byte for entry in reply.logprobs for byte in entry["bytes"]).decode() == reply.text
    assert reply.text.replace(" ", "") == text.replace(" ", "")


def test_a_lone_members_logprobs_are_its_own_whatever_the_temperature():
    tokenizer = tiny_tokenizer()
    model = tiny_model(tokenizer, initializer_range=0.02)
    member, own = HuggingFaceMember(model, tokenizer), uncached(model, tokenizer.encode("The fox")).log()
    by_bytes = {member.vocabulary.piece(token): logprob for token, logprob in enumerate(own.tolist())}
    call = {"raw": True, "max_tokens": 1, "temperature": 2, "logprobs": True, "top_logprobs": 3}
    replies = [PToco([member]).generate("The fox", seed=seed, trace=True, **call) for seed in range(20)]
    entries = [reply.logprobs[0] for reply in replies if reply.trace[0].winner.isascii()]
    assert len(entries) > 5
    for entry in entries:
        for one in (entry, *entry["top_logprobs"]):
            assert one["logprob"] == pytest.approx(
                own[1].item() if one["bytes"] is None else by_bytes[bytes(one["bytes"])], 1e-4
            )
        assert len(entry["top_logprobs"]) == 3


def test_an_ensembles_probability_is_the_weighted_mean_for_the_bytes_written():
    members = [FakeMember({"Paris": 0.8, "Lyon": 0.2}, tokens=["Paris"]), FakeMember({"Paris": 0.4, "Lyon": 0.6})]
    first = PToco(members, weights=[3, 1]).generate("Q", logprobs=True, top_logprobs=5).logprobs[0]
    assert (first["token"], math.exp(first["logprob"])) == ("P", pytest.approx(0.7))
    assert {one["token"]: math.exp(one["logprob"]) for one in first["top_logprobs"]} == pytest.approx(
        {"P": 0.7, "L": 0.3}
    )
    with pytest.raises(InvalidInputError, match="needs logprobs=True"):
        PToco(members).generate("Q", top_logprobs=5)
