"""The thread that runs the scheduler. It starts with the first request, and ends after a quiet spell."""

import atexit
import contextlib
import queue
import threading
import time
import weakref
from collections.abc import Callable

from ensembles.engine.request import Request
from ensembles.engine.scheduler import Event, Job, Scheduler
from ensembles.errors import EnsembleError, QueueFullError

CLOSED = "The ensemble was closed during this request."
IDLE_SECONDS = 5.0
JOIN_SECONDS = 10.0  # how long closing waits for a forward pass, which cannot be interrupted

_workers: weakref.WeakSet["_Worker"] = weakref.WeakSet()


class Engine:
    """Any thread may call."""

    def __init__(self, max_running: int, max_queue: int) -> None:
        self._max_running = max_running
        self._max_queue = max_queue
        self._lock = threading.Lock()
        self._worker: _Worker | None = None
        self.closings = 0

    def submit(self, request: Request, deliver: Callable[[Event], None]) -> Callable[[], None]:
        """`deliver` gets chunks up to one with a reply, or an exception. Returns a function that cancels."""
        timeout = request.call.timeout
        job = Job(request, deliver, None if timeout is None else time.monotonic() + timeout)
        with self._lock:
            if self._worker is None or not self._worker.accepting:
                self._worker = _Worker(self._max_running, self._lock)
            worker = self._worker
            if worker.queue_length() >= self._max_queue:
                raise QueueFullError(f"{self._max_queue} requests are already waiting. Retry, or raise max_queue.")
            worker.arrivals.append(job)
        worker.post(lambda: None)
        return lambda: None if job.over else worker.post(lambda: worker.scheduler.end(job))

    def check_open_since(self, closings: int) -> None:
        """A batch submits bit by bit, and must not start the engine again after a close."""
        if self.closings != closings:
            raise EnsembleError(CLOSED)

    def close(self, wake_members: Callable[[], None]) -> None:
        with self._lock:
            worker, self._worker = self._worker, None
            self.closings += 1
        if worker:
            worker.stop(wake_members)


class _Worker:
    def __init__(self, max_running: int, lock: threading.Lock) -> None:
        self._accepting = True
        self.arrivals: list[Job] = []
        self._max_running = max_running
        self._lock = lock
        self._inbox: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
        self.post = self._inbox.put
        self.scheduler = Scheduler(max_running, self.post)
        self._lane_threads: list[threading.Thread] = []
        self._thread = threading.Thread(target=self._run, name="ensembles: engine", daemon=True)
        self._thread.start()
        _workers.add(self)

    @property
    def accepting(self) -> bool:
        return self._accepting and self._thread.is_alive()  # a forked child has the object, but not the thread

    def queue_length(self) -> int:
        """Arrivals that the scheduler has yet to see count only if no place is free for them."""
        waiting = len(self.scheduler.waiting)
        free = 0 if waiting else self._max_running - len(self.scheduler.running)
        return waiting + len(self.arrivals) - free

    def stop(self, wake_members: Callable[[], None] = lambda: None) -> None:
        self._accepting = False
        self.post(lambda: None)
        deadline = time.monotonic() + JOIN_SECONDS
        self._thread.join(JOIN_SECONDS)
        wake_members()  # only now, or a request would take it for a member's failure
        for thread in self._lane_threads:
            thread.join(max(0.0, deadline - time.monotonic()))

    def _run(self) -> None:
        reason = EnsembleError(CLOSED)
        try:
            while self._accepting:
                self._turn()
        except Exception as error:
            reason = EnsembleError(f"The engine failed: {error!r}")
            reason.__cause__ = error
        with self._lock:
            self._accepting = False
            self.scheduler.waiting += self.arrivals
        self._lane_threads = self.scheduler.stop(reason)

    def _turn(self) -> None:
        deadline = self.scheduler.next_deadline()
        wait = IDLE_SECONDS if deadline is None else min(IDLE_SECONDS, max(0.0, deadline - time.monotonic()))
        quiet = True
        with contextlib.suppress(queue.Empty):
            self._inbox.get(timeout=wait)()
            quiet = False
            while True:
                self._inbox.get_nowait()()
        with self._lock:
            self.scheduler.waiting += self.arrivals
            self.arrivals.clear()
            self.scheduler.admit()
            if quiet and not self.scheduler.running:
                self._accepting = False
        self.scheduler.step()


@atexit.register
def _stop_all() -> None:
    """A daemon thread killed inside torch would abort the process."""
    for worker in list(_workers):
        worker.stop()
