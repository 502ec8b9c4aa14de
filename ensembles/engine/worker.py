"""The one thread that runs the scheduler. It starts with the first job, and ends after a quiet spell."""

import contextlib
import queue
import threading
import time
from collections.abc import Callable

from ensembles.engine.admission import Ticket
from ensembles.engine.lane import IDLE_SECONDS, JOIN_SECONDS, join, start_thread
from ensembles.engine.scheduler import Scheduler
from ensembles.errors import EnsembleError
from ensembles.runtime.forks import renew_after_fork

Condition = Callable[[list[Ticket]], bool]


class Worker:
    """Any thread may call."""

    def __init__(self) -> None:
        self.renew()
        renew_after_fork(self)

    def renew(self) -> None:
        self.scheduler = Scheduler(self.post)
        self._lock = threading.RLock()  # a generator that is collected cancels its job, at any moment
        self._inbox: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
        self._watches: list[tuple[Condition, Callable[[], object]]] = []
        self._thread: threading.Thread | None = None
        self._lingers = True

    def submit(self, ticket: Ticket) -> None:
        self.scheduler.admission.add(ticket)
        ticket.handle.when_over(self.post)
        self.post()

    def post(self, action: Callable[[], None] = lambda: None) -> None:
        """Do `action` on the worker's thread, and then a step."""
        with self._lock:
            self._inbox.put(action)
            if self._thread is None:
                self._lingers, self._thread = True, start_thread("engine", self._run)

    def once(self, condition: Condition, action: Callable[[], object]) -> None:
        """Do `action` on the worker's thread, after the first step that leaves the tickets so."""
        self.post(lambda: self._watches.append((condition, action)))

    def wind_down(self, condition: Condition) -> None:
        """Wait a while for `condition`, and then for the threads that have nothing left to do."""
        deadline, ending = time.monotonic() + JOIN_SECONDS, queue.SimpleQueue[list[threading.Thread]]()

        def stop_threads() -> None:
            self._lingers = bool(self.scheduler.admission.tickets())
            ending.put(self.scheduler.stop_idle_lanes() + [threading.current_thread()] * (not self._lingers))

        if self._thread not in (None, threading.current_thread()):
            self.once(condition, stop_threads)
            with contextlib.suppress(queue.Empty):
                join(ending.get(timeout=JOIN_SECONDS), deadline)

    def _run(self) -> None:
        while self._turn():
            pass

    def _turn(self) -> bool:
        deadline = self.scheduler.next_deadline()
        wait = IDLE_SECONDS if deadline is None else min(IDLE_SECONDS, max(0.0, deadline - time.monotonic()))
        try:
            with contextlib.suppress(queue.Empty):
                self._inbox.get(timeout=wait)()
                wait = 0
                while True:
                    self._inbox.get_nowait()()
            self.scheduler.step()
            self._watch()
        except Exception as cause:
            error = EnsembleError(f"The engine failed: {cause!r}")
            error.__cause__ = cause
            self.fail_all(error)
        with self._lock:
            if (wait or not self._lingers) and self._inbox.empty() and not self.scheduler.admission.tickets():
                self._thread = None
                return False
        return True

    def _watch(self) -> None:
        for watch in list(self._watches):
            if watch[0](self.scheduler.admission.tickets()):
                self._watches.remove(watch)
                watch[1]()

    def fail_all(self, error: Exception) -> None:
        for ticket in self.scheduler.admission.tickets():
            ticket.handle.end(error)


WORKER = Worker()
