"""Filters narrow the members' rankings before the rule sees them."""

import codecs
from collections.abc import Callable
from typing import Protocol

from ensembles.ptoco.vote import END, Ranking, favourite, tally

Filter = Callable[[list[Ranking]], list[Ranking]]


class Constraint(Protocol):
    """What the rounds need of a grammar."""

    def restrict(self, ranking: Ranking) -> Ranking: ...
    def forced(self) -> bytes: ...
    def last_resort(self) -> bytes: ...
    def read(self, text: bytes) -> None: ...


def allowed_by(constraint: Constraint) -> Filter:
    return lambda rankings: [ranking and constraint.restrict(ranking) for ranking in rankings]


def valid_utf8(unfinished: bytes) -> Filter:
    """`unfinished` is the start of a character that the text ends on, if any."""

    def is_valid(candidate: bytes) -> bool:
        if candidate == END:
            return not unfinished
        try:
            codecs.utf_8_decode(unfinished + candidate, "strict", False)
        except UnicodeDecodeError:
            return False
        return True

    return lambda rankings: [[(text, p) for text, p in ranking if is_valid(text)] for ranking in rankings]


def end_only_if_unanimous(rankings: list[Ranking]) -> list[Ranking]:
    """For the first round. A model that answers some prompts with nothing would otherwise silence the others."""
    if all(favourite(tally(ranking)) == END for ranking in rankings if ranking):
        return rankings
    return [[(text, p) for text, p in ranking if text != END] for ranking in rankings]
