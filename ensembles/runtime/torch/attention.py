"""Attention over all sequences, which lie in one row without padding, each against its own cells of the pool."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import embedding, scaled_dot_product_attention
from transformers import AttentionInterface

from ensembles.runtime.bundles import ON_ACCELERATOR, ON_CPU, bundles
from ensembles.runtime.pool import Table
from ensembles.runtime.spans import Span
from ensembles.runtime.torch.store import KeyValues

BATCHED_ATTENTION = "llm_ensembles_batched"
PROMPT = 32  # new tokens; for fewer, rounding the keys takes longer than it saves
MOST_SCORES = 2**26  # that attention in bfloat16 may hold at once


class Kind(NamedTuple):
    """Layers of one kind share a layout."""

    window: int | None
    heads: int
    key_heads: int
    dtype: torch.dtype
    device: torch.device


class Layout(NamedTuple):
    """Indices that move rows of one head each. Heads that share keys are stacked, so that keys are read once."""

    written: Tensor  # [tokens], the cells of this pass
    queries: list[Tensor]  # for each bundle, [spans, key heads, new tokens * groups]
    keys: list[Tensor]  # [spans, key heads, length]
    masks: list[Tensor]  # [spans, 1, new tokens * groups, length], added to the scores, and in their dtype
    outputs: Tensor  # [1, tokens, heads], among the rows of all bundles

    @property
    def is_plain(self) -> bool:
        """One bundle, in float32."""
        return [mask.dtype for mask in self.masks] == [torch.float32]


@dataclass
class Batch:
    spans: Sequence[Span[Table]]
    store: KeyValues
    rounds_prefill: bool = False
    kinds: list[Kind] = field(default_factory=list)
    """Of each layer, noted as it runs unless they are given."""
    layouts: dict[Kind, Layout] = field(default_factory=dict)
    layers_run: int = 0

    def layout(self, kind: Kind) -> Layout:
        if kind not in self.layouts:
            self.layouts[kind] = _layout(self, kind)
        return self.layouts[kind]

    def inputs(self, rows: Sequence[int], device: torch.device) -> dict[str, Any]:
        """For the model's `forward`, which is to give logits after these of the tokens."""
        tokens = [token for span in self.spans for token in span.tokens]
        positions = [position for span in self.spans for position in span.positions]
        return {
            "input_ids": torch.tensor([tokens], device=device),
            "position_ids": torch.tensor([positions], device=device),
            "logits_to_keep": torch.tensor(rows, device=device),
            "use_cache": False,
            "batch": self,
        }


def _layout(batch: Batch, kind: Kind) -> Layout:
    def tensor(array: Any) -> Tensor:
        return torch.from_numpy(np.ascontiguousarray(array)).to(kind.device)

    spans, size = batch.spans, batch.store.size
    written = np.concatenate([span.memory.cells[span.start :] for span in spans])
    heads = np.arange(kind.heads).reshape(kind.key_heads, 1, -1)
    queries, keys, masks, rows = [], [], [], []
    for tokens, cells, visible in bundles(spans, kind.window, ON_CPU if kind.device.type == "cpu" else ON_ACCELERATOR):
        own = (tokens[:, None, :, None] * kind.heads + heads).reshape(len(tokens), kind.key_heads, -1)
        rows.append(own.transpose(0, 2, 1).ravel())  # the order in which attention writes them
        queries.append(tensor(own))
        keys.append(tensor(cells[:, None] + size * np.arange(kind.key_heads)[:, None]))
        rounds = batch.rounds_prefill and tokens.shape[1] >= PROMPT and visible.size * kind.heads <= MOST_SCORES
        mask = torch.where(tensor(visible[:, None]), 0.0, -torch.inf).to(torch.bfloat16 if rounds else kind.dtype)
        masks.append(mask.repeat_interleave(heads.shape[2], dim=2))
    _, first = np.unique(np.concatenate(rows), return_index=True)  # later ones are padding
    return Layout(tensor(written), queries, keys, masks, tensor(first.reshape(1, -1, kind.heads)))


def batched_attention(
    module: torch.nn.Module,
    query: Tensor,  # [1, heads, tokens, dim]
    key: Tensor,  # [1, key heads, tokens, dim]
    value: Tensor,
    attention_mask: Tensor | None,
    *,
    batch: Batch,
    scaling: float | None = None,
    sliding_window: int | None = None,
    softcap: float | None = None,
    s_aux: Tensor | None = None,
    **_: Any,
) -> tuple[Tensor, None]:
    if attention_mask is not None:
        raise NotImplementedError("this model builds a mask of its own")
    if batch.layers_run == len(batch.kinds):
        batch.kinds.append(Kind(sliding_window, query.shape[1], key.shape[1], query.dtype, query.device))
    stored, layout = batch.store.layer(batch.layers_run, key, value), batch.layout(batch.kinds[batch.layers_run])
    batch.layers_run += 1
    keys, values = (
        old.index_copy_(1, layout.written, new[0]).flatten(0, 1) for old, new in zip(stored, (key, value), strict=True)
    )
    queries, outputs = query.transpose(1, 2).flatten(0, 2), []
    for rows, cells, mask in zip(layout.queries, layout.keys, layout.masks, strict=True):
        q, k, v = embedding(rows, queries), embedding(cells, keys), embedding(cells, values)
        if softcap is None and s_aux is None and mask.dtype == q.dtype:
            output = scaled_dot_product_attention(q, k, v, attn_mask=mask, scale=scaling)
        else:
            output = _attend_by_hand(q, k, v, mask, scaling or q.shape[3] ** -0.5, softcap, s_aux)
        outputs.append(output.transpose(1, 2).flatten(0, 2))
    return embedding(layout.outputs, torch.cat(outputs)), None  # [1, tokens, heads, dim]


def _attend_by_hand(
    q: Tensor, k: Tensor, v: Tensor, mask: Tensor, scale: float, softcap: float | None, sinks: Tensor | None
) -> Tensor:
    """Also the fast way in bfloat16 on a CPU, where torch's fused attention is no faster than in float32."""
    scores = (q * scale).to(mask) @ k.to(mask).transpose(2, 3)  # [spans, key heads, new tokens * groups, length]
    if softcap is not None:
        scores = (scores / softcap).tanh() * softcap
    scores += mask
    if sinks is not None:
        groups = sinks.view(q.shape[1], -1, 1)
        scores = torch.cat([scores, groups.repeat(q.shape[0], 1, q.shape[2] // groups.shape[1], 1).to(scores)], dim=-1)
    return (scores.softmax(dim=-1)[..., : k.shape[2]] @ v.to(mask)).to(q)


AttentionInterface.register(BATCHED_ATTENTION, batched_attention)
