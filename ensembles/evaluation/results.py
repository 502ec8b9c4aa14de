"""What an experiment found."""

import statistics
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

from ensembles.evaluation.journal import Record
from ensembles.evaluation.tasks import Task
from ensembles.rows.journal import VERSION
from ensembles.scoring import intervals
from ensembles.scoring.intervals import Estimate

COLUMNS = ("Method", "Accuracy %", "Against best single", "SD over seeds", "Tokens in", "Tokens out", "Seconds")


@dataclass(frozen=True)
class Summary:
    """Tokens and seconds are for one row."""

    method: str
    accuracy: Estimate
    difference: Estimate | None
    """From the best single model; None for that model itself."""
    seed_deviation: float | None
    input_tokens: float
    output_tokens: float
    seconds: float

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

    @cached_property
    def summaries(self) -> list[Summary]:
        scores = {method: self._scores(records) for method, records in self.records.items()}
        best = max((method for method in scores if method.startswith("greedy:")), key=lambda m: sum(scores[m]))
        return [
            Summary(
                method,
                intervals.accuracy(scores[method]),
                None if method == best else intervals.difference(scores[method], scores[best]),
                self._seed_deviation(records),
                statistics.fmean(record.input_tokens for record in records),
                statistics.fmean(record.output_tokens for record in records),
                statistics.fmean(record.seconds for record in records),
            )
            for method, records in self.records.items()
        ]

    @property
    def verdict(self) -> str:
        single = next(summary.method for summary in self.summaries if summary.difference is None)
        gains = {s.method: s.difference for s in self.summaries if s.difference and s.difference.value > 0}
        if not gains:
            return f"No method beats the best single model, {single}, on these rows."
        method = max(gains, key=lambda name: gains[name].value)
        doubt = "" if gains[method].low > 0 else " The interval includes zero, so that may be chance: score more rows."
        return f"{method} leads the best single model, {single}, by {gains[method].show('+')} points.{doubt}"

    def to_json(self) -> dict[str, Any]:
        return {
            "version": VERSION,
            "task": self.task.name,
            "rows": len(self.task.rows),
            "seeds": self.seeds,
            "models": self.models,
            "methods": [asdict(summary) for summary in self.summaries],
            "verdict": self.verdict,
        }

    def _scores(self, records: Sequence[Record]) -> list[float]:
        right = [0] * len(self.task.rows)
        for record in records:
            right[record.row] += record.correct
        return [count / self.seeds for count in right]

    def _seed_deviation(self, records: Sequence[Record]) -> float | None:
        by_seed = [statistics.fmean(r.correct for r in records if r.seed == seed) for seed in range(self.seeds)]
        return 100 * statistics.stdev(by_seed) if self.seeds > 1 else None
