"""Which jobs run and which wait. An ensemble limits its own number, and each member's planner limits their size."""

import itertools
from collections import deque
from dataclasses import dataclass, field
from typing import Any

from ensembles.engine.handle import Handle
from ensembles.engine.job import Job
from ensembles.errors import QueueFullError
from ensembles.members.base import Query
from ensembles.runtime.forks import Lock
from ensembles.runtime.planner import Planner

_numbers = itertools.count()


@dataclass(frozen=True, eq=False)
class Limits:
    """One for each ensemble, which it stands for here."""

    max_running: int
    max_queue: int


@dataclass(eq=False)
class Ticket:
    """A job's place in the scheduler."""

    job: Job[Any]
    handle: Handle[Any]
    limits: Limits
    timeout: float | None
    deadline: float | None
    number: int = field(default_factory=_numbers.__next__)
    unasked: list[Query] = field(default_factory=list)
    in_flight: set[int] = field(default_factory=set)
    rounds: int = 0
    """Of queries. The first is the prefill."""
    abandoned: bool = False
    retired: bool = False

    def __post_init__(self) -> None:
        self.planners = {sequence: claim.member.planner for sequence, claim in self.job.claims.items()}
        self.in_process = frozenset(self.planners[s] for s, claim in self.job.claims.items() if not claim.member.remote)

    def planners_without_room(self) -> set[Planner]:
        lengths: dict[Planner, list[int]] = {}
        for sequence, planner in self.planners.items():
            lengths.setdefault(planner, []).append(self.job.claims[sequence].length)
        return {planner for planner in lengths if not planner.has_room(lengths[planner])}


class Admission:
    """Any thread may call."""

    def __init__(self) -> None:
        self._lock = Lock()
        self._waiting: dict[Limits, deque[Ticket]] = {}
        self._running: dict[Limits, list[Ticket]] = {}

    def running(self) -> list[Ticket]:
        with self._lock:
            return sorted(itertools.chain(*self._running.values()), key=lambda ticket: ticket.number)

    def tickets(self) -> list[Ticket]:
        with self._lock:
            return list(itertools.chain(*self._running.values(), *self._waiting.values()))

    def add(self, ticket: Ticket) -> None:
        with self._lock:
            limit = ticket.limits.max_queue
            if len(self._waiting.get(ticket.limits, ())) >= limit:
                raise QueueFullError(f"{limit} requests are already waiting. Retry, or raise max_queue.")
            self._waiting.setdefault(ticket.limits, deque()).append(ticket)
            self._admit()

    def remove(self, ticket: Ticket) -> None:
        with self._lock:
            for place in (self._waiting, self._running):
                if ticket in place.get(ticket.limits, ()):
                    place[ticket.limits].remove(ticket)
                    if not place[ticket.limits]:
                        del place[ticket.limits]
            for sequence, planner in ticket.planners.items():
                planner.release(sequence)
            self._admit()

    def _admit(self) -> None:
        while ticket := self._next():
            self._waiting[ticket.limits].popleft()
            if not self._waiting[ticket.limits]:
                del self._waiting[ticket.limits]
            self._running.setdefault(ticket.limits, []).append(ticket)
            for sequence, planner in ticket.planners.items():
                planner.admit(sequence, ticket.job.claims[sequence].length)

    def _next(self) -> Ticket | None:
        """The oldest that can start. None overtakes an older one for the room that it waits for."""
        awaited: set[Planner] = set()
        for ticket in sorted((line[0] for line in self._waiting.values()), key=lambda ticket: ticket.number):
            if len(self._running.get(ticket.limits, ())) < ticket.limits.max_running:
                awaited |= ticket.planners_without_room()
                if awaited.isdisjoint(ticket.planners.values()):
                    return ticket
        return None
