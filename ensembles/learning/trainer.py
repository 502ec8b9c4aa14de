"""Keeping a process's students up to date, on a thread of their own."""

import atexit
import contextlib
import threading
import time
import weakref
from collections.abc import Iterator

from filelock import FileLock, Timeout

from ensembles.deciding.panel import Panel
from ensembles.fitting.fitted import Fitted
from ensembles.learning.options import Learning
from ensembles.learning.records import Fit, Status, Task
from ensembles.learning.store import Store
from ensembles.learning.student import School, Student, logger
from ensembles.runtime.forks import Lock, renew_after_fork

MOST_STUDENTS = 32  # in memory
GRACE_SECONDS = 10  # for a fit to finish when its Pedal is closed
RETRY_SECONDS = 120  # after a fit has failed


class _Stopped(BaseException):
    """It passes the handlers that a fit has for its models' errors."""


class Trainer:
    """A thread, unlike a process, needs no `__main__` guard and can share any model with the questions."""

    def __init__(self, panel: Panel, seed: Fitted | None, settings: Learning, store: Store) -> None:
        self._store = store
        self._school = School(panel, seed, settings, store, self._pause)
        self.student_id = self._school.student_id
        self._students: dict[str, Student] = {}
        self._lock = Lock()
        self.renew()
        renew_after_fork(self)
        _trainers.add(self)

    def renew(self) -> None:
        self._thread: threading.Thread | None = None
        self._stopping = threading.Event()
        self._retry_at = 0.0

    def student_for(self, task: Task, status: Status) -> Student | None:
        """The student that may answer now. Any fit or load that is due begins, and is not waited for."""
        with self._lock:
            student = self._students.pop(task.id, None)
            if student and student.is_valid(status):
                self._students[task.id] = student  # the most recently used come last
            is_idle = not (self._thread and self._thread.is_alive()) and time.monotonic() >= self._retry_at
            if is_idle and (status.is_due or self._is_behind(task, status)):
                self._thread = threading.Thread(target=self._run, args=[task], name="ensembles-learning", daemon=True)
                self._thread.start()
            return self._students.get(task.id)

    def load(self, task: Task, status: Status) -> None:
        if self._is_behind(task, status):
            self._keep(task, self._school.load(task, status))

    def wait(self, timeout: float | None = None) -> None:
        if thread := self._thread:
            thread.join(timeout)

    def stop(self) -> None:
        self._stopping.set()
        self.wait()

    def close(self) -> None:
        self.wait(GRACE_SECONDS)
        self.stop()
        with self._lock:
            students, self._students = self._students, {}
            self.renew()
        for student in students.values():
            student.fitted.panel.close()
        self._store.close()

    def _is_behind(self, task: Task, status: Status) -> bool:
        student = self._students.get(task.id)
        return status.holds_promise and (student is None or student.status.fit != status.fit)

    def _run(self, task: Task) -> None:
        try:
            if self._status(task).is_due:
                with self._turn():
                    self._fit(task)
            status = self._status(task)
            self.load(task, status)
            if self._is_behind(task, status):  # the saved student cannot be used
                with self._turn():
                    self._fit(task, instead_of=status.fit)
        except _Stopped:
            pass
        except Exception:
            self._retry_at = time.monotonic() + RETRY_SECONDS
            if threading.main_thread().is_alive():  # a program that is ending refuses to start threads
                logger.exception("The student in %s could not be renewed.", self._store.database.folder)

    def _fit(self, task: Task, instead_of: Fit | None = None) -> None:
        status = self._status(task)
        if status.is_due or (instead_of and status.fit == instead_of):  # unless another worker had the turn before
            self._keep(task, self._school.fit(task, status))

    def _keep(self, task: Task, student: Student | None) -> None:
        with self._lock:
            if student:
                self._students[task.id] = student
            if len(self._students) > MOST_STUDENTS:
                del self._students[next(iter(self._students))]

    def _status(self, task: Task) -> Status:
        return self._store.status(task, self.student_id)

    @contextlib.contextmanager
    def _turn(self) -> Iterator[None]:
        """One worker fits at a time. The system frees the lock of one that is killed."""
        lock = FileLock(self._store.database.folder / "fitting.lock", mode=0o600)
        while not lock.is_locked:
            self._pause()
            with contextlib.suppress(Timeout):
                lock.acquire(timeout=0.5, poll_interval=0.25)
        try:
            yield
        finally:
            lock.release()

    def _pause(self) -> None:
        if self._stopping.is_set():
            raise _Stopped


_trainers: weakref.WeakSet[Trainer] = weakref.WeakSet()


@atexit.register
def _stop_all() -> None:
    """A thread that is still inside native code when the interpreter ends can abort the process."""
    for trainer in list(_trainers):
        trainer.stop()
