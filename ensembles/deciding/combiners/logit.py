"""A regularised conditional logit: one weight for each named feature, and a softmax over the options of a choice."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Features = Mapping[str, float]
Vector = NDArray[np.float64]
PENALTY = 0.5


@dataclass(frozen=True)
class Choice:
    options: Sequence[Features]
    right: Sequence[bool]
    """At least one is."""


def probabilities(weights: Features, options: Sequence[Features]) -> list[float]:
    utilities = [sum(weights.get(name, 0.0) * value for name, value in option.items()) for option in options]
    highest = max(utilities)
    odds = [math.exp(utility - highest) for utility in utilities]
    total = sum(odds)
    return [one / total for one in odds]


class Table:
    """Choices as a sparse matrix, built once and then fitted on any part of them."""

    def __init__(self, choices: Sequence[Choice]) -> None:
        from sklearn.feature_extraction import DictVectorizer

        self._sizes = np.array([len(choice.options) for choice in choices], dtype=int)
        self._target = np.array([right / sum(choice.right) for choice in choices for right in choice.right])
        vectorizer = DictVectorizer()
        x = vectorizer.fit_transform([option for choice in choices for option in choice.options]).tocsc()
        x.eliminate_zeros()
        self._names: list[str] = vectorizer.feature_names_
        # Flags keep their size, so that a rare one is not blown up; measures are scaled to suit one penalty.
        columns = np.split(x.data, x.indptr[1:-1])
        self._scale = np.array([1.0 if (column == 1).all() else max(column.std(), 0.1) for column in columns])
        self._x = x.multiply(1 / self._scale).tocsr()

    def fit(self, used: Sequence[bool] | None = None, prior: Features | None = None) -> dict[str, float]:
        """The weights for the `used` choices. The penalty pulls them towards `prior`, or else 0."""
        from scipy.optimize import minimize

        kept = np.ones(len(self._sizes), dtype=bool) if used is None else np.array(used, dtype=bool)
        sizes, rows = self._sizes[kept], np.repeat(kept, self._sizes)
        if not len(sizes):
            return dict(prior or {})
        x, target, starts = self._x[rows], self._target[rows], np.cumsum(sizes) - sizes
        transposed = x.T.tocsr()
        centre = np.array([(prior or {}).get(name, 0.0) for name in self._names]) * self._scale

        def loss_and_gradient(weights: Vector) -> tuple[float, Vector]:
            utilities = x @ weights
            logprobs = utilities - np.repeat(np.logaddexp.reduceat(utilities, starts), sizes)
            shift = weights - centre
            loss = PENALTY / 2 * shift @ shift - target @ logprobs
            return loss, PENALTY * shift + transposed @ (np.exp(logprobs) - target)

        found = minimize(loss_and_gradient, centre, jac=True, method="L-BFGS-B", options={"ftol": 1e-7})
        return dict(zip(self._names, map(float, found.x / self._scale), strict=True))
