"""Which queries go to which member, for all ensembles. Only the worker's thread calls this.

Jobs join and leave between passes. Members in this process that have a job in common start their passes together,
each with every query that is ready for it. Servers are asked one query at a time, so one retry delays one job.
"""

import logging
import threading
import time
import weakref
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial

from ensembles.engine.admission import Admission, Ticket
from ensembles.engine.lane import Lane
from ensembles.errors import MemberError, RequestTimeoutError
from ensembles.members.base import Answer, Member, Prediction, Query
from ensembles.runtime.planner import Planner

logger = logging.getLogger(__name__)

# Drafts fill a pass up to this many tokens. Beyond that, a wrong one would cost as much as a right one saves.
DRAFTED_PASS = 8


@dataclass(eq=False)
class Pending:
    ticket: Ticket
    query: Query
    answer: Answer = None

    @property
    def member(self) -> Member:
        return self.ticket.job.claims[self.query.sequence].member


class Scheduler:
    def __init__(self, post: Callable[[Callable[[], None]], None]) -> None:
        """`post` has something done on the worker's thread."""
        self.admission = Admission()
        self._post = post
        self._lanes: weakref.WeakKeyDictionary[Planner, Lane] = weakref.WeakKeyDictionary()
        self._passing: dict[Planner, Member] = {}  # in this process, and in a pass

    def step(self) -> None:
        for ticket in self.admission.tickets():
            if ticket.deadline is not None and time.monotonic() >= ticket.deadline and not ticket.handle.over:
                self._abandon(ticket)
                ticket.handle.end(RequestTimeoutError.of(ticket.timeout))
            if ticket.handle.over:
                self._abandon(ticket) if ticket.in_flight else self._retire(ticket)
        while ready := [t for t in self.admission.running() if not (t.unasked or t.in_flight)]:
            for ticket in ready:
                self._advance(ticket)
        self._dispatch([ticket for ticket in self.admission.running() if not ticket.handle.over])

    def next_deadline(self) -> float | None:
        deadlines = (ticket.deadline for ticket in self.admission.tickets() if not ticket.handle.over)
        return min((deadline for deadline in deadlines if deadline is not None), default=None)

    def stop_idle_lanes(self) -> list[threading.Thread]:
        in_use = {planner for ticket in self.admission.tickets() for planner in ticket.planners.values()}
        return [thread for planner in set(self._lanes) - in_use for thread in self._lanes.pop(planner).stop()]

    def _advance(self, ticket: Ticket) -> None:
        job, handle = ticket.job, ticket.handle
        sharing = max([1, *(len(planner.admitted) for planner in ticket.planners.values())])
        ticket.rounds += 1
        try:
            ticket.unasked = [] if handle.over else job.advance(handle.emit, max(0, DRAFTED_PASS // sharing - 1))
            if not ticket.unasked:
                self._retire(ticket)  # first, so that a caller who has its result holds nothing
                if not handle.over:
                    handle.end(job.result(handle.emit))
        except Exception as error:
            self._retire(ticket)
            handle.end(error)

    def _abandon(self, ticket: Ticket) -> None:
        if not ticket.abandoned:
            ticket.abandoned = True
            for sequence in ticket.in_flight:
                _tell(ticket.job.claims[sequence].member.abandon, sequence)

    def _retire(self, ticket: Ticket) -> None:
        if not ticket.retired:
            ticket.retired = True
            for sequence, claim in ticket.job.claims.items():
                _tell(claim.member.release, sequence)
            self.admission.remove(ticket)

    def _dispatch(self, tickets: Sequence[Ticket]) -> None:
        held_back = _linked(self._passing, {ticket.in_process for ticket in tickets})
        passes: dict[Planner, list[Pending]] = {}
        for ticket in tickets:
            ready, ticket.unasked = [Pending(ticket, query) for query in ticket.unasked], []
            for pending in ready:
                planner = ticket.planners[pending.query.sequence]
                if pending.member.remote:
                    self._ask(planner, [pending], 1.0)
                elif planner in held_back:
                    ticket.unasked.append(pending.query)
                else:
                    passes.setdefault(planner, []).append(pending)
        self._passing |= {planner: batch[0].member for planner, batch in passes.items()}
        core_share = self._core_share(tickets) if passes else 1.0
        for planner, batch in passes.items():
            self._ask(planner, batch, core_share)

    def _core_share(self, tickets: Sequence[Ticket]) -> float:
        """A member that rests for a round keeps its cores: waking more threads for one short pass doubles its time."""
        members = dict(self._passing)
        for ticket in (ticket for ticket in tickets if ticket.rounds > 1):
            members |= {ticket.planners[sequence]: claim.member for sequence, claim in ticket.job.claims.items()}
        return 1 / max(1, sum(member.device == "cpu" for member in members.values()))

    def _ask(self, planner: Planner, batch: list[Pending], core_share: float) -> None:
        def run() -> None:
            rest = [pending for pending in batch if not pending.ticket.handle.over]
            while rest:  # more than once only if a wrapper stands before some
                member = rest[0].member
                own = [one for one in rest if one.member is member or member.shares_passes_with(one.member)]
                _pass(member, own, core_share)
                rest = [pending for pending in rest if pending not in own]
            self._post(partial(self._hear, planner, batch))

        for pending in batch:
            pending.ticket.in_flight.add(pending.query.sequence)
        if planner not in self._lanes:
            self._lanes[planner] = Lane(batch[0].member.name, batch[0].member.connections or 1)
        self._lanes[planner].run(run)

    def _hear(self, planner: Planner, batch: list[Pending]) -> None:
        self._passing.pop(planner, None)
        for pending in batch:
            ticket, sequence = pending.ticket, pending.query.sequence
            ticket.in_flight.remove(sequence)
            try:
                if pending.answer is None:
                    ticket.unasked.append(pending.query)
                elif isinstance(pending.answer, Prediction):
                    ticket.job.receive(sequence, pending.answer)
                else:
                    ticket.job.drop_member(sequence, pending.answer)
            except Exception as error:
                ticket.handle.end(error)


def _pass(member: Member, batch: list[Pending], core_share: float) -> None:
    """Fills in answers. A query that the plan left out, or of which it read only a part, has none yet."""
    try:
        plan = member.next_pass([pending.query for pending in batch])
        for (index, query), answer in zip(plan.items(), member.predict([*plan.values()], core_share), strict=True):
            if query is batch[index].query or isinstance(answer, Exception):
                batch[index].answer = answer
    except BaseException as error:  # even SystemExit: a lane that died silently would hang its callers
        for pending in batch:
            pending.answer = error if isinstance(error, Exception) else MemberError(repr(error))


def _linked(start: Iterable[Planner], teams: set[frozenset[Planner]]) -> set[Planner]:
    """`start`, and all that a chain of teams joins to it."""
    linked = set(start)
    while joining := [team for team in teams if team & linked and team - linked]:
        linked.update(*joining)
    return linked


def _tell(verb: Callable[[int], None], sequence: int) -> None:
    try:
        verb(sequence)
    except Exception:  # one member's fault must not stop every ensemble
        logger.exception("%r failed", verb)
