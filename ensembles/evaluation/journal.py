"""What `eval` saves: a description of the run, and a record for each row."""

import ast
import contextlib
import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from ensembles.errors import EnsembleError
from ensembles.evaluation.tasks import Task
from ensembles.members.base import Member
from ensembles.ptoco.ensemble import PToco
from ensembles.rows.cells import shortest_number
from ensembles.rows.files import Row
from ensembles.rows.journal import Line


@dataclass(frozen=True)
class Record:
    method: str
    seed: int
    row: int
    text: str
    correct: bool
    input_tokens: int
    output_tokens: int
    seconds: float
    """Wall time since the row before it finished. Rows run together, so only the sum means something."""
    score: float = 0.0
    tool_calls: list[dict[str, Any]] = field(default_factory=list)
    finish_reason: str | None = None
    """A reply's, or "incomplete" or "invalid" for one that missed its schema, in which case the text is the error."""
    stamp: str = ""
    """What else the method depends on than the run's description, such as a fitted file's content."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "score", self.score or float(self.correct))

    @property
    def output(self) -> Any:
        return self.tool_calls or self.text

    def scored(self, task: Task) -> "Record":
        failed = self.finish_reason in ("incomplete", "invalid")
        score = 0.0 if failed else task.scorer.score(self.output, task.rows[self.row].answer)
        return replace(self, score=score, correct=task.scorer.is_right(score))


def describe(ensemble: PToco, task: Task) -> Line:
    """What decides the replies. The scorer is no part of it, since saved rows are scored afresh."""
    return {
        "models": [member.identity for member in ensemble.members],
        "rule": _rule(ensemble.vote_options),
        "rows": _digest([*task.rows, *task.exemplars]),
        "spelling": "kept",
        **{name: task.asking.get(name) for name in ("system", "prompt", "json_schema", "tools", "tool_choice")},
    }


def _digest(rows: Sequence[Row]) -> str:
    return hashlib.sha256(json.dumps([_spelled(row) for row in rows]).encode()).hexdigest()


def _spelled(row: Row) -> Line:
    further = {name: getattr(row, name) for name in ("columns", "tools", "before", "after") if getattr(row, name)}
    answer = row.answer if isinstance(row.answer, str) else row.solution
    return {"question": row.question, "answer": answer, "solution": row.solution, **further}


def _rule(options: Line) -> Line:
    unused = ["on_member_error"] if options["rule"] == "prefix" else ["on_member_error", "top_k", "threshold"]
    return {name: value for name, value in options.items() if name not in unused}


def upgrade(saved: Line, members: Sequence[Member], task: Task) -> Line:
    """An earlier release's description of a run, as this one would give it."""
    upgraded = {**saved, "models": _identities(saved["models"], members), "rule": _rule(saved["rule"])}
    rows = [*task.rows, *task.exemplars]
    if "spelling" not in saved and saved["rows"] == _digest([_respelled(row) for row in rows]):
        upgraded["rows"] = _digest(rows)
    return {"spelling": "kept", **upgraded}


def _respelled(row: Row) -> Row:
    """Runs without a `spelling` read 1,200 in a user's file as 1200, and 4.50 as 4.5."""
    if not isinstance(row.answer, str):
        return row
    return replace(row, answer=shortest_number(row.answer), solution=shortest_number(row.solution))


def _identities(saved: Sequence[str], members: Sequence[Member]) -> list[str]:
    """Release 153e278 described a member by all of its options, and not by its weights."""
    models = list(saved)
    for index, (described, member) in enumerate(zip(models, members, strict=False)):
        with contextlib.suppress(SyntaxError, ValueError, TypeError, LookupError, EnsembleError):
            options = dict(ast.literal_eval(described))
            if options.pop("kind") == (member.config() or {})["kind"]:
                same = type(member)(**options).identity == member.identity
                models[index] = member.identity if same else described
    return models
