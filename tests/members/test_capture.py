"""A recorded pass gives exactly what the model's Python gives, or is not used."""

import gc

import pytest
import torch
from torch.multiprocessing.reductions import StorageWeakRef

from ensembles.members import HuggingFaceMember
from ensembles.members.base import Query
from tests.support.tiny import save_tiny, tiny_model, tiny_tokenizer

PASSES = [
    [Query([5], 5)],
    [Query(list(range(5, 90)), 5, draft=[7, 8])],
    [Query([*range(5, 80), n], 5, sequence=n) for n in range(1, 9)],
    [Query([5, 6], 0, continuations=[[7, 8, 9], [7, 9], [4, 4]]), Query([6], 5, sequence=1)],
]


def loaded(model, **options):
    """The member, and a list that grows whenever a pass runs through Python."""
    member, in_python = HuggingFaceMember(model, tiny_tokenizer(), **options), []
    member.load()
    member._runner.rounds_prefill = False  # on the processors where it is true, prompts run through Python
    member._runner.model.get_input_embeddings().register_forward_hook(lambda *_: in_python.append(1))
    return member, in_python


@pytest.mark.parametrize("options", [{}, {"quantization": "int8"}], ids=["float32", "int8"])
@pytest.mark.parametrize("family", ["llama", "qwen2", "gemma2", "glm", "mistral", "gpt2"])
def test_a_recording_gives_the_same_numbers_for_any_shape(family, options):
    if options and torch.backends.quantized.engine not in ("x86", "fbgemm"):
        pytest.skip("int8 is for x86")
    model = tiny_model(tiny_tokenizer(), family).bfloat16().float()
    (recorded, in_python), (plain, plain_in_python) = loaded(model, **options), loaded(model, capture=False, **options)
    assert [recorded.predict(queries) for queries in PASSES] == [plain.predict(queries) for queries in PASSES]
    assert (len(in_python), len(plain_in_python)) == (0, len(PASSES))


def test_a_pass_of_several_bundles_runs_through_python():
    model, queries = tiny_model(tiny_tokenizer()), [Query([7] * 150, 5), Query([8], 5, sequence=1)]
    member, in_python = loaded(model)
    assert member.predict(queries) == loaded(model, capture=False)[0].predict(queries)
    assert in_python


def test_frequencies_that_follow_the_texts_length_are_not_frozen():
    rope = {"rope_type": "dynamic", "factor": 4.0, "rope_theta": 10000.0}
    model = tiny_model(tiny_tokenizer(), max_position_embeddings=16, rope_parameters=rope)
    assert loaded(model)[0].predict(PASSES[1]) == loaded(model, capture=False)[0].predict(PASSES[1])


def test_an_owners_hook_goes_on_running():
    model, calls = tiny_model(tiny_tokenizer()), []
    model.model.layers[0].register_forward_hook(lambda *_: calls.append(1))
    member, _ = loaded(model)
    calls.clear()
    member.predict(PASSES[0])
    assert calls == [1]


def test_without_the_tracer_a_model_still_runs(monkeypatch):
    model = tiny_model(tiny_tokenizer())
    expected = loaded(model)[0].predict(PASSES[1])
    monkeypatch.delattr(torch.jit, "trace")
    assert loaded(model)[0].predict(PASSES[1]) == expected


@pytest.mark.parametrize("options", [{}, {"dtype": "bfloat16"}])
def test_closing_frees_the_weights_at_once(options, tmp_path):
    member = HuggingFaceMember(save_tiny(tmp_path), **options)
    gc.disable()
    try:
        member.predict(PASSES[0])
        assert "forward" in vars(member._runner.model)
        weights = StorageWeakRef(member._runner.model.model.norm.weight.untyped_storage())
        member.close()
        assert weights.expired()
    finally:
        gc.enable()
