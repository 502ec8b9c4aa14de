"""The stage for a question with many tools, before any fit."""

from collections.abc import Sequence
from dataclasses import asdict

from ensembles.backends.calls import Completion
from ensembles.claims.sameness import same_answer
from ensembles.deciding import forms
from ensembles.deciding.combiners import logit
from ensembles.deciding.combiners.parts import Candidates
from ensembles.deciding.combiners.tokens import token_confidence
from ensembles.deciding.combiners.weighted import Odds, Parts, Weighted, with_none
from ensembles.deciding.plan import Stage
from ensembles.deciding.poll import WHOLE, Poll
from ensembles.deciding.tools.step import Step
from ensembles.deciding.voters.base import Voter
from ensembles.deciding.voters.tools import Shortlist, shipped_weights


class _Shipped(Weighted):
    def choose(self, poll: Poll, voters: Sequence[Voter], parts: Parts, odds: Odds) -> tuple[Completion | None, float]:
        answer, probability = super().choose(poll, voters, parts, odds)
        if answer is None:
            return answer, probability
        if answer.tool_calls:
            return answer, self._belief_in_calls(poll, answer, parts[WHOLE])
        # The weights say whether a tool fits. Whether a text is right depends on its words too.
        belief = _agreement(poll, voters, answer) if poll.question.after else probability
        return answer, token_confidence(answer.logprobs) * belief

    def _belief_in_calls(self, poll: Poll, answer: Completion, candidates: Candidates) -> float:
        """No call may be right even if no model said so."""
        step, options = Step.of(poll), with_none(candidates)
        if all(one.value.tool_calls for one in candidates.values()) and not forms.requires_call(poll.question):
            options.append(step.without_call())
        return logit.probabilities(self.weights, options)[list(candidates).index(poll.key(answer))]


def _agreement(poll: Poll, voters: Sequence[Voter], text: Completion) -> float:
    """The share of the voters that report a result as this text does."""
    own = [voter.answer(poll) for voter in voters]
    texts = [one.text for one in own if one and not one.tool_calls]
    return max(1, sum(same_answer(one, text.text, poll.question.text) for one in texts)) / len(own)


def shortlist_stage(voters: Sequence[Voter]) -> Stage:
    """The same models and exemplars as these voters have, under shortlists."""
    shortlists = tuple(Shortlist(**asdict(voter)) for voter in voters)
    return Stage(shortlists, _Shipped(shipped_weights(shortlists)))
