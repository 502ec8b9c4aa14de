"""Drawing diverse exemplar sets, and showing as many exemplars as a window holds."""

import math
import random
from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeVar

from ensembles.backends.calls import Call, Results, Steps, is_overflow, together
from ensembles.errors import InvalidInputError

T = TypeVar("T", bound=Hashable)


class Selected(list[Any]):
    """The examples that a selector picked for one question. If they are few, the sets shrink to suit."""


def distinct_sets(exemplars: Sequence[T], count: int, size: int, seed: int) -> list[list[T]]:
    """Sets that share no exemplar while the pool lasts, and then differ in at least one.

    They depend on the seed and not on the question, so every question finds their prefixes cached.
    """
    pool = list(dict.fromkeys(exemplars))
    if math.comb(len(pool), size) < count:
        needed = next(n for n in range(size, size + count + 1) if math.comb(n, size) >= count)
        raise InvalidInputError(
            f"{count} distinct sets of {size} exemplars need at least {needed} different examples; got {len(pool)}. "
            "Add examples, or lower n_shots or n_prompts."
        )
    if not pool:
        return [[]]
    rng = random.Random(seed)
    rng.shuffle(pool)
    sets = {frozenset(pool[i : i + size]): pool[i : i + size] for i in range(0, len(pool) - size + 1, size)}
    while len(sets) < count:
        drawn = rng.sample(pool, size)
        sets.setdefault(frozenset(drawn), drawn)
    return list(sets.values())[:count]


def shrunk(available: int, count: int, size: int) -> tuple[int, int]:
    """The number and size of distinct sets, as near to those asked for as `available` examples allow."""
    if math.comb(available, size) >= count:
        return count, size
    size = available - 1 if available > 1 else available
    return min(count, math.comb(available, size)), size


def within_window(calls_with: Callable[[Sequence[Any]], list[Call]], exemplars: Sequence[Any]) -> Steps[Results]:
    """The results of the calls, with fewer exemplars while they overflow. Those nearest the question stay longest."""
    while True:
        asked = [call.to.steps(call) for call in calls_with(exemplars) if call.to]
        results = yield from together(asked, return_exceptions=True)
        if not (exemplars and any(map(is_overflow, results))):
            return results
        exemplars = exemplars[math.ceil(len(exemplars) / 3) :]
