"""llama.cpp's cache, and the passes that fill it. Each cell holds one token, for all the sequences that share it."""

import ctypes
import os
import time
import weakref
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ensembles.errors import MemberError, MemberUnavailableError
from ensembles.runtime.llama.binding import llama, logged_errors
from ensembles.runtime.llama.model import Model
from ensembles.runtime.queries import Logits

BATCH = 512  # tokens computed at once
FEW_ROWS = 5
SLOW_FOUR = 3  # the cost of four rows together, in passes of one, past which a draft does not pay
_FULL = 1


class Row(NamedTuple):
    token: int
    position: int
    owners: Sequence[int]
    """The ids of the sequences that it belongs to. It attends to the cells of the first."""
    wants_logits: bool = False


class Context:
    """Freed with its last reference. One thread at a time."""

    def __init__(self, model: Model, size: int, ids: int, *, on_gpu: bool) -> None:
        self.size, self._width = max(size, BATCH), model.size
        parameters = llama().llama_context_default_params()
        parameters.n_ctx, parameters.n_batch, parameters.n_ubatch = self.size, BATCH, BATCH
        parameters.n_seq_max, parameters.kv_unified, parameters.swa_full = ids, True, True
        parameters.offload_kqv = parameters.op_offload = on_gpu
        with logged_errors() as errors:
            self._handle = llama().llama_init_from_model(model.handle, parameters)
        if not self._handle:
            raise MemberUnavailableError(
                f"llama.cpp cannot make a cache of {self.size} tokens; lower cache_tokens, or shorten the prompt "
                f"({''.join(errors[-1:]):.300})"
            )
        self._batch = llama().llama_batch_init(BATCH, 0, ids)
        weakref.finalize(self, _free, self._handle, self._batch, model, os.getpid()).atexit = False
        self._memory = llama().llama_get_memory(self._handle)
        self.few_are_slow: bool | None = None
        """Whether a few rows together gain nothing on one at a time. None until `calibrate`."""

    def calibrate(self) -> None:
        """For an empty cache. Two rows or more get another kernel, which in some builds is far slower for a few."""

        def cost(count: int) -> float:
            start = time.thread_time()
            self._decode([Row(0, position, [0], True) for position in range(count)])
            self.cut(0, 0)
            return time.thread_time() - start

        costs = [cost(count) for count in (1, 4, 1, 4, 1)]
        self.few_are_slow = min(costs[1::2]) > SLOW_FOUR * min(costs[::2]) > 0

    def use_threads(self, count: int) -> None:
        llama().llama_set_n_threads(self._handle, count, count)

    def decode(self, rows: Sequence[Row]) -> Logits:
        """Add the rows to the cache. Returns [rows that want logits, vocabulary]."""
        logits, done = np.empty((sum(row.wants_logits for row in rows), self._width), np.float32), 0
        step = 1 if self.few_are_slow and len(rows) <= FEW_ROWS else BATCH
        for start in range(0, len(rows), step):
            if count := self._decode(rows[start : start + step]):
                ctypes.memmove(
                    logits[done:].ctypes.data, llama().llama_get_logits(self._handle), count * logits[0].nbytes
                )
                done += count
        return logits

    def _decode(self, rows: Sequence[Row]) -> int:
        batch = self._batch
        batch.n_tokens = len(rows)
        for index, row in enumerate(rows):
            batch.token[index], batch.pos[index], batch.logits[index] = row.token, row.position, row.wants_logits
            batch.n_seq_id[index] = len(row.owners)
            for place, owner in enumerate(row.owners):
                batch.seq_id[index][place] = owner
        with logged_errors() as errors:
            status = llama().llama_decode(self._handle, batch)
        if status == _FULL:
            raise MemberUnavailableError(f"its cache of {self.size} tokens is full; raise cache_tokens")
        if status:
            raise MemberError(f"llama.cpp failed with status {status}: {''.join(errors[:1]):.300}")
        return sum(row.wants_logits for row in rows)

    def positions(self, id: int) -> range:
        """Those that a sequence has cells for."""
        first = llama().llama_memory_seq_pos_min(self._memory, id)
        return range(max(0, first), llama().llama_memory_seq_pos_max(self._memory, id) + 1)

    def share(self, source: int, id: int, length: int) -> None:
        llama().llama_memory_seq_cp(self._memory, source, id, 0, length)

    def cut(self, id: int, length: int) -> bool:
        """False if the model cannot go back to there. It can always go back to 0."""
        return bool(llama().llama_memory_seq_rm(self._memory, id, length, -1))

    def save(self, id: int) -> Any:
        """The part of a sequence that cannot be cut: its recurrent state."""
        partial = llama().LLAMA_STATE_SEQ_FLAGS_PARTIAL_ONLY
        state = (ctypes.c_uint8 * llama().llama_state_seq_get_size_ext(self._handle, id, partial))()
        llama().llama_state_seq_get_data_ext(self._handle, state, len(state), id, partial)
        return state

    def restore(self, id: int, state: Any) -> bool:
        partial = llama().LLAMA_STATE_SEQ_FLAGS_PARTIAL_ONLY
        return bool(llama().llama_state_seq_set_data_ext(self._handle, state, len(state), id, partial))


def _free(handle: Any, batch: Any, model: Model, process: int) -> None:
    """Holds the model, which must outlive its context. A forked child's copy may be halfway through a pass."""
    if os.getpid() == process:
        llama().llama_batch_free(batch)
        llama().llama_free(handle)
