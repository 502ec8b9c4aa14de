"""Labelled rows, from a user's file or from mappings."""

import json
import os
import re
import string
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from pathlib import Path
from typing import Any

from ensembles.errors import InvalidInputError
from ensembles.rows.records import column_key, csv_records, json_records
from ensembles.scoring.text import as_number
from ensembles.scoring.values import as_text, as_value, canonical

MAX_FILE_BYTES = 256 * 2**20
_DECIMAL_COMMA = re.compile(r"-?(0,\d+|\d{1,3}(\.\d{3})+,\d+|\d+,(\d{1,2}|\d{4,})|\d{4,},\d+)")
_GROUPED_DIGITS = re.compile(r"-?\d{1,3}([\u00a0\u202f]\d{3})+([.,]\d+)?")
_SPREADSHEET_ERROR = re.compile(r"#(N/A|[A-Z/0]+[!?])")


@dataclass(frozen=True)
class Row:
    question: str
    answer: Any
    """Text, an object, or a call as `{"name", "arguments"}`."""
    solution: str
    """What an exemplar shows: the answer, with its working where the source has that."""
    columns: dict[str, str] = field(default_factory=dict, hash=False)
    """What else the prompt template names."""
    tools: list[dict[str, Any]] | None = field(default=None, hash=False)
    place: str = field(default="", compare=False)
    """Where it came from, for messages."""

    @property
    def variables(self) -> dict[str, str]:
        return {"question": self.question, **self.columns}

    @property
    def key(self) -> str:
        """Equal for rows that ask the same, case and spacing aside."""
        return "\n".join(str(canonical(text)) for _, text in sorted(self.variables.items()))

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
    source: str | os.PathLike[str] | Iterable[Mapping[str, Any] | Row],
    fields: Sequence[str] = (),
    question_column: str = "question",
    answer_column: str = "answer",
) -> list[Row]:
    """The rows of a file or of a list. `fields` are the names in the prompt template, if there is one."""
    if isinstance(source, str | os.PathLike):
        return read_rows(Path(source), question_column, answer_column, fields)
    layout, rows = _Layout(question_column, answer_column, fields), []
    for number, record in enumerate(source, 1):
        if not isinstance(record, Row | Mapping):
            raise InvalidInputError(f"Row {number}: expected a mapping with named fields, and found {record!r:.60}.")
        rows.append(record if isinstance(record, Row) else layout.row(f"Row {number}", record))
    return rows


def read_rows(path: Path, question_column: str, answer_column: str, fields: Sequence[str] = ()) -> list[Row]:
    layout = _Layout(question_column, answer_column, fields)
    text, is_json = read_text(path), path.suffix.lower() in (".json", ".jsonl", ".ndjson")
    needed = [column_key(column) for column in (*layout.inputs.values(), answer_column)]
    return [
        layout.row(f"{path}, {place}", record)
        for place, record in (json_records(path, text, needed[-1]) if is_json else csv_records(path, text, needed))
        if not all(map(_is_empty, record.values()))
    ]


def read_text(path: Path) -> str:
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise InvalidInputError(f"{path} is larger than the limit of {MAX_FILE_BYTES >> 20} MiB. Take a sample.")
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise InvalidInputError(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InvalidInputError(f"{path}, line {line}: not UTF-8 text. Save it as CSV UTF-8, or as JSON.") from None


class _Layout:
    """Which column holds what."""

    def __init__(self, question: str, answer: str, fields: Sequence[str]) -> None:
        self.inputs = {name: question if name == "question" else name for name in fields or ["question"]}
        self.answer = answer
        if column_key(answer) in map(column_key, self.inputs.values()):
            raise InvalidInputError(f"The prompt would give away the answer, which is the column {answer!r}.")

    def row(self, where: str, record: Mapping[str, Any]) -> Row:
        columns = {name: _text(where, column, _cell(where, record, column)) for name, column in self.inputs.items()}
        question = columns.pop("question") if "question" in columns else "\n".join(columns.values()).strip()
        answer = _cell(where, record, self.answer)
        for value, column in ((question, self.inputs.get("question", "prompt")), (answer, self.answer)):
            if _is_empty(value):
                raise InvalidInputError(f"{where}: the {column} is empty. Fill it in, or delete the row.")
        shown = _tidy_answer(where, _text(where, self.answer, answer))
        return Row(question, _answer(where, answer, shown), shown, columns, _tools(where, record), where)


def _is_empty(value: Any) -> bool:
    return value is None or value != value or not str(value).strip()


def _cell(where: str, record: Mapping[str, Any], column: str) -> Any:
    values = [value for name, value in record.items() if column_key(str(name)) == column_key(column)]
    if len(values) != 1:
        raise InvalidInputError(
            f"{where}: expected one {column!r} among {list(record)}. "
            "Name your columns with --question-column and --answer-column."
        )
    return values[0]


def _text(where: str, column: str, value: Any) -> str:
    if isinstance(value, list | dict):
        return as_text(_plain(where, value))
    if _SPREADSHEET_ERROR.fullmatch(str(value)):
        raise InvalidInputError(f"{where}: the {column} must be text or a number, and is {value!r:.60}.")
    text = "" if _is_empty(value) else f"{value:f}" if isinstance(value, Decimal) else str(value).strip()
    # A no-break space groups a number's digits, or else stands for a space. Plain spaces between numbers make a list.
    return re.sub("[\u00a0\u202f]", "" if _GROUPED_DIGITS.fullmatch(text) else " ", text)


def _plain(where: str, value: Any) -> Any:
    """A copy in JSON's own types."""
    try:
        return json.loads(json.dumps(value, default=float, allow_nan=False))
    except (TypeError, ValueError, RecursionError) as error:
        raise InvalidInputError(f"{where}: {value!r:.60} cannot be written as JSON: {error}.") from None


def _answer(where: str, value: Any, text: str) -> Any:
    """A cell may spell an object, or a list of objects or strings. Other brackets are text, as in [0, 1]."""
    if isinstance(value, list | dict):
        return _plain(where, value)
    if not re.match(r"""\[?\s*\{\s*(["'\u201c].*:|\}$)|\[".*"\]$""", text):
        return text
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InvalidInputError(
            f"{where}: the answer looks like an object or a list, but is not valid JSON: {error}."
        ) from None


def _tools(where: str, record: Mapping[str, Any]) -> list[dict[str, Any]] | None:
    """A column of this name that holds plain words is about something else."""
    cell = next((value for name, value in record.items() if column_key(str(name)) == "tools"), None)
    if not (isinstance(cell, list | dict) or re.match(r"\s*\[?\s*\{", str(cell))):
        return None
    tools = _plain(where, as_value(cell))
    tools = tools if isinstance(tools, list) else [tools]
    if not all(isinstance(tool, dict) for tool in tools):
        raise InvalidInputError(f"{where}: the tools must be a JSON list of objects, and are {cell!r:.60}.")
    return tools or None


def _tidy_answer(where: str, answer: str) -> str:
    """One spelling for each number, so that the way a file was saved does not change the exemplars."""
    if _DECIMAL_COMMA.fullmatch(answer):
        raise InvalidInputError(
            f"{where}: the answer {answer!r} is ambiguous. Write a decimal with a point, or a list with spaces."
        )
    bare = answer.removeprefix("'").removeprefix("+").replace("\u2212", "-")  # spreadsheets mark text with a quote
    if re.fullmatch(r"-?(0|[1-9][\d,]*)(\.\d+)?", bare) and as_number(bare) is not None:
        return bare.replace(",", "").rstrip("0").rstrip(".") if "." in bare else bare.replace(",", "")
    return answer
