"""Running a model's own recurrent layers, its mixers, over several sequences in one row."""

from typing import Any

import torch
from torch import Tensor, nn
from transformers import DynamicCache

from ensembles.runtime.segments import Segment


def is_mixer(module: nn.Module) -> bool:
    """Gated delta nets, Mamba layers and LFM2's layers all have a short convolution, and a place in the cache."""
    return hasattr(module, "layer_idx") and any(isinstance(child, nn.Conv1d) for child in module.children())


class BatchedMixer(nn.Module):
    """Stands in for a mixer. Its part of a snapshot is a list of tensors, each [1, ...], that are never changed."""

    def __init__(self, inner: Any, config: Any, dtype: torch.dtype) -> None:
        super().__init__()
        self.inner = inner
        self.index: int = inner.layer_idx
        self.calls: list[tuple[list[Segment], Tensor]] = []
        """For the pass under way, the segments of each call and their rows, [segments, tokens]."""
        self._cache = DynamicCache(config=config)
        pair = torch.ones(1, 2, config.hidden_size, dtype=dtype, device=next(inner.parameters()).device)
        inner(pair, self._cache)  # this shapes the states, and later calls go on from whatever is in their places
        layer: Any = self._cache.layers[self.index]
        tables = (layer.conv_states, layer.recurrent_states)
        self._places = [(table, key) for table in tables for key in table if table[key] is not None]
        self.blank = [torch.zeros_like(table[key]) for table, key in self._places]
        # Mamba 1 drops its state when it is given several tokens, which its logits may barely show.
        spoilt = [*map(torch.clone, self.blank[:-1]), self.blank[-1] * torch.nan]
        if not self._read(pair, spoilt).isnan().any():
            raise NotImplementedError("its recurrent layers cannot read several tokens on top of a state")

    def forward(self, hidden_states: Tensor, *_: Any, **__: Any) -> Tensor:
        output = torch.empty_like(hidden_states)
        for segments, rows in self.calls:
            here = rows.to(output.device)  # layers may be on several devices
            before = [segment.before[self.index] for segment in segments]
            states = [torch.cat(parts) for parts in zip(*before, strict=True)]
            output[0, here] = self._read(hidden_states[0, here], states)
            for segment, *parts in zip(segments, *(state.split(1) for state in states), strict=True):
                copied = segment.is_kept and len(segments) > 1  # a view would keep the whole call's states alive
                segment.after[self.index] = [part.clone() for part in parts] if copied else parts
        for segment in (segment for segments, _ in self.calls for segment in segments if not segment.is_kept):
            segment.after.clear()
        return output

    def _read(self, hidden: Tensor, states: list[Tensor]) -> Tensor:
        """`states` are updated in place."""
        for (table, key), state in zip(self._places, states, strict=True):
            table[key] = state
        output: Tensor = self.inner(hidden, self._cache)
        for table, key in self._places:
            table[key] = None
        return output
