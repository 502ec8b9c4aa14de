"""Threads. They are daemons, unlike an executor's, so that a stuck server cannot hold up exit."""

import threading
import time
from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from typing import TypeVar

T = TypeVar("T")
IDLE_SECONDS = 5.0
JOIN_SECONDS = 10.0  # how long closing waits for a forward pass, which cannot be interrupted
PREFIX = "ensembles: "


class Lane:
    """The pool on which one member predicts. A thread ends after a quiet spell."""

    def __init__(self, name: str, width: int) -> None:
        self._name = name
        self._width = width
        self._changed = threading.Condition()
        self._work: deque[Callable[[], None]] = deque()
        self._threads: set[threading.Thread] = set()
        self._idle = 0
        self._stopping = False

    def run(self, work: Callable[[], None]) -> None:
        with self._changed:
            self._work.append(work)
            self._changed.notify()
            if len(self._work) > self._idle and len(self._threads) < self._width:
                self._threads.add(start_thread(self._name, self._serve))

    def stop(self) -> list[threading.Thread]:
        """Let the threads end once their work is done, and return them for joining."""
        with self._changed:
            self._stopping = True
            self._changed.notify_all()
            return list(self._threads)

    def _serve(self) -> None:
        for work in iter(self._next, None):
            work()
            del work  # or an idle thread would keep the last request alive

    def _next(self) -> Callable[[], None] | None:
        with self._changed:
            self._idle += 1
            self._changed.wait_for(lambda: self._work or self._stopping, IDLE_SECONDS)
            self._idle -= 1
            if self._work:
                return self._work.popleft()
            self._threads.remove(threading.current_thread())
            return None


def start_thread(name: str, work: Callable[[], None]) -> threading.Thread:
    thread = threading.Thread(target=work, name=PREFIX + name, daemon=True)
    thread.start()
    return thread


def in_background(work: Callable[[], T]) -> Future[T]:
    future: Future[T] = Future()

    def run() -> None:
        try:
            future.set_result(work())
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


def join(threads: Iterable[threading.Thread], deadline: float) -> None:
    for thread in threads:
        if thread is not threading.current_thread():
            thread.join(max(0.0, deadline - time.monotonic()))
