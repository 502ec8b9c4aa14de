"""Models with recurrent layers are batched, and give their own logits however a text is rolled back."""

import random
import weakref

import pytest
import torch
from transformers import AutoConfig, AutoModelForCausalLM

from ensembles import PToco
from ensembles.members import HuggingFaceMember
from ensembles.members.base import Query
from ensembles.runtime.snapshots import SNAPSHOTS, STRIDE
from ensembles.runtime.torch.linear import PackedLinear
from ensembles.runtime.torch.mixers import BatchedMixer
from ensembles.runtime.torch.recurrent import RecurrentRunner
from ensembles.runtime.torch.stepwise import StepwiseRunner
from tests.support.oracle import naive_ptoco
from tests.support.tiny import FAMILIES, count_tokens, tiny_tokenizer, uncached

_DELTA = {
    **FAMILIES["llama"],
    "head_dim": 16,
    "layer_types": ["linear_attention", "full_attention"],
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
    "linear_key_head_dim": 8,
    "linear_value_head_dim": 8,
}
_EXPERTS = {"num_experts": 2, "num_experts_per_tok": 1, "moe_intermediate_size": 16}
_MAMBA = {"hidden_size": 32, "num_hidden_layers": 2, "state_size": 8}
BATCHED = {
    "qwen3_5_text": _DELTA,
    "qwen3_next": {**_DELTA, **_EXPERTS, "shared_expert_intermediate_size": 16},
    "lfm2": {**FAMILIES["llama"], "num_hidden_layers": 3, "layer_types": ["conv", "full_attention", "conv"]},
    "granitemoehybrid": FAMILIES["granitemoehybrid"],
    "mamba2": {**_MAMBA, "num_heads": 4, "head_dim": 16, "n_groups": 1, "chunk_size": 8},
}
STEPWISE = {"mamba": _MAMBA, "recurrent_gemma": {**FAMILIES["llama"], "num_hidden_layers": 3, "lru_width": 32}}


def model_of(family, tokenizer):
    shared = {"initializer_range": 0.2, "vocab_size": len(tokenizer), "eos_token_id": 1, "pad_token_id": 1}
    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_config(AutoConfig.for_model(family, **shared, **(BATCHED | STEPWISE)[family]))
    for name, parameter in model.named_parameters():
        if name.endswith("A_log"):  # a state that fades within a token or two would hide a wrong one
            parameter.data.fill_(-3)
    return model.eval()


def loaded(family, model=None, **options):
    tokenizer = tiny_tokenizer()
    model = model or model_of(family, tokenizer)
    member = HuggingFaceMember(model, tokenizer, **options)
    member.load()
    return model, member


def some(rng, count):
    return [rng.randrange(3, 300) for _ in range(count)]


def answers(member, queries):
    """Each query with its answer, over as many passes as the planner takes."""
    answered = []
    while queries:
        plan = member.next_pass(queries)
        predictions = dict(zip(plan, member.predict(list(plan.values())), strict=True))
        answered += [(query, predictions[n]) for n, query in enumerate(queries) if plan.get(n) is query]
        queries = [query for n, query in enumerate(queries) if plan.get(n) is not query]
    return answered


def check(model, member, queries):
    for query, answer in answers(member, queries):
        for tokens, logprobs in zip(query.continuations, answer.logprobs, strict=True):
            expected = probabilities_along(model, query.tokens, tokens)[range(len(tokens)), tokens].log()
            assert logprobs == pytest.approx(expected.tolist(), abs=2e-3)
        if not query.continuations:
            for top, expected in zip(answer.tops, probabilities_along(model, query.tokens, query.draft), strict=True):
                assert [p for _, p in top] == pytest.approx([expected[token].item() for token, _ in top], rel=2e-3)


@torch.no_grad()
def probabilities_along(model, tokens, path):
    return model(torch.tensor([tokens + path]), use_cache=False).logits[0, len(tokens) - 1 :].softmax(-1)


@pytest.mark.parametrize("family", BATCHED)
def test_cached_probabilities_equal_uncached_ones(family):
    """Sequences share prefixes, join and leave, roll back near and far, and carry drafts and continuations."""
    (model, member), rng = loaded(family), random.Random(0)
    assert isinstance(member._runner, RecurrentRunner)
    member.planner.chunk = 20
    shared = some(rng, 30)
    texts = {0: shared + some(rng, 3), 1: shared + some(rng, 25), 2: some(rng, 1), 3: some(rng, 12)}
    for turn in range(12):
        queries = [Query(text, 5, 1.0, n, 2, some(rng, rng.choice([0, 0, 1, 3, 11]))) for n, text in texts.items()]
        stem = some(rng, 11)
        tree = [stem, stem[:2] + some(rng, 12), some(rng, 1), some(rng, 3), stem[:10] + some(rng, 2)]
        scored = queries.pop(turn % len(queries))
        check(model, member, [*queries, Query(scored.tokens, 0, sequence=scored.sequence, continuations=tree)])
        for query in queries:
            text = query.tokens + query.draft[: rng.randrange(12)]
            texts[query.sequence] = text[: max(1, len(text) - rng.choice([0, 0, 1, 2, 7, 25]))] + some(rng, 1)
        if turn % 3 == 2:
            member.release(min(texts))
            texts[max(texts) + 1] = texts.pop(min(texts)) + some(rng, 10)


def test_an_ensemble_equals_the_naive_one_alone_and_in_a_batch():
    kinds = {"qwen3_5_text": "byte_level", "lfm2": "sentencepiece"}
    models = [(model_of(family, tiny_tokenizer(kind)), tiny_tokenizer(kind)) for family, kind in kinds.items()]
    ensemble, call = PToco([HuggingFaceMember(*pair) for pair in models]), {"raw": True, "max_tokens": 20}
    prompts = ["The quick brown", "東京 🦀 is 12", "the fox, the fox, the fox, the"]
    alone = [ensemble.generate(prompt, trace=True, **call) for prompt in prompts]
    assert sum(len(reply.trace) for reply in alone) > 30
    for prompt, reply in zip(prompts, alone, strict=True):
        assert [round.winner for round in reply.trace] == naive_ptoco(models, prompt, len(reply.trace))
    assert [reply.text for reply in ensemble.generate_many(prompts, **call)] == [reply.text for reply in alone]


def test_requests_that_decode_share_one_call_of_each_mixer():
    (_, member), rng, calls = loaded("qwen3_5_text"), random.Random(0), []
    texts = [some(rng, 5 + 3 * n) for n in range(6)]
    answers(member, [Query(text, 1, sequence=n) for n, text in enumerate(texts)])
    (mixer,) = (module for module in member._runner.model.modules() if isinstance(module, BatchedMixer))
    mixer.inner.register_forward_pre_hook(lambda _, args: calls.append(args[0].shape))
    member.predict([Query([*text, 7], 1, sequence=n) for n, text in enumerate(texts)])
    assert calls == [(6, 1, 32)]


@pytest.mark.parametrize("length", range(60, 60 + STRIDE))
@pytest.mark.parametrize(("dropped", "most"), [(0, 1), (1, 1), (2, STRIDE), (STRIDE + 1, STRIDE)])
def test_rolling_back_a_little_reads_little_again(length, dropped, most):
    (model, member), text = loaded("lfm2"), some(random.Random(0), length)
    for end in range(40, length + 1):
        answers(member, [Query(text[:end], 1)])
    passes = count_tokens(member)
    check(model, member, [Query([*text[: length - dropped], 2], 5)])
    assert sum(passes) <= most


def test_a_prefix_is_read_once_for_requests_that_come_together_and_those_after():
    (model, member), rng = loaded("lfm2"), random.Random(0)
    passes, prefix = count_tokens(member), some(rng, 300)
    check(model, member, [Query([*prefix, 3 + n, *some(rng, 19)], 5, sequence=n) for n in range(4)])
    assert sum(passes) == 300 + 4 * 20
    for n in range(4, 10):
        for earlier in range(n):
            member.release(earlier)
        passes.clear()
        check(model, member, [Query([*prefix, 3 + n, *some(rng, 19)], 5, sequence=n)])
        assert passes == [20]


def test_a_pass_that_fails_leaves_no_wrong_state():
    (model, member), text = loaded("qwen3_5_text"), some(random.Random(0), 30)
    answers(member, [Query(text[:20], 1)])
    hook = member._runner.model.get_input_embeddings().register_forward_hook(lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        member.predict([Query(text[:25], 1)])
    hook.remove()
    check(model, member, [Query(text, 5, sequence=1), Query(text[:26], 5)])


@pytest.mark.parametrize("family", ["granitemoehybrid", "mamba2"])
def test_states_count_against_cache_bytes(family):
    budget, held = 200_000, []
    _, member = loaded(family, cache_bytes=budget)
    cache = member.planner.cache

    def measure(*_):
        snapshots = [kept for slot in (*cache.running.values(), *cache.finished) for kept in slot.snapshots.values()]
        storages = [part.untyped_storage() for kept in snapshots for parts in kept.values() for part in parts]
        held.append((len(cache.running), sum({s.data_ptr(): s.nbytes() for s in storages}.values())))

    member._runner.model.register_forward_hook(measure)
    PToco([member]).generate_many([f"{n} foxes" for n in range(20)], raw=True, max_tokens=2 * SNAPSHOTS)
    running, size = map(max, zip(*held, strict=True))
    assert 1 < running < 20
    assert budget / 3 < size <= budget


@pytest.mark.parametrize("family", ["granitemoehybrid", "qwen3_5_text"])
def test_keys_values_and_states_together_stay_within_cache_bytes(family):
    """Long texts fill the pool, and then many short ones need the same budget for their states."""
    budget, rng, sizes = 300_000, random.Random(0), []
    model, member = loaded(family, cache_bytes=budget)
    planner, store = member.planner, member._runner.store

    def measure(*_):
        states = [kept for slot in planner.cache.slots for kept in slot.snapshots.values()]
        storages = [part.untyped_storage() for kept in states for parts in kept.values() for part in parts]
        sizes.append((store.nbytes, sum({s.data_ptr(): s.nbytes() for s in storages}.values())))

    member._runner.model.register_forward_hook(measure)
    answers(member, [Query(some(rng, planner.capacity // 2), 1)])
    texts = {}
    while planner.has_room([12]):
        sequence = len(texts) + 1
        planner.admit(sequence, 12)
        texts[sequence] = some(rng, 6)
        answers(member, [Query(texts[sequence], 1, sequence=sequence)])
        member.release(0)  # only now, so that the first short text lies behind the long one in the pool
    for _ in range(SNAPSHOTS):
        texts = {sequence: text + some(rng, 1) for sequence, text in texts.items()}
        check(model, member, [Query(text, 5, sequence=sequence) for sequence, text in texts.items()])
    most_for_tokens, most_for_states = map(max, zip(*sizes, strict=True))
    assert most_for_tokens + most_for_states > budget >= max(map(sum, sizes))


@pytest.mark.parametrize("family", BATCHED)
def test_packed_layers_give_the_same_probabilities(family):
    model, rng = model_of(family, tiny_tokenizer()).half().float(), random.Random(0)
    _, member = loaded(family, model)
    mixers = [module for module in member._runner.model.modules() if isinstance(module, BatchedMixer)]
    assert all(isinstance(mixer.inner.out_proj, PackedLinear) for mixer in mixers)
    check(model, member, [Query(some(rng, 20), 5, sequence=n, draft=some(rng, 2)) for n in range(2)])


@pytest.mark.parametrize("family", BATCHED)
def test_sixteen_bit_models_are_batched(family):
    model, member = loaded(family, model_of(family, tiny_tokenizer()).bfloat16())
    assert isinstance(member._runner, RecurrentRunner)
    text = some(random.Random(0), 20)
    (top,) = member.predict([Query(text, 5)])[0].tops
    assert [p for _, p in top] == pytest.approx([uncached(model, text)[token].item() for token, _ in top], rel=0.2)


def _mix_with_the_token_before(_, args, output):
    return output + torch.nn.functional.pad(output, (0, 0, 1, -1))


def test_a_model_that_fails_the_check_is_left_as_it_was():
    """Mamba 1 drops its state when it is given several tokens, and this LFM2 looks back from outside its mixers."""
    odd = model_of("lfm2", tiny_tokenizer())
    odd.get_input_embeddings().register_forward_hook(_mix_with_the_token_before)
    for family, own, reason in [("mamba", None, "several tokens on top of a state"), ("lfm2", odd, "logits differ")]:
        with pytest.warns(UserWarning, match=f"cannot be batched: .*{reason}. It runs one request at a time"):
            model, member = loaded(family, own)
        assert isinstance(member._runner, StepwiseRunner)
        assert list(map(type, member._runner.model.modules())) == list(map(type, model.modules()))
        assert member._runner.model.config._attn_implementation == model.config._attn_implementation


@pytest.mark.parametrize("family", STEPWISE)
def test_models_that_run_one_request_at_a_time_keep_requests_apart(family):
    (model, member), rng = loaded(family), random.Random(0)
    texts = [some(rng, 12), some(rng, 12)]
    for length in (1, 8, 9, 8, 12):
        check(model, member, [Query(text[:length], 5, sequence=n) for n, text in enumerate(texts)])


def test_states_are_freed_with_the_cache():
    _, member = loaded("lfm2")
    answers(member, [Query([5, 6, 7], 1)])
    state = weakref.ref(member.planner.cache.running[0].snapshots[3][0][0])
    member.release(0)
    member.clear_cache()
    assert state() is None
