"""A transformers classifier of text pairs, run as fast as this machine allows."""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from transformers import AutoModelForSequenceClassification, AutoTokenizer

from ensembles.errors import InvalidInputError
from ensembles.runtime.torch.kernels import fault_of, int8_product

WINDOW = 512  # tokens
PADDING = 0.15
"""The share of a batch that may be padding, which on a CPU costs as much as text."""
BATCH = 16


class PairClassifier:
    """Labels are found by name. Of a model with one or two unnamed labels, the last one means "supported"."""

    def __init__(self, name: str) -> None:
        self.tokenizer = AutoTokenizer.from_pretrained(name)
        self.model, loaded = AutoModelForSequenceClassification.from_pretrained(
            name, dtype=torch.float32, output_loading_info=True
        )
        labels = [label.lower() for _, label in sorted(self.model.config.id2label.items())]
        self.entails = next((i for i, label in enumerate(labels) if label.startswith(("entail", "support"))), -1)
        self.contradicts = next((i for i, label in enumerate(labels) if label.startswith(("contra", "refut"))), None)
        if loaded["missing_keys"] or (self.entails < 0 and len(labels) > 2):
            raise InvalidInputError(f"{name} is no entailment model: it has no trained label for entailment.")
        if torch.cuda.is_available():
            self.model.to("cuda")
        elif fault_of(int8_product) is None:
            _round(getattr(self.model.base_model, "encoder", nn.Identity()))

    @torch.inference_mode()
    def predict(self, pairs: Sequence[tuple[str, str]]) -> list[Any]:
        window = min(self.tokenizer.model_max_length, WINDOW)
        encoded = [self.tokenizer(*pair, truncation=True, max_length=window) for pair in pairs]
        scores: dict[int, Any] = {}
        for batch in _batches([len(one["input_ids"]) for one in encoded]):
            inputs = self.tokenizer.pad([encoded[place] for place in batch], return_tensors="pt")
            logits = self.model(**inputs.to(self.model.device)).logits  # [pairs, labels]
            chances = logits.sigmoid() if logits.size(1) == 1 else logits.softmax(1)
            scores.update(zip(batch, map(self._named, chances.tolist()), strict=True))
        return [scores[place] for place in range(len(pairs))]

    def _named(self, chances: list[float]) -> Any:
        if self.contradicts is None:
            return chances[self.entails]
        return {"entailment": chances[self.entails], "contradiction": chances[self.contradicts]}


class _Rounded(nn.Module):
    def __init__(self, layer: nn.Linear) -> None:
        super().__init__()
        self.product = int8_product(layer.weight.detach(), None if layer.bias is None else layer.bias.detach())

    def forward(self, x: Tensor) -> Tensor:
        return self.product(x.contiguous())


def _round(module: nn.Module) -> None:
    for name, child in module.named_children():
        if isinstance(child, nn.Linear):
            setattr(module, name, _Rounded(child))
        else:
            _round(child)


def _batches(lengths: list[int]) -> Iterator[list[int]]:
    """Places, in batches of nearly equal lengths."""
    batch: list[int] = []
    for place in sorted(range(len(lengths)), key=lengths.__getitem__):
        if batch and (
            len(batch) == BATCH or sum(lengths[i] for i in batch) < (1 - PADDING) * len(batch) * lengths[place]
        ):
            yield batch
            batch = []
        batch.append(place)
    if batch:
        yield batch
