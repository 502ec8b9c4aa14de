"""The vote: sections 3.1 to 3.4 of the PToco paper.

Candidates are bytes, never decoded strings: a token can be half a character.
"""

import random
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

END = b"\xff"
"""Every member's end tokens. UTF-8 never holds this byte, so it is a prefix of nothing."""

# At the usual threshold a 6% lone space would absorb every word that starts with one, and force a digit.
LONE_SPACE_THRESHOLD = 0.3

Ballot = dict[bytes, float]
Ranking = Sequence[tuple[bytes, float]]
"""A member's next tokens with their probabilities, most probable first."""


@dataclass(frozen=True)
class Group:
    prefix: bytes
    score: float


@dataclass(frozen=True)
class PrefixRule:
    top_k: int
    threshold: float

    def ballot(self, ranking: Ranking) -> Ballot:
        """3.1: the top k tokens that reach the threshold, or else the top one."""
        kept = [
            (token, p)
            for token, p in ranking[: self.top_k]
            if p >= self.threshold and (token != b" " or p >= LONE_SPACE_THRESHOLD)
        ]
        return tally(kept or ranking[:1])

    def groups(self, ballots: Sequence[Ballot], weights: Sequence[float]) -> list[Group]:
        """3.2: each candidate joins the group of the shortest candidate that is a prefix of it."""
        by_length = sorted({token for ballot in ballots for token in ballot}, key=len)
        scores = tally(
            (next(prefix for prefix in by_length if token.startswith(prefix)), weight * p)
            for ballot, weight in zip(ballots, weights, strict=True)
            for token, p in ballot.items()
        )
        return [Group(prefix, score) for prefix, score in scores.items()]

    def select(
        self, ballots: Sequence[Ballot], groups: Sequence[Group], temperature: float, rng: random.Random
    ) -> bytes:
        """3.3: the best group's prefix. A favourite that all members share wins whole."""
        prefix = pick(groups, temperature, rng).prefix
        first, *others = (favourite(ballot) for ballot in ballots if ballot)
        unanimous = all(other == first for other in others)
        return first if unanimous and (temperature == 0 or first.startswith(prefix)) else prefix

    def carry(self, ballot: Ballot, emitted: bytes) -> Ballot:
        """3.4: a member that had only longer tokens rests on their remainders. Any other predicts afresh."""
        return {} if emitted in ballot else remainders(ballot, emitted)


def tally(votes: Iterable[tuple[bytes, float]]) -> Ballot:
    totals: Ballot = {}
    for token, p in votes:
        totals[token] = totals.get(token, 0.0) + p
    return totals


def favourite(ballot: Ballot) -> bytes:
    return max(ballot, key=ballot.__getitem__)


def remainders(ballot: Ballot, emitted: bytes) -> Ballot:
    return normalised({token[len(emitted) :]: p for token, p in ballot.items() if token.startswith(emitted)})


def normalised(ballot: Ballot) -> Ballot:
    total = sum(ballot.values())
    return {token: p / total for token, p in ballot.items()}


def pick(groups: Sequence[Group], temperature: float, rng: random.Random) -> Group:
    """The best group, the earliest among equals; or one sampled in proportion to score ** (1 / temperature)."""
    best = max(groups, key=lambda group: group.score)
    if temperature == 0 or best.score == 0:
        return best
    return rng.choices(groups, [(group.score / best.score) ** (1 / temperature) for group in groups])[0]


@dataclass(frozen=True)
class Round:
    """One round of a trace. `ballots` and `rested` follow the order of the members."""

    ballots: list[Ballot]
    rested: list[bool]
    groups: list[Group]
    winner: bytes

    def readable(self) -> dict[str, Any]:
        return {
            "ballots": [{spell(token): p for token, p in ballot.items()} for ballot in self.ballots],
            "rested": self.rested,
            "groups": {spell(group.prefix): group.score for group in self.groups},
            "winner": spell(self.winner),
        }


def spell(candidate: bytes) -> str:
    return "<END>" if candidate == END else candidate.decode(errors="backslashreplace")
