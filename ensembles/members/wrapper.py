"""A member that stands in front of another."""

from collections.abc import Sequence
from typing import Any

from ensembles.members.base import Answer, Member, Query
from ensembles.members.tokens.vocabulary import Vocabulary
from ensembles.runtime.planner import Planner


def _forwarded(name: str) -> Any:
    return property(lambda self: getattr(self.member, name))


class WrapperMember(Member):
    """Forwards everything to `member`. A subclass overrides what it changes."""

    can_score = _forwarded("can_score")
    capacity = _forwarded("capacity")
    connections = _forwarded("connections")
    device = _forwarded("device")
    identity = _forwarded("identity")
    innermost = _forwarded("innermost")
    remote = _forwarded("remote")
    window = _forwarded("window")

    def __init__(self, member: Member) -> None:
        super().__init__(member.name, member.template_options)
        self.member = member

    def _load_vocabulary(self) -> Vocabulary:
        return self.member.vocabulary

    @property
    def planner(self) -> Planner:
        return self.member.planner

    def next_pass(self, queries: Sequence[Query]) -> dict[int, Query]:
        return self.member.next_pass(queries)

    def predict(self, queries: Sequence[Query], core_share: float = 1.0) -> list[Answer]:
        return self.member.predict(queries, core_share)

    def load(self) -> None:
        self.member.load()

    def check(self, top_k: int, softmax_temperature: float) -> None:
        self.member.check(top_k, softmax_temperature)

    def abandon(self, sequence: int) -> None:
        self.member.abandon(sequence)

    def release(self, sequence: int) -> None:
        self.member.release(sequence)

    def clear_cache(self) -> None:
        self.member.clear_cache()

    def close(self) -> None:
        self.member.close()

    def config(self) -> dict[str, Any] | None:
        return self.member.config()

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.member,)
