"""Drawing diverse exemplar sets."""

import math
import random
from collections.abc import Sequence

from ensembles.errors import InvalidInputError


def distinct_sets(exemplars: Sequence[str], count: int, size: int, seed: int) -> list[list[str]]:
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
