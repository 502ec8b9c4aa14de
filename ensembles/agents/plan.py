"""The plan for a question with many tools, before any fit."""

from collections.abc import Sequence
from dataclasses import asdict

from ensembles.pedal.calls import Completion
from ensembles.pedal.combiners.tokens import token_confidence
from ensembles.pedal.combiners.weighted import Odds, Parts, Weighted
from ensembles.pedal.plan import Plan
from ensembles.pedal.poll import Poll
from ensembles.pedal.voters.base import Voter
from ensembles.pedal.voters.tools import Shortlist, shipped_weights


class _Shipped(Weighted):
    def choose(self, poll: Poll, voters: Sequence[Voter], parts: Parts, odds: Odds) -> tuple[Completion | None, float]:
        """The weights say whether a tool fits. Whether a text is right depends on its words too."""
        answer, probability = super().choose(poll, voters, parts, odds)
        if answer is None or answer.tool_calls:
            return answer, probability
        return answer, token_confidence(answer.logprobs) * (1.0 if poll.question.after else probability)


def shortlist_plan(voters: Sequence[Voter]) -> Plan:
    """The same models and exemplars as these voters have, under shortlists."""
    shortlists = tuple(Shortlist(**asdict(voter)) for voter in voters)
    return Plan(shortlists, _Shipped(shipped_weights(shortlists)))
