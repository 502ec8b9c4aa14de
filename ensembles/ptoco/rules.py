"""Rules that depart from the paper's, each by overriding some of its four steps."""

import math
import random
from collections.abc import Sequence
from dataclasses import dataclass

from ensembles.ptoco.vote import Ballot, Group, PrefixRule, Ranking, normalised, pick, remainders, tally

BYTE_RULE_DEPTH = 20
# A member that did not list a byte gives it this much, so that it cannot veto it in a product.
UNLISTED_PROBABILITY = 1e-4
# Asking again costs a forward pass, which is not spent on less than this share of a ballot.
MIN_SHARE_TO_ASK = 0.05


class GreedyRule(PrefixRule):
    """For one member: its tokens compete whole."""

    def ballot(self, ranking: Ranking) -> Ballot:
        ballot: Ballot = {}
        for token, p in ranking[: self.top_k]:
            if p >= self.threshold or not ballot:
                ballot.setdefault(token, p)
        return ballot

    def groups(self, ballots: Sequence[Ballot], weights: Sequence[float]) -> list[Group]:
        return [Group(token, p) for token, p in ballots[0].items()]


class SamplingRule(GreedyRule):
    def ballot(self, ranking: Ranking) -> Ballot:
        return tally(ranking)


@dataclass(frozen=True)
class ByteRule(PrefixRule):
    """Vote on the next byte, by the weighted mean or geometric mean of the members' probabilities for it."""

    product: bool

    def ballot(self, ranking: Ranking) -> Ballot:
        return normalised(tally(ranking[:BYTE_RULE_DEPTH]))

    def groups(self, ballots: Sequence[Ballot], weights: Sequence[float]) -> list[Group]:
        odds = [tally((token[:1], p) for token, p in ballot.items()) for ballot in ballots]
        total = sum(weights) or 1.0

        def score(byte: bytes) -> float:
            votes = [(member.get(byte, 0.0), weight / total) for member, weight in zip(odds, weights, strict=True)]
            if self.product:
                return math.prod(math.pow(max(p, UNLISTED_PROBABILITY), share) for p, share in votes)
            return sum(p * share for p, share in votes)

        return [Group(byte, score(byte)) for byte in dict.fromkeys(byte for member in odds for byte in member)]

    def select(
        self, ballots: Sequence[Ballot], groups: Sequence[Group], temperature: float, rng: random.Random
    ) -> bytes:
        return pick(groups, temperature, rng).prefix

    def carry(self, ballot: Ballot, emitted: bytes) -> Ballot:
        """The empty candidate holds the share of tokens that have ended, which a fresh prediction divides."""
        rest = remainders(ballot, emitted)
        return normalised({token: p for token, p in rest.items() if token or p >= MIN_SHARE_TO_ASK})
