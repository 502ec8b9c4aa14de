"""What `eval` saves: a description of the run, and a record for each row."""

import ast
import contextlib
import hashlib
import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from ensembles.errors import EnsembleError
from ensembles.evaluation.lineup import Lineup
from ensembles.evaluation.tasks import Task
from ensembles.members.base import Member
from ensembles.rows.cells import text_of
from ensembles.rows.files import Row
from ensembles.rows.journal import Line
from ensembles.scoring.text import as_number

VERSION = 1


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
    cost: float | None = None
    """Dollars, where every price is known."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "score", self.score or float(self.correct))

    @property
    def output(self) -> Any:
        return self.tool_calls or self.text

    def scored(self, task: Task) -> "Record":
        failed = self.finish_reason in ("incomplete", "invalid")
        score = 0.0 if failed else task.scorer.score(self.output, task.rows[self.row].answer)
        return replace(self, score=score, correct=task.scorer.is_right(score))


def describe(lineup: Lineup, task: Task) -> Line:
    """What decides the replies. The scorer is no part of it, since saved rows are scored afresh."""
    return {
        "models": [model.identity for model in lineup.models],
        "rule": _rule(lineup.ensemble.vote_options) if lineup.ensemble else None,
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


def upgrade(saved: Line, members: Sequence[Member]) -> Line:
    """An earlier release's description of a run, as this one would give it."""
    rule = saved["rule"] and _rule(saved["rule"])
    return {"spelling": "kept", **saved, "models": _identities(saved["models"], members), "rule": rule}


def as_saved(task: Task, journal: Path) -> Task:
    """A run without a `spelling` goes on with its rows as they were read then, so that all are asked alike."""
    with contextlib.suppress(OSError, ValueError, LookupError, TypeError), journal.open("rb") as file:
        saved = json.loads(file.readline())["run"]
        if "spelling" not in saved:
            rows, exemplars = list(map(_as_text, task.rows)), list(map(_as_text, task.exemplars))
            if saved["rows"] == _digest([*rows, *exemplars]):
                return replace(task, rows=rows, exemplars=exemplars)
    return task


def _as_text(row: Row) -> Row:
    """With no passages or turns, and each number in its shortest spelling."""
    if not row.given:
        return row
    columns = {name: text_of(name, cell) for name, cell in row.given.items()}
    solution = _shortest(columns.pop(""))
    question = columns.pop("question") if "question" in columns else "\n".join(columns.values()).strip()
    answer = solution if isinstance(row.answer, str) else row.answer
    return Row(question, answer, solution, columns, row.tools, row.place)


def _shortest(answer: str) -> str:
    """1200 for 1,200, and 4.5 for 4.50."""
    bare = answer.removeprefix("'").removeprefix("+").replace("\u2212", "-")
    if not re.fullmatch(r"-?(0|[1-9][\d,]*)(\.\d+)?", bare) or as_number(bare) is None:
        return answer
    digits = bare.replace(",", "")
    return digits.rstrip("0").rstrip(".") if "." in digits else digits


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
