"""Choosing by weights, shipped or fitted: a conditional logit over the candidates and "none of these"."""

import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean
from typing import Literal

from ensembles.backends.calls import Completion, Steps
from ensembles.deciding import answers
from ensembles.deciding.combiners import logit
from ensembles.deciding.combiners.base import CUT_OFF, Combiner, no_answer
from ensembles.deciding.combiners.parts import Candidates, Field, Label, weigh
from ensembles.deciding.decision import DecidedBy, Verdict
from ensembles.deciding.finding import Finding
from ensembles.deciding.poll import WHOLE, Features, Part, Poll, Vote
from ensembles.deciding.voters.base import Voter, replies_of

UNCHANGED = {"log odds": 1.0}
LEAST_SLOPE = 0.2
OUT_OF_DISTRIBUTION = 6  # how fast confidence falls, once a question is further from the rows than they are apart
Parts = Mapping[Part, Candidates]
Odds = Mapping[Part, Mapping[Hashable, float]]


@dataclass(frozen=True)
class Weighted(Combiner):
    weights: Features = field(default_factory=dict)
    decided_by: DecidedBy = "weighted"
    by: Literal["answer", "field", "label"] = "answer"
    """Whether the answer is one choice, or one for each field of an object or each label of a set."""
    every_label: bool = True
    """Whether a closed set's labels are all candidates, or only those that a voter proposes."""
    follows: str | None = None
    """The key of the voter whose answer is always taken. The others then only say how far to trust it."""
    calibration: Features = field(default_factory=UNCHANGED.copy)
    familiar: float = 0.0
    """Nearly every labelled row has another that is at least this similar."""
    knows_cut_offs: bool = False
    """Whether the weights were fitted on cut-off replies too, and so allow for them."""
    witnesses: Sequence[str] = ()
    """In a cascade, the key of a voter of each model. Their agreement still counts for what it did before the fit."""

    def vote(self, poll: Poll, voters: Sequence[Voter]) -> Steps[Verdict]:
        yield from ()
        votes = [poll.votes.get(voter.key) for voter in voters]
        if all(vote and vote.errors and not (vote.replies or vote.scores) for vote in votes):
            raise no_answer(poll, voters)
        parts = self.parts(poll, voters)
        odds = self.odds(parts)
        answer, probability = self.choose(poll, voters, parts, odds)
        if answer is None:
            raise no_answer(poll, voters)
        turnout = self._turnout(poll, voters)
        confidence = self.calibrated(probability) * self._familiarity(poll) * turnout
        is_fitted, probabilities = self.decided_by == "fitted", self._probabilities(poll, odds, confidence)
        unanimous = not is_fitted and turnout == 1 and _all_gave(poll, voters, answer)
        informed = is_fitted or len(voters) > 1 or bool(answer.logprobs) or poll.question.passages is not None
        if self.witnesses:
            said = [voter.answer(poll) for voter in voters if voter.key in self.witnesses]
            turnout = min(turnout, fmean(bool(one and poll.key(one) == poll.key(answer)) for one in said))
            unanimous = turnout == 1
        return Verdict(answer, confidence, self.decided_by, probabilities, unanimous, informed, turnout)

    def checked(self, verdict: Verdict, finding: Finding) -> Verdict:
        """A fit's confidence was measured, so only a veto lowers it."""
        if self.decided_by != "fitted":
            return super().checked(verdict, finding)
        confidence = min(verdict.confidence, finding.cap if finding.is_veto else 1.0)
        return replace(verdict, confidence=confidence, finding=finding)

    def parts(self, poll: Poll, voters: Sequence[Voter]) -> Parts:
        return weigh(poll, voters, self.by, self.every_label)

    def odds(self, parts: Parts) -> Odds:
        """Each candidate's probability. What is left over is that of none."""
        return {
            part: dict(zip(candidates, logit.probabilities(self.weights, with_none(candidates)), strict=False))
            for part, candidates in parts.items()
        }

    def choose(self, poll: Poll, voters: Sequence[Voter], parts: Parts, odds: Odds) -> tuple[Completion | None, float]:
        """The answer, unless there is none, and its probability before calibration."""

        def probability(answer: Completion) -> float:
            return math.prod(odds[part].get(part.key(poll, answer), 0.0) for part in parts) if parts else 0.0

        running = replies_of(poll, [voter for voter in voters if voter.key == self.follows])
        if poll.allowed is not None:
            running = [poll.allowed[key] for key in map(poll.key, running) if key in poll.allowed]
        if not running and WHOLE in parts:
            eligible = [key for key in odds[WHOLE] if poll.allowed is None or key in poll.allowed]
            best = max(eligible, key=odds[WHOLE].__getitem__, default=None)
            return (None, 0.0) if best is None else (parts[WHOLE][best].value, odds[WHOLE][best])
        if not running:
            running = [*replies_of(poll, voters), *self._assembled(poll, voters, parts, odds)]
        answer = max(running, key=probability, default=None)
        return answer, probability(answer) if answer else 0.0

    def calibrated(self, probability: float) -> float:
        return logit.probabilities(self.calibration, _right_or_wrong(probability))[0]

    def _assembled(self, poll: Poll, voters: Sequence[Voter], parts: Parts, odds: Odds) -> list[Completion]:
        """The answer that has the best candidate of every part, where the schema allows it."""
        best = {part: max(own, key=own.__getitem__) for part, own in odds.items() if own}
        forms: list[object] = []
        if self.by == "label":
            names = [part.name for part in best if isinstance(part, Label) and best[part]]
            likeliest = sorted((part for part in best if isinstance(part, Label)), key=lambda part: -odds[part][True])
            is_enough = names or poll.panel.labelled.has_empty_sets
            forms = [names if is_enough else [part.name for part in likeliest[:1]]]
        elif replies_of(poll, voters):
            whole = {part.name: parts[part][key].value for part, key in best.items() if isinstance(part, Field)}
            forms = [whole, {name: value for name, value in whole.items() if value is not None}]
        schema = poll.question.schema
        written = [answers.written(form, schema) for form in forms]
        return [answer for answer in written if not answers.violation(schema, answer.value)][:1]

    def _familiarity(self, poll: Poll) -> float:
        nearest = max(0.0, poll.near.similarities[0]) if poll.near.rows else self.familiar
        return (nearest / self.familiar) ** OUT_OF_DISTRIBUTION if nearest < self.familiar else 1.0

    def _turnout(self, poll: Poll, voters: Sequence[Voter]) -> float:
        """The weights know nothing of a voter that is down, so confidence falls by its share."""

        def presence(voter: Voter, vote: Vote) -> float:
            if not all(map(voter.tolerates, vote.errors)):
                return 0.0
            return CUT_OFF if vote.is_cut_off and not self.knows_cut_offs else 1.0

        return fmean(presence(voter, poll.votes.get(voter.key, Vote())) for voter in voters)

    def _probabilities(self, poll: Poll, odds: Odds, confidence: float) -> dict[str, float] | None:
        """Of one label out of several, they sum to 1 and flatten as confidence falls."""
        if self.by == "label":
            return {str(name): odds.get(Label(str(name)), {}).get(True, 0.0) for name in poll.panel.labelled.labels}
        if not poll.labels:
            return None
        own = {key: probability for key, probability in odds[WHOLE].items() if key in poll.labels}
        total, highest = sum(own.values()), max(own.values())
        trust = min(1.0, confidence * total / highest) if highest else 0.0
        even, scale = (1 - trust) / len(poll.labels), trust / total if total else 0.0
        return {poll.panel.label_names[key]: even + scale * own.get(key, 0.0) for key in poll.labels}


def _all_gave(poll: Poll, voters: Sequence[Voter], answer: Completion) -> bool:
    own = [voter.answer(poll) for voter in voters]
    return len(own) > 1 and all(one and poll.key(one) == poll.key(answer) for one in own)


def with_none(candidates: Candidates) -> list[Features]:
    """The last option stands for none of these."""
    none = {"none": 1.0, "none: log options": math.log(len(candidates) or 1)}
    return [*(candidate.features for candidate in candidates.values()), none]


def calibrate(probabilities: Sequence[float], right: Sequence[bool]) -> dict[str, float]:
    """It may flatten confidences, and never turns their order round, as noise among few errors would have it."""
    choices = [logit.Choice(_right_or_wrong(p), [hit, not hit]) for p, hit in zip(probabilities, right, strict=True)]
    weights = logit.Table(choices).fit(prior=UNCHANGED)
    raised = max(0.0, LEAST_SLOPE - weights["log odds"])
    centre = fmean(choice.options[0]["log odds"] for choice in choices)
    return {"log odds": weights["log odds"] + raised, "constant": weights["constant"] - raised * centre}


def _right_or_wrong(probability: float) -> list[Features]:
    """A second fit corrects the first one's habit of being too sure, or not sure enough."""
    clipped = min(max(probability, 1e-4), 1 - 1e-4)
    return [{"log odds": math.log(clipped / (1 - clipped)), "constant": 1.0}, {}]
