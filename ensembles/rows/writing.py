"""Records as a file's bytes. No cell becomes a formula when a spreadsheet opens the file."""

import csv
import io
import json
import re
from collections.abc import Callable, Mapping, Sequence
from decimal import Decimal
from pathlib import Path
from typing import Any

from ensembles.errors import InvalidInputError
from ensembles.rows.records import Records, column_key
from ensembles.rows.workbooks import Shown

Table = Sequence[Mapping[str, Any]]
LONGEST_CELL = 32_767  # Excel's limit, in characters
_FORMULA = re.compile(r"[\t\r]|\s*[=+\-@\uff1d\uff0b\uff0d\uff20]")
_SIGNED_NUMBER = re.compile(r"[+-]\d[\d.,]*%?")
_NOT_IN_XML = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


def writer_for(path: Path) -> Callable[[Table], bytes]:
    """The format follows the end of the file's name."""
    writers: dict[str, Callable[[Table], bytes]] = {
        ".csv": _csv,
        ".xlsx": _workbook,
        ".jsonl": lambda records: _utf8("".join(f"{_json(record)}\n" for record in records)),
        ".json": lambda records: _utf8("[\n" + ",\n".join(map(_json, records)) + "\n]\n"),
    }
    if path.suffix.lower() not in writers:
        raise InvalidInputError(f"The name {path} must end in one of {', '.join(writers)}, which gives its format.")
    return writers[path.suffix.lower()]


def joined(records: Records, added: Table, prefix: str) -> Table:
    """Each record with the columns that it gains. One whose name is taken gets the prefix."""
    taken = {column_key(name) for _, record in records for name in record}
    names = {}
    for field in added[0]:
        names[field] = field
        while column_key(names[field]) in taken:
            names[field] = prefix + names[field]
    return [
        {**record, **{names[field]: value for field, value in columns.items()}}
        for (_, record), columns in zip(records, added, strict=True)
    ]


def _lines(records: Table) -> list[list[Any]]:
    """The header, and then each record's cells."""
    header = list(dict.fromkeys(name for record in records for name in record))
    return [header, *([record.get(name) for name in header] for record in records)]


def _utf8(text: str) -> bytes:
    return text.encode(errors="backslashreplace")  # JSON can hold half of a surrogate pair


def _json(value: Any) -> str:
    """As `json.dumps`, but a number that was read as 3.10 is written so."""
    if isinstance(value, Decimal):
        return str(value)
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{_json(name)}: {_json(field)}" for name, field in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(_json, value)) + "]"
    return json.dumps(value, ensure_ascii=False)


def _text(value: Any) -> str:
    if value is None:
        return ""
    return value if isinstance(value, str) else _json(value)


def _csv(records: Table) -> bytes:
    text = io.StringIO()
    text.write("\ufeff")  # without it, Excel takes UTF-8 for a local encoding
    writer = csv.writer(text, quoting=csv.QUOTE_ALL)
    for cells in _lines(records):
        writer.writerow(_inert(_text(cell)) for cell in cells)
    return _utf8(text.getvalue())


def _inert(text: str) -> str:
    return f"'{text}" if _FORMULA.match(text) and not _SIGNED_NUMBER.fullmatch(text) else text


def _workbook(records: Table) -> bytes:
    import openpyxl

    book = openpyxl.Workbook()
    for row, values in enumerate(_lines(records), 1):
        for column, value in enumerate(values, 1):
            _fill(book.active.cell(row, column), value)
    content = io.BytesIO()
    book.save(content)
    return content.getvalue()


def _fill(cell: Any, value: Any) -> None:
    if isinstance(value, Shown):
        cell.value, cell.number_format = value.value, value.number_format
    elif isinstance(value, int | float | Decimal) and -(10**15) < value < 10**15:  # Excel would round a longer id
        cell.value = value
    elif value is not None:
        text = _NOT_IN_XML.sub(lambda match: f"_x{ord(match[0]):04X}_", _text(value))  # Excel's own escape
        if len(text) > LONGEST_CELL:
            raise InvalidInputError(
                f"Cell {cell.coordinate} is over Excel's {LONGEST_CELL:,} characters. Write .csv or .jsonl."
            )
        cell.value = text
        cell.data_type = "s"  # or openpyxl would take =1+1 for a formula
