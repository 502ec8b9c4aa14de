"""Sharing predictions between trials, which mostly ask about the same texts."""

import hashlib
from array import array
from collections.abc import Sequence

from ensembles.members.base import Answer, Member, Prediction, Query
from ensembles.members.wrapper import WrapperMember
from ensembles.runtime.queries import TopK


class RememberingMember(WrapperMember):
    """Asks `member` only what it has not answered before."""

    def __init__(self, member: Member) -> None:
        super().__init__(member)
        self.computed = 0
        self._tops: dict[tuple[bytes, int, float], TopK] = {}

    def next_pass(self, queries: Sequence[Query]) -> dict[int, Query]:
        # What is remembered goes back at once, so that the real questions gather into one pass.
        return {i: query for i, query in enumerate(queries) if self._recall(query)} or super().next_pass(queries)

    def predict(self, queries: Sequence[Query], core_share: float = 1.0) -> list[Answer]:
        answers: list[Answer] = [self._recall(query) for query in queries]
        if new := {index: query for index, query in enumerate(queries) if answers[index] is None}:
            fresh = super().predict(list(new.values()), core_share)
            for (index, query), answer in zip(new.items(), fresh, strict=True):
                answers[index] = answer
                if isinstance(answer, Prediction) and query.depth:
                    self.computed += 1
                    self._tops |= {_key(query, answer.path[:step]): top for step, top in enumerate(answer.tops)}
        return answers

    def _recall(self, query: Query) -> Prediction | None:
        top = None if query.wants_logits or query.continuations else self._tops.get(_key(query, []))
        return None if top is None else Prediction([top])


def _key(query: Query, path: list[int]) -> tuple[bytes, int, float]:
    """A digest, since keeping every prefix of every row would take memory quadratic in their length."""
    return hashlib.blake2b(array("i", query.tokens + path), digest_size=16).digest(), query.depth, query.temperature
