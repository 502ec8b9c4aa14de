"""95% intervals. A score is one row's share of right answers over the seeds, so rows are the independent units."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

Z = 1.959964


@dataclass(frozen=True)
class Estimate:
    """In percentage points."""

    value: float
    low: float
    high: float

    def show(self, sign: str = "") -> str:
        return f"{self.value:{sign}.1f} ({self.low:{sign}.1f} to {self.high:{sign}.1f})"


def accuracy(scores: Sequence[float]) -> Estimate:
    """Wilson's interval."""
    n = len(scores)
    p = sum(scores) / n
    centre = (p + Z**2 / (2 * n)) / (1 + Z**2 / n)
    margin = Z * math.sqrt(p * (1 - p) / n + Z**2 / (4 * n**2)) / (1 + Z**2 / n)
    return Estimate(100 * sum(scores) / n, max(0.0, 100 * (centre - margin)), min(100.0, 100 * (centre + margin)))


def difference(scores: Sequence[float], baseline: Sequence[float]) -> Estimate:
    """Paired by row. Half a row is added to each of the four outcomes (Agresti and Min), so it is never empty."""
    gains = [score - base for score, base in zip(scores, baseline, strict=True)]
    n = len(gains) + 2
    centre = sum(gains) / n
    margin = Z * math.sqrt(((sum(gain**2 for gain in gains) + 1) / n - centre**2) / n)
    return Estimate(100 * sum(gains) / len(gains), 100 * max(-1.0, centre - margin), 100 * min(1.0, centre + margin))
