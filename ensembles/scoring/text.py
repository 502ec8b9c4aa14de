"""Reading the answer out of a reply: a number, a choice or words, whichever the expected answer is."""

import re
import unicodedata
from collections.abc import Callable
from decimal import Decimal
from fractions import Fraction

Answer = Fraction | str | None

# A minus is a sign unless it follows a digit or a word, as in 5-3.
_NUMBER = re.compile(
    r"(?P<sign>(?<![\w)])-)?[$€£]?(?P<digits>\d{1,3}(?:,\d{3})+(?!\d)(?:\.\d+)?|\d+(?:\.\d+)?|(?<![\w.])\.\d+)"
    r"(?:[eE](?P<power>[+-]?\d{1,2})\b)?(?:/(?P<over>[1-9]\d*))?"
)
_STATED = re.compile(r"(?:answer is|answer\s*[:=-](?!\d)|####|\\boxed)[\s:*]*", re.I)
_CHOICE = re.compile(r"[\s*{]*(?:\(([A-Za-z])\)|([A-Za-z])\s*(?:[).:,*}\n]|$))")


def _plain(text: str) -> str:
    text = re.sub(r"\\[dt]?frac\{(-?\d+)\}\{(\d+)\}", r"\1/\2", unicodedata.normalize("NFKC", text))
    return re.sub("[\u2212\u2013]", "-", re.sub(r"\\boxed\{([^{}]*)\}", r"\\boxed \1\n", text)).strip()


def _value(match: re.Match[str]) -> Fraction:
    digits = Decimal(f"{match['sign'] or ''}{match['digits'].replace(',', '')}e{match['power'] or 0}")
    return Fraction(digits) / Fraction(Decimal(match["over"] or 1))


def as_number(text: str) -> Fraction | None:
    """The value of `text` if it is a number and nothing else."""
    match = _NUMBER.fullmatch(_plain(text).removeprefix("+").rstrip("%$€£. "))
    return _value(match) if match else None


def read_number(text: str) -> Answer:
    """The first number after "the answer is", or else the last one."""
    for statement in reversed(_STATED.split(_plain(text))[1:]):
        clause = re.split(r"[,.;]\s|\n|\b(?:since|because|as)\b", statement)[0]
        if stated := _NUMBER.match(clause.rpartition("=")[2].lstrip(" ({")):
            return _value(stated)
    numbers = list(_NUMBER.finditer(_plain(text)))
    return _value(numbers[-1]) if numbers else None


def read_choice(text: str) -> Answer:
    *before, last = _STATED.split(_plain(text))
    if match := _CHOICE.match(last) or (before and re.match(r"(?:[Oo]ption |[Cc]hoice )?()([A-Z])\b", last)):
        return str(match[1] or match[2]).upper()
    named = re.findall(r"(?:\(|\b[Oo]ption |\b[Cc]hoice |\bis )([A-Z])(?:\)|[.,]|$| is\b)", last)
    return str(named[-1]) if named else None


def read_words(text: str) -> Answer:
    """Case, spacing, commas between words, quotes and a final stop aside, every character counts."""
    stated = _STATED.split(_plain(text))[-1]
    return " ".join(stated.replace(", ", " ").casefold().split()).rstrip(".!").strip("\"'*`").rstrip(".!") or None


def reader_for(expected: str) -> Callable[[str], Answer]:
    if as_number(expected) is not None:
        return read_number
    return read_choice if re.fullmatch(r"\(?[A-Za-z]\)?", expected.strip()) else read_words


def is_correct(text: str, expected: str) -> bool:
    read = reader_for(expected)
    return (answer := read(text)) is not None and answer == read(expected)
