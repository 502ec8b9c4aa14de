"""One value of a row: its text, which is the user's own, and the JSON value that it stands for."""

import json
import re
from decimal import Decimal
from typing import Any

from pydantic_core import to_jsonable_python

from ensembles.errors import InvalidInputError
from ensembles.rows import logs
from ensembles.scoring.text import as_number
from ensembles.scoring.values import as_text

_DECIMAL_COMMA = re.compile(r"-?(0,\d+|\d{1,3}(\.\d{3})+,\d+|\d+,(\d{1,2}|\d{4,})|\d{4,},\d+)")
_GROUPED_DIGITS = re.compile(r"-?\d{1,3}([\u00a0\u202f]\d{3})+([.,]\d+)?")
_SPREADSHEET_ERROR = re.compile(r"#(N/A|[A-Z/0]+[!?])")
# Other brackets are text, as in [0, 1].
_SPELLS_JSON = re.compile(r"""\[?\s*\{\s*(["'\u201c].*:|\}$)|\[\s*(".*"\s*)?\]$""")


def is_empty(value: Any) -> bool:
    if isinstance(value, str):
        return not value.strip()
    if isinstance(value, float | Decimal):
        return value != value
    return value is None or type(value).__name__ in ("NAType", "NaTType")  # pandas' own


def plain(value: Any) -> Any:
    """A copy in JSON's own types. An enum, a pydantic object or a dataclass is its JSON value."""
    try:
        return json.loads(json.dumps(value, default=_json_value, allow_nan=False))
    except (TypeError, ValueError, RecursionError) as error:
        raise InvalidInputError(f"{value!r:.60} cannot be written as JSON: {error}.") from None


def _json_value(value: Any) -> Any:
    if isinstance(value, Decimal):
        return float(value)
    if isinstance(value, set | frozenset):
        return sorted(map(plain, value), key=as_text)
    return to_jsonable_python(
        value, by_alias=True, fallback=lambda other: other.tolist() if hasattr(other, "tolist") else str(other)
    )


def text_of(column: str, value: Any) -> str:
    if is_empty(value):
        return ""
    if isinstance(value, Decimal):
        return f"{value:f}"
    if type(value) not in (str, float):
        value = plain(value)
    if isinstance(value, list | dict):
        return as_text(value)
    text = str(value).strip()
    if _SPREADSHEET_ERROR.fullmatch(text):
        raise InvalidInputError(f"the {column} must be text or a number, and is {value!r:.60}.")
    # A no-break space groups a number's digits, or else stands for a space. Plain spaces between numbers make a list.
    return re.sub("[\u00a0\u202f]", "" if _GROUPED_DIGITS.fullmatch(text) else " ", text)


def answer_of(column: str, value: Any) -> tuple[Any, str]:
    """The answer, and the text that an exemplar shows for it."""
    text = text_of(column, value)
    if not isinstance(value, float | Decimal):
        value = plain(value)
    if isinstance(value, float):  # it has no spelling of its own, and pandas makes one of every whole number
        text = text.removesuffix(".0")
    if isinstance(value, str) and _SPELLS_JSON.match(text):
        value = _parsed(text)
    if not isinstance(value, list | dict):
        label = _label(text)
        return label, label
    answer = logs.answer_in(value)
    return answer, text if answer is value else as_text(answer)


def _parsed(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InvalidInputError(f"the answer looks like an object or a list, but is not valid JSON: {error}.") from None


def _label(text: str) -> str:
    if _DECIMAL_COMMA.fullmatch(text):
        raise InvalidInputError(
            f"the answer {text!r} is ambiguous. Write a decimal with a point, or a list with spaces."
        )
    if text.startswith("'") and as_number(text[1:]) is not None:  # how spreadsheets mark a number as text
        return text[1:]
    return text
