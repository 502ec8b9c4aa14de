"""One ensemble's use of the engine: its jobs, its limits, and its hold on the members."""

import atexit
import itertools
import threading
import time
import weakref
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

from ensembles.chat.messages import Prompt, several
from ensembles.engine.admission import Limits, Ticket
from ensembles.engine.handle import Handle
from ensembles.engine.job import Job, Result
from ensembles.engine.lane import JOIN_SECONDS, PREFIX, join, start_thread
from ensembles.engine.prepare import Preparer
from ensembles.engine.worker import WORKER
from ensembles.errors import EnsembleError, MemberError
from ensembles.members.base import Member
from ensembles.options import CallOptions, EnsembleOptions
from ensembles.reply import Reply, Score
from ensembles.runtime.forks import Lock

CLOSED = "The ensemble was closed during this request."

_clients: weakref.WeakSet["Client"] = weakref.WeakSet()
_registering = Lock()


class Client:
    """Any thread may call. Jobs are prepared on threads of their own, so a call returns at once."""

    def __init__(self, members: Sequence[Member], options: EnsembleOptions) -> None:
        self.preparer = Preparer(members, options)
        self.limits = Limits(options.max_running, options.max_queue)
        self.batch_window = min(2 * options.max_running, options.max_queue)
        """How many jobs a batch submits at once."""
        self.borrows = False
        """True for a subset, which keeps no member loaded."""
        self._members = list(dict.fromkeys(members))
        self._handles: set[Handle[Any]] = set()
        self._open = True
        with _registering:
            _clients.add(self)

    def decode(self, prompt: Prompt, call: CallOptions) -> Handle[Reply]:
        return self._start(partial(self._submit, partial(self.preparer.decode, prompt, call), call.timeout))

    def score(
        self, prompt: Prompt, continuations: Sequence[str], end: bool, call: CallOptions
    ) -> Handle[list[list[Score]]]:
        prepare = partial(self.preparer.score, prompt, continuations, end, call)
        return self._start(partial(self._submit, prepare, call.timeout))

    def decode_many(self, prompts: Iterable[Prompt], call: CallOptions, return_exceptions: bool) -> Handle[list[Any]]:
        listed = several(prompts, "prompt", "generate")
        outcomes: list[Any] = [EnsembleError(CLOSED)] * len(listed)
        places, finished = threading.Semaphore(self.batch_window), itertools.count(1)
        work, batch, running = self._new_handle(), Handle[list[Any]](), set[Handle[Reply]]()

        def feed() -> None:
            for index, prompt in enumerate(listed):
                places.acquire()
                running.add(handle := Handle[Reply](streams=False))
                handle.when_over(partial(settle, index, handle))
                if work.over:
                    return
                self._submit(partial(self.preparer.decode, prompt, call), call.timeout, handle)

        def settle(index: int, handle: Handle[Reply]) -> None:
            running.discard(handle)
            outcomes[index] = handle.outcome
            if isinstance(handle.outcome, Exception) and not return_exceptions:
                work.end(handle.outcome)
            elif next(finished) == len(listed):
                work.end(outcomes)
            places.release()

        def finish() -> None:
            outcome = outcomes.copy() if return_exceptions else work.outcome
            for handle in running.copy():
                handle.cancel()
            batch.end(outcome)

        work.when_over(finish)  # closing ends the work, and the batch still returns what it has
        batch.when_over(work.cancel)
        start_thread("preparing", feed) if listed else work.end([])
        return batch

    def close(self) -> None:
        """End its jobs. Each member is freed unless another ensemble holds it, and once no job uses it."""
        self._open = False
        self._end_jobs()
        WORKER.wind_down(lambda tickets: not any(t.limits is self.limits and t.handle.over for t in tickets))
        for member in self._members:
            is_unused = partial(_is_unused, member)
            if is_unused([ticket for ticket in WORKER.scheduler.admission.tickets() if not ticket.handle.over]):
                _free(member)
            else:
                WORKER.once(is_unused, partial(start_thread, "closing", partial(_free, member)))

    def holds(self, member: Member) -> bool:
        return self._open and not self.borrows and any(own.innermost is member.innermost for own in self._members)

    def _end_jobs(self) -> None:
        for handle in self._handles.copy():
            handle.end(EnsembleError(CLOSED))

    def _new_handle(self) -> Handle[Any]:
        self._open, handle = True, Handle[Any]()
        self._handles.add(handle)
        handle.when_over(partial(self._handles.discard, handle))
        return handle

    def _start(self, submit: Callable[[Handle[Any]], None]) -> Handle[Any]:
        handle = self._new_handle()
        start_thread("preparing", partial(submit, handle))
        return handle

    def _submit(self, prepare: Callable[[], Job[Result]], timeout: float | None, handle: Handle[Result]) -> None:
        try:
            if handle.over:
                return
            job = prepare()
            for sequence, claim in job.claims.items():
                if handle.over:
                    return
                try:
                    claim.member.load()
                except MemberError as error:
                    job.drop_member(sequence, error)
            WORKER.submit(Ticket(job, handle, self.limits, timeout, timeout and time.monotonic() + timeout))
        except BaseException as error:
            handle.end(error if isinstance(error, Exception) else EnsembleError(repr(error)))


def _all_clients() -> list[Client]:
    with _registering:
        return list(_clients)


def _is_unused(member: Member, tickets: list[Ticket]) -> bool:
    return not any(claim.member.innermost is member.innermost for t in tickets for claim in t.job.claims.values())


def _free(member: Member) -> None:
    if not any(client.holds(member) for client in _all_clients()):
        member.close()


@atexit.register
def _stop_all() -> None:
    """A daemon thread killed inside torch would abort the process."""
    deadline = time.monotonic() + JOIN_SECONDS
    for client in _all_clients():
        client._end_jobs()
    WORKER.fail_all(EnsembleError(CLOSED))
    WORKER.wind_down(lambda tickets: not tickets)
    join([thread for thread in threading.enumerate() if thread.name == f"{PREFIX}preparing"], deadline)
