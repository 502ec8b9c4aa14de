"""Choosing the voters and their weights, by cross-validation on the rows that were tried."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import fmean

from ensembles.deciding.combiners.logit import Choice, Table
from ensembles.deciding.combiners.weighted import Parts, Weighted, calibrate, with_none
from ensembles.deciding.poll import Poll
from ensembles.deciding.voters.base import Voter
from ensembles.fitting.trial import Trial, paired
from ensembles.rows.files import Row
from ensembles.scoring.values import as_calls

FOLDS = 5
CLEAR = 1.645  # standard errors: one-sided 95%
LEAST_GAIN = 0.003  # for one more voter, so that noise alone adds few
FEW_LABELS = 30


@dataclass(frozen=True)
class Outcome:
    """Voters and their combiner, and how they did on each row when the weights came from the other folds."""

    voters: tuple[Voter, ...]
    combiner: Weighted
    scores: list[float]
    probabilities: list[float]
    merit: float
    """The mean score, less the squared error of the confidence and the price of the time."""


class Search:
    def __init__(self, trial: Trial, groups: Sequence[int]) -> None:
        self._trial, self._panel = trial, trial.panel
        order = {group: place for place, group in enumerate(dict.fromkeys(groups))}
        self._folds = [order[group] % FOLDS for group in groups]
        self._outcomes: dict[tuple[tuple[Voter, ...], str, str | None], Outcome] = {}
        whole = Weighted(decided_by="fitted", every_label=len(self._panel.labels) <= FEW_LABELS)
        are_objects = all(isinstance(row.answer, dict) and not as_calls(row.answer) for row in trial.rows)
        self._kept = trial.witnesses if trial.is_cascade and len(trial.witnesses) > 1 else []
        whole = replace(whole, witnesses=[voter.key for voter in self._kept])
        if self._panel.scorer == "set":
            self._combiners = [replace(whole, by="label")]
        elif are_objects and not self._panel.labels:
            self._combiners = [whole, replace(whole, by="field")]
        else:
            self._combiners = [whole]

    def best(self, voters: Sequence[Voter]) -> Outcome:
        """The best single model's answers are kept unless others are clearly better."""
        outcome, baseline = self._search(voters, None), self._trial.baseline
        if baseline:
            lead, error = paired(outcome.scores, self._trial.scores(baseline))
            outcome = outcome if lead > CLEAR * error else self._search(voters, baseline)
        right = list(map(self._trial.scorer.is_right, outcome.scores))
        return replace(outcome, combiner=replace(outcome.combiner, calibration=calibrate(outcome.probabilities, right)))

    def _search(self, voters: Sequence[Voter], follows: Voter | None) -> Outcome:
        """From both ends, since some voters earn their time only together, as the two that outvote a third."""
        found = []
        for combiner in self._combiners:
            following = replace(combiner, follows=follows.key if follows else None)
            found += [self._grow(following, voters, follows), self._prune(following, voters)]
        return max(found, key=_merit)

    def _grow(self, combiner: Weighted, voters: Sequence[Voter], first: Voter | None) -> Outcome:
        """Add the voter that earns most, while one earns its time."""
        start = tuple(voter for voter in voters if voter == first or voter in self._kept)
        best = self._validate(combiner, start) if start else None
        while True:
            have = set(best.voters if best else ())
            grown = [tuple(v for v in voters if v in have | new.needs) for new in voters if new not in have]
            outcomes = [self._validate(combiner, one) for one in grown if self._can_answer(one)]
            leader = max(outcomes, key=_merit, default=None)
            if best and (leader is None or leader.merit <= best.merit):
                return best
            assert leader, "no voter can answer"
            best = leader

    def _prune(self, combiner: Weighted, voters: Sequence[Voter]) -> Outcome:
        """Take away each voter that does not earn its time, the slowest first."""
        best = self._validate(combiner, tuple(voters))
        for voter in sorted(voters, key=lambda voter: -self._trial.seconds(voter.needs)):
            rest = tuple(other for other in best.voters if voter not in other.needs)
            is_needed = voter.key == combiner.follows or any(voter in kept.needs for kept in self._kept)
            if not is_needed and rest != best.voters and self._can_answer(rest):
                best = max(self._validate(combiner, rest), best, key=_merit)
        return best

    def _can_answer(self, voters: Sequence[Voter]) -> bool:
        return any(voter.can_answer(self._panel) for voter in voters)

    def _validate(self, combiner: Weighted, voters: tuple[Voter, ...]) -> Outcome:
        known = voters, combiner.by, combiner.follows
        if known not in self._outcomes:
            fitted = tuple(voter.fitted(self._trial.polls) for voter in voters)
            self._outcomes[known] = self._cross_validate(combiner, fitted)
        return self._outcomes[known]

    def _cross_validate(self, combiner: Weighted, voters: tuple[Voter, ...]) -> Outcome:
        trial = self._trial
        parts = [combiner.parts(poll, voters) for poll in trial.polls]
        choices = list(map(self._choices, trial.rows, trial.polls, parts))
        table = Table([choice for own in choices for choice in own])
        prior = {name: weight for voter in voters for name, weight in voter.prior.items()}
        folds = [fold for fold, own in zip(self._folds, choices, strict=True) for _ in own]
        blind = [replace(combiner, weights=table.fit([f != unseen for f in folds], prior)) for unseen in range(FOLDS)]
        scores, probabilities = [], []
        for row, poll, own, fold in zip(trial.rows, trial.polls, parts, self._folds, strict=True):
            answer, probability = blind[fold].choose(poll, voters, own, blind[fold].odds(own))
            scores.append(trial.score(row, answer))
            probabilities.append(probability)
        error = fmean((p - trial.scorer.is_right(score)) ** 2 for p, score in zip(probabilities, scores, strict=True))
        merit = fmean(scores) - error - trial.price(voters) - LEAST_GAIN * len(voters)
        return Outcome(voters, replace(combiner, weights=table.fit(prior=prior)), scores, probabilities, merit)

    def _choices(self, row: Row, poll: Poll, parts: Parts) -> list[Choice]:
        trial, expected, choices = self._trial, poll.once("expected", lambda: self._panel.written(row.answer)), []
        for part, candidates in parts.items():
            if part.is_whole:
                right = [trial.scorer.is_right(trial.score(row, one.value)) for one in candidates.values()]
            else:
                right = [key == part.key(poll, expected) for key in candidates]
            choices.append(Choice(with_none(candidates), [*right, not any(right)]))
        return choices


def _merit(outcome: Outcome) -> float:
    return outcome.merit
