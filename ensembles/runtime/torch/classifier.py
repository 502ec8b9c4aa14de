"""A transformers classifier of text pairs, run as fast as this machine allows."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from transformers import AutoModelForSequenceClassification, AutoTokenizer

from ensembles.errors import InvalidInputError
from ensembles.runtime.torch.deberta import Deberta, is_deberta
from ensembles.runtime.torch.kernels import Product, fault_of, int8_product

WINDOW = 512  # tokens
BATCH = 8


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
        self.fast: Deberta | None = None
        if torch.cuda.is_available():
            self.model.to("cuda")
        elif is_deberta(self.model.config):
            with torch.no_grad():
                self.fast = Deberta(self.model, _plain_product if fault_of(int8_product) else int8_product)

    @torch.inference_mode()
    def predict(self, pairs: Sequence[tuple[str, str]]) -> list[Any]:
        window, scores = min(self.tokenizer.model_max_length, WINDOW), []
        for start in range(0, len(pairs), BATCH):
            evidence, claims = map(list, zip(*pairs[start : start + BATCH], strict=True))
            # Users' text that spells "[SEP]" stays text.
            inputs = self.tokenizer(evidence, claims, truncation=True, max_length=window, split_special_tokens=True)
            if self.fast:
                logits = self.fast(inputs["input_ids"])  # [pairs, labels]
            else:
                logits = self.model(**self.tokenizer.pad(inputs, return_tensors="pt").to(self.model.device)).logits
            scores += (logits.sigmoid() if logits.size(1) == 1 else logits.softmax(1)).tolist()
        return list(map(self._named, scores))

    def _named(self, chances: list[float]) -> Any:
        if self.contradicts is None:
            return chances[self.entails]
        return {"entailment": chances[self.entails], "contradiction": chances[self.contradicts]}


def _plain_product(weight: Tensor, bias: Tensor | None) -> Product:
    return Product(lambda x: functional.linear(x, weight, bias), weight)
