"""The records in a table, from CSV or from a workbook, as people save them."""

import csv
import io
import re
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ensembles.errors import InvalidInputError
from ensembles.rows.records import Records, column_key

HEADER_WITHIN = 50  # lines, since titles may precede it
_NO_DELIMITER = "\x1f"
_parsing = threading.Lock()
_COMMA_IN_A_DECIMAL = re.compile(r"(?<![\d,])\d+,\d{1,2}(?![\d,])")
_THOUSANDS_OR_DECIMAL = re.compile(r"-?[1-9]\d{0,2},\d{3}")


@dataclass(frozen=True)
class Wanted:
    """The columns that are looked for, by their keys."""

    inputs: Sequence[str]
    answer: str | None = None
    needs_answer: bool = False

    @property
    def needed(self) -> list[str]:
        return [*self.inputs, self.answer] if self.answer and self.needs_answer else list(self.inputs)

    def is_header(self, cells: Sequence[str]) -> bool:
        return set(self.needed) <= set(map(column_key, cells))

    def header_among(self, lines: Sequence[Sequence[str]]) -> int | None:
        """Which of these lines names the columns. Failing that, which one names a column of conversations."""
        for wanted in (self, Wanted(["messages"])):
            for index, cells in enumerate(lines):
                if wanted.is_header(cells) and (wanted is self or self._may_be_logs(lines[index + 1 :])):
                    return index
        return None

    @staticmethod
    def _may_be_logs(lines: Sequence[Sequence[str]]) -> bool:
        return any(cell.lstrip().startswith("[") for cells in lines for cell in cells)

    def missing(self, path: Path, first: str) -> InvalidInputError:
        return InvalidInputError(
            f"{path} has no header with the columns {' and '.join(map(repr, self.needed))}; it begins {first!r:.100}. "
            "Name yours with --question-column and --answer-column."
        )


def names_of(where: str, header: Sequence[str], wanted: Wanted) -> list[str]:
    """A name for each column. One that is used twice gets a number, unless it is wanted."""
    keys = [column_key(cell) for cell in header]
    for column in (*wanted.inputs, wanted.answer):
        if column and keys.count(column) > 1:
            raise InvalidInputError(f"{where}: two columns are named {column!r}. Rename one.")
    while not keys[-1]:
        keys.pop()
    names: dict[str, None] = {}
    for number, cell in enumerate(header[: len(keys)], 1):
        name = cell.strip()
        while name in names:
            name = f"{name} {number}".strip()
        names[name] = None
    return list(names)


def records_below(header: Sequence[str], names: Sequence[str], lines: Sequence[tuple[str, list[str]]]) -> Records:
    """Without the header, where it is repeated."""
    keys = [column_key(cell) for cell in header[: len(names)]]
    return [
        (place, dict(zip(names, cells + [""] * len(names), strict=False)))
        for place, cells in lines
        if [column_key(cell) for cell in cells[: len(names)]] != keys
    ]


@dataclass(frozen=True)
class _Line:
    place: str
    cells: list[str]
    text: str


def csv_records(path: Path, text: str, wanted: Wanted) -> Records:
    """Each row with its place."""
    texts = io.StringIO(text).readlines()
    if text.startswith("```") and texts[-1].strip() == "```":  # as a chat model writes a table
        texts.pop()
    skipped, delimiter, header = _find_header(path, texts, wanted)
    names = names_of(f"{path}, line {skipped}", header, wanted)
    if delimiter == "\t" or (delimiter == _NO_DELIMITER and path.suffix.lower() == ".tsv"):
        lines = _read_tabbed(path, texts, skipped, len(header))
    else:
        lines = _read_lines(path, texts, skipped, delimiter)
    _refuse_split_text(path, lines, _Line("", header, texts[skipped - 1]), len(names), delimiter)
    records = records_below(header, names, [(line.place, line.cells) for line in lines])
    if delimiter == ";" and _COMMA_IN_A_DECIMAL.search(text):
        _refuse_thousands(path, records, wanted)
    return records


def _find_header(path: Path, texts: Sequence[str], wanted: Wanted) -> tuple[int, str, list[str]]:
    """The header's line number, the delimiter that it shows, and its cells."""
    found = []
    for delimiter in ",;\t|":
        lines = [
            next(csv.reader([text[:10_000]], delimiter=delimiter, skipinitialspace=True), [])
            for text in texts[:HEADER_WITHIN]
        ]
        index = wanted.header_among(lines)
        if index is not None:
            header = lines[index]
            found.append((index + 1, delimiter if len(header) > 1 else _NO_DELIMITER, header))
    if not found:
        raise wanted.missing(path, next((text.strip() for text in texts if text.strip()), ""))
    return min(found, key=lambda header: header[0])


def _read_lines(path: Path, texts: Sequence[str], skipped: int, delimiter: str) -> list[_Line]:
    reader = csv.reader(texts[skipped:], delimiter=delimiter, skipinitialspace=True, strict=True)
    lines, start = [], skipped
    with _parsing:
        usual = csv.field_size_limit(2**31 - 1)  # it holds for the whole process
        try:
            for cells in reader:
                end = skipped + reader.line_num
                if any(cell.strip() for cell in cells):
                    lines.append(_Line(f"line {start + 1}", cells, "".join(texts[start:end])))
                start = end
        except csv.Error as error:
            raise InvalidInputError(f"{path}, line {start + 1}: {error}. Check its quotes.") from None
        finally:
            csv.field_size_limit(usual)
    return lines


def _read_tabbed(path: Path, texts: Sequence[str], skipped: int, width: int) -> list[_Line]:
    """Spreadsheets quote cells as in CSV. Databases quote nothing, and their quotation marks are text."""
    numbered = enumerate(texts[skipped:], skipped + 1)
    bare = [_Line(f"line {number}", text.rstrip("\n").split("\t"), text) for number, text in numbered if text.strip()]
    may_be_bare = all(len(line.cells) == width for line in bare) and not texts[skipped - 1].startswith('"')
    try:
        lines = _read_lines(path, texts, skipped, "\t" if width > 1 else _NO_DELIMITER)
    except InvalidInputError:
        if may_be_bare:
            return bare
        raise
    doubtful = next((line for line in lines if _swallows(line, width)), None)
    if doubtful is None or texts[skipped - 1].startswith('"'):
        return lines
    if may_be_bare and width > 1:
        return bare
    raise InvalidInputError(
        f"{path}, {doubtful.place}: a quotation mark opens a cell that holds what may be other rows or cells. "
        "Save the file as CSV."
    )


def _swallows(line: _Line, width: int) -> bool:
    """Whether quotes join what would be rows or cells without them."""
    parts = [part for part in line.text.split("\n") if part.strip()]
    has_tab = any("\t" in cell for cell in line.cells)
    if len(parts) == 1:
        return has_tab and len(line.cells) < width
    return width == 1 or (has_tab and "\t" in parts[0] and "\t" in parts[-1])


def _refuse_split_text(path: Path, lines: Sequence[_Line], header: _Line, columns: int, delimiter: str) -> None:
    """Text with an unquoted delimiter pushes the cells after it to the right, maybe into columns that were empty."""
    widths = {len(line.cells) for line in lines}
    usual = min((width for width in widths if width >= len(header.cells)), default=0)
    narrowest = min(widths, default=0)
    for line in lines:
        if any(cell.strip() for cell in line.cells[columns:]) or len(line.cells) > usual > 0:
            problem = "more cells than the header has"
        elif len(line.cells) > narrowest and _is_spaced(line, delimiter) and not _is_spaced(header, delimiter):
            problem = "more cells than other rows have, one of which may be the rest of a sentence"
        else:
            continue
        raise InvalidInputError(f"{path}, {line.place}: {problem}. Put quotes around text with {delimiter!r}.")


def _is_spaced(line: _Line, delimiter: str) -> bool:
    unquoted = re.sub(r'"[^"]*"', "", line.text)
    return bool(re.search(rf"{re.escape(delimiter)} \w", unquoted))


def _refuse_thousands(path: Path, records: Records, wanted: Wanted) -> None:
    """In a file that writes 4,75 for a decimal, 2,375 may be one too."""
    for place, record in records:
        for name, cell in record.items():
            if column_key(name) == wanted.answer and _THOUSANDS_OR_DECIMAL.fullmatch(cell.strip()):
                raise InvalidInputError(
                    f"{path}, {place}: the answer {cell!r} is ambiguous, since this file has decimal commas. "
                    "Write a decimal with a point, and thousands with no separator."
                )
