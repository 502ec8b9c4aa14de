"""How sure a model was of a reply, from the probabilities of its tokens. `benchmarks.confidence` fits the weights."""

import math
from collections.abc import Mapping, Sequence
from statistics import fmean

WEIGHTS = {"lowest": 1.08, "total": 0.23, "agreement": 1.1}
LOWEST_TOTAL = -4.0  # so that length alone can cost only so much


def token_confidence(logprobs: Sequence[float], weights: Mapping[str, float] = WEIGHTS) -> float:
    """1 if every token was certain, or if the model gives no probabilities."""
    if not logprobs:
        return 1.0
    return math.exp(weights["lowest"] * min(logprobs) + weights["total"] * max(sum(logprobs), LOWEST_TOTAL))


def joint_confidence(replies: Sequence[Sequence[float]], weights: Mapping[str, float] = WEIGHTS) -> float:
    """For replies that agree. The more they are, the less their own doubts count."""
    own = [token_confidence(logprobs, weights) for logprobs in replies if logprobs]
    return float(fmean(own) ** (len(replies) ** -weights["agreement"])) if own else 1.0
