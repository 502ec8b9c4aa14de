"""The threshold for a wanted accuracy, by a finite-sample test (Angelopoulos et al., Learn then Test, 2021).

Thresholds are tried from strict to lenient, each by a binomial test of the answers that it lets through, until one
fails. An early error would end that walk too soon, so it starts afresh at a few places, which share the risk. A start
that is reached without a failure adds its share to those before it (Wiens's fallback procedure).
"""

import math
from collections.abc import Sequence

import numpy as np

RISK = 0.1  # of a threshold that misses its target
STARTS = (0.0, 0.25, 0.5)  # as shares of the rows, the most confident first
STEPS = 40


def threshold_for(
    confidences: Sequence[float], right: Sequence[bool], target: float, risk: float = RISK
) -> float | None:
    """The lowest confidence above which at least `target` of fresh answers are right, but for a chance of `risk`."""
    from scipy.stats import binom

    if not len(confidences):
        return None
    order = np.argsort(confidences)[::-1]
    ranked, errors = np.array(confidences)[order], np.cumsum(~np.array(right, dtype=bool)[order])
    total, share = len(ranked), risk / len(STARTS)
    fewest = min(total, _fewest_without_error(target, share))
    starts = [max(fewest, round(start * total)) for start in STARTS]
    counts = sorted({*starts, *range(fewest, total, max(1, total // STEPS)), total})
    threshold, level = None, 0.0
    for count in counts:
        level += share * starts.count(count)
        answered = int((ranked >= ranked[count - 1]).sum())  # ties pass together
        if level and binom.cdf(errors[answered - 1], answered, 1 - target) <= level + 1e-12:
            threshold = float(ranked[count - 1])
        else:
            level = 0.0
    return threshold


def rows_needed(confidences: Sequence[float], right: Sequence[bool], target: float) -> int | None:
    """About how many rows like these would pass the test. None if their surest answers fall short of the target."""
    from scipy.stats import binom

    ranked = np.array(right, dtype=bool)[np.argsort(confidences)[::-1]]
    needed = []
    for answered in (0.25, 0.5, 1.0):
        error_rate = 1 - ranked[: math.ceil(answered * len(ranked))].mean()
        counts = np.unique(np.geomspace(1, 1e6, 300).astype(int))
        passes = binom.cdf(np.ceil(error_rate * counts), counts, 1 - target) <= RISK / len(STARTS)
        if error_rate < 1 - target and passes.any():
            needed.append(math.ceil(counts[passes][0] / answered))
    return max(min(needed), len(ranked) + 1) if needed else None


def _fewest_without_error(target: float, risk: float) -> int:
    return math.ceil(math.log(risk) / math.log(target))
