"""A regularised conditional logit: one weight for each named feature, and a softmax over the options of a choice."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Features = Mapping[str, float]
Vector = NDArray[np.float64]
PENALTY = 0.5
MOST_STEPS = 50


@dataclass(frozen=True)
class Choice:
    options: Sequence[Features]
    right: Sequence[bool]
    """At least one is."""


def probabilities(weights: Features, options: Sequence[Features]) -> list[float]:
    utilities = np.array([sum(weights.get(name, 0.0) * x for name, x in option.items()) for option in options])
    return list(map(float, _softmax(utilities, np.array([0]), np.array([len(options)]))))


class Table:
    """Choices as a matrix, built once and then fitted on any part of them."""

    def __init__(self, choices: Sequence[Choice]) -> None:
        options = [option for choice in choices for option in choice.options]
        self._names = {name: i for i, name in enumerate(sorted({name for option in options for name in option}))}
        self._sizes = np.array([len(choice.options) for choice in choices], dtype=int)
        self._target = np.array([right / sum(choice.right) for choice in choices for right in choice.right])
        x = np.zeros((len(options), len(self._names)))
        for row, option in enumerate(options):
            x[row, [self._names[name] for name in option]] = list(option.values())
        # Flags keep their size, so that a rare one is not blown up; measures are scaled to suit one penalty.
        self._scale = np.array([1.0 if np.isin(c, (0, 1)).all() else max(c[c != 0].std(), 0.1) for c in x.T])
        self._x = x / self._scale

    def fit(self, used: Sequence[bool] | None = None, prior: Features | None = None) -> dict[str, float]:
        """Newton's method on the `used` choices. The penalty pulls weights towards `prior`, or else 0."""
        kept = np.ones(len(self._sizes), dtype=bool) if used is None else np.array(used, dtype=bool)
        sizes, rows = self._sizes[kept], np.repeat(kept, self._sizes)
        if not len(sizes):
            return dict(prior or {})
        x, target, starts = self._x[rows], self._target[rows], np.cumsum(sizes) - sizes
        weights = centre = np.array([(prior or {}).get(name, 0.0) for name in self._names]) * self._scale

        def loss(w: Vector) -> float:
            return float(PENALTY / 2 * ((w - centre) ** 2).sum() - target @ np.log(_softmax(x @ w, starts, sizes)))

        for _ in range(MOST_STEPS):
            p = _softmax(x @ weights, starts, sizes)
            weighted = x * p[:, None]
            means = np.add.reduceat(weighted, starts)
            curvature = x.T @ weighted - means.T @ means + PENALTY * np.eye(len(weights))
            step, before = np.linalg.solve(curvature, x.T @ (p - target) + PENALTY * (weights - centre)), loss(weights)
            while loss(weights - step) > before and abs(step).max() > 1e-6:
                step /= 2
            weights = weights - step
            if abs(step).max() < 1e-3:
                break
        return dict(zip(self._names, map(float, weights / self._scale), strict=True))


def _softmax(utilities: Vector, starts: NDArray[np.int_], sizes: NDArray[np.int_]) -> Vector:
    odds: Vector = np.exp(np.maximum(utilities - np.repeat(np.maximum.reduceat(utilities, starts), sizes), -500))
    totals: Vector = np.repeat(np.add.reduceat(odds, starts), sizes)
    return odds / totals
