"""The tasks that are generated from a seed: Add&Mul and Last Letter Concat."""

import random
import re
from collections.abc import Callable

from ensembles.rows.files import Row

Generator = Callable[[random.Random], Row]

ADD_MUL_SUBSETS = ("add-8", "add-12", "add-16", "add-20", "mul-2", "mul-3")
_WORDS = (  # noqa: SIM905
    "anchor basket candle desert engine forest garden harbor island jacket kitten ladder magnet needle orange pencil "
    "quartz rabbit saddle tunnel valley window yellow zebra bridge cactus dragon falcon guitar helmet igloo jungle "
    "lemon meadow napkin otter piano river shelf tulip violin walnut crab drum flag fox kiwi moth clock cloud"
).split()


def generator_for(task: str) -> Generator | None:
    if task == "last-letter":
        return _last_letter
    if task == "add-mul":
        return lambda rng: _arithmetic(rng, rng.choice(ADD_MUL_SUBSETS))
    if re.fullmatch(r"(add|mul)-[1-9]\d{0,2}", task):
        return lambda rng: _arithmetic(rng, task)
    return None


def _arithmetic(rng: random.Random, subset: str) -> Row:
    operation, digits = subset.split("-")
    a, b = (rng.randrange(10 ** (int(digits) - 1), 10 ** int(digits)) for _ in range(2))
    sign, result = ("+", a + b) if operation == "add" else ("*", a * b)
    return Row(f"What is {a} {sign} {b}?", str(result), str(result))


def _last_letter(rng: random.Random) -> Row:
    words = rng.sample(_WORDS, 4)
    answer = "".join(word[-1] for word in words)
    working = ", ".join(f"{word} ends in {word[-1]}" for word in words)
    return Row(
        f'Join the last letters of the words in "{" ".join(words)}".', answer, f"{working}. The answer is {answer}."
    )
