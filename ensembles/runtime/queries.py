"""What a member is asked, and what it answers."""

from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

TopK = list[tuple[int, float]]
"""Token ids with their probabilities, most probable first."""
Logits: TypeAlias = NDArray[np.float32]


def likeliest(p: NDArray[np.floating[Any]], count: int) -> NDArray[np.intp]:
    """Their places in order, the earliest among equals."""
    rivals = np.flatnonzero(p >= np.partition(p, -count)[-count]) if count < len(p) else np.arange(len(p))
    return rivals[np.argsort(-p[rivals], kind="stable")[:count]]


@dataclass(frozen=True)
class Query:
    tokens: list[int]
    depth: int
    """How many of the likeliest next tokens to list. With 0, the tokens are only prefilled."""
    temperature: float = 1.0
    sequence: int = 0
    """The same for all the queries about one growing text, until `release`."""
    room: int = 1
    """About how many more tokens that text can take."""
    draft: list[int] = field(default_factory=list)
    """A guess at the next tokens, after each of which a member may also predict in the same pass."""
    wants_logits: bool = False
    """Every token counts, so a member that has all their logits returns those too."""
    continuations: list[list[int]] = field(default_factory=list)
    """Other tokens that could follow, to be scored. Only a member that `can_score` is given any."""


@dataclass(frozen=True)
class Prediction:
    tops: list[TopK]
    """`tops[i]` is the top k after the query's tokens and `path[:i]`."""
    path: list[int] = field(default_factory=list)
    logits: list[Logits] = field(default_factory=list)
    """On request, what each of `tops` is the top of, before the query's temperature."""
    logprobs: list[list[float]] = field(default_factory=list)
    """For each token of each of the query's continuations."""
