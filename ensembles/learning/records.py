"""What a learning folder holds."""

import hashlib
import json
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

from ensembles.learning.watch import Watch
from ensembles.scoring.values import as_text, canonical

MAX_CHARACTERS = 20_000  # of a row


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


@dataclass(frozen=True)
class Task:
    """One way of asking one teacher. Rows of one task never serve another."""

    asking: dict[str, Any]
    """The system prompt, template, schema and tools."""
    teacher: str

    @cached_property
    def id(self) -> str:
        return digest([self.asking, self.teacher])

    @property
    def of_people(self) -> "Task":
        """Where corrections are kept, so that they outlast a change of teacher."""
        return Task(self.asking, "")


@dataclass(frozen=True)
class Answered:
    """A question with the teacher's answer, or a person's."""

    question: str
    answer: Any
    columns: dict[str, Any] = field(default_factory=dict)
    """The prompt's other variables. Passages are a list of texts."""
    source: Literal["check", "escalation", "correction"] = "escalation"
    """A check was drawn at random from all questions."""

    @property
    def id(self) -> str:
        """Equal for questions that ask the same, case and spacing aside."""
        return digest([canonical(self.question), self.columns])

    @property
    def is_too_long(self) -> bool:
        return sum(len(as_text(part)) for part in (self.question, *self.columns.values(), self.answer)) > MAX_CHARACTERS


@dataclass(frozen=True)
class Outcome:
    """What became of one question."""

    task: Task
    target: float
    local: bool = False
    row: Answered | None = None
    agreed: bool | None = None
    """For a check that the student would have answered."""
    unknown: bool | None = None
    """Whether the student had never seen the teacher's answer. None if it was not asked."""
    teacher_tokens: int = 0


@dataclass(frozen=True)
class Fit:
    """A student's latest fit, less its content."""

    answers: int
    """The task's count of answers when the rows were read."""
    target: float
    promised: bool
    note: str
    id: int = 0


@dataclass(frozen=True)
class Status:
    """Where one student stands on one task."""

    watch: Watch = field(default_factory=Watch)
    fit: Fit | None = None
    deletions: int = 0
    """How often rows have been deleted from the folder."""

    @property
    def is_due(self) -> bool:
        return self.watch.is_due(self.fit.answers if self.fit else 0)

    @property
    def holds_promise(self) -> bool:
        return self.fit is not None and self.fit.promised and self.fit.answers > self.watch.shifted_at
