"""Drawing diverse exemplar sets."""

import math
import random
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import TypeVar

from ensembles.errors import InvalidInputError

T = TypeVar("T", bound=Hashable)


@dataclass(frozen=True)
class Drawn:
    """Exemplar sets already drawn and written as text, which is all that older pickles hold of their examples."""

    sets: list[list[str]]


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
    rng = random.Random(seed)
    rng.shuffle(pool)
    sets = {frozenset(pool[i : i + size]): pool[i : i + size] for i in range(0, len(pool) - size + 1, size)}
    while len(sets) < count:
        drawn = rng.sample(pool, size)
        sets.setdefault(frozenset(drawn), drawn)
    return list(sets.values())[:count]
