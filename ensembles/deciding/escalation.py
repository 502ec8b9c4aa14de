"""A plan's last stages: a stronger model answers the doubtful question, or it is declined."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

from ensembles.backends.calls import Backend, Call, Completion, Steps, is_lasting
from ensembles.backends.hosted.request import instructed
from ensembles.deciding import forms
from ensembles.deciding.combiners.base import Combiner
from ensembles.deciding.combiners.judge import Judge
from ensembles.deciding.combiners.majority import Majority
from ensembles.deciding.decision import Decision, Verdict
from ensembles.deciding.plan import Stage
from ensembles.deciding.poll import Poll
from ensembles.deciding.voters.base import Standings, Voter, replies_of
from ensembles.deciding.voters.generate import Generate
from ensembles.reply import Usage

UNANSWERED = Decision(Completion("", Usage()), 0.0, "only_candidate")
_LABELS = "Answer with nothing but what applies from this list: {}"


def escalating(model: Backend, labels: Sequence[str] = ()) -> Stage:
    voter = Stronger(model=model, labels=tuple(labels))
    return Stage((voter,), Escalated(Judge(model), counts_texts=True, min_confidence=0.0))


def declining(wording: Any) -> Stage:
    return Stage((), Declined(wording))


@dataclass(frozen=True, kw_only=True)
class Stronger(Generate):
    """It is often a third party, so it is shown the app's own examples and never the fitted rows."""

    kind: ClassVar[str] = "escalate_to"

    model: Backend
    labels: tuple[str, ...] = ()
    """A classifier's, which it could not know otherwise."""
    exemplars: str | int = 0
    temperature: float | None = None

    def backend(self, poll: Poll) -> Backend:
        return self.model

    def call(self, poll: Poll, exemplars: Sequence[Any]) -> Call:
        doubtful = poll.doubtful or replace(UNANSWERED, errors=list(poll.errors))
        call, listed = super().call(poll, exemplars), json.dumps(self.labels, ensure_ascii=False)
        prompt = instructed(call.prompt, _LABELS.format(listed) if self.labels else "")
        return replace(call, prompt=prompt, doubtful=doubtful, given=poll.given)

    @classmethod
    def entrants(cls, trial: Standings) -> Sequence[Voter]:
        return []


class Escalated(Majority):
    """The answer has the confidence that it would have had from that model alone."""

    def combine(self, poll: Poll, voters: Sequence[Voter]) -> Steps[Verdict]:
        replies = replies_of(poll, voters)
        if not (replies and replies[0].decision):
            return replace((yield from super().combine(poll, voters)), decided_by="escalation")
        own: Decision = replies[0].decision  # another Pedal's
        is_declined = own.decided_by == "declined"
        return replace(own.verdict, answer=replies[0], decided_by="declined" if is_declined else "escalation")


@dataclass(frozen=True)
class Declined(Combiner):
    """It keeps the confidence of the answer that it stands for."""

    wording: Any

    def vote(self, poll: Poll, voters: Sequence[Voter]) -> Steps[Verdict]:
        yield from ()
        is_outage = poll.failure and not (poll.doubtful or is_lasting(poll.failure))
        if poll.failure and (is_outage or (poll.doubtful and poll.doubtful.finding.is_owed)):
            raise poll.failure
        doubtful = (poll.doubtful or UNANSWERED).verdict
        answer, finding = forms.in_asked_form(self.wording, poll.question), replace(doubtful.finding, sources=[])
        return replace(doubtful, answer=answer, decided_by="declined", finding=finding)

    combine = vote  # its words are the app's own, so there is nothing to check
