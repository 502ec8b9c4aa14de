import copy
import pickle

import pytest
import torch
from transformers import AutoConfig, AutoModelForCausalLM
from transformers.models.llama.modeling_llama import LlamaRMSNorm

from ensembles import InvalidInputError, PToco
from ensembles.members import HuggingFaceMember
from ensembles.members.base import Query
from ensembles.runtime.torch.kernels import bfloat16_product, fault_of, fits_float16, int8_product
from ensembles.runtime.torch.linear import PackedLinear, SharedProduct
from ensembles.runtime.torch.norms import shorten_norms
from tests.support.tiny import FAMILIES, tiny_model, tiny_tokenizer, uncached

pytestmark = pytest.mark.skipif(torch.backends.quantized.engine not in ("x86", "fbgemm"), reason="kernels for x86")


def published(family, dtype=torch.bfloat16):
    """A float32 model whose checkpoint was saved in `dtype`. New biases are zeros, and norms ones, so they vary too."""
    model = tiny_model(tiny_tokenizer(), family, initializer_range=0.1)
    for parameter in model.parameters():
        if parameter.dim() == 1:
            parameter.data += 0.1 * torch.randn_like(parameter)
    for parameter in model.parameters():
        parameter.data = parameter.data.to(dtype).float()
    return model


def saved(model, folder):
    tiny_tokenizer().save_pretrained(folder)
    copy.deepcopy(model).bfloat16().save_pretrained(folder)
    return folder


def is_packed(member):
    return any(isinstance(module, PackedLinear) for module in member._runner.model.modules())


def worst_error(member, model):
    """In the likeliest tokens' probabilities, after a pass over several tokens and one over a single token."""
    errors = []
    for tokens in ([5, 6, 7], [5, 6, 7, 8]):
        (top,) = member.predict([Query(tokens, 5)])[0].tops
        expected = uncached(model, tokens)
        errors += [abs(p / expected[token].item() - 1) for token, p in top]
    return max(errors)


def relative_error(result, expected):
    return ((result - expected).norm() / expected.norm()).item()


@pytest.mark.parametrize("family", FAMILIES)
def test_packing_leaves_the_probabilities_as_they_were(family):
    model = published(family)
    member = HuggingFaceMember(model, tiny_tokenizer())
    assert worst_error(member, model) < 1e-4
    assert is_packed(member)


@pytest.mark.parametrize(("dtype", "options"), [(torch.float32, {}), (torch.bfloat16, {"pack_weights": False})])
def test_weights_that_would_lose_or_are_opted_out_stay_unpacked(dtype, options):
    model = published("qwen2", dtype)
    member = HuggingFaceMember(model, tiny_tokenizer(), **options)
    assert worst_error(member, model) < 1e-4
    assert not is_packed(member)


@pytest.mark.parametrize(("size", "fits"), [(0.02, True), (1e-6, False), (1e6, False)])
def test_a_few_values_below_float16s_range_do_not_prevent_packing(size, fits):
    weight = (size * torch.randn(256, 256, generator=torch.Generator().manual_seed(0))).bfloat16().float()
    assert not weight.half().float().equal(weight)
    assert fits_float16(weight) == fits


def test_siblings_share_one_product_only_for_the_same_input():
    inputs, first, second = [], torch.tensor([1.0]), torch.tensor([10.0])
    shared = SharedProduct(lambda x: inputs.append(x) or x * torch.tensor([1, 2, 3]), [1, 2])
    assert [shared.part(1, first).tolist(), shared.part(0, first).tolist(), len(inputs)] == [[2, 3], [1], 1]
    assert [shared.part(0, first).tolist(), shared.part(1, second).tolist()] == [[1], [20, 30]]


def test_a_norm_is_shortened_only_if_it_computes_the_same():
    class OffsetRMSNorm(LlamaRMSNorm):
        def forward(self, x):
            return 2 * super().forward(x)

    norms, x = torch.nn.Sequential(LlamaRMSNorm(8), OffsetRMSNorm(8)), torch.randn(1, 3, 8)
    before = norms(x)
    shorten_norms(norms)
    assert norms(x).equal(before)
    assert ["forward" in vars(norm) for norm in norms] == [True, False]


@pytest.mark.parametrize("family", FAMILIES)
def test_int8_rounds_the_probabilities_a_little(family):
    model = published(family, torch.float32)
    assert 1e-4 < worst_error(HuggingFaceMember(model, tiny_tokenizer(), quantization="int8"), model) < 0.1


@pytest.mark.parametrize("tokens", [1, 5, 40])
def test_int8_keeps_small_channels_beside_an_outlier(tokens):
    torch.manual_seed(0)
    weight, x = torch.randn(48, 256), torch.randn(tokens, 256)
    weight[:, 3], x[:, 3] = 0, 100
    assert relative_error(int8_product(weight, None)(x), x @ weight.T) < 0.1


@pytest.mark.parametrize("channels", [128, 24, 7])
def test_int8_rounds_each_token_whatever_shares_its_pass(channels):
    torch.manual_seed(0)
    weight, bias, x = torch.randn(48, channels), torch.randn(48), torch.randn(1, 3, channels)
    x[0, 1] *= 1e4
    x[0, 2] = 0
    given = x.clone()
    y = int8_product(weight, bias)(x)
    assert relative_error(y[0, 0], weight @ x[0, 0] + bias) < 0.03
    assert y[0, 2].equal(bias)
    assert x.equal(given)


def test_int8_takes_an_expert_that_got_no_tokens():
    assert int8_product(torch.randn(48, 64), None)(torch.empty(0, 64)).shape == (0, 48)


def test_int8_is_saved_and_keeps_weights_of_its_own(folders, tmp_path):
    exact, rounded = HuggingFaceMember(folders[0]), HuggingFaceMember(folders[0], quantization="int8")
    PToco([exact, rounded]).save_config(tmp_path / "ensemble.json")
    with pickle.loads(pickle.dumps(PToco.from_config(tmp_path / "ensemble.json"))) as ensemble:
        ensemble.generate("The fox", max_tokens=3)
        assert [is_packed(member) for member in ensemble.members] == [False, True]
    assert exact.identity != rounded.identity


@pytest.mark.parametrize(
    "option",
    [
        {"device": "cuda"},
        {"dtype": "bfloat16"},
        {"pack_weights": False},
        {"quantization_config": {"load_in_4bit": True}},
    ],
)
def test_int8_refuses_options_that_it_cannot_honour(option):
    with pytest.raises(InvalidInputError, match=f"cannot go with this {next(iter(option))}"):
        HuggingFaceMember("any/model", quantization="int8", **option)


def test_int8_refuses_a_loaded_model_of_another_dtype():
    member = HuggingFaceMember(published("llama").bfloat16(), tiny_tokenizer(), quantization="int8")
    with pytest.raises(InvalidInputError, match=r"These are torch\.bfloat16 on cpu"):
        member.load()


@pytest.mark.skipif(not torch.cpu._is_avx512_bf16_supported(), reason="no bfloat16 products")
@pytest.mark.parametrize("family", [family for family in FAMILIES if family != "gpt_oss"])
def test_bfloat16_rounds_only_the_products_below_the_head(family, tmp_path):
    model = published(family)
    member = HuggingFaceMember(saved(model, tmp_path), dtype="bfloat16")
    assert 1e-4 < worst_error(member, model) < 0.03
    x = torch.randn(1, 3, 32)
    assert relative_error(member._runner.model.lm_head(x), model.lm_head(x)) < 1e-6


@pytest.mark.parametrize(
    "lack", [(torch.cpu, "_is_avx512_bf16_supported", lambda: False), (torch.ops, "mkldnn", object())]
)
def test_bfloat16_without_its_kernel_runs_as_the_default(lack, tmp_path, monkeypatch):
    monkeypatch.setattr(*lack)
    model = published("llama")
    member = HuggingFaceMember(saved(model, tmp_path), dtype="bfloat16")
    assert fault_of(bfloat16_product)
    assert worst_error(member, model) < 1e-4
    assert is_packed(member)


@pytest.mark.parametrize(("family", "pack"), [("llama", False), ("gpt_oss", True)])
def test_bfloat16_without_packing_or_with_experts_is_that_of_transformers(family, pack, tmp_path):
    member = HuggingFaceMember(saved(published(family), tmp_path), dtype="bfloat16", pack_weights=pack)
    member.load()
    assert {parameter.dtype for parameter in member._runner.model.parameters()} == {torch.bfloat16}


def test_a_kernel_with_wrong_products_is_at_fault():
    assert fault_of(lambda weight, bias: lambda x: x @ weight.T + bias) is None
    assert fault_of(lambda weight, bias: lambda x: x @ weight.T.flip(1) + bias) == "its products are wrong"


def test_without_quantized_operators_the_default_loads_and_int8_says_why_not(monkeypatch):
    monkeypatch.setattr(torch.ops, "quantized", object())
    model = published("llama")
    assert worst_error(HuggingFaceMember(model, tiny_tokenizer()), model) < 1e-4
    with pytest.raises(InvalidInputError, match=r"cannot run with torch .* no attribute 'linear_prepack'"):
        HuggingFaceMember(model, tiny_tokenizer(), quantization="int8").load()


def test_a_norm_with_a_dummy_weight_is_left_alone():
    tokenizer = tiny_tokenizer()
    config = AutoConfig.for_model("falcon_mamba", vocab_size=len(tokenizer), hidden_size=32, num_hidden_layers=2)
    model = AutoModelForCausalLM.from_config(config).eval()
    assert worst_error(HuggingFaceMember(model, tokenizer), model) < 1e-4


@pytest.mark.skipif(not torch.cpu._is_avx512_bf16_supported(), reason="no bfloat16 products")
@pytest.mark.parametrize("family", ["llama", "gemma2", "mistral"])
@pytest.mark.parametrize(("options", "error"), [({"dtype": "bfloat16"}, 0.03), ({"quantization": "int8"}, 0.1)])
def test_attention_in_bfloat16_reads_a_long_prompt_with_little_more_error(family, options, error, tmp_path):
    model, tokens = published(family), list(range(5, 85))
    member = HuggingFaceMember(saved(model, tmp_path), **options)
    (rounded,) = member.predict([Query(tokens, 5)])[0].tops
    member._runner.rounds_prefill = False
    member.release(0)
    member.clear_cache()
    assert member.predict([Query(tokens, 5)])[0].tops != [rounded]
    assert [p for _, p in rounded] == pytest.approx([uncached(model, tokens)[t].item() for t, _ in rounded], rel=error)
