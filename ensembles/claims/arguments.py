"""Whether an argument's value was given in a conversation, can be worked out from it, or is a slip."""

import functools
import itertools
import json
import math
import re
from collections.abc import Sequence
from difflib import get_close_matches
from typing import Any, NamedTuple

from ensembles.claims.claim import ClaimVerdict
from ensembles.claims.values import Value, Values, values_in
from ensembles.text.language import language_of, stems
from ensembles.text.leaves import leaves
from ensembles.text.words import tokens

WORKED_OUT, MADE_UP, SLIP = 0.8, 0.4, 0.2
"""The support of a value that may rightly be worked out, of one that is like nothing given, and of a near miss."""
LONGEST_PHRASE = 8  # words. A longer text is the model's own wording, and only the ids in it are checked.
LONGEST_ID = 300  # characters
RECENT_NUMBERS = 30  # of which a sum may be made. With more, any number is the sum of some two.

_PROSE = re.compile(
    r"\b(?:q|query|search|keywords?|text|message|summary|body|content|title|description|thought|reason|comment|notes?"
    r"|subject|question|prompt|answer|expression|code snippet|command|sql|pattern)$"
)
_ID = re.compile(r"\b(?:id|sha|iban|sku|key|token|reference|account|phone|username)s?$")
_PATH = re.compile(r"\b(?:path|file|filename|folder|dir|directory|url)s?$")
_STREET = re.compile(r"\b(?:address|street)(?: line)? ?\d?$")
_SHORTENED = {"st", "str", "rd", "ave", "blvd", "dr", "ln", "apt", "ste", "n", "s", "e", "w"}
_MONEY = re.compile(r"\b(?:amount|price|cost|sum|fee|payment|refund|budget|cents)\b")
_CODE = re.compile(r"[A-Z]{2,4}|[a-z]{2}(?:[-_][A-Z]{2})?|(?:Africa|America|Asia|Australia|Europe|Pacific)/\w+")
_TOKEN = re.compile(r"[\w~/][\w.@+/\\:~-]{0,300}\w")
_LIKE_AN_ID = re.compile(r"[@/\\]|\w\.[a-z]|[a-zA-Z][-_]?\d|\d[a-zA-Z]+\d|\d{5}|[A-Z]{5}")
_RELATIVE = re.compile(
    r"(?<!birth)(?<!holi)day|morrow|night|week|month|year|hour|minute|morning|noon|evening|\b(?:next|last|now|later|earlier|\d+(?:st|nd|rd|th))\b"
    r"|morgen|heute|gestern|tag\b|woche|demain|aujourd|semaine|mañana|hoy|semana|domani|oggi|amanhã|[今明昨][天日]",
    re.IGNORECASE,
)


class Doubt(NamedTuple):
    support: float
    instead: str | None = None

    @property
    def verdict(self) -> ClaimVerdict:
        return "contradicted" if self.support <= SLIP else "unsupported"


class Given:
    """What the user, the system prompt and the tools have said. `requests` are the user's part of it."""

    def __init__(self, texts: Sequence[str], requests: Sequence[str]) -> None:
        self.texts, self._requests = list(map(_unescaped, texts)), requests
        self._text, self._language = "\n".join(self.texts), language_of("\n".join(requests))
        self._folded = self._text.casefold()

    def doubt(self, value: Any, name: str, about: str = "") -> Doubt | None:
        """None if the value was given. `name` is its argument's in words, and `about` that argument's description."""
        if value is None or isinstance(value, bool):
            return None
        text = str(value).strip()
        if not isinstance(value, str) or (re.fullmatch(r"-?[1-9]\d{0,5}(?:\.\d+)?", text) and not _ID.search(name)):
            return self._number(text, name, about)
        is_long = len(text.split()) > LONGEST_PHRASE and not name.endswith("address")
        if _PROSE.search(name) or is_long or len(text) > LONGEST_ID:
            return self.doubt_of_ids(text, has_paths=name.endswith("command"))
        values = values_in(text, self._language)
        if any(one.kind in ("date", "time") for one in values) and not (_ID.search(name) or _PATH.search(name)):
            return None if self._has_whole(text) else _worst([self.doubt_of(one, name) for one in values])
        if _CODE.fullmatch(text) and not (_ID.search(name) or _PATH.search(name)):
            return None if self._has_whole(text) else self._code(text, name)
        if _PATH.search(name) or _ID.search(name) or (" " not in text and _LIKE_AN_ID.search(text)):
            return self._id(text, is_path=bool(_PATH.search(name)))
        street = self._street(text) if _STREET.search(name) else None
        return _worst([street, self._phrase(text, about), *(self.doubt_of(one, name) for one in values)])

    def doubt_of_ids(self, text: str, *, has_paths: bool = False) -> Doubt | None:
        """In its own words a model may bring up anything, so only a near miss of an id counts."""
        ids = [one for one in _ids_in(text) if re.search(r"[\d@/]" if has_paths else r"[\d@]", one)]
        doubts = [self._id(one, is_named=False) for one in ids[:RECENT_NUMBERS]]
        return next((doubt for doubt in doubts if doubt and doubt.instead), None)

    def amounts_among(self, values: Sequence[Value]) -> list[float]:
        """Those that were given."""
        return [value.amount for value in values if value.amount and self._values.get(value)]

    def _has_whole(self, text: str, *, is_path: bool = False) -> bool:
        """An id may be spaced and punctuated in any way. An address or a path may not."""
        if is_path and not re.search(r"[:\\]|www\.", text) and text.strip("./") not in self._text:
            return False  # a path's capitals count
        text = text.casefold()
        if is_path or re.search(r"[@/\\]", text):
            bare = re.sub(r"^(?:https?://)?www\.|^https?://|^\./|(?<=\w)/$", "", text)
            start = r"(?:(?<![\w.@+/\\~-])|(?<=[\u3040-\u9fff])|(?<=://)|(?<=www\.)|(?<=\s\./))"
            pattern = rf"{start}{re.escape(bare)}(?![.@/\\+?&-]?[a-z0-9_])"
            return bool(bare) and bare in self._folded and bool(re.search(pattern, self._folded))
        letters = re.findall(r"[^\W_]", text)
        gap = "" if text.isdecimal() and len(text) < 7 else r"[ ._()-]{0,2}"
        start = r"(?<![a-z0-9])(?<!\d[-.])" if text.isdecimal() else r"(?<![a-z0-9_])(?<![a-z0-9]-)"
        end = "(?!-[a-z])" if "-" in text else ""
        pattern = rf"{start}{gap.join(letters)}(?![_@]?[a-z0-9]|[-.]\d){end}"
        return bool(letters) and bool(re.search(pattern, self._folded))

    def _id(self, text: str, *, is_path: bool = False, is_named: bool = True) -> Doubt | None:
        """`is_named` says that it is a whole argument, for which any other id of its shape may have been meant."""
        if self._has_whole(text, is_path=is_path):
            return None
        folder, _, file = text.rpartition("/")
        is_joined = self._has_whole(folder, is_path=True) and self._has_whole(file, is_path=True)
        if is_joined or (len(text) > 2 and any(f"/{text}/" in f"{one}/" for one in self._ids if "://" in one)):
            return Doubt(WORKED_OUT)
        rivals = {one.casefold(): one for one in self._ids}
        near = [rivals[one] for one in get_close_matches(text.casefold(), rivals, 1, 0.6 if is_named else 0.8)]
        if is_named:
            near += [one for one in reversed(self._ids) if _shape(one) == _shape(text)]
        return Doubt(SLIP, near[0]) if near else Doubt(MADE_UP)

    def _code(self, text: str, name: str) -> Doubt:
        """Such as an airport's or a currency's, which a model knows by heart."""
        beside = r"\d ?" if name == "currency" else r"\b"
        said = re.findall(rf"{beside}([A-Z]{{{len(text)}}})\b", "\n".join(self._requests))
        near = get_close_matches(text, said, 1, 0 if name == "currency" else 0.66)
        return Doubt(SLIP, near[0]) if near else Doubt(WORKED_OUT)

    def _phrase(self, text: str, about: str) -> Doubt | None:
        """A model adds to what it was given, as in "Paris, France"."""
        own = _stems(text, self._language)
        if (text and not own) or self._has_whole(text):
            return None
        given = frozenset().union(*(_stems(one, self._language) for one in self.texts))
        if own and own <= given:
            return None
        known = {stem[:4] for stem in given | _stems(re.split(r"such as|e\.g\.|example", about)[0], self._language)}
        found = sum(stem[:4] in known for stem in own)
        return Doubt(WORKED_OUT if found and 2 * found >= len(own) else MADE_UP)

    def _street(self, address: str) -> Doubt | None:
        """Every word up to the first comma must have been given, perhaps shortened, as Rd is. A town may be added."""
        given = set(tokens(self._folded))

        def was_given(word: str) -> bool:
            pairs = (sorted((word, other), key=len) for other in given if other[0] == word[0])
            return any(short == long or (short in _SHORTENED and set(short) <= set(long)) for short, long in pairs)

        own = [word for word in tokens(address.partition(",")[0].casefold()) if word.isalpha()]
        return None if all(map(was_given, own)) else Doubt(MADE_UP)

    def doubt_of(self, value: Value, name: str = "", terms: Sequence[float] = ()) -> Doubt | None:
        """Of one number, date, time or id in a text."""
        if self._values.get(value) or "time 00:00" in value.keys:
            return None
        if value.kind == "id":
            return self._id(value.text)
        if value.kind == "number":
            if len(value.text) > 3 and any(one.endswith(value.text) for one in self._ids):
                return None  # as in "the card that ends in 7334"
            amount = value.amount or 0
            is_share = value.unit == "share" and amount / 100 in self._amounts
            is_rounded = any(one != amount == round(one, 1 if amount % 1 else 0) for one in self._amounts)
            if is_share or is_rounded or _is_sum(amount, terms, products=False):
                return Doubt(WORKED_OUT)
            return self._number(str(amount), name, "cents" if re.search(r"(?:\b|_)cents\b", self._folded) else "")
        for request in reversed(self._requests):
            if _RELATIVE.search(request):
                return Doubt(WORKED_OUT)
            if rivals := [one.text for one in values_in(request, self._language) if one.kind == value.kind]:
                return Doubt(SLIP, get_close_matches(value.text, rivals, 1, 0)[0])
        return Doubt(MADE_UP)

    def _number(self, text: str, name: str, about: str = "") -> Doubt | None:
        number, is_money = abs(float(text)), bool(_MONEY.search(name))
        given = self._amounts
        if _ID.search(name) or name.endswith("number"):
            return None if self._has_whole(text) or (number in given and number < 1e15) else self._id(text)
        if (number in given or not is_money) and any(map(self._values.get, values_in(text))):
            return None
        if number in given:  # with the other sign
            return Doubt(SLIP, given[number].text) if is_money and text.startswith("-") else Doubt(WORKED_OUT)
        # Digits that were read with their neighbours, as in "300K", "[22,33]" or "$1.2M".
        is_glued = not is_money and re.search(rf"(?<![\w.-]){re.escape(f'{number:.12g}')}(?!\.?[1-9]|0)", self._text)
        if is_glued or re.search(rf"(?<![\w.]){re.escape(f'{number / 1e6:g}')}M\b", self._text):
            return Doubt(WORKED_OUT)
        asked = [abs(one.amount) for one in values_in("".join(self._requests[-1:]), self._language) if one.amount]
        if self._is_converted(number, list(given.values()), f"{name} {about}") or _is_sum(number, asked, products=True):
            return Doubt(WORKED_OUT)
        shifted = [one for amount, one in given.items() if amount and _is_shifted(number, amount)]
        if shifted and (is_money or number > 1):
            return Doubt(SLIP, max(shifted, key=lambda one: one.amount in asked).text)
        is_implied = number == 0 or (number == 1 and re.search(r"\ban?\b", " ".join(self._requests), re.IGNORECASE))
        if (is_implied and not is_money) or _is_sum(number, list(given), products=False):
            return Doubt(WORKED_OUT)
        near = get_close_matches(f"{number:.12g}", [f"{amount:.12g}" for amount in given], 1, 0.5)
        return Doubt(SLIP, near[0]) if near else Doubt(MADE_UP)

    def _is_converted(self, number: float, given: Sequence[Value], about: str) -> bool:
        """As from hours to minutes, from dollars to cents, or from "six in the evening" to 18."""
        units = {"duration": (7, 12, 24, 60, 3600), "length": (100, 1000), "mass": (1000,), "volume": (1000,)}
        anyhow = (100,) if re.search(r"\bcents?\b|minor unit|smallest", about) else ()
        is_late = re.search(r"afternoon|evening|night", " ".join(self._requests))
        return any(
            any(
                math.isclose(number, amount * f) or math.isclose(number, amount / f)
                for f in (*units.get(unit, ()), *anyhow)
            )
            or bool(is_late and number == amount + 12 < 24)
            for amount, unit in ((abs(one.amount or 0), one.unit or "") for one in given)
        )

    @functools.cached_property
    def _values(self) -> Values:
        return Values(self.texts, self._language)

    @functools.cached_property
    def _ids(self) -> list[str]:
        return _ids_in(self._text)

    @functools.cached_property
    def _amounts(self) -> dict[float, Value]:
        return {
            abs(one.amount): one for one in self._values.values if one.amount is not None and abs(one.amount) < 1e99
        }


def _ids_in(text: str) -> list[str]:
    return list(filter(_LIKE_AN_ID.search, dict.fromkeys(_TOKEN.findall(text))))


def is_setting(value: Any, name: str) -> bool:
    """Whether a model may choose it by itself where it is optional, as it does a page's size or a unit."""
    is_exact = _ID.search(name) or _PATH.search(name) or _MONEY.search(name)
    return not (is_exact or any(re.search(r"[\d@/]", one) for one in _ids_in(value if isinstance(value, str) else "")))


@functools.lru_cache(maxsize=512)
def _unescaped(text: str) -> str:
    """A result in JSON as its keys and values, a line for each."""
    try:
        value = json.loads(text) if text.lstrip().startswith(("{", "[")) else text
        said = (one for path, leaf in leaves(value) for one in (*(key for key in path if isinstance(key, str)), leaf))
        return "\n".join(dict.fromkeys(map(str, said)))
    except (ValueError, RecursionError):
        return text


@functools.lru_cache(maxsize=512)
def _stems(text: str, language: str) -> frozenset[str]:
    return frozenset(stems(set(tokens(text.casefold().replace("_", " "))), language))


def _shape(text: str) -> str:
    """Equal for two addresses, two paths, or two ids with digits and letters in the same places."""
    return next((sign for sign in "@/" if sign in text), re.sub(r"\d", "9", re.sub(r"[^\W\d_]", "a", text)))


def _is_shifted(number: float, amount: float) -> bool:
    return 0 < number < 1e99 and math.isclose(power := math.log10(number / amount), round(power), abs_tol=1e-9)


def _is_sum(number: float, given: Sequence[float], *, products: bool) -> bool:
    """Among many numbers, only a small count is taken for a factor."""
    recent = given[-RECENT_NUMBERS:]
    results = [sum(recent)] if recent else []
    for low, high in map(sorted, itertools.combinations(recent, 2)):
        results += [low + high, high - low, *([low * high] if products or low < 10 else [])]
        results += [high / low, high * low / 100, high * (1 - low / 100), high * (1 + low / 100)] if products else []
    return any(math.isclose(number, result, abs_tol=0.005) for result in results)


def _worst(doubts: Sequence[Doubt | None]) -> Doubt | None:
    return min(filter(None, doubts), key=lambda doubt: doubt.support, default=None)
