"""Sharing predictions between trials, which mostly ask about the same texts."""

import hashlib
from array import array
from collections.abc import Sequence

from ensembles.members.base import Answer, Member, Prediction, Query, TopK
from ensembles.members.tokens.vocabulary import Vocabulary


class RememberingMember(Member):
    """Asks `member` only what it has not answered before."""

    def __init__(self, member: Member) -> None:
        super().__init__(member.name, member.template_options)
        self.member = member
        self.connections = member.connections
        self.computed = 0
        self._tops: dict[bytes, TopK] = {}

    def predict(self, queries: Sequence[Query], core_share: float = 1.0) -> list[Answer]:
        answers: list[Answer] = [
            Prediction([self._tops[key]]) if (key := _key(query.tokens)) in self._tops else None for query in queries
        ]
        if not any(answers):  # remembered answers go back at once, so that the real questions gather into one pass
            answers = self.member.predict(queries, core_share)
            for query, answer in zip(queries, answers, strict=True):
                if isinstance(answer, Prediction):
                    self.computed += 1
                    for step, top in enumerate(answer.tops):
                        self._tops[_key(query.tokens + answer.path[:step])] = top
        return answers

    def _load_vocabulary(self) -> Vocabulary:
        return self.member.vocabulary

    @property
    def window(self) -> int:
        return self.member.window

    def load(self) -> None:
        self.member.load()
        self.device, self.capacity = self.member.device, self.member.capacity

    def release(self, sequence: int) -> None:
        self.member.release(sequence)


def _key(tokens: list[int]) -> bytes:
    """A digest, since keeping every prefix of every row would take memory quadratic in their length."""
    return hashlib.blake2b(array("i", tokens), digest_size=16).digest()
