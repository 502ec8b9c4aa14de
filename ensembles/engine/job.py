"""What the scheduler runs. A job says what it needs to know, and never calls a member itself."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, TypeVar

from ensembles.errors import EnsembleError, MemberError
from ensembles.members.base import Member, Prediction, Query
from ensembles.reply import Chunk

Result = TypeVar("Result")
Emit = Callable[[Chunk], None]


@dataclass(frozen=True)
class Claim:
    """A sequence that a job will ask a member about, and the length that it may reach."""

    member: Member
    length: int


class Job(ABC, Generic[Result]):
    claims: dict[int, Claim]
    """By sequence."""

    @abstractmethod
    def advance(self, emit: Emit, draft_limit: int) -> list[Query]:
        """Go on until it needs answers, and ask for them. With none to ask for, it has finished."""

    @abstractmethod
    def receive(self, sequence: int, prediction: Prediction) -> None: ...

    def drop_member(self, sequence: int, error: Exception) -> None:
        """Go on without a member that failed, or raise."""
        raise blame(self.claims[sequence].member, error)

    @abstractmethod
    def result(self, emit: Emit) -> Result: ...


def blame(member: Member, error: Exception) -> Exception:
    """A member's failure as an error that names it."""
    if isinstance(error, MemberError):
        blamed = type(error)(f"{member.name} failed: {error}")
    elif isinstance(error, EnsembleError):
        return error
    else:
        blamed = MemberError(f"{member.name} failed: {error!r}")
    blamed.__cause__ = error
    return blamed
