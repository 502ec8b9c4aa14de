"""What all ways of running a model share: one pass at a time, on its share of the hardware."""

import contextlib
import os
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any

import torch

from ensembles.errors import MemberUnavailableError
from ensembles.runtime.forks import Gate, check_weights_survive
from ensembles.runtime.planner import Planner
from ensembles.runtime.queries import Prediction, Query
from ensembles.runtime.torch.cores import use_share_of_cores
from ensembles.runtime.torch.cudnn import WITHOUT_CUDNN

MPS_GATE = Gate()
"""Two threads that use MPS at once can abort the process."""


class Runner(ABC):
    def __init__(self, model: Any) -> None:
        self.model = model
        self.device: torch.device = model.device
        self.planner = Planner()
        self._process = os.getpid()
        self._gate = MPS_GATE if self.device.type == "mps" else Gate()
        # On a stream of its own, a pass overlaps those of other members on the same GPU.
        self._stream = torch.cuda.Stream(self.device) if self.device.type == "cuda" else None
        if self._stream:
            torch.cuda.synchronize(self.device)

    def check_process(self) -> None:
        check_weights_survive(str(self.device), self._process)

    def predict(self, queries: Sequence[Query], core_share: float) -> list[Prediction]:
        if self.device.type == "cpu":
            use_share_of_cores(core_share)
        with self._running():
            try:
                return self._predict(queries)
            except (RuntimeError, MemoryError) as error:
                if not is_out_of_memory(error):
                    raise
                self._clear_cache()
                cause = str(error).strip().rpartition("\n")[2]  # from a captured pass, a traceback comes first
                raise MemberUnavailableError(f"out of memory; lower cache_bytes or max_running ({cause})") from error

    def next_pass(self, queries: Sequence[Query]) -> dict[int, Query]:
        with self._running():
            return self.planner.next_pass(queries)

    def release(self, sequence: int) -> None:
        self.planner.release(sequence)

    def clear_cache(self) -> None:
        with self._running():
            self._clear_cache()

    @contextlib.contextmanager
    def _running(self) -> Iterator[None]:
        self.check_process()
        with self._gate, torch.inference_mode(), contextlib.ExitStack() as cuda:
            if self._stream:
                # First, or leaving the stream would select the thread's default GPU, and open a context there.
                cuda.enter_context(torch.cuda.device(self.device))
                cuda.enter_context(torch.cuda.stream(self._stream))
                cuda.enter_context(WITHOUT_CUDNN)
            yield

    @abstractmethod
    def _predict(self, queries: Sequence[Query]) -> list[Prediction]: ...

    def _clear_cache(self) -> None:  # noqa: B027
        """Drop what was kept from finished requests."""


def is_out_of_memory(error: BaseException) -> bool:
    """On the CPU and on MPS it is a plain RuntimeError."""
    wordings = ("allocate memory", "not enough memory", "out of memory")
    return isinstance(error, torch.OutOfMemoryError | MemoryError) or any(text in str(error) for text in wordings)
