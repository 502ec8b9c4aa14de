"""What every combiner is."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

from ensembles.backends.calls import Steps
from ensembles.deciding.decision import Verdict
from ensembles.deciding.poll import Poll
from ensembles.deciding.voters.base import Voter
from ensembles.errors import InvalidOutputError

CUT_OFF = 0.5  # what a reply counts for if its tokens ran out, since it might have gone on in any way


class Combiner(ABC):
    @abstractmethod
    def combine(self, poll: Poll, voters: Sequence[Voter]) -> Steps[Verdict]:
        """The winner among what these voters said. Raises `no_answer(poll)` if they said nothing."""


def no_answer(poll: Poll) -> Exception:
    return poll.errors[0] if poll.errors else InvalidOutputError("No voter gave an answer that can be used.")
