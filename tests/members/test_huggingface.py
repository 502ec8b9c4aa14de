import contextlib
import random
import threading
import weakref

import pytest
import torch
from transformers import AutoModelForCausalLM, BitsAndBytesConfig

from ensembles import MemberUnavailableError, PToco
from ensembles.members import HuggingFaceMember
from ensembles.members.base import Query
from ensembles.runtime.torch.batched import BatchedRunner
from ensembles.runtime.torch.cores import use_share_of_cores
from ensembles.runtime.torch.cudnn import WITHOUT_CUDNN
from tests.support.operations import operations
from tests.support.tiny import FAMILIES, count_tokens, save_tiny, tiny_member, tiny_model, tiny_tokenizer, uncached


def one_pass(member, queries):
    """The answer to each query that the next pass finishes, and None for the others."""
    plan = member.next_pass(queries)
    answers = dict(zip(plan, member.predict(list(plan.values())), strict=True))
    return [answers[index] if plan.get(index) is query else None for index, query in enumerate(queries)]


@pytest.mark.parametrize("family", FAMILIES)
def test_cached_probabilities_equal_uncached_ones(family):
    """Sequences share a prefix, grow, roll back, carry drafts, and run far past any sliding window."""
    tokenizer, rng = tiny_tokenizer(), random.Random(0)
    model = tiny_model(tokenizer, family, initializer_range=0.2)
    member = HuggingFaceMember(model, tokenizer)
    member.load()
    assert isinstance(member._runner, BatchedRunner) == (family != "bloom")
    member.planner.chunk = 20

    def some(count):
        return [rng.randrange(3, 300) for _ in range(count)]

    shared = some(30)
    texts = [shared + some(3), shared + some(25), some(1)]
    for _ in range(12):
        waiting = [Query(text, 5, 0.8, sequence, 2, some(rng.randrange(3))) for sequence, text in enumerate(texts)]
        while waiting:
            answers = list(zip(waiting, one_pass(member, waiting), strict=True))
            waiting = [query for query, answer in answers if answer is None]
            for query, answer in answers:
                for step, top in enumerate(answer.tops if answer else ()):
                    expected = uncached(model, query.tokens + answer.path[:step], 0.8)
                    assert [p for _, p in top] == pytest.approx(expected.topk(5).values.tolist(), rel=2e-3)
                    assert [p for _, p in top] == pytest.approx([expected[token].item() for token, _ in top], rel=2e-3)
        texts = [text[: max(1, len(text) - rng.choice([0, 0, 1, 2, 7]))] + some(rng.randrange(6)) for text in texts]


def test_a_seen_prefix_is_not_computed_again():
    member = tiny_member()
    ensemble, passes, prefix = PToco([member]), count_tokens(member), "the quick brown fox 123 " * 20
    cold = ensemble.generate(prefix + "one", raw=True, max_tokens=1)
    assert sum(passes) == cold.usage.input_tokens
    passes.clear()
    ensemble.generate(prefix + "two", raw=True, max_tokens=1)
    assert sum(passes) <= 4


def test_requests_that_arrive_together_compute_their_prefix_once():
    member = tiny_member()
    passes = count_tokens(member)
    replies = PToco([member]).generate_many([f"{'lazy dog 9 ' * 30}{n}" for n in range(6)], raw=True, max_tokens=1)
    assert sum(passes) < replies[0].usage.input_tokens + 6 * 4


def test_a_long_prompt_is_read_in_chunks_beside_running_requests():
    member = tiny_member()
    member.load()
    long, short = Query([7] * 500, 5, sequence=1), Query([8, 9], 5, sequence=2)
    member.predict([short])
    answered = [[answer is not None for answer in one_pass(member, [long, short])] for _ in range(3)]
    assert answered == [[False, True], [False, True], [True, True]]


def test_short_or_cached_prompts_do_not_wait_for_a_long_one():
    member = tiny_member()
    passes = count_tokens(member)
    member.predict([Query([6] * 150, 5)])
    prompts = [[7] * 500, [8] * 400, [9] * 40, [6] * 150 + [5] * 30, [4] * 40]
    answers = one_pass(member, [Query(tokens, 5, sequence=n) for n, tokens in enumerate(prompts, 1)])
    assert [answer is not None for answer in answers] == [False, False, True, True, False]
    assert passes == [150, 192 + 40 + 30]


def test_the_cache_stays_within_its_budget():
    member, rng, after_each_pass = tiny_member(cache_bytes=100_000), random.Random(0), []
    member.load()
    member._runner.model.register_forward_hook(lambda *_: after_each_pass.append(member._runner.store.nbytes))
    prompts = ["".join(rng.choices("abcdefg ", k=40)) for _ in range(64)]
    PToco([member]).generate_many(prompts, raw=True, max_tokens=4)
    assert 80_000 < max(after_each_pass) <= 100_000
    member.clear_cache()
    assert member._runner.store.nbytes == 0


def test_a_request_larger_than_the_budget_runs_and_gives_the_memory_back():
    member, tokens = tiny_member(cache_bytes=10_000), list(range(5, 205))
    expected = tiny_member().predict([Query(tokens, 5)])[0].tops[0]
    member.predict([Query(tokens[:100], 5)])
    assert dict(member.predict([Query(tokens, 5)])[0].tops[0]) == pytest.approx(dict(expected), rel=1e-3)
    member.release(0)
    member.predict([Query([7, 8], 5, sequence=1)])
    assert member._runner.store.nbytes <= 10_000


def test_a_shared_prefix_is_held_once_and_survives_its_first_owners_rollback():
    member, prefix = tiny_member(), list(range(5, 105))
    member.predict([Query(prefix, 5)])
    member.predict([Query([*prefix, 7 + n], 5, sequence=n) for n in range(1, 9)])
    assert member._runner.pool.used == 108
    _, answer = member.predict([Query([*prefix[:50], 9, 9, 9], 5), Query([*prefix, 8, 8], 5, sequence=1)])
    expected = tiny_member().predict([Query([*prefix, 8, 8], 5)])[0].tops[0]
    assert dict(answer.tops[0]) == pytest.approx(dict(expected), rel=1e-3)


def test_a_pass_of_many_requests_takes_the_operations_of_one():
    member, rng = tiny_member(), random.Random(0)
    one, many = (
        operations(member, [rng.choices(range(3, 300), k=rng.randint(20, 120)) for _ in range(n)]) for n in (1, 64)
    )
    assert many.total() <= 1.05 * one.total()
    assert many["scaled_dot_product_attention"] == 2  # one for each layer
    assert many["_local_scalar_dense"] == many["item"] == 0


def test_each_query_of_a_pass_gets_its_own_kind_of_answer():
    tokenizer = tiny_tokenizer()
    model = tiny_model(tokenizer, initializer_range=0.2)
    queries = [
        Query([5, 6], 2, 0.5, sequence=1, draft=[9]),
        Query([7] * 30, 0, sequence=2),
        Query([8, 9], 0, 0.5, sequence=3, continuations=[[4, 5], [6]]),
        Query([9], 7, 2.0, sequence=4, wants_logits=True),
    ]
    drafted, read, scored, whole = HuggingFaceMember(model, tokenizer).predict(queries)
    assert [p for _, p in drafted.tops[1]] == pytest.approx(
        uncached(model, [5, 6, 9], 0.5).topk(2).values.tolist(), rel=1e-3
    )
    assert (drafted.path, drafted.logits, read.tops, len(whole.tops[0])) == ([9], [], [], 7)
    first, second = (uncached(model, tokens).log().tolist() for tokens in ([8, 9], [8, 9, 4]))
    assert scored.logprobs == [pytest.approx(x, rel=1e-3) for x in ([first[4], second[5]], [first[6]])]
    assert torch.tensor(whole.logits[0]).softmax(-1).allclose(uncached(model, [9]), rtol=1e-3)


def test_cudnn_is_off_while_any_pass_runs_and_then_as_it_was():
    first = contextlib.ExitStack()
    first.enter_context(WITHOUT_CUDNN)
    with WITHOUT_CUDNN:
        first.close()
        assert not torch.backends.cuda.cudnn_sdp_enabled()
    assert torch.backends.cuda.cudnn_sdp_enabled()


def test_weights_load_on_first_use_are_shared_and_are_freed(tmp_path):
    folder = save_tiny(tmp_path)
    first, second = PToco([folder, folder]), PToco([folder])
    assert first.members[0] is first.members[1]
    assert first.members[0]._runner is None
    with first, second:
        first.generate("Q", max_tokens=2)
        second.generate("Q", max_tokens=2)
        assert first.members[0]._runner is second.members[0]._runner
        model = weakref.ref(first.members[0]._runner.model)
    assert model() is None


def test_a_loaded_model_still_works_for_its_owner():
    tokenizer = tiny_tokenizer()
    model = tiny_model(tokenizer).bfloat16().float().train()
    before = model.generate(torch.tensor([[5, 6, 7]]), max_new_tokens=8, do_sample=False)
    with PToco([HuggingFaceMember(model, tokenizer)]) as ensemble:
        ensemble.generate("Q", max_tokens=4)
        assert model.generate(torch.tensor([[5, 6, 7]]), max_new_tokens=8, do_sample=False).equal(before)
    assert (model.training, model.config._attn_implementation) == (True, "eager")
    assert all(parameter.requires_grad for parameter in model.parameters())


def test_quantization_config_is_passed_through(folders, monkeypatch):
    seen, load = {}, AutoModelForCausalLM.from_pretrained
    monkeypatch.setattr(
        AutoModelForCausalLM,
        "from_pretrained",
        lambda name, **kw: seen.update(kw) or load(name, output_loading_info=True),
    )
    HuggingFaceMember(folders[0], quantization_config=BitsAndBytesConfig(load_in_4bit=True)).load()
    assert seen["quantization_config"].load_in_4bit


def test_running_out_of_memory_is_a_member_being_unavailable():
    member = tiny_member()
    member.load()

    def fail(*_):
        raise torch.OutOfMemoryError("no room")

    hook = member._runner.model.model.layers[1].register_forward_pre_hook(fail)
    ensemble = PToco([member])
    with pytest.raises(MemberUnavailableError, match="out of memory"):
        ensemble.generate("The fox")
    hook.remove()
    assert ensemble.generate("The fox", max_tokens=9) == PToco([tiny_member()]).generate("The fox", max_tokens=9)


def test_dividing_cores_leaves_the_host_alone():
    def on_new_thread(work):
        result = []
        thread = threading.Thread(target=lambda: result.append(work() or torch.get_num_threads()))
        thread.start()
        thread.join()
        return result[0]

    before = torch.get_num_threads()
    torch.set_num_threads(4)
    try:
        assert on_new_thread(lambda: use_share_of_cores(0.5)) == 2
        assert on_new_thread(lambda: None) == torch.get_num_threads() == 4
    finally:
        torch.set_num_threads(before)
