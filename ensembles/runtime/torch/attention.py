"""Attention over several sequences in one row without padding, each against its own cache."""

from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention
from transformers import AttentionInterface

from ensembles.runtime.spans import Span
from ensembles.runtime.torch.store import KeyValues

BATCHED_ATTENTION = "llm_ensembles_batched"


@dataclass
class Batch:
    spans: list[Span[KeyValues]]
    windows: list[int | None] = field(default_factory=list)
    """The sliding window of each layer that has run so far in this pass."""
    _masks: dict[tuple[Span[KeyValues], int | None], Tensor] = field(default_factory=dict)

    def mask(self, span: Span[KeyValues], window: int | None, groups: int, like: Tensor) -> Tensor | None:
        """[groups * new tokens, visible positions], to be added to the scores."""
        if len(span.tokens) == 1:
            return None
        if (span, window) not in self._masks:
            self._masks[span, window] = torch.where(_visible(span, window), 0.0, -torch.inf).to(like).repeat(groups, 1)
        return self._masks[span, window]


def _first_visible(span: Span[KeyValues], window: int | None) -> int:
    return max(0, span.start - window + 1) if window else 0


def _visible(span: Span[KeyValues], window: int | None) -> Tensor:
    count, cached = len(span.tokens), torch.arange(_first_visible(span, window), span.start)
    ancestors = torch.ones(count, count, dtype=torch.bool).tril()
    for index in range(span.trunk, count):
        ancestors[index, :index] = ancestors[span.parents[index], :index]
    visible = torch.cat([ancestors.new_ones(count, len(cached)), ancestors], dim=1)
    positions = torch.tensor(span.positions)
    return visible & (positions[:, None] - torch.cat([cached, positions]) < window) if window else visible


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
    layer = len(batch.windows)
    batch.windows.append(sliding_window)
    heads, key_heads = query.shape[1], key.shape[1]
    lengths = [len(span.tokens) for span in batch.spans]
    parts = (tensor.split_with_sizes(lengths, dim=2) for tensor in (query, key, value))
    outputs = []
    for span, q, k, v in zip(batch.spans, *parts, strict=True):
        keys, values = span.memory.write(layer, span.start, k, v)
        if first := _first_visible(span, sliding_window):
            keys, values = keys[:, :, first:], values[:, :, first:]
        # Heads that share keys are stacked as extra rows, so that the keys are neither repeated nor read again.
        q = q.reshape(1, key_heads, -1, q.shape[3])
        mask = batch.mask(span, sliding_window, heads // key_heads, q)
        if softcap is None and s_aux is None:
            output = scaled_dot_product_attention(q, keys, values, attn_mask=mask, scale=scaling)
        else:
            output = _attend_by_hand(q, keys, values, mask, scaling or q.shape[3] ** -0.5, softcap, s_aux)
        outputs.append(output.reshape(1, heads, len(span.tokens), -1).transpose(1, 2))
    return torch.cat(outputs, dim=1), None  # [1, tokens, heads, dim]


def _attend_by_hand(
    q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, scale: float, softcap: float | None, sinks: Tensor | None
) -> Tensor:
    scores = q @ k.transpose(2, 3) * scale  # [1, key heads, groups * tokens, positions]
    if softcap is not None:
        scores = (scores / softcap).tanh() * softcap
    if mask is not None:
        scores = scores + mask
    if sinks is not None:
        per_row = sinks.repeat_interleave(q.shape[1] * q.shape[2] // len(sinks))
        scores = torch.cat([scores, per_row.view(1, q.shape[1], -1, 1).to(scores)], dim=-1)
    return scores.softmax(dim=-1, dtype=torch.float32)[..., : k.shape[2]].to(v.dtype) @ v


AttentionInterface.register(BATCHED_ATTENTION, batched_attention)
