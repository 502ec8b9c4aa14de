"""Whether two replies give the same answer. It errs towards no, since a false agreement is served as sure."""

import re
from collections.abc import Hashable
from fractions import Fraction
from typing import Any

from ensembles.claims.finals import Final, bare, final_of, letter_of, whole
from ensembles.claims.notation import SCALES, UNITS, in_digits
from ensembles.claims.wording import overlap, same_words

LONGEST_VALUE = 400  # characters

_QUANTITY = re.compile(
    r"(?:(?P<name>[A-Za-z]\w?) ?= ?)?(?P<sign>[-+]?)(?P<currency>[$€£¥]?) ?"
    r"(?P<number>-?(?!0\d)(?:\d{1,3}(?:,\d{3})+|\d{1,99}|(?=\.\d))(?:\.\d{1,99})?)(?:/(?P<over>[1-9]\d{0,99}))?"
    r"(?: (?P<scale>thousand|million|billion|trillion)\b)?"
    r"(?P<unit> ?%| ?[^\W\d_]{2}\D*(?:\^\d)?| [^\W\d_]\D*(?:\^\d)?)?"
)
_NO_UNIT = re.compile(r"\b(?:or|and|not|if|but|unless|more|less|least|most|than|pi|sqrt|squared|cubed)\b|[π\\?]")
_CODE = re.compile(r"```|\b(?:def|assert) \w+\(|\bprint\(")
_VALUE = re.compile(r"-?[\d.]+|True|False|None")
_SPELLINGS = {r"\pi": "π", "pi": "π", r"\sqrt": "√", "sqrt": "√", r"\cdot": "*", r"\times": "*", "\u00d7": "*"}


def same_answer(first: Any, second: Any, question: str = "") -> bool:
    """For two texts or JSON values: by their final answers where they mark any, and otherwise by their words."""
    if first == second and type(first) is type(second):
        return True
    one, other = final_of(first, question), final_of(second, question)
    return same_finals(one or whole(first), other or whole(second), question)


def closeness(first: Any, second: Any, question: str = "") -> float:
    """From 0 to 1, how much two answers that are not the same have in common: their fields, or their new words."""
    finals = final_of(first, question), final_of(second, question)
    one, other = (final.value if final else reply for final, reply in zip(finals, (first, second), strict=True))
    if isinstance(one, dict) and isinstance(other, dict) and (names := one.keys() | other.keys()):
        return sum(same_answer(one.get(name), other.get(name), question) for name in names) / len(names)
    is_prose = isinstance(one, str) and isinstance(other, str) and not all(finals)
    return overlap(one, other, question) if is_prose else 0.0


def same_finals(one: Final, other: Final, question: str) -> bool:
    if isinstance(one.value, dict) and isinstance(other.value, dict) and not (one.is_exact or other.is_exact):
        names = one.value.keys() | other.value.keys()
        return all(same_answer(one.value.get(name), other.value.get(name), question) for name in names)
    first, second = (bare(text) if len(text) <= LONGEST_VALUE else text for text in (_spelt(one), _spelt(other)))
    letter, rival = letter_of(first), letter_of(second)
    if letter and rival and re.search(rf"(?<![\w.]){letter}[.):]\s", question, re.I):
        return letter == rival
    if _CODE.search(question) or any(isinstance(final.value, list | dict | tuple | set) for final in (one, other)):
        return _same_literals(one, other)
    if letter and rival and min(len(first), len(second)) <= len("(A)"):  # and so not "A. Lincoln"
        return letter == rival
    amounts = _QUANTITY.fullmatch(_formula(first)), _QUANTITY.fullmatch(_formula(second))
    if amounts[0] and amounts[1] and not _NO_UNIT.search(f"{amounts[0]['unit']} {amounts[1]['unit']}"):
        # Version 3.10 is not 3.1, and a German 1.000 is not 1.
        is_spelt = re.search(r"(?i)version|release", question) or re.search(r"[1-9]\.\d\d0\b", f"{first} {second}")
        is_alike = not is_spelt or amounts[0]["number"] == amounts[1]["number"]
        return is_alike and _same_amounts(amounts[0], amounts[1], question)
    if re.search(r"[\\^√π=+]|\d/", first + second) and _squeezed(first) == _squeezed(second):
        return True
    return same_words(first, second, question)


def _spelt(final: Final) -> str:
    return final.value if isinstance(final.value, str) else repr(final.value)


def _same_literals(one: Final, other: Final) -> bool:
    """Models leave the quotes off a string, but '2' is not 2. A dict has no order, but True is not 1."""
    first, second = _spelt(one), _spelt(other)
    if one.is_exact != other.is_exact and _VALUE.fullmatch(first):
        return False
    return first == second or (one.value == other.value and sorted(first) == sorted(second))


def _same_amounts(one: re.Match[str], other: re.Match[str], question: str) -> bool:
    """A number with no unit is in the question's, so it equals only one whose unit the question names."""
    if _size(one) != _size(other) or (one["name"] and other["name"] and one["name"] != other["name"]):
        return False
    fewer, more = sorted((_units(f"{amount['currency']} {amount['unit'] or ''}") for amount in (one, other)), key=len)
    asked = _units(question)
    if not fewer and more:
        return more[0] in asked or (more == [UNITS["$"]] and not set(_units("cent € £ ¥")) & set(asked))
    idle = {"a", "in", "total", "old", *(word for word in asked if isinstance(word, str) and len(word) > 3)}
    return more[: len(fewer)] == fewer and set(more[len(fewer) :]) <= idle


def _size(amount: re.Match[str]) -> Fraction:
    size = Fraction(amount["number"].replace(",", "")) / int(amount["over"] or 1) * SCALES.get(amount["scale"], 1)
    return -size if amount["sign"] == "-" else size


def _units(text: str) -> list[Hashable]:
    """A unit by its size, or another word in the singular. A symbol keeps its case, since mW is not MW."""
    found = re.findall(r"[$€£¥%]|[^\W\d_]+(?:\^\d)?", text.replace("/", " per ").replace("percentage", "%"))
    words = (word.lower() if len(word) > 3 or word in ("USD", "EUR") else word for word in found)
    return list(dict.fromkeys(UNITS.get(word, word.removesuffix("s") if len(word) > 3 else word) for word in words))


def _formula(text: str) -> str:
    text = in_digits(text, "en", ones=True) if len(text) < 40 and text[:1].isalpha() else text
    return re.sub(r"(?<![\d ])\\frac\{(-?\w+)\}\{(\w+)\}", r"\1/\2", text.replace("= ", "="))


def _squeezed(text: str) -> str:
    """One spelling of a formula, whether it came in LaTeX or in plain text."""
    text = re.sub("|".join(map(re.escape, _SPELLINGS)), lambda match: _SPELLINGS[match[0]], _formula(text))
    text = re.sub(r"(?<=[√^])[({](\w+)[)}]", r"\1 ", text)
    return re.sub(r"\*(?=\s*[√π])|(?<!\d)\s+|\s+(?!\d)", "", text)
