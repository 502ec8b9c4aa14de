"""Choosing members, weights and rule on some rows, and reporting the choice on others."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, get_args

from ensembles.errors import InvalidInputError
from ensembles.evaluation.faults import Faults
from ensembles.evaluation.journal import Record
from ensembles.evaluation.solving import Setup, Solver, check_task
from ensembles.evaluation.tasks import Task
from ensembles.members.remembering import RememberingMember
from ensembles.options import RuleName
from ensembles.ptoco.ensemble import PToco
from ensembles.rows.journal import Progress
from ensembles.scoring import intervals
from ensembles.scoring.intervals import Estimate

LEADER_WEIGHTS = (1.0, 2.0, 3.0)  # of the strongest member, against 1 for each of the others
ALL_SUBSETS_UP_TO = 4  # members; with more, only the strongest two, three and so on
ROWS_AT_ONCE = 32  # all trials run on these before the next, while their prompts are still cached
FEWEST_ROWS = 10


@dataclass(frozen=True)
class Trial:
    members: tuple[int, ...]
    weights: tuple[float, ...] | None = None
    rule: RuleName = "prefix"

    def build(self, ensemble: PToco, **overrides: Any) -> PToco:
        if self.rule != "prefix":
            overrides |= {"top_k": None, "threshold": None}
        return ensemble.subset(self.members, weights=self.weights, rule=self.rule, **overrides)

    def __str__(self) -> str:
        members = "+".join(str(index + 1) for index in self.members)
        if self.weights is None:
            return f"model {members} alone"
        weights = ":".join(f"{weight:g}" for weight in self.weights)
        return f"{members}, {self.rule}, weights {weights}"


@dataclass(frozen=True)
class Finalist:
    """The best trial of its kind on the fitted rows."""

    trial: Trial
    fitted: float
    held_out: Estimate
    difference: Estimate | None
    """From the best single model on the held-out rows; None for that model itself."""


@dataclass(frozen=True)
class Tuning:
    ensemble: PToco
    """The choice, ready to use or to `save_config`."""
    chosen: Finalist
    finalists: list[Finalist]
    fitted_rows: int
    held_out_rows: int
    trials: int
    cost: float
    """Predictions computed for the whole search, as a multiple of those for each model alone."""
    faults: Faults

    @property
    def warnings(self) -> list[str]:
        return self.faults.warnings

    @property
    def verdict(self) -> str:
        return self._finding() + self.faults.caveat

    def _finding(self) -> str:
        trial, gain = self.chosen.trial, self.chosen.difference
        if len(trial.members) == 1 or gain is None:
            return f"No ensemble was clearly better on the fitted rows. Use {trial}: {self.ensemble.name}."
        found = f"Chose {trial}: {gain.show('+')} points against the best single model on rows it did not fit."
        if gain.value <= 0:
            return f"{found} The gain did not hold there, so prefer the single model, or tune on more rows."
        return found if gain.low > 0 else f"{found} The interval includes zero, so that may be chance."


def tune(
    ensemble: PToco,
    task: Task,
    *,
    n_shots: int = 3,
    chat: bool = False,
    max_tokens: int | None = None,
    progress: Progress = lambda *_: None,
) -> Tuning:
    """Choose the members, weights and rule that do best on a task. The result's `ensemble` is that choice.

    Half of the rows make the choice, and the other half measure it. If no ensemble clearly beats the best single
    model, that model is chosen.

    Args:
        ensemble: The models to choose among.
        task: The rows and their scorer, from `load_task`.
        n_shots: How many exemplars a prompt shows.
        chat: Apply each model's chat template, instead of continuing a few-shot prompt as plain text.
        max_tokens: The longest reply. By default it suits the task.
        progress: Called with the name of a stage, how much of it is done, and its total.
    """
    if not isinstance(ensemble, PToco):
        raise InvalidInputError(f"ensemble is a PToco; got {ensemble!r:.60}. A Pedal is chosen by its own fit.")
    check_task(task)
    if len(task.rows) < FEWEST_ROWS:
        raise InvalidInputError(f"Tuning needs {FEWEST_ROWS} rows or more besides the exemplars; got {len(task.rows)}.")
    setup = Setup(task, n_shots, chat, max_tokens)
    search, rows = _Search(ensemble, setup, progress), range(len(task.rows))
    fitted, held_out = rows[: len(rows) // 2], rows[len(rows) // 2 :]

    singles = [Trial((index,)) for index in range(len(ensemble.members))]
    for trial in singles:
        search.solver(trial).check(rows)
    fit = search.score("each model alone", singles, fitted)
    single_cost = search.computed
    ranked = sorted(singles, key=lambda trial: -sum(fit[trial]))
    mixes = list(_mixes([trial.members[0] for trial in ranked]))
    fit |= search.score("ensembles", mixes, fitted)
    cost = search.computed / single_cost

    by_rule = [[trial for trial in mixes if trial.rule == rule] for rule in get_args(RuleName)]
    best_of_kind = [max(trials, key=lambda trial: sum(fit[trial])) for trials in by_rule if trials]
    chosen = max(best_of_kind, key=lambda trial: sum(fit[trial]), default=ranked[0])
    # The best of many trials is flattered by luck, so a lead that could be chance is not worth an ensemble's cost.
    if intervals.difference(fit[chosen], fit[ranked[0]]).low <= 0:
        chosen = ranked[0]

    test = search.score("held-out rows", list(dict.fromkeys([*singles, *mixes[:1], *best_of_kind])), held_out)
    best_single = max(ranked, key=lambda trial: sum(test[trial]))
    finalists = {
        trial: Finalist(
            trial,
            intervals.accuracy(fit[trial]).value,
            intervals.accuracy(scores),
            None if trial == best_single else intervals.difference(scores, test[best_single]),
        )
        for trial, scores in test.items()
    }
    faults = Faults(task, {str(trial): search.records[str(trial)] for trial in (*singles, chosen)}, setup.raw)
    counts = len(fitted), len(held_out), len(fit)
    return Tuning(chosen.build(ensemble), finalists[chosen], list(finalists.values()), *counts, cost, faults)


def _mixes(ranked: Sequence[int]) -> Iterator[Trial]:
    """The plainest first, since the earlier wins a tie. `ranked` has the strongest member first."""
    for size in range(len(ranked), 1, -1):
        teams = itertools.combinations(ranked, size) if len(ranked) <= ALL_SUBSETS_UP_TO else [tuple(ranked[:size])]
        for team, rule, weight in itertools.product(teams, get_args(RuleName), LEADER_WEIGHTS):
            members = tuple(sorted(team))
            yield Trial(members, tuple(weight if index == team[0] else 1.0 for index in members), rule)


class _Search:
    def __init__(self, ensemble: PToco, setup: Setup, progress: Progress) -> None:
        self._members = [RememberingMember(member) for member in ensemble.members]
        self._ensemble = ensemble.with_members(self._members)
        self._setup, self._progress = setup, progress
        self.records: dict[str, list[Record]] = {}

    @property
    def computed(self) -> int:
        return sum(member.computed for member in self._members)

    def solver(self, trial: Trial) -> Solver:
        pedal = self._setup.pedal("greedy", [trial.build(self._ensemble, drafts=False)])
        return Solver(str(trial), 0, pedal, self._setup.task)

    def score(self, stage: str, trials: Sequence[Trial], rows: Sequence[int]) -> dict[Trial, list[float]]:
        solvers = {trial: self.solver(trial) for trial in trials}
        scores: dict[Trial, list[float]] = {trial: [] for trial in trials}
        for start in range(0, len(rows), ROWS_AT_ONCE):
            for trial, solver in solvers.items():
                records = sorted(solver.solve(rows[start : start + ROWS_AT_ONCE], ROWS_AT_ONCE), key=lambda r: r.row)
                self.records.setdefault(solver.method, []).extend(records)
                scores[trial] += [record.score for record in records]
                self._progress(stage, sum(map(len, scores.values())), len(trials) * len(rows))
        return scores
