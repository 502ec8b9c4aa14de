"""Lark terminals for JSON strings. They constrain the characters meant, however those are escaped."""

import json
import sys
from array import array
from collections.abc import Collection, Iterator
from functools import cache, lru_cache

import regex

from ensembles.chat.schemas.effort import seconds_left
from ensembles.chat.schemas.patterns import tokens

Ranges = list[tuple[int, int]]

QUOTE = '"\\""'
_SHORT = {'"': '"', "\\": r"\\", "/": r"\/", "\b": "b", "\f": "f", "\n": "n", "\r": "r", "\t": "t"}
_UNESCAPED = [(0x20, 0x21), (0x23, 0x5B), (0x5D, 0xD7FF), (0xE000, sys.maxunicode)]
_MAX_RANGES = 24
_MAX_GROUP_DEPTH = 20
_MAX_SPELT_OUT = 20_000


def one_of(texts: Collection[str]) -> str:
    if sum(map(len, texts)) > _MAX_SPELT_OUT:
        spellings = (json.dumps(text, ensure_ascii=escaped) for text in texts for escaped in (False, True))
        return " | ".join(json.dumps(spelling, ensure_ascii=False) for spelling in dict.fromkeys(spellings))
    return '/"(' + "|".join("".join(map(_character, text)) for text in texts) + ')"/'


def of_length(least: int, most: int | None) -> str:
    return f"{QUOTE} JSON_CHARACTER{{{least},{'' if most is None else most}}} {QUOTE}"


@lru_cache(maxsize=1024)
def matching(pattern: str) -> str | None:
    """To be intersected with some string. None for what no automaton can do, such as looking around.

    A bare quote occurs only at the two ends of a JSON string, so it stands for both anchors.
    """
    pieces, depth, before = [], 0, "open"
    anchors: dict[str, set[bool]] = {"^": set(), "$": set()}
    for kind, text in tokens(pattern):
        depth += (kind == "open") - (text == ")")
        if kind == "other" or kind == before == "repeat" or depth > _MAX_GROUP_DEPTH:
            return None
        if text in anchors:
            anchors[text].add(depth > 0)
            text = '"'
        elif kind == "atom":
            text = _atom(text)
        elif kind == "repeat":
            text = text[0] + text[1:].removesuffix("?")
        pieces.append("(" if kind == "open" else text)
        before = kind
    if any(len(places) > 1 for places in anchors.values()):
        return None  # Two anchors might have to share one quote.
    return f"(({QUOTE} JSON_CHARACTER*)? /({''.join(pieces)})/ (JSON_CHARACTER* {QUOTE})?)"


@lru_cache(maxsize=4096)
def _character(character: str) -> str:
    return _spell([(ord(character), ord(character))])


@lru_cache(maxsize=1024)
def _atom(atom: str) -> str:
    """The engine that checks the finished value is asked which characters this is, so the two agree."""
    if len(atom) == 1 and atom != ".":
        return _character(atom)
    seconds_left()
    flags = 0 if regex.search(r"\\[wWsSpP]", atom) else regex.ASCII
    ranges = [(run.start(), run.end() - 1) for run in regex.finditer(f"(?:{atom})+", _all_characters(), flags)]
    if len(ranges) > _MAX_RANGES:
        # A class such as \w has hundreds, and the check knows the later ones.
        ranges[_MAX_RANGES:] = [(ranges[_MAX_RANGES][0], ranges[-1][1])]
    return _spell(ranges)


@cache
def _all_characters() -> str:
    return array("I", range(sys.maxunicode + 1)).tobytes().decode(f"utf-32-{sys.byteorder[0]}e", "surrogatepass")


def _spell(ranges: Ranges) -> str:
    """A regular expression for each way in which JSON writes one of these characters."""
    plain = "".join(f"\\x{{{low:x}}}-\\x{{{high:x}}}" for low, high in _within(ranges, _UNESCAPED))
    ways = [f"[{plain}]"] if plain else []
    ways += [rf"\\{short}" for meant, short in _SHORT.items() if any(a <= ord(meant) <= b for a, b in ranges)]
    ways += [_escapes(low, high) for low, high in _within(ranges, [(0, 0xD7FF), (0xE000, 0xFFFF)])]
    for low, high in _within(ranges, [(0x10000, sys.maxunicode)]):
        for (first, last), (start, end) in _split(low - 0x10000, high - 0x10000, 0x400):
            ways.append(_escapes(0xD800 + first, 0xD800 + last) + _escapes(0xDC00 + start, 0xDC00 + end))
    return f"({'|'.join(ways)})" if ways else r"[^\s\S]"


def _within(ranges: Ranges, limits: Ranges) -> Ranges:
    return [(max(a, c), min(b, d)) for a, b in ranges for c, d in limits if max(a, c) <= min(b, d)]


def _escapes(low: int, high: int) -> str:
    return rf"\\u{_hexadecimal(low, high, 4)}"


def _hexadecimal(low: int, high: int, width: int) -> str:
    if not width:
        return ""
    ways = []
    for (first, last), rest in _split(low, high, 16 ** (width - 1)):
        digits = "".join(f"{digit:x}{digit:X}" if digit > 9 else str(digit) for digit in range(first, last + 1))
        ways.append((f"[{digits}]" if digits[1:] else digits) + _hexadecimal(*rest, width - 1))
    return f"({'|'.join(ways)})" if ways[1:] else ways[0]


def _split(low: int, high: int, base: int) -> Iterator[Ranges]:
    """The numbers from `low` to `high`, as ranges of a leading digit, each with the range of what may follow it."""
    (first, start), (last, end) = divmod(low, base), divmod(high, base)
    if first == last:
        yield [(first, last), (start, end)]
        return
    if start:
        yield [(first, first), (start, base - 1)]
        first += 1
    if end < base - 1:
        yield [(last, last), (0, end)]
        last -= 1
    if first <= last:
        yield [(first, last), (0, base - 1)]


CHARACTER = f"JSON_CHARACTER: /{_spell([(0, sys.maxunicode)])}/"
