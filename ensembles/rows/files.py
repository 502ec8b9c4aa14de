"""Labelled rows, from a user's file or from mappings."""

import hashlib
import json
import os
import re
import string
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from ensembles.errors import InvalidInputError
from ensembles.rows import cells, logs, workbooks
from ensembles.rows.journal import Progress, tracked
from ensembles.rows.records import Records, column_key, json_records
from ensembles.rows.tables import Wanted, csv_records
from ensembles.rows.turns import Turn, digest_of
from ensembles.scoring.values import as_text, as_value, canonical
from ensembles.text.passages import CONTEXT, passages_variable, read_passages

MAX_FILE_BYTES = 256 * 2**20
READING = "Reading rows"
JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")


@dataclass(frozen=True)
class Row:
    question: str
    answer: Any
    """Text, an object, or a call as `{"name", "arguments"}`. None in a row that has no answer yet,
    and "" if its passages hold none."""
    solution: str
    """What an exemplar shows: the answer, with its working where the source has that."""
    columns: dict[str, Any] = field(default_factory=dict, hash=False)
    """What else the prompt template names, as text. A list of texts is passages."""
    tools: list[dict[str, Any]] | None = field(default=None, hash=False)
    place: str = field(default="", compare=False)
    """Where it came from, for messages."""
    before: list[dict[str, Any]] = field(default_factory=list, hash=False)
    """The turns before the question, system turns included, as OpenAI's chat messages."""
    after: list[dict[str, Any]] = field(default_factory=list, hash=False)
    """An agent's calls and their results, between the question and the answer."""
    conversation: str = ""
    """The same for all the rows that one logged conversation gave, and empty for any other row."""
    given: dict[str, Any] = field(default_factory=dict, compare=False, repr=False)
    """The cells before passages, turns or calls were read from them. The answer's is under ""."""

    @property
    def variables(self) -> dict[str, Any]:
        return {"question": self.question, **self.columns}

    @property
    def has_passages(self) -> bool:
        return any(isinstance(column, list) for column in self.columns.values())

    def inputs(self, fields: Sequence[str]) -> dict[str, Any]:
        """The variables for a template with these fields. Without a template, those are the question and passages."""
        passages = {name: read_passages(texts, name) for name, texts in self.columns.items() if isinstance(texts, list)}
        variables = self.variables | passages
        return {name: value for name, value in variables.items() if name in (fields or ["question", *passages])}

    @property
    def messages(self) -> list[dict[str, Any]] | None:
        """The question among its other turns. None if it has none."""
        if not (self.before or self.after):
            return None
        return [*self.before, {"role": "user", "content": self.question}, *self.after]

    @cached_property
    def key(self) -> str:
        """Equal for rows that ask the same, case, spacing and the ids of calls aside."""
        asked = [str(canonical(text)) for _, text in sorted(self.variables.items())]
        return "\n".join(
            [digest_of(self.before), *asked, digest_of(self.after)] if self.before or self.after else asked
        )

    def __str__(self) -> str:
        return f"{self.place or 'The row'} ({self.question[:40]!r})"


def fields_of(prompt: str | None) -> list[str]:
    """The columns that a prompt template names."""
    return [name for name in fields_in("prompt", prompt or "") if name != "examples"]


def fields_in(name: str, template: str, *required: str) -> list[str]:
    """The variables of the template called `name`, in its own order."""
    try:
        fields = [field for _, field, _, _ in string.Formatter().parse(template) if field is not None]
    except ValueError as error:
        raise InvalidInputError(f"{name} is not a valid template: {error}. Double a literal brace.") from None
    if odd := [field for field in fields if not field.isidentifier()]:
        raise InvalidInputError(f"{name} holds {{{odd[0]}}}, which is not a variable name. Double a literal brace.")
    if missing := [field for field in required if field not in fields]:
        raise InvalidInputError(f"{name} must contain {{{missing[0]}}}.")
    return list(dict.fromkeys(fields))


def rows_of(
    source: str | os.PathLike[str] | Iterable[Mapping[str, Any] | Row | str],
    fields: Sequence[str] = (),
    question_column: str = "question",
    answer_column: str = "answer",
    *,
    needs_answer: bool = True,
    passages: str | bool | None = None,
    are_retrieved: bool = False,
    progress: Progress | None = None,
) -> list[Row]:
    """The rows of a file or of a list. `fields` are the names in the prompt template, if there is one.

    Unless `needs_answer`, a row may lack its answer, and a plain string is a question. `passages` is a Pedal's option.
    If they `are_retrieved` later, a row need not have them.
    """
    layout = Layout(question_column, answer_column, fields, needs_answer, passages, are_retrieved=are_retrieved)
    if isinstance(source, str | os.PathLike):
        if progress:
            progress(READING, 0, 1)
        records = tracked(read_records(Path(source), layout), READING, progress)
        return [row for place, record in records for row in layout.rows(f"{source}, {place}", record)]
    rows = []
    for number, record in enumerate(tracked(list(source), READING, progress), 1):
        if isinstance(record, Row):
            rows.append(record)
        elif isinstance(record, Mapping):
            rows += layout.rows(f"Row {number}", record)
        elif isinstance(record, str) and layout.text_column:
            rows += layout.rows(f"Row {number}", {layout.text_column: record})
        else:
            raise InvalidInputError(f"Row {number}: expected a mapping with named fields, and found {record!r:.60}.")
    return rows


def read_records(path: Path, layout: "Layout") -> Records:
    """Every record of a file that is not blank, with all its columns."""
    suffix, wanted = path.suffix.lower(), layout.wanted
    if suffix in workbooks.OTHER_SUFFIXES:
        raise InvalidInputError(f"{path} is in a format that cannot be read. Save it as .xlsx, or as CSV UTF-8.")
    if suffix in workbooks.SUFFIXES:
        records = workbooks.workbook_records(path, wanted)
    elif suffix in JSON_SUFFIXES:
        records = json_records(path, read_text(path), [wanted.needed[-1], "messages"], layout.text_column)
    else:
        records = csv_records(path, read_text(path), wanted)
    return [(place, record) for place, record in records if not all(map(cells.is_empty, record.values()))]


def read_text(path: Path) -> str:
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise InvalidInputError(f"{path} is larger than the limit of {MAX_FILE_BYTES >> 20} MiB. Take a sample.")
        text = path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise InvalidInputError(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InvalidInputError(f"{path}, line {line}: not UTF-8 text. Save it as CSV UTF-8, or as JSON.") from None
    if not text.strip():
        raise InvalidInputError(f"{path} is empty. Export it again.")
    return text


class Layout:
    """Which column holds what. With None for `answer`, no answer is read."""

    def __init__(
        self,
        question: str,
        answer: str | None,
        fields: Sequence[str],
        needs_answer: bool,
        passages: str | bool | None = None,
        *,
        are_retrieved: bool = False,
    ) -> None:
        self.passages, self.are_retrieved = passages, are_retrieved
        usual = passages if isinstance(passages, str) else CONTEXT
        self._may_be_passages = [name for name in fields or [usual] if name != "question"]
        fields = [name for name in fields if not (are_retrieved and name == usual)]
        self.inputs = {name: question if name == "question" else name for name in fields or ["question"]}
        self.answer, self.needs_answer = answer, needs_answer
        keys = [column_key(column) for column in self.inputs.values()]
        self.wanted = Wanted(keys, answer and column_key(answer), needs_answer)
        if self.wanted.answer in keys:
            raise InvalidInputError(f"The prompt would give away the answer, which is the column {answer!r}.")

    @property
    def text_column(self) -> str | None:
        """The column that a plain string stands for, where one can be a row."""
        if self.needs_answer or len(self.inputs) > 1:
            return None
        return next(iter(self.inputs.values()))

    def rows(self, where: str, record: Mapping[str, Any]) -> list[Row]:
        """One row, or for a whole conversation one for each of the assistant's turns."""
        try:
            turns = self._turns(record)
            row = self._asked(where, record, turns)
            if not turns:
                return [self._answered(row, record)]
            is_log = cells.is_empty(_find(record, self.inputs["question"]))
            if is_log and self.answer is None and turns[-1]["role"] == "assistant":
                turns.pop()  # the reply that is to be predicted
            if is_log and self.answer and cells.is_empty(_find(record, self.answer)):
                return _steps(row, turns, self.needs_answer)
            return [self._answered(_at_end_of(turns, row), record)]
        except InvalidInputError as error:
            raise InvalidInputError(f"{where}: {error}") from None

    def _turns(self, record: Mapping[str, Any]) -> list[Turn]:
        """The messages that stand in the question's place, if any do."""
        if "question" not in self.inputs:
            return []
        question = _find(record, self.inputs["question"])
        if cells.is_empty(question):
            messages = _find(record, "messages")
            logged = None if cells.is_empty(messages) else cells.plain(as_value(messages))
            if not isinstance(logged, list) or not logged:
                return []
            return logs.turns_of([*self._opening(record, "system"), *logged])
        column = self.inputs["question"]
        opening = self._opening(record, "instructions") if column_key(column) == "input" else []
        logged = cells.plain(question) if isinstance(question, list | tuple) else []
        if not logs.is_conversation(logged):
            logged = [{"role": "user", "content": cells.text_of(column, question)}] if opening else []
        return logs.turns_of([*opening, *logged]) if logged else []

    def _opening(self, record: Mapping[str, Any], column: str) -> list[Any]:
        """The system prompt, which Anthropic keeps beside its `messages` and the Responses API beside its `input`."""
        system = None if column in (*self.wanted.needed, self.wanted.answer) else _find(record, column)
        return [] if cells.is_empty(system) else [{"role": "system", "content": cells.plain(system)}]

    def _asked(self, where: str, record: Mapping[str, Any], turns: list[Turn]) -> Row:
        """The row without its answer. Where there are `turns`, the question is left for them to fill."""
        inputs = {name: column for name, column in self.inputs.items() if name != "question" or not turns}
        passages = self._passages(record)
        texts = {name: column for name, column in inputs.items() if name not in passages}
        columns: dict[str, Any] = {name: cells.text_of(column, _cell(record, column)) for name, column in texts.items()}
        columns |= passages
        tools = _tools(_find(record, "tools"), is_log=bool(turns))
        if turns:
            return Row("", None, "", columns, tools, where)
        question = (
            columns.pop("question") if "question" in columns else "\n".join(map(as_text, columns.values())).strip()
        )
        if not question:
            raise _empty(self.inputs.get("question", "prompt"))
        return Row(question, None, "", columns, tools, where)

    def _passages(self, record: Mapping[str, Any]) -> dict[str, list[str]]:
        """The column that holds passages, if one does. A spreadsheet's cell may hold their list as JSON."""
        found = {name: _find(record, name) for name in self._may_be_passages}
        values = {name: _listed(cell) for name, cell in found.items() if not cells.is_empty(cell)}
        name = passages_variable(values, self.passages)
        return {} if name is None else {name: [passage.text for passage in read_passages(values[name], name)]}

    def _answered(self, row: Row, record: Mapping[str, Any]) -> Row:
        if self.answer is None:
            return row
        value = _cell(record, self.answer) if self.needs_answer else _find(record, self.answer)
        answer, solution = cells.answer_of(self.answer, value)
        if solution:
            given = {name: _find(record, column) for name, column in self.inputs.items()}
            return replace(row, answer=answer, solution=solution, given={**given, "": value})
        if self.needs_answer and (self.are_retrieved or row.has_passages):
            return replace(row, answer="")
        if self.needs_answer:
            raise _empty(self.answer)
        return row


def _at_end_of(turns: list[Any], row: Row) -> Row:
    """`row`, asking the last of the user's turns."""
    asked = [index for index, turn in enumerate(turns) if turn["role"] == "user"]
    if not asked or not turns[asked[-1]]["content"].strip():
        raise InvalidInputError("the messages hold no question. Add one from the user.")
    last = asked[-1]
    return replace(row, question=turns[last]["content"].strip(), before=turns[:last], after=turns[last + 1 :])


def _steps(row: Row, turns: list[Any], needs_answer: bool) -> list[Row]:
    """A row for each of the assistant's turns. A greeting, which answers nothing, is only context."""
    row = replace(row, conversation=hashlib.sha256(json.dumps(turns).encode()).hexdigest()[:16])
    steps, question, asked_at, is_answered = [], "", 0, False
    for index, turn in enumerate(turns):
        if turn["role"] == "user":
            question, asked_at = turn["content"].strip(), index
        answer = logs.said_in(turn) if turn["role"] == "assistant" else None
        is_answered = is_answered or bool(question and answer)
        if question and answer and turn.is_label:
            step = replace(row, question=question, before=turns[:asked_at], after=turns[asked_at + 1 : index])
            steps.append(replace(step, answer=answer, solution=as_text(answer), place=f"{row.place}, turn {index + 1}"))
    if not needs_answer and turns[-1]["role"] != "assistant":
        steps.append(_at_end_of(turns, row))
    if not (steps or is_answered):
        raise InvalidInputError("the messages hold no reply to the user. Add the assistant's turn, or an answer.")
    return steps


def _listed(cell: Any) -> Any:
    value = as_value(cell) if isinstance(cell, str) and cell.lstrip().startswith("[") else cell
    return value.tolist() if hasattr(value, "tolist") else value  # pandas holds a list as an array


def _empty(column: str) -> InvalidInputError:
    return InvalidInputError(f"the {column} is empty. Fill it in, or delete the row.")


def _find(record: Mapping[str, Any], column: str) -> Any:
    """None if the record lacks the column."""
    is_there = column_key(column) in (column_key(str(name)) for name in record)
    return _cell(record, column) if is_there else None


def _cell(record: Mapping[str, Any], column: str) -> Any:
    values = [value for name, value in record.items() if column_key(str(name)) == column_key(column)]
    if len(values) != 1:
        raise InvalidInputError(
            f"expected one {column!r} among {list(record)}. "
            "Name your columns with --question-column and --answer-column."
        )
    return values[0]


def _tools(cell: Any, is_log: bool) -> list[dict[str, Any]] | None:
    """A column of this name that holds plain words is about something else."""
    if not (isinstance(cell, list | tuple | dict) or re.match(r"\s*+\[?\s*\{", str(cell))):
        return None
    given = as_value(cell)
    tools = cells.plain([logs.described(tool) for tool in (given if isinstance(given, list | tuple) else [given])])
    if not all(isinstance(tool, dict) for tool in tools):
        raise InvalidInputError(f"the tools must be a JSON list of objects, and are {cell!r:.60}.")
    tools = [tool for tool in tools if not (is_log and logs.is_built_in(tool))]
    return [logs.tool_of(tool) if is_log or "input_schema" in tool else tool for tool in tools] or None
