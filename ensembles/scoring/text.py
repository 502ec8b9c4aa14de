"""Reading the answer out of a reply: a number, a choice, a formula or words, whichever the expected answer is."""

import re
from collections.abc import Callable
from decimal import Decimal
from fractions import Fraction

from ensembles.scoring import algebra, latex
from ensembles.scoring.latex import STATED

Reading = Fraction | str | None

# A minus is a sign unless it follows a digit or a word, as in 5-3. A power, as in cm^2, is no number of its own.
_NUMBER = re.compile(
    r"(?<![\^\d])(?P<sign>(?<![\w)])-)?[$€£]?(?:(?P<whole>\d{1,9}) (?=\d{1,9}/[1-9]))?"
    r"(?P<digits>\d{1,3}(?:,\d{3})+(?!\d)(?:\.\d+)?|\d+(?:\.\d+)?|(?<![\w.])\.\d+)"
    r"(?:[eE](?P<power>[+-]?\d{1,2})\b)?(?:/(?P<over>[1-9]\d*))?"
)
_CHOICE = re.compile(r"[\s*{]*(?:\(([A-Za-z])\)|([A-Za-z])\s*(?:[).:,*}\n]|$))")
_OPENING_CHOICE = re.compile(r"(?:[Oo]ption |[Cc]hoice )?()(?![AI](?:'| (?!because|since|as |is )[a-z]))([A-Z])\b")
_HEDGE = re.compile(r"[\s*(]*[A-Z][)*]*(?:,? (?:or|and) |, |/)[(*]*[A-Z](?:[)*.,]|$)")


def _arithmetic(text: str) -> str:
    text = re.sub(r"(?<=\d) ?(?=\\frac\{\d+\}\{\d+\})", " ", latex.plain(text))
    return re.sub(r"\\frac\{(-?\d+)\}\{(\d+)\}", r"\1/\2", text)


def _value(match: re.Match[str]) -> Fraction:
    digits = Decimal(f"{match['digits'].replace(',', '')}e{match['power'] or 0}")
    size = int(match["whole"] or 0) + Fraction(digits) / Fraction(Decimal(match["over"] or 1))
    return -size if match["sign"] else size


def as_number(text: str) -> Fraction | None:
    """The value of `text` if it is a number and nothing else."""
    match = _NUMBER.fullmatch(_arithmetic(latex.formula(text)).removeprefix("+").rstrip("%$€£. "))
    return _value(match) if match else None


def _marked_number(marked: str) -> Fraction | None:
    """The number in `x = 5` or `12 apples`, but none in `4t`, `5\\pi` or `x = 1, y = 2`."""
    formula = latex.formula(marked)
    if re.search("[,;]", formula.partition("=")[2].rpartition("=")[0]):
        return None
    return as_number(re.sub(r"(?<![\w\\])(?!pi\b)[A-Za-z]{2,}\b(?:\^\d)?:?", "", formula.rpartition("=")[2]))


def read_number(text: str) -> Reading:
    """The number in the last box, or the first one after "the answer is", or else the last one."""
    if (marked := latex.marked(text)) and (re.search(r"\d", marked) or latex.boxed(text)):
        return _marked_number(marked)
    text = _arithmetic(text)
    for statement in reversed(STATED.split(text)[1:]):
        clause = re.split(r"[,.;]\s|\n|\b(?:since|because|as)\b", statement)[0]
        if stated := _NUMBER.match(clause.rpartition("=")[2].lstrip(" ({")):
            return _value(stated)
    numbers = list(_NUMBER.finditer(text))
    return _value(numbers[-1]) if numbers else None


def _stated(text: str) -> tuple[str, bool]:
    """What the reply gives as its answer, and whether it says that it is one. Otherwise the whole reply."""
    if marked := latex.marked(text):
        return latex.plain(marked), True
    *before, last = STATED.split(latex.plain(text))
    return last, bool(before)


def read_choice(text: str) -> Reading:
    """None if the reply offers two."""
    last, is_stated = _stated(text)
    last = re.sub(r"(?:\\\(|\$) ?\(?([A-Z])\)? ?(?:\\\)|\$)", r"(\1)", last)
    if _HEDGE.match(last):
        return None
    if match := _CHOICE.match(last) or (is_stated and _OPENING_CHOICE.match(last)):
        return str(match[1] or match[2]).upper()
    named = list(re.finditer(r"(?:\(|\b[Oo]ption |\b[Cc]hoice |\bis )([A-Z])(?:\)|[.,]|$| is\b)", last))
    hedged = named and re.search(r"\b[A-Z]\)? or $", last[: named[-1].start()])
    return named[-1][1] if named and not hedged else None


def read_words(text: str) -> Reading:
    """Case, spacing, commas between words, quotes and a final stop aside, every character counts."""
    stated, _ = _stated(text)
    return " ".join(stated.replace(", ", " ").casefold().split()).rstrip(".!").strip("\"'*`").rstrip(".!") or None


def _formula(text: str) -> str:
    *before, last = STATED.split(text)
    unmarked = last.partition("\n")[0].partition(". ")[0] if before else latex.last_span(text) or text
    return latex.formula(latex.marked(text) or unmarked)


def read_math(text: str) -> Reading:
    """A number, or else a formula without its spaces."""
    formula = _formula(text)
    number = _marked_number(formula)
    return "".join(formula.split()) or None if number is None else number


def _same_math(text: str, expected: str) -> bool:
    answer, wanted = _formula(text), _formula(expected)
    if as_number(wanted) is not None and not latex.marked(text):
        return read_number(text) == as_number(wanted)
    if read_math(answer) == read_math(wanted) and "=" not in wanted:
        return bool(answer)
    found, number = _marked_number(answer), as_number(wanted)
    if found is not None and number is not None:
        return found / (100 if "%" in answer else 1) == number / (100 if "%" in wanted else 1)
    return bool(answer) and ("".join(answer.split()) == "".join(wanted.split()) or algebra.equal(answer, wanted))


def reader_for(expected: str) -> Callable[[str], Reading]:
    if as_number(expected) is not None:
        return read_number
    bare = latex.formula(expected)
    if re.fullmatch(r"\(?[A-Za-z]\)?", bare):
        return read_choice
    return read_math if re.search(r"\\[a-z{]|\^", bare) and not _has_words(bare) else read_words


def _has_words(formula: str) -> bool:
    """Words must not be taken for products of letters, which are equal in any order."""
    letters = re.sub(r"\\(?:begin|end)\{\w+\}|\\[A-Za-z]+", "", formula)
    return bool(re.search(r"[^\W\d_]{4}", letters) or re.fullmatch(r"[A-Za-z ,]*", formula))


def is_correct(text: str, expected: str, *, is_math: bool = False) -> bool:
    read = reader_for(expected)
    if (answer := read(text)) is not None and answer == read(expected):
        return True
    marked = latex.marked(text)
    if marked and read is read_words and str(answer).replace(" ", "") == str(read(expected)).replace(" ", ""):
        return True  # spaces mean nothing in LaTeX
    # Only where something says that this is mathematics: as formulas, the dates 2024-01-05 and 2024-02-04 are equal.
    is_math = is_math or read is read_math or bool(marked)
    return is_math and not _has_words(latex.formula(expected)) and _same_math(text, expected)
