"""What a learning folder holds."""

import hashlib
import json
import unicodedata
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, Self

from ensembles.learning.watch import Watch
from ensembles.rows.files import Row
from ensembles.scoring.values import as_text
from ensembles.text.passages import CONTEXT

MAX_CHARACTERS = 20_000  # of a row, and of each part of a task
CONTENT_VERSION = 2
# Their capital at the start of a question says nothing. Stored ids depend on this list.
_OPENERS = frozenset(
    ["How", "What", "Why", "When", "Where", "Who", "Which", "Is", "Are", "Can", "Do", "Does", "My", "The", "Please"]
)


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
        return digest([self.kept, self.teacher])

    @cached_property
    def kept(self) -> dict[str, Any]:
        """What the folder holds of `asking`. Of a very long part, that is only a digest."""
        return {
            name: {"digest": digest(part)} if len(as_text(part)) > MAX_CHARACTERS else part
            for name, part in self.asking.items()
        }

    @property
    def kept_text(self) -> str:
        return json.dumps(self.kept, sort_keys=True)

    @property
    def of_people(self) -> "Task":
        """Where corrections are kept, so that they outlast a change of teacher."""
        return Task(self.kept, "")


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
        """Equal for the same question, spacing aside. Case counts, since 5 mW is not 5 MW."""
        first, *rest = unicodedata.normalize("NFC", self.question).split() or [""]
        return digest([" ".join([first.lower() if first in _OPENERS else first, *rest]), self.columns])

    @property
    def row(self) -> Row:
        return Row(self.question, self.answer, as_text(self.answer), self.columns)

    @property
    def is_too_long(self) -> bool:
        return sum(len(as_text(part)) for part in (self.question, *self.columns.values(), self.answer)) > MAX_CHARACTERS


def has_passages(row: Row) -> bool:
    """Also where they come as one text."""
    return row.has_passages or CONTEXT in row.columns


def id_of(row: Row) -> str:
    return Answered(row.question, row.answer, row.columns).id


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
    teacher_dollars: float | None = None
    """None if the teacher was not asked, or its price is unknown."""
    student_dollars: float = 0.0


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
class Content:
    """A saved student. It names its rows by their ids, so a row that leaves the folder leaves no copy here."""

    fit: dict[str, Any]
    """As in a Pedal's file, less all that quotes a row."""
    embedder: str | None
    rows: list[str]
    fixed: list[str]
    """The exemplars."""
    earned: list[str]
    """The labels that the app's own prompt need not offer."""
    version: int = CONTENT_VERSION

    @classmethod
    def of(
        cls, entry: Mapping[str, Any], embedder: str | None, rows: list[Row], fixed: list[Row], earned: Iterable[str]
    ) -> Self:
        bare = {**entry, "rows": [], "fixed": [], "report": {}}
        return cls(bare, embedder, list(map(id_of, rows)), list(map(id_of, fixed)), sorted(earned))

    @classmethod
    def read(cls, text: str) -> Self | None:
        """None for one that an older release, which was still running, has saved."""
        fields = json.loads(text)
        return cls(**fields) if fields.get("version") == CONTENT_VERSION else None

    @property
    def text(self) -> str:
        return json.dumps(vars(self))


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
