"""What an experiment found."""

import statistics
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

from ensembles.evaluation.faults import Faults
from ensembles.evaluation.journal import VERSION, Record
from ensembles.evaluation.tasks import Task
from ensembles.scoring import intervals
from ensembles.scoring.intervals import Estimate

COLUMNS = ("Method", "Accuracy %", "Against best single", "SD over seeds", "Tokens in", "Tokens out", "Seconds")


@dataclass(frozen=True)
class Summary:
    """Tokens, seconds and dollars are for one row."""

    method: str
    accuracy: Estimate
    difference: Estimate | None
    """From the best single model; None for that model itself."""
    seed_deviation: float | None
    input_tokens: float
    output_tokens: float
    seconds: float
    right: float = 0.0
    """The percentage of replies that count as right. It differs from `accuracy` where scores are partial."""
    cost: float | None = None
    """Dollars, if every call's price is known."""

    def cells(self) -> list[str]:
        return [
            self.method,
            self.accuracy.show(),
            self.difference.show("+") if self.difference else "best single",
            "-" if self.seed_deviation is None else f"{self.seed_deviation:.1f}",
            f"{self.input_tokens:.0f}",
            f"{self.output_tokens:.0f}",
            f"{self.seconds:.2f}",
        ]


@dataclass(frozen=True)
class Results:
    task: Task
    models: list[str]
    seeds: int
    records: dict[str, list[Record]]
    """By method."""
    raw: bool = True
    notes: Sequence[str] = ()

    @cached_property
    def faults(self) -> Faults:
        return Faults(self.task, self.records, self.raw)

    @property
    def warnings(self) -> list[str]:
        return [*self.notes, *self.faults.warnings]

    @cached_property
    def _is_partial(self) -> bool:
        return any(record.score != record.correct for records in self.records.values() for record in records)

    @property
    def is_priced(self) -> bool:
        return any(summary.cost for summary in self.summaries)

    @property
    def columns(self) -> list[str]:
        columns = [COLUMNS[0], "Mean score %", *COLUMNS[2:], "Right %"] if self._is_partial else list(COLUMNS)
        return columns + ["$ for 1,000 rows"] * self.is_priced

    def cells(self, summary: Summary) -> list[str]:
        dollars = "-" if summary.cost is None else f"{1000 * summary.cost:,.3f}"
        return summary.cells() + [f"{summary.right:.1f}"] * self._is_partial + [dollars] * self.is_priced

    @cached_property
    def summaries(self) -> list[Summary]:
        scores = {method: self._scores(records) for method, records in self.records.items()}
        singles = [method for method in scores if method.startswith("greedy:")]
        best = max(singles or scores, key=lambda method: sum(scores[method]))
        return [
            Summary(
                method,
                intervals.accuracy(scores[method]),
                None if method == best else intervals.difference(scores[method], scores[best]),
                self._seed_deviation(records),
                statistics.fmean(record.input_tokens for record in records),
                statistics.fmean(record.output_tokens for record in records),
                statistics.fmean(record.seconds for record in records),
                100 * statistics.fmean(record.correct for record in records),
                None if any(r.cost is None for r in records) else statistics.fmean(r.cost or 0 for r in records),
            )
            for method, records in self.records.items()
        ]

    @property
    def verdict(self) -> str:
        return self._finding() + self._saving() + self.faults.caveat

    def _finding(self) -> str:
        single, score = next((s.method, s.accuracy) for s in self.summaries if s.difference is None)
        if not self.models:
            return f"{single} scores {score.show()}{', which is the best' if len(self.summaries) > 1 else ''}."
        gains = {s.method: s.difference for s in self.summaries if s.difference and s.difference.value > 0}
        if not gains:
            return f"No method beats the best single model, {single}, on these rows."
        method = max(gains, key=lambda name: gains[name].value)
        doubt = "" if gains[method].low > 0 else " The interval includes zero, so that may be chance: score more rows."
        return f"{method} leads the best single model, {single}, by {gains[method].show('+')} points.{doubt}"

    def _saving(self) -> str:
        """A cascade is meant to cost less than the best model, and not to beat it."""
        best = next(summary for summary in self.summaries if summary.difference is None)
        cheaper = [s for s in self.summaries if s.cost is not None and s.cost < (best.cost or 0)]
        rival = max(cheaper, key=lambda summary: summary.accuracy.value, default=None)
        if not (rival and rival.difference and best.cost):
            return ""
        share = (rival.cost or 0) / best.cost
        return f" {rival.method} costs {share:.0%} as much as {best.method}, at {rival.difference.show('+')} points."

    def to_json(self) -> dict[str, Any]:
        return {
            "version": VERSION,
            "task": self.task.name,
            "rows": len(self.task.rows),
            "seeds": self.seeds,
            "models": self.models,
            "methods": [{**asdict(s), "faults": dict(self.faults.counts[s.method])} for s in self.summaries],
            "scorer": self.task.scorer_name,
            "warnings": self.warnings,
            "verdict": self.verdict,
        }

    def _scores(self, records: Sequence[Record]) -> list[float]:
        totals = [0.0] * len(self.task.rows)
        for record in records:
            totals[record.row] += record.score
        return [total / self.seeds for total in totals]

    def _seed_deviation(self, records: Sequence[Record]) -> float | None:
        by_seed = [statistics.fmean(r.score for r in records if r.seed == seed) for seed in range(self.seeds)]
        return 100 * statistics.stdev(by_seed) if self.seeds > 1 else None
