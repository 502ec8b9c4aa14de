"""DeBERTa-v3's encoder for classifying, with the work left out that its result does not need.

Texts lie end to end without padding, positions are projected once and not for each batch, and the last layer
computes only each text's first token. transformers' own forward pass is the oracle.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from ensembles.runtime.torch.kernels import Kernel

_USUAL = {"model_type": "deberta-v2", "share_att_key": True, "relative_attention": True, "position_biased_input": False}


def is_deberta(config: Any) -> bool:
    """Whether it is built as the v3 models are."""
    is_usual = all(getattr(config, name, None) == value for name, value in _USUAL.items())
    is_plain = is_usual and not config.type_vocab_size and not getattr(config, "conv_kernel_size", 0)
    return is_plain and set(config.pos_att_type) == {"c2p", "p2c"}


class Deberta:
    def __init__(self, model: Any, kernel: Kernel) -> None:
        encoder = model.deberta.encoder
        positions = encoder.get_rel_embedding()  # [distances, hidden]
        self.layers = [_Layer(layer, positions, kernel) for layer in encoder.layer]
        encoder.layer = None  # the kernel has its own copy of the weights
        self.model, self.span = model, len(positions) // 2

    def __call__(self, texts: Sequence[Sequence[int]]) -> Tensor:
        """Logits: [texts, labels]."""
        ids = torch.tensor([[token for text in texts for token in text]])
        x = self.model.deberta.embeddings(input_ids=ids, position_ids=torch.zeros_like(ids))[0]  # [tokens, hidden]
        distances = [self.model.deberta.encoder.get_rel_pos(x[: len(text)])[0] for text in texts]
        places = [(one + self.span).clamp(0, 2 * self.span - 1) for one in distances]
        for layer in self.layers:
            x = layer(x, places, is_last=layer is self.layers[-1])
        logits: Tensor = self.model.classifier(self.model.pooler(x[:, None]))
        return logits


class _Layer:
    def __init__(self, layer: Any, positions: Tensor, kernel: Kernel) -> None:
        def product(*parts: Any) -> Callable[[Tensor], Tensor]:
            return kernel(torch.cat([part.weight for part in parts]), torch.cat([part.bias for part in parts]))

        own = layer.attention.self
        self.heads, self.scale = own.num_attention_heads, (3 * own.attention_head_size) ** -0.5
        self.project = product(own.query_proj, own.key_proj, own.value_proj)
        self.merge, self.merge_norm = product(layer.attention.output.dense), layer.attention.output.LayerNorm
        self.widen, self.activate = product(layer.intermediate.dense), layer.intermediate.intermediate_act_fn
        self.narrow, self.narrow_norm = product(layer.output.dense), layer.output.LayerNorm
        self.position_queries, self.position_keys = (  # [heads, dim, distances]
            (self._by_head(part(positions)) * self.scale).mT.contiguous() for part in (own.query_proj, own.key_proj)
        )

    def __call__(self, x: Tensor, places: Sequence[Tensor], *, is_last: bool) -> Tensor:
        lengths, rows = [len(one) for one in places], slice(1 if is_last else None)
        texts = zip(self.project(x).split(lengths), places, strict=True)
        attended = torch.cat([self._attend(text, one[rows]) for text, one in texts])
        x = torch.stack([text[0] for text in x.split(lengths)]) if is_last else x
        x = self.merge_norm(self.merge(attended).add_(x))
        y: Tensor = self.narrow_norm(self.narrow(self.activate(self.widen(x))).add_(x))
        return y

    def _attend(self, projected: Tensor, places: Tensor) -> Tensor:
        """`places` is [queries, keys], and says which distance lies between each two tokens."""
        queries, keys, values = map(self._by_head, projected.chunk(3, dim=1))  # [heads, tokens, dim]
        queries, (low, high) = queries[:, : len(places)], map(int, places.aminmax())
        index = (places - low).expand(self.heads, -1, -1)
        bias = (queries @ self.position_keys[..., low : high + 1]).gather(2, index)
        bias += (keys @ self.position_queries[..., low : high + 1]).gather(2, index.mT).mT
        mixed = functional.scaled_dot_product_attention(queries[None], keys[None], values[None], bias, scale=self.scale)
        return mixed[0].transpose(0, 1).flatten(1)

    def _by_head(self, x: Tensor) -> Tensor:
        return torch.unflatten(x, 1, (self.heads, -1)).transpose(0, 1)
