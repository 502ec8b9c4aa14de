"""The one way to decide: stage after stage of voters, until one is sure enough."""

import functools
import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from ensembles.backends.calls import Steps, is_lasting, together
from ensembles.backends.retries import is_transient
from ensembles.deciding import answers
from ensembles.deciding.combiners.base import Combiner
from ensembles.deciding.decision import Decision
from ensembles.deciding.poll import Poll
from ensembles.deciding.threshold import Threshold
from ensembles.deciding.voters.base import Voter, proposals_of, replies_of
from ensembles.errors import LowConfidenceError

Schedule = Callable[[Poll, Sequence[Voter], Sequence[Voter]], Sequence[Voter]]
"""From a poll, the voters that were asked and those that wait, to the ones to ask next. None ends the vote."""
logger = logging.getLogger("ensembles")


def all_at_once(poll: Poll, asked: Sequence[Voter], waiting: Sequence[Voter]) -> Sequence[Voter]:
    """Every voter of the earliest phase that still waits."""
    phase = min(voter.phase for voter in waiting)
    return [voter for voter in waiting if voter.phase == phase]


@dataclass(frozen=True)
class Stage:
    voters: tuple[Voter, ...]
    combiner: Combiner
    threshold: Threshold | None = None
    """Without one, any answer ends the plan."""
    schedule: Schedule = all_at_once

    def decide(self, poll: Poll) -> Steps[Decision]:
        """It fails only if no voter has anything to say. The candidates of earlier stages are listed first."""
        asked = yield from self._ask(poll)
        verdict = yield from self.combiner.combine(poll, asked)
        selected = poll.nominate(replies_of(poll, asked), verdict.answer)
        return Decision(
            **vars(verdict),
            candidates=list(map(answers.spell, poll.candidates)),
            selected=selected,
            errors=poll.errors + verdict.finding.errors,
            usage=poll.usage,
            longest_reply=max(poll.candidates, key=lambda reply: reply.usage.total_tokens),
        )

    def _ask(self, poll: Poll) -> Steps[list[Voter]]:
        asked: list[Voter] = []
        waiting = list(self.voters)
        while waiting and (batch := self.schedule(poll, asked, waiting)):
            proposed = proposals_of(poll, asked)
            yield from together([voter.ask(poll, proposed) for voter in batch])
            waiting = [voter for voter in waiting if voter not in batch]
            asked = [voter for voter in self.voters if voter not in waiting]
        return asked


@dataclass(frozen=True)
class Plan:
    """The stages share the poll, so a voter that stands in two of them is asked once."""

    stages: tuple[Stage, ...]

    @property
    def is_lone(self) -> bool:
        return [(len(stage.voters), stage.threshold) for stage in self.stages] == [(1, None)]

    def decide(self, poll: Poll) -> Steps[Decision]:
        """A stage that fails is passed over like one that is in doubt. The last one's failure or doubt is raised."""
        for stage in self.stages:
            _log_faults(poll)
            try:
                decision = yield from stage.decide(poll)
            except Exception as error:
                poll.fail(error)
                continue
            if not (objection := stage.threshold and stage.threshold.objection(decision)):
                return decision
            poll.doubtful, poll.failure = decision, LowConfidenceError.of(decision, objection)
        if poll.doubtful and poll.doubtful.finding.is_owed:
            return replace(poll.doubtful, errors=list(poll.errors), usage=poll.usage)
        assert poll.failure
        raise poll.failure


def _log_faults(poll: Poll) -> None:
    """A later stage hides a voter that is broken, such as by a refused key, and it costs more."""
    for error in poll.errors:
        if not (is_lasting(error) or is_transient(error)):
            _log_once(f"{type(error).__name__}: {error!s:.300}")


@functools.lru_cache(maxsize=64)
def _log_once(failure: str) -> None:
    logger.warning("A voter failed in a way that will not pass, so a later stage answers. %r", failure)
