"""Caches, batches and drafts never change the text."""

import pytest
import torch

from ensembles import PToco
from ensembles.members import HuggingFaceMember
from tests.support.oracle import naive_ptoco
from tests.support.tiny import FAMILIES, count_tokens, tiny_model, tiny_tokenizer

PROMPTS = ["The quick brown", "def add(a, b):\n   ", "東京 🦀 is 12", "the fox, the fox, the fox, the"]
TEAMS = {
    "papers": [("qwen2", "byte_level"), ("llama", "prefix_space"), ("gemma2", "sentencepiece"), ("glm", "byte_level")],
    "others": [("gpt2", "byte_level"), ("granitemoehybrid", "legacy_sentencepiece")],
}


def team(name):
    tokenizers = [tiny_tokenizer(kind, merges=40 + 20 * n) for n, (_, kind) in enumerate(TEAMS[name])]
    return [(tiny_model(tokenizers[n], family, n), tokenizers[n]) for n, (family, _) in enumerate(TEAMS[name])]


@pytest.mark.parametrize("name", TEAMS)
@pytest.mark.parametrize("options", [{}, {"top_k": 3, "threshold": 0.01, "softmax_temperature": 0.7}])
def test_fast_equals_naive_alone_and_in_a_batch(name, options):
    models = team(name)
    options = {**options, "weights": [1 + n / 4 for n in range(len(models))]}
    ensemble, call = PToco([HuggingFaceMember(*pair) for pair in models], **options), {"raw": True, "max_tokens": 40}
    alone = [ensemble.generate(prompt, trace=True, **call) for prompt in PROMPTS]
    for prompt, reply in zip(PROMPTS, alone, strict=True):
        assert [round.winner for round in reply.trace] == naive_ptoco(models, prompt, len(reply.trace), **options)
        assert "\ufffd" not in reply.text
    assert sum(len(reply.trace) for reply in alone) > 60
    assert [reply.text for reply in ensemble.generate_many(PROMPTS, **call)] == [reply.text for reply in alone]


@pytest.mark.parametrize("family", FAMILIES)
def test_one_member_equals_its_own_greedy_generate(family):
    tokenizer = tiny_tokenizer()
    model = tiny_model(tokenizer, family)
    member = HuggingFaceMember(model, tokenizer)
    control = [t for t in range(model.config.vocab_size) if t != 1 and member.vocabulary.piece(t) is None]
    prompt = torch.tensor([tokenizer.encode(PROMPTS[0])])
    tokens = model.generate(prompt, max_new_tokens=30, do_sample=False, suppress_tokens=control)[0, prompt.shape[1] :]
    reply = PToco([member]).generate(PROMPTS[0], raw=True, max_tokens=30)
    assert reply.text == tokenizer.decode(tokens, skip_special_tokens=True).replace("\ufffd", "")


def reciting(kind, text):
    """A model that has learnt `text` by heart, so that drafts copied from earlier in it often come true."""
    tokenizer = tiny_tokenizer(kind)
    model, tokens = tiny_model(tokenizer, initializer_range=0.02), torch.tensor([tokenizer.encode(text)])
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    for _ in range(60):
        optimizer.zero_grad()
        model(tokens, labels=tokens).loss.backward()
        optimizer.step()
    return HuggingFaceMember(model, tokenizer)


@pytest.mark.parametrize("rule", ["prefix", "byte_mean"])
def test_drafts_save_passes_and_leave_the_text_unchanged(rule):
    text = "".join(f"the quick brown fox jumps over the lazy {animal}; " for animal in ["dog", "cat", "🦀", "elk"])
    members = [reciting(kind, text) for kind in ("byte_level", "sentencepiece")]
    passes, results = count_tokens(members[0]), []
    for drafts in (False, True):
        passes.clear()
        reply = PToco(members, rule=rule, drafts=drafts).generate(text[:49], raw=True, max_tokens=50, trace=True)
        results.append(([round.winner for round in reply.trace], len(passes)))
    assert results[0][0] == results[1][0]
    assert results[1][1] < 0.8 * results[0][1]
