"""Packed weights on real models, whose outliers and tiny values no random model has."""

import pytest
import torch

from ensembles.members import HuggingFaceMember
from ensembles.members.base import Query
from tests.support.models import GPT2, GRANITE, SMOL

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(torch.backends.quantized.engine not in ("x86", "fbgemm"), reason="kernels for x86"),
]

TEXT = (
    "The ferry leaves the harbour at seven, and reaches the island 45 minutes later. In winter it runs only twice a "
    "day, so most people who work on the mainland stay there during the week.\n"
    "Q: What is 2841 + 5307?\nA: 8148\nQ: What is 7192 + 1658?\nA: 8850\n"
    "def mean(values):\n    return sum(values) / len(values)\n"
)


def distance(member, tokens, expected):
    """The probability that has moved among the top 20, on average over the positions."""
    (prediction,) = member.predict([Query(tokens[:1], 20, draft=tokens[1:])])
    assert prediction.path == tokens[1:], "it fell back to one token a pass"
    moved = [sum(abs(p - row[token]) for token, p in top) for top, row in zip(prediction.tops, expected, strict=True)]
    return float(sum(moved)) / len(moved) / 2


@pytest.mark.parametrize("name", [SMOL, GRANITE, GPT2])
def test_packing_keeps_the_probabilities_and_int8_moves_them_little(name, stock):
    model, tokenizer = stock(name)
    tokens = tokenizer.encode(TEXT)
    with torch.no_grad():
        expected = model(torch.tensor([tokens])).logits[0].softmax(-1)
    assert distance(HuggingFaceMember(model, tokenizer), tokens, expected) < 1e-4
    assert distance(HuggingFaceMember(model, tokenizer, quantization="int8"), tokens, expected) < 0.1


def test_every_linear_layer_of_the_pair_is_packed(pair):
    for member in pair.members:
        assert not any(isinstance(module, torch.nn.Linear) for module in member._runner.model.modules())
