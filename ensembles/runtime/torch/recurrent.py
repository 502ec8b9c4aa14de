"""Batching a model with recurrent layers. Only its mixers take the row apart; other layers see every token at once."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ensembles.runtime.pool import Table
from ensembles.runtime.segments import LONGEST_STEPPED, calls_for
from ensembles.runtime.snapshots import SNAPSHOTS, SnapshotPlanner
from ensembles.runtime.spans import Span
from ensembles.runtime.torch.attention import Batch
from ensembles.runtime.torch.batched import ATTENTION, BatchedRunner
from ensembles.runtime.torch.mixers import BatchedMixer, is_mixer


class RecurrentRunner(BatchedRunner):
    _layer_types = ATTENTION | {"linear_attention", "mamba", "conv", "hybrid", "mlp", "moe", "dummy"}
    _probe_tokens = tuple(range(11, 14 + LONGEST_STEPPED))  # two are stepped, and the others are too many for that

    def __init__(self, model: Any, cache_bytes: int) -> None:
        self._mixers: dict[str, BatchedMixer] = {}
        try:
            super().__init__(model, cache_bytes)
        except Exception:
            for name, mixer in self._mixers.items():
                model.set_submodule(name, mixer.inner)
            raise

    def _check_architecture(self) -> None:
        """Most of these do not declare that their attention can be replaced, so the probe decides."""

    def _new_planner(self, capacity: int, chunk: int, token_bytes: int) -> SnapshotPlanner[Table]:
        state_bytes = sum(part.nbytes for mixer in self._mixers.values() for part in mixer.blank)
        return SnapshotPlanner(capacity, chunk, self.pool, overhead=math.ceil(SNAPSHOTS * state_bytes / token_bytes))

    def _make_room(self, spans: Sequence[Span[Table]]) -> None:
        """States lie outside the pool but share its budget, so the pool gives back the cells that they need."""
        room = self.cache.room_for_tokens
        self.pool.capacity = room
        for span in spans:
            self.pool.cut(span.memory, span.start)
        needed = self.pool.used + sum(len(span.tokens) for span in spans)
        if needed <= room < self.pool.size:
            size = (needed + room) // 2  # halfway, so that neither the next token nor the next request resizes it
            self.pool.shrink(size, [slot.memory for slot in self.cache.slots], self.store.copy_cells)

    def _switch_layers(self) -> None:
        super()._switch_layers()
        for name, module in list(self.model.named_modules()):
            if is_mixer(module):
                self._mixers[name] = BatchedMixer(module, self.model.config.get_text_config(), self.model.dtype)
                self.model.set_submodule(name, self._mixers[name])

    def _forward(self, batch: Batch, rows: list[int]) -> Tensor:
        blank = {mixer.index: mixer.blank for mixer in self._mixers.values()}
        calls = [
            (segments, torch.tensor([segment.rows for segment in segments], device=self.device))
            for segments in calls_for(batch.spans, blank)
        ]
        for mixer in self._mixers.values():
            mixer.calls = calls
        try:
            return super()._forward(batch, rows)
        finally:
            calls.clear()  # they hold snapshots that the cache has dropped
