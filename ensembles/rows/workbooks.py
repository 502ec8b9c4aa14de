"""The records in an Excel workbook. A cell's text is what the sheet shows, so that 007 and 3.10 stay as they look."""

import contextlib
import re
import warnings
import zipfile
from decimal import Decimal
from pathlib import Path
from typing import Any

from ensembles.errors import InvalidInputError
from ensembles.rows.records import Records
from ensembles.rows.tables import HEADER_WITHIN, Wanted, names_of, records_below

SUFFIXES = (".xlsx", ".xlsm")
OTHER_SUFFIXES = (".xls", ".xlsb", ".ods", ".numbers")
MAX_UNPACKED_BYTES = 256 * 2**20
MAX_CELLS = 5_000_000
_PADDED = re.compile(r"#*(?P<whole>0+)(?:\.(?P<decimals>0*)#*)?")
_FORMAT_PART = re.compile(r'"[^"]*"|\[[^][]*\]|[\\_*]?.')
_CONDITION = re.compile(r"\[([<>=]{1,2})(\d+)\]")
_COMPARED = {-1: ("<", "<=", "<>"), 0: ("=", "<=", ">="), 1: (">", ">=", "<>")}
Sheet = list[list[str]]


class Shown(str):
    """The text of a number or a date, which remembers its cell so that another workbook can have the same."""

    value: Any
    number_format: str


def workbook_records(path: Path, wanted: Wanted) -> Records:
    """Each row with its place, from the one visible sheet that has the wanted columns."""
    sheets = _read_sheets(path)
    headers = {title: wanted.header_among(sheet[:HEADER_WITHIN]) for title, sheet in sheets.items()}
    found = {title: index for title, index in headers.items() if index is not None}
    if not found:
        filled = (", ".join(cells) for sheet in sheets.values() for cells in sheet if any(cells))
        raise wanted.missing(path, next(filled, ""))
    if len(found) > 1:
        raise InvalidInputError(f"{path} has these columns on the sheets {list(found)}. Keep one, or hide the others.")
    ((title, index),) = found.items()
    header, *below = sheets[title][index:]
    # A column without a heading is kept: unlike in CSV, it cannot be the rest of another cell.
    width = max(map(len, [header, *below]))
    headings = [*header, *(f"column {number + 1}" for number in range(len(header), width))]
    names = names_of(f"{path}, row {index + 1}", headings, wanted)
    lines = [(f"row {number}", cells) for number, cells in enumerate(below, index + 2) if cells and cells != header]
    return records_below(headings, names, lines)


def _read_sheets(path: Path) -> dict[str, Sheet]:
    import openpyxl

    try:
        with zipfile.ZipFile(path) as archive:
            if sum(entry.file_size for entry in archive.infolist()) > MAX_UNPACKED_BYTES:
                raise InvalidInputError(
                    f"{path} unpacks to more than the limit of {MAX_UNPACKED_BYTES >> 20} MiB. Take a sample."
                )
        with (
            warnings.catch_warnings(action="ignore"),  # about styles and the like, which are not read
            contextlib.closing(openpyxl.load_workbook(path, read_only=True, data_only=True)) as book,
        ):
            return {
                sheet.title: _read_sheet(path, sheet) for sheet in book.worksheets if sheet.sheet_state == "visible"
            }
    except InvalidInputError:
        raise
    except Exception as error:  # openpyxl passes on whatever its zip and XML readers raise
        if isinstance(error, OSError) and error.strerror:
            raise InvalidInputError(f"Cannot read {path}: {error.strerror}.") from None
        raise InvalidInputError(
            f"{path} cannot be read as a workbook ({error}). Save it again as .xlsx, without a password."
        ) from None


def _read_sheet(path: Path, sheet: Any) -> Sheet:
    sheet.reset_dimensions()  # some programs record the size wrongly
    lines, count = [], 0
    for row in sheet.iter_rows():
        count += max(1, len(row))
        if count > MAX_CELLS:
            raise InvalidInputError(f"{path} has a sheet with more than the limit of {MAX_CELLS:,} cells.")
        cells = [_shown(cell) for cell in row]
        while cells and not cells[-1].strip():
            cells.pop()
        lines.append(cells)
    return lines


def _shown(cell: Any) -> str:
    value = cell.value
    if value is None:
        return ""
    if isinstance(value, str):
        return value.replace("_x000D_", "")  # how Excel stores the carriage return of a pasted line break
    is_number = isinstance(value, int | float) and not isinstance(value, bool)
    shown = Shown(_number(value, cell.number_format) if is_number else str(value).removesuffix(" 00:00:00"))
    shown.value, shown.number_format = value, cell.number_format
    return shown


def _number(value: float, number_format: str) -> str:
    """With the zeros that the format adds, but never rounded by it."""
    number, unit = Decimal(f"{value:.15g}" if isinstance(value, float) else value), ""  # Excel keeps 15 digits
    parts = _section(number_format, number)
    if parts[-1:] == ["%"]:
        number, unit, parts = (number * 100).normalize(), "%", parts[:-1]
    whole, _, decimals = f"{abs(number):f}".partition(".")
    if padding := _PADDED.fullmatch("".join(parts)):
        whole = whole.zfill(len(padding["whole"]))
        decimals = decimals.ljust(len(padding["decimals"] or ""), "0")
    elif number >= 0 and not decimals and _is_mask(parts):
        whole = _masked(whole, parts)
    sign = "-" if number < 0 else ""
    return f"{sign}{whole}.{decimals}".removesuffix(".") + unit


def _section(number_format: str, number: Decimal) -> list[str]:
    """The parts of the format's first section whose condition, if it has one, holds. Without colours and spacing."""
    sections: list[list[str]] = [[]]
    for part in _FORMAT_PART.findall(number_format):
        if part == ";":
            sections.append([])
        else:
            sections[-1].append(part)
    for parts in sections:
        conditions = filter(None, map(_CONDITION.fullmatch, parts))
        if all(sign in _COMPARED[int(number.compare(int(bound)))] for sign, bound in (c.groups() for c in conditions)):
            return [part for part in parts if part[0] not in "[_*"]
    return []


def _is_mask(parts: list[str]) -> bool:
    """Whether it lays out the digits of an id, as 000-00-0000 and "INV-"0000 do, and is no amount."""
    shape = "".join(part if part in ("0", "#", ",", ".", "E", "e", "?") else " " for part in parts)
    if re.search(r"[,Ee?]", shape) or shape.count(".") == 1:
        return False
    return bool(re.search(r"0[ .]*[0#]", shape))


def _masked(digits: str, parts: list[str]) -> str:
    """Digits fill the places from the right, and the first place takes all that are left."""
    places = [index for index, part in enumerate(parts) if part in ("0", "#")]
    shown = [part.removeprefix("\\").strip('"') for part in parts]
    for index in reversed(places):
        taken, digits = (digits, "") if index == places[0] else (digits[-1:], digits[:-1])
        shown[index] = taken or parts[index].replace("#", "")
    return "".join(shown).strip()
