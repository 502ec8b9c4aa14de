"""The threads on which one member predicts."""

import queue
import threading
from collections.abc import Callable


class Lane:
    """A small pool. Its threads are daemons, unlike an executor's, so a stuck server cannot hold up exit."""

    def __init__(self, name: str, width: int) -> None:
        self._name = name
        self._width = width
        self._work: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()
        self._threads: list[threading.Thread] = []

    def run(self, work: Callable[[], None]) -> None:
        self._work.put(work)
        if len(self._threads) < self._width:
            self._threads.append(threading.Thread(target=self._serve, name=f"ensembles: {self._name}", daemon=True))
            self._threads[-1].start()

    def stop(self) -> list[threading.Thread]:
        """Let the threads end once their work is done, and return them for joining."""
        for _ in self._threads:
            self._work.put(None)
        return self._threads

    def _serve(self) -> None:
        for work in iter(self._work.get, None):
            work()
            del work  # or an idle thread would keep the last request alive
