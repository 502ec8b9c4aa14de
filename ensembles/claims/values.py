"""Exact values, however they are written: numbers with their signs and units, dates, times, ids and addresses.

A value has `keys`, one for each way to read it, and `offers`, the keys that it answers to. "May 20, 2024" offers
"May 20" and "2024", and neither of them offers it.
"""

import functools
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Any, Literal, NamedTuple

from ensembles.claims.notation import MONTHS, SCALES, UNITS, amounts, in_digits

Kind = Literal["number", "date", "time", "id"]


def _any_of(names: Iterable[str]) -> str:
    return "|".join(map(re.escape, sorted(names, key=len, reverse=True)))


_END = r"(?![a-zà-ÿ\d_])"
_MONTH = rf"(?:{_any_of(MONTHS)}){_END}\.?"
_DAY = r"(?:[12]\d|3[01]|0?[1-9])(?:st|nd|rd|th|er|\.(?= ))?"
_HALF = r"[ap]\.?m\b\.?"
_VALUE = re.compile(
    rf"""(?P<address>https?://[^\s"'<>)\]]*[\w/]|(?<![a-z\d_.+-])[a-z\d_.+-]+@[a-z\d-]+(?:\.[a-z\d-]+)+
        |(?<![\w/.])(?:~|\.\.?)?(?:/[\w.-]*\w){{2,}}|\b[a-z]:(?:\\[\w.-]*\w)+)
    |(?<![a-z\d_])(?:(?=\d)(?:
        (?P<iso>\d{{4}}[-/年]\d\d?[-/月]\d\d?)(?![\d-])(?:t(?=\d))?
        |(?P<slashed>\d\d?(?P<mark>[/.-])\d\d?(?P=mark)\d{{4}}|\d\d?/\d\d?/\d\d)(?!\d)
        |(?P<day>{_DAY})\ (?:of\ |de\ )?(?P<month>{_MONTH})(?:,?\ (?:de\ )?(?P<year>\d{{4}})(?!\d))?
        |(?P<phone>\d{{3}}[-.]\d{{3}}[-.]\d{{4}})(?!\d))
      |(?=[a-z]+\.?\ \d)(?P<month2>{_MONTH})
        (?:\ (?P<day2>{_DAY})(?![\d:]))?(?:,?\ (?P<year2>\d{{4}})(?!\d))?(?<=[\dtdh.]))
    |(?<![a-su-z\d_:])(?P<hour>2[0-4]|[01]?\d)
        (?:(?::(?P<minute>[0-5]?\d)(?::\d\d)?(?!\d)|(?=\ ?{_HALF}|\ uhr|\ o'clock))
        |\.(?P<minute2>[0-5]\d)(?=\ ?{_HALF}|\ uhr))(?:\ ?(?P<half>{_HALF}))?
    |(?<![a-z\d_])(?P<sign>(?<![\w)%°.,/-])(?:-|minus\ ))?(?P<currency>[$€£¥]\ ?)?
        (?P<digits>\d{{1,3}}(?:[\ '](?:\d{{3}})(?!\d))+(?:[.,]\d+)?|\d+(?:[.,]\d+)*(?:e-?\d\d?)?|(?<![\w.])\.\d+)
        (?:\ ?(?P<scale>{_any_of(SCALES)}){_END}\.??)?
        (?:(?:\ degrees?\ |[\ -])?(?P<unit>{_any_of(UNITS)})|st|nd|rd|th|s|x)?{_END}
    |(?<![a-z\d_])(?P<id>[a-z_]*\d[a-z\d_]*(?:-[a-z]*\d[a-z\d]*|\.\d+)*|[a-z]+(?:-[a-z]*\d[a-z\d]*)+)""",
    re.VERBOSE | re.IGNORECASE,
)
_HEDGE = re.compile(
    r"(?:about|around|roughly|approx\w*\.?|nearly|almost|over|under|than|some|~|etwa|rund|fast|über|ca\.) ?$", re.I
)
# Few words hold a value, and the long pattern is slow, so it is only tried around those that may.
_STRETCH = re.compile(r"(?<!\S)(?:[^\s\d@/\\]++ )?[^\s\d@/\\]*+[\d@/\\]\S*+(?: [^\s\d@/\\]*+[\d@/\\]\S*+)*+")


class Value(NamedTuple):
    kind: Kind
    text: str
    keys: tuple[str, ...]
    offers: tuple[str, ...]
    amount: float | None = None
    unit: str | None = None
    """What the unit measures, such as "mass"."""
    slack: float = 0.0
    """How far off a rounded number may be, as in "about 12,000" or "1.2 million"."""


@dataclass(frozen=True)
class Match:
    """What the evidence says of a value. For a near miss, `instead` is the value that it has."""

    status: Literal["found", "near", "absent"]
    instead: str | None = None


@functools.lru_cache(maxsize=4096)
def values_in(text: str, language: str = "en", *, ones: bool = False) -> tuple[Value, ...]:
    """In their order. A lone "one" or "first" is more often a pronoun, and counts only with `ones`."""
    text = in_digits(text, language, ones=ones)
    found, end = [], 0
    for stretch in _STRETCH.finditer(text):
        for match in _VALUE.finditer(text, max(stretch.start(), end), stretch.end() + 40):
            if match.start() >= stretch.end():
                break
            found.append(_read(match, language))
            end = match.end()
    return tuple(found)


class Values:
    """The values of some evidence. Each text is read once, so a conversation costs only its new turns."""

    def __init__(self, texts: Iterable[str], language: str = "en") -> None:
        self.language = language
        self.values = [value for text in texts for value in values_in(text, language, ones=True)]
        self._offered = {key: value for value in reversed(self.values) for key in value.offers}

    def get(self, value: Value) -> Value | None:
        """The evidence's own writing of it."""
        if same := next((self._offered[key] for key in value.keys if key in self._offered), None):
            return same
        if value.slack and value.amount is not None:
            return next(
                (one for one in self.rivals(value) if abs((one.amount or 0) - value.amount) <= value.slack), None
            )
        return None

    def rivals(self, value: Value) -> Iterator[Value]:
        """Those that could stand in its place."""
        for other in self.values:
            if other.kind == value.kind and (other.unit == value.unit or not other.unit or not value.unit):
                yield other

    def match(self, value: Value) -> Match:
        if self.get(value):
            return Match("found")
        rivals = {_spelling(other): other.text for other in self.values if other.kind == value.kind}
        close = get_close_matches(_spelling(value), rivals, 1, 0.66 if value.kind == "number" else 0.8)
        return Match("near", rivals[close[0]]) if close else Match("absent")

    def look_up(self, given: Any) -> Match | None:
        """The worst match among the values in a number or a text, such as an argument. None if it holds none."""
        is_number = isinstance(given, int | float) and not isinstance(given, bool)
        matches = map(self.match, values_in(str(given), "en" if is_number else self.language))
        return max(matches, key=lambda match: ("found", "absent", "near").index(match.status), default=None)


def _spelling(value: Value) -> str:
    return value.keys[0].partition(" ")[2] if value.amount is None else f"{value.amount:.12g}"


def _read(match: re.Match[str], language: str) -> Value:
    text = match[0]
    if match["digits"]:
        return _number(match, language)
    if match["hour"]:
        return _time(
            text, int(match["hour"]), int(match["minute"] or match["minute2"] or 0), match["half"], match["hour"]
        )
    if match["iso"] or match["slashed"]:
        a, b, c = map(int, re.findall(r"\d+", text))
        year = c + 2000 * (c < 100)
        return _date(text.rstrip("Tt"), [(a, b, c)] if match["iso"] else [(year, b, a), (year, a, b)])
    if month := match["month"] or match["month2"]:
        day = re.sub(r"\D", "", match["day"] or match["day2"] or "0")
        return _date(
            text, [(int(match["year"] or match["year2"] or 0), MONTHS.get(month.lower().rstrip("."), 0), int(day))]
        )
    if match["address"]:
        key = "id " + re.sub(r"^https?://(?:www\.)?|/$", "", text.lower())
        return Value("id", text, (key,), (key,))
    plain = re.sub(r"[-.]" if match["phone"] else r"-|^v(?=\d+\.)", "", text.lower())
    parts = [f"number {part.lstrip('0')}" for part in re.findall(r"\d+", text)] if "-" in text else []
    return Value("id", text, (f"id {plain}", f"number {plain}"), (f"id {plain}", f"number {plain}", *parts))


def _number(match: re.Match[str], language: str) -> Value:
    digits, scale = match["digits"], SCALES.get((match["scale"] or "").lower(), 1)
    readings = [amount * scale * (-1 if match["sign"] else 1) for amount in amounts(digits, language)]
    if not readings:  # a version or a network address
        return Value("id", match[0], (f"id {digits}",), (f"id {digits}",))
    unit, size = UNITS.get((match["currency"] or match["unit"] or "").strip().lower(), (None, 1))
    plain = [f"{amount:.15g}" if len(digits) < 16 else digits for amount in readings]
    numbers, bare = [f"number {one}" for one in plain], [f"bare {one}" for one in plain]
    measured = [f"{unit} {amount * size:.9g}" for amount in readings] if unit else []
    keys, offers = ([*measured, *bare], [*measured, *numbers]) if unit else (numbers, [*numbers, *bare])
    if unit == "share":
        keys.append(f"bare {readings[0] * size:.15g}")
        offers.append(f"number {readings[0] * size:.15g}")
    slack = 0.0
    if re.fullmatch(r"\d{3}0s", match[0]):  # a decade
        readings, slack = [readings[0] + 4.5], 4.5
    elif _HEDGE.search(match.string, max(match.start() - 15, 0), match.start()):
        slack = abs(readings[0]) * (0.06 if digits.endswith("0") or scale > 1 else 0.0)
    elif scale > 1:
        slack = scale / 2 / 10 ** len(re.split("[.,]", f"{digits}.")[1])
    return Value("number", match[0], tuple(keys), tuple(offers), readings[0], unit, slack)


def _time(text: str, hour: int, minute: int, half: str | None, written: str) -> Value:
    if half:
        hours = [hour % 12 + 12 * (half[0] in "pP")]
    else:  # "5:30" may be in the evening, and "05:30" may not
        hours = [hour % 24, *([(hour + 12) % 24] if 0 < hour <= 12 and written[0] != "0" else [])]
    keys = [f"time {one:02}:{minute:02}" for one in hours]
    return Value("time", text, tuple(keys), (*keys, *(f"number {one}" for one in (hour, *hours))))


def _date(text: str, readings: list[tuple[int, int, int]]) -> Value:
    """Each reading is a year, a month and a day, with 0 for what is left out."""
    keys, offers = [], []
    for year, month, day in [one for one in readings if one[1] <= 12] or readings:
        whole, yearless = f"date {year:04}-{month:02}-{day:02}", f"yearless {month}-{day}"
        keys += [whole, yearless]
        offers += [whole, f"date 0000-{month:02}-{day:02}", f"date {year:04}-{month:02}-00", f"number {day}"]
        offers += [f"number {year}", f"bare {year}"] if year else [yearless]
    return Value("date", text, tuple(keys), tuple(offers))
