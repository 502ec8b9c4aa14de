"""Reading users' files: CSV, JSON and JSON Lines, as people save them."""

import csv
import io
import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path
from typing import Any

from ensembles.errors import InvalidInputError
from ensembles.evaluation.scoring import as_number

MAX_FILE_BYTES = 256 * 2**20
_DECIMAL_COMMA = re.compile(r"-?(0,\d+|\d{1,3}(\.\d{3})+,\d+|\d+,(\d{1,2}|\d{4,})|\d{4,},\d+)")
_GROUPED_DIGITS = re.compile(r"-?\d{1,3}([\u00a0\u202f]\d{3})+([.,]\d+)?")
_SPREADSHEET_ERROR = re.compile(r"#(N/A|[A-Z/0]+[!?])")


@dataclass(frozen=True)
class Row:
    question: str
    answer: str
    solution: str
    """What an exemplar shows: the answer, with its working where the source has that."""


def read_rows(path: Path, question_column: str, answer_column: str) -> list[Row]:
    columns = [_key(question_column), _key(answer_column)]
    is_json = path.suffix.lower() in (".json", ".jsonl", ".ndjson")
    rows = []
    for place, record in read_json_records(path) if is_json else _csv_records(path, columns):
        if all(value is None or not str(value).strip() for value in record.values()):
            continue
        question, answer = (_cell(f"{path}, {place}", record, column) for column in columns)
        answer = _tidy_answer(f"{path}, {place}", answer)
        rows.append(Row(question, answer, answer))
    return rows


def read_json_records(path: Path) -> list[tuple[str, dict[str, Any]]]:
    """Each object with its place. The file holds a list, an object around one list, or an object on each line."""
    text, decoder = _read_text(path), json.JSONDecoder(parse_float=Decimal)
    values, position, line = [], 0, 1
    while start := re.compile(r"\S").search(text, position):
        line += text.count("\n", position, start.start())
        try:
            value, position = decoder.raw_decode(text, start.start())
        except (ValueError, RecursionError) as error:
            raise InvalidInputError(f"{path} is not valid JSON: {error}.") from None
        values.append((f"line {line}", value))
        line += text.count("\n", start.start(), position)
    if len(values) == 1:
        only = values[0][1]
        lists = [v for v in (only.values() if isinstance(only, dict) else [only]) if isinstance(v, list) and v]
        if len(lists) == 1 and (lists[0] is only or isinstance(lists[0][0], dict)):
            values = [(f"row {number}", value) for number, value in enumerate(lists[0], 1)]
    for place, value in values:
        if not isinstance(value, dict):
            raise InvalidInputError(f"{path}, {place}: expected an object with named fields, and found {value!r:.60}.")
    return values


def _read_text(path: Path) -> str:
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise InvalidInputError(f"{path} is larger than the limit of {MAX_FILE_BYTES >> 20} MiB. Take a sample.")
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise InvalidInputError(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InvalidInputError(f"{path}, line {line}: not UTF-8 text. Save it as CSV UTF-8, or as JSON.") from None


def _csv_records(path: Path, columns: Sequence[str]) -> Iterator[tuple[str, dict[str, Any]]]:
    lines = io.StringIO(_read_text(path)).readlines()
    skipped, delimiter, header = _find_header(path, lines, columns)
    reader = csv.reader(lines[skipped:], delimiter=delimiter, skipinitialspace=True, strict=True)
    line = skipped + 1
    try:
        for cells in reader:
            if any(cell.strip() for cell in cells[len(header) :]):
                raise InvalidInputError(
                    f"{path}, line {line}: more cells than the header has. Put quotes around text with {delimiter!r}."
                )
            if [_key(cell) for cell in cells[: len(header)]] != header:
                yield f"line {line}", dict(zip(header, cells + [""] * len(header), strict=False))
            line = skipped + reader.line_num + 1
    except csv.Error as error:
        raise InvalidInputError(f"{path}, line {line}: {error}. Check its quotes.") from None


def _find_header(path: Path, lines: Sequence[str], columns: Sequence[str]) -> tuple[int, str, list[str]]:
    """The first line that names both columns is the header, and shows the delimiter. Titles may precede it."""
    for number, line in enumerate(lines[:50], 1):
        for delimiter in ",;\t|":
            cells = next(csv.reader([line[:10_000]], delimiter=delimiter, skipinitialspace=True), [])
            header = [_key(cell) for cell in cells]
            if set(columns) <= set(header):
                if twice := [column for column in columns if header.count(column) > 1]:
                    raise InvalidInputError(f"{path}, line {number}: two columns are named {twice[0]!r}. Rename one.")
                while not header[-1]:
                    header.pop()
                return number, delimiter, header
    first = next((line.strip() for line in lines if line.strip()), "")
    raise InvalidInputError(
        f"{path} has no header with the columns {columns[0]!r} and {columns[1]!r}; it begins {first!r:.100}. "
        "Name yours with --question-column and --answer-column."
    )


def _key(name: str) -> str:
    return " ".join(name.replace("_", " ").split()).casefold()


def _cell(where: str, record: dict[str, Any], column: str) -> str:
    values = [value for name, value in record.items() if _key(name) == column]
    if len(values) != 1:
        raise InvalidInputError(
            f"{where}: expected one {column!r} among {list(record)}. "
            "Name your columns with --question-column and --answer-column."
        )
    value = values[0]
    if value is None or value != value or not str(value).strip():
        raise InvalidInputError(f"{where}: the {column} is empty. Fill it in, or delete the row.")
    if isinstance(value, list | dict) or _SPREADSHEET_ERROR.fullmatch(str(value)):
        raise InvalidInputError(f"{where}: the {column} must be text or a number, and is {value!r:.60}.")
    text = f"{value:f}" if isinstance(value, Decimal) else str(value).strip()
    # A no-break space groups a number's digits, or else stands for a space. Plain spaces between numbers make a list.
    return re.sub("[\u00a0\u202f]", "" if _GROUPED_DIGITS.fullmatch(text) else " ", text)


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
