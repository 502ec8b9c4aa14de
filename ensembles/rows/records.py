"""The records in JSON and JSON Lines, as people save them."""

import json
import re
from collections.abc import Sequence
from decimal import Decimal
from functools import lru_cache
from pathlib import Path
from typing import Any

from ensembles.errors import InvalidInputError

Records = list[tuple[str, dict[str, Any]]]
"""Each record with its place in the file, such as "line 3"."""


def json_records(
    path: Path, text: str, columns: Sequence[str] = ("answer",), text_column: str | None = None
) -> Records:
    """Each object with its place. The file holds a list, an object around one list, or an object on each line.

    A lone object that has one of `columns` is a row, whatever lists it holds. With a `text_column`, a bare string is a
    row with only that column.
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
    if len(values) == 1 and not (isinstance(values[0][1], dict) and set(columns) & set(map(column_key, values[0][1]))):
        only = values[0][1]
        lists = [v for v in (only.values() if isinstance(only, dict) else [only]) if isinstance(v, list) and v]
        if len(lists) == 1 and (lists[0] is only or isinstance(lists[0][0], (dict, str) if text_column else dict)):
            values = [(f"row {number}", value) for number, value in enumerate(lists[0], 1)]
    if text_column:
        values = [(place, {text_column: value} if isinstance(value, str) else value) for place, value in values]
    for place, value in values:
        if not isinstance(value, dict):
            raise InvalidInputError(f"{path}, {place}: expected an object with named fields, and found {value!r:.60}.")
    return values


@lru_cache(maxsize=4096)
def column_key(name: str) -> str:
    return " ".join(name.replace("_", " ").split()).casefold()
