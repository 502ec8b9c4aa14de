"""The records in a file's text: CSV, JSON and JSON Lines, as people save them."""

import csv
import io
import json
import re
from collections.abc import Iterator, Sequence
from decimal import Decimal
from pathlib import Path
from typing import Any

from ensembles.errors import InvalidInputError


def json_records(path: Path, text: str, column: str = "answer") -> list[tuple[str, dict[str, Any]]]:
    """Each object with its place. The file holds a list, an object around one list, or an object on each line.

    A lone object that has `column` is a row, whatever lists it holds.
    """
    decoder = json.JSONDecoder(parse_float=Decimal)
    values, position, line = [], 0, 1
    while start := re.compile(r"\S").search(text, position):
        line += text.count("\n", position, start.start())
        try:
            value, position = decoder.raw_decode(text, start.start())
        except (ValueError, RecursionError) as error:
            raise InvalidInputError(f"{path} is not valid JSON: {error}.") from None
        values.append((f"line {line}", value))
        line += text.count("\n", start.start(), position)
    if len(values) == 1 and not (isinstance(values[0][1], dict) and column in map(column_key, values[0][1])):
        only = values[0][1]
        lists = [v for v in (only.values() if isinstance(only, dict) else [only]) if isinstance(v, list) and v]
        if len(lists) == 1 and (lists[0] is only or isinstance(lists[0][0], dict)):
            values = [(f"row {number}", value) for number, value in enumerate(lists[0], 1)]
    for place, value in values:
        if not isinstance(value, dict):
            raise InvalidInputError(f"{path}, {place}: expected an object with named fields, and found {value!r:.60}.")
    return values


def csv_records(path: Path, text: str, columns: Sequence[str]) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each row with its place. `columns` are the keys that the header must have."""
    lines = io.StringIO(text).readlines()
    skipped, delimiter, header = _find_header(path, lines, columns)
    reader = csv.reader(lines[skipped:], delimiter=delimiter, skipinitialspace=True, strict=True)
    line = skipped + 1
    try:
        for cells in reader:
            if any(cell.strip() for cell in cells[len(header) :]):
                raise InvalidInputError(
                    f"{path}, line {line}: more cells than the header has. Put quotes around text with {delimiter!r}."
                )
            if [column_key(cell) for cell in cells[: len(header)]] != header:
                yield f"line {line}", dict(zip(header, cells + [""] * len(header), strict=False))
            line = skipped + reader.line_num + 1
    except csv.Error as error:
        raise InvalidInputError(f"{path}, line {line}: {error}. Check its quotes.") from None


def _find_header(path: Path, lines: Sequence[str], columns: Sequence[str]) -> tuple[int, str, list[str]]:
    """The first line that names the columns is the header, and shows the delimiter. Titles may precede it."""
    for number, line in enumerate(lines[:50], 1):
        for delimiter in ",;\t|":
            cells = next(csv.reader([line[:10_000]], delimiter=delimiter, skipinitialspace=True), [])
            header = [column_key(cell) for cell in cells]
            if set(columns) <= set(header):
                if twice := [column for column in columns if header.count(column) > 1]:
                    raise InvalidInputError(f"{path}, line {number}: two columns are named {twice[0]!r}. Rename one.")
                while not header[-1]:
                    header.pop()
                return number, delimiter, header
    first = next((line.strip() for line in lines if line.strip()), "")
    raise InvalidInputError(
        f"{path} has no header with the columns {' and '.join(map(repr, columns))}; it begins {first!r:.100}. "
        "Name yours with --question-column and --answer-column."
    )


def column_key(name: str) -> str:
    return " ".join(name.replace("_", " ").split()).casefold()
