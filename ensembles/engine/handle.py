"""The caller's end of a job: wait for it, stream it or cancel it, sync or async."""

import asyncio
import queue
from collections.abc import AsyncGenerator, Callable, Generator
from contextlib import aclosing
from functools import partial
from typing import Generic

from ensembles.engine.job import Result
from ensembles.errors import EnsembleError
from ensembles.reply import Chunk
from ensembles.runtime.forks import Lock, renew_after_fork


class Handle(Generic[Result]):
    """Has one reader. If that stops early, by an exception, a cancelled task or a closed generator, so does the job."""

    outcome: Result | Exception
    """Once it is over."""

    def __init__(self, *, streams: bool = True) -> None:
        self.over = False
        self._streams = streams
        self._lock = Lock()
        self._chunks: queue.SimpleQueue[Chunk | None] = queue.SimpleQueue()  # None is the end
        self._wake: Callable[[], object] = lambda: None
        self._when_over: list[Callable[[], object]] = []
        renew_after_fork(self)

    def chunks(self) -> Generator[Chunk, None, None]:
        try:
            while not self._is_drained() and (chunk := self._chunks.get()):
                yield chunk
        finally:
            self.cancel()
        self._unwrap()

    async def achunks(self) -> AsyncGenerator[Chunk, None]:
        arrived = asyncio.Event()
        self._wake = partial(asyncio.get_running_loop().call_soon_threadsafe, arrived.set)
        try:
            while not self._is_drained():
                if self._chunks.empty():
                    await arrived.wait()
                    arrived.clear()
                elif chunk := self._chunks.get():
                    yield chunk
        finally:
            self.cancel()
        self._unwrap()

    def result(self) -> Result:
        for _ in self.chunks():
            pass
        return self._unwrap()

    async def aresult(self) -> Result:
        async with aclosing(self.achunks()) as chunks:
            async for _ in chunks:
                pass
        return self._unwrap()

    def cancel(self) -> None:
        if not self.over:
            self.end(EnsembleError("The request was cancelled."))

    # The engine's end.

    def emit(self, chunk: Chunk) -> None:
        with self._lock:
            if self._streams and not self.over:
                self._chunks.put(chunk)
        self._notify()

    def end(self, outcome: Result | Exception) -> None:
        """Only the first outcome counts."""
        with self._lock:
            if self.over:
                return
            self.outcome, self.over = outcome, True
            callbacks, self._when_over = self._when_over, []
        for callback in callbacks:
            callback()
        self._chunks.put(None)
        self._notify()

    def when_over(self, callback: Callable[[], object]) -> None:
        with self._lock:
            if not self.over:
                self._when_over.append(callback)
                return
        callback()

    def renew(self) -> None:
        self._wake, self._when_over = lambda: None, []
        if not self.over:
            self.outcome = EnsembleError("This request began before the process forked, and goes on in the parent.")
            self.over = True

    def _is_drained(self) -> bool:
        return self.over and self._chunks.empty()

    def _unwrap(self) -> Result:
        if isinstance(self.outcome, Exception):
            raise self.outcome
        return self.outcome

    def _notify(self) -> None:
        try:
            self._wake()
        except RuntimeError:  # the loop has closed, so nobody is listening
            self.cancel()
