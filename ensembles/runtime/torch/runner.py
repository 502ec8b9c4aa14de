"""What both ways of running a model share: one pass at a time, on its share of the hardware."""

import contextlib
import threading
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ensembles.errors import MemberUnavailableError
from ensembles.members.base import Answer, Query, TopK
from ensembles.runtime.torch.cores import use_share_of_cores


class Runner(ABC):
    capacity: int | None = None

    def __init__(self, model: Any) -> None:
        self.model = model
        self.device: torch.device = model.device
        self._lock = threading.Lock()
        # On a stream of its own, a pass overlaps those of other members on the same GPU.
        self._stream = torch.cuda.Stream(self.device) if self.device.type == "cuda" else None
        if self._stream:
            torch.cuda.synchronize(self.device)

    def predict(self, queries: Sequence[Query], core_share: float) -> list[Answer]:
        if self.device.type == "cpu":
            use_share_of_cores(core_share)
        stream = torch.cuda.stream(self._stream) if self._stream else contextlib.nullcontext()
        with self._lock, stream, torch.inference_mode():
            try:
                return self._predict(queries)
            except (RuntimeError, MemoryError) as error:
                if isinstance(error, torch.OutOfMemoryError | MemoryError) or "can't allocate memory" in str(error):
                    self._clear_cache()
                    raise MemberUnavailableError(
                        f"out of memory; lower cache_bytes or max_running ({error})"
                    ) from error
                raise

    def clear_cache(self) -> None:
        with self._lock:
            self._clear_cache()

    @abstractmethod
    def _predict(self, queries: Sequence[Query]) -> list[Answer]: ...

    @abstractmethod
    def release(self, sequence: int) -> None: ...

    def _clear_cache(self) -> None:  # noqa: B027
        """Drop what was kept from finished requests."""


def top_tokens(logits: Tensor, query: Query) -> list[TopK]:
    """`logits` is [positions, vocabulary]. Only the top k leave the device."""
    probabilities = (logits.float() / query.temperature).softmax(dim=-1)
    values, tokens = probabilities.topk(min(query.depth, logits.shape[-1]))
    if values.isnan().any():
        raise FloatingPointError("its logits are not finite; try a wider dtype")
    return [list(zip(ids, ps, strict=True)) for ids, ps in zip(tokens.tolist(), values.tolist(), strict=True)]
