"""What every combiner is. A confidence is made here and in its subclasses, and nowhere else."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace

from ensembles.backends.calls import Steps
from ensembles.deciding.checks import finding_on
from ensembles.deciding.decision import Verdict
from ensembles.deciding.finding import Finding
from ensembles.deciding.poll import Poll
from ensembles.deciding.voters.base import Voter
from ensembles.errors import InvalidOutputError

CUT_OFF = 0.5  # what a reply counts for if its tokens ran out, since it might have gone on in any way
UNINFORMED = 0.5


class Combiner(ABC):
    def combine(self, poll: Poll, voters: Sequence[Voter]) -> Steps[Verdict]:
        """The winner, and its confidence once it has been checked."""
        verdict = yield from self.vote(poll, voters)
        return self.checked(verdict, (yield from finding_on(poll, verdict.answer)))

    @abstractmethod
    def vote(self, poll: Poll, voters: Sequence[Voter]) -> Steps[Verdict]:
        """The winner among what these voters said. Raises `no_answer(poll, voters)` if they said nothing."""

    def checked(self, verdict: Verdict, finding: Finding) -> Verdict:
        """Evidence says more than a model's own tokens do, so it takes their place."""
        if finding.support is not None:
            verdict = replace(verdict, confidence=verdict.share * finding.support, informed=True)
        if verdict.informed:
            confidence = min(verdict.confidence, finding.cap)
        else:
            confidence = UNINFORMED * verdict.share * finding.cap
        unanimous = verdict.unanimous and not finding.is_veto
        return replace(verdict, confidence=confidence, unanimous=unanimous, finding=finding)


def no_answer(poll: Poll, voters: Sequence[Voter]) -> Exception:
    own = [error for voter in voters if voter.key in poll.votes for error in poll.votes[voter.key].errors]
    return next(iter(own or poll.errors), InvalidOutputError("No voter gave an answer that can be used."))
