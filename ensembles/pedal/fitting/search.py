"""Choosing the voters and their weights, by cross-validation on the rows that were tried."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass, replace

from ensembles.pedal.fitting import features
from ensembles.pedal.fitting.logit import Choice, Table, probabilities
from ensembles.pedal.fitting.policy import Parts, Policy, calibrate, calibration_options
from ensembles.pedal.fitting.tryout import Tryout, paired
from ensembles.pedal.fitting.voters import Voter
from ensembles.rows.files import Row
from ensembles.scoring.values import as_calls, canonical

FOLDS = 5
CLEAR = 1.645  # standard errors: one-sided 95%
LEAST_GAIN = 0.003  # for one more voter, so that noise alone adds few


@dataclass(frozen=True)
class Outcome:
    """A policy, and how it did on each row when its weights came from the other folds."""

    policy: Policy
    scores: list[float]
    confidences: list[float]
    right: list[bool]
    merit: float
    """The mean score, less the squared error of the confidence and the price of the time."""


def _merit(outcome: Outcome) -> float:
    return outcome.merit


class Search:
    def __init__(self, tryout: Tryout, groups: Sequence[int]) -> None:
        self._tryout, self._panel, self._baseline = tryout, tryout.panel, tryout.baseline
        order = {group: place for place, group in enumerate(dict.fromkeys(groups))}
        self._folds = [order[group] % FOLDS for group in groups]
        objects = all(isinstance(row.answer, dict) and not as_calls(row.answer) for row in tryout.rows)
        self._modes = [False, True] if objects and not self._panel.labelled.labels else [False]

    def best(self, voters: Sequence[Voter]) -> Outcome:
        """The best single model's answers are kept unless others are clearly better."""
        free = self._search(voters, None)
        lead, error = paired(free.scores, self._tryout.scores(self._baseline))
        return self._calibrated(free if lead > CLEAR * error else self._search(voters, self._baseline))

    def _search(self, voters: Sequence[Voter], follows: Voter | None) -> Outcome:
        """From both ends, since some voters earn their time only together, as the two that outvote a third."""
        found = []
        for by_field in self._modes:
            fewest = Policy((follows,) if follows else (), by_field, follows)
            found += [self._grow(fewest, voters), self._prune(replace(fewest, voters=tuple(voters)))]
        return max(found, key=_merit)

    def _grow(self, policy: Policy, voters: Sequence[Voter]) -> Outcome:
        """Add the voter that earns most, while one earns its time."""
        best = self._validate(policy) if policy.voters else None
        while True:
            have = set(best.policy.voters if best else ())
            grown = [tuple(v for v in voters if v in have | new.with_needs) for new in voters if new not in have]
            outcomes = [self._validate(replace(policy, voters=one)) for one in grown if self._can_answer(one)]
            leader = max(outcomes, key=_merit, default=None)
            if best and (leader is None or leader.merit <= best.merit):
                return best
            best = leader

    def _prune(self, policy: Policy) -> Outcome:
        """Take away each voter that does not earn its time, the slowest first."""
        best = self._validate(policy)
        for voter in sorted(policy.voters, key=lambda voter: -self._tryout.seconds(voter.with_needs)):
            rest = tuple(other for other in best.policy.voters if voter not in other.with_needs)
            if voter != policy.follows and rest != best.policy.voters and self._can_answer(rest):
                best = max(self._validate(replace(policy, voters=rest)), best, key=_merit)
        return best

    def _can_answer(self, voters: Sequence[Voter]) -> bool:
        return any(voter.writes or self._panel.labelled.labels for voter in voters)

    def _validate(self, policy: Policy) -> Outcome:
        tryout, policy = self._tryout, replace(policy, centres=self._tryout.centres(policy.voters))
        parts = [policy.parts(self._panel, case) for case in tryout.cases]
        choices = [self._choices(row, own) for row, own in zip(tryout.rows, parts, strict=True)]
        table = Table([choice for own in choices for choice in own])
        folds = [fold for fold, own in zip(self._folds, choices, strict=True) for _ in own]
        blind = [replace(policy, weights=table.fit([fold != unseen for fold in folds])) for unseen in range(FOLDS)]
        scores, confidences = [], []
        for row, case, own, fold in zip(tryout.rows, tryout.cases, parts, self._folds, strict=True):
            answer, confidence = blind[fold].choose(self._panel, case, own)
            scores.append(tryout.score(row, answer))
            confidences.append(confidence)
        right = list(map(tryout.scorer.is_right, scores))
        error = statistics.fmean(
            (confidence - is_right) ** 2 for confidence, is_right in zip(confidences, right, strict=True)
        )
        merit = statistics.fmean(scores) - error - tryout.price(policy.voters, self._baseline)
        merit -= LEAST_GAIN * len(policy.voters)
        return Outcome(replace(policy, weights=table.fit()), scores, confidences, right, merit)

    def _choices(self, row: Row, parts: Parts) -> list[Choice]:
        choices = []
        for field, options in parts.items():
            if field is None:
                right = [self._tryout.scorer.is_right(self._tryout.score(row, option.answer)) for option in options]
            else:
                right = [option.key == canonical(row.answer.get(field)) for option in options]
            choices.append(Choice(features.with_none(options), [*right, not any(right)]))
        return choices

    def _calibrated(self, outcome: Outcome) -> Outcome:
        calibration = calibrate(outcome.confidences, outcome.right)
        confidences = [probabilities(calibration, calibration_options(one))[0] for one in outcome.confidences]
        return replace(outcome, policy=replace(outcome.policy, calibration=calibration), confidences=confidences)
