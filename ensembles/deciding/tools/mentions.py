"""How loosely a call's arguments echo the conversation: features for a shortlist's weights, shipped or stored.

Those weights were fitted on exactly these, so they never change. What doubts an argument is `claims/calls.py`.
"""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from ensembles.chat.messages import Message
from ensembles.reply import ToolCall
from ensembles.text.leaves import leaves

_NUMBER = re.compile(r"\d+(?:\.\d+)?(?:e-?\d+)?")
_THOUSANDS = re.compile(r"(?<=\d),(?=\d{3})")
_COUNTING = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten", "eleven", "twelve")
_LATE = re.compile(r"\d ?p\.?m\b|afternoon|evening|night")
_SCALES = (1, 0.01, 1e3, 1e6, 1e9)  # "5%" is passed as 0.05, and "5 million" in full
_STEM = 4  # words that begin with as many equal letters count as one, such as "Italy" and "Italian"


class Mentions:
    """The words and numbers of a conversation."""

    def __init__(self, messages: Sequence[Message]) -> None:
        self._text = "\n".join(message.content for message in messages).casefold()
        words = _words(self._text)
        self._stems = {word[:_STEM] for word in words}
        numbers = _NUMBER.findall(self._text) + _NUMBER.findall(_THOUSANDS.sub("", self._text))
        numbers += [_COUNTING.index(word) for word in words if word in _COUNTING]
        self._numbers = {_rounded(float(number) * scale) for number in set(numbers) for scale in _SCALES}
        if _LATE.search(self._text):  # "six this evening" is passed as 18
            self._numbers |= {_rounded(hour + 12) for hour in range(1, 12) if _rounded(hour) in self._numbers}

    def made_up(self, call: ToolCall, parameters: Mapping[str, Any], *, required: bool = True) -> list[str]:
        """The `required` arguments, or the others, that the conversation does not hold. A listed choice is held."""
        names, needed = [], parameters.get("required") or ()
        for name in needed if required else [name for name in call.arguments if name not in needed]:
            schema, value = (parameters.get("properties") or {}).get(name), call.arguments.get(name)
            schema = _resolved(schema, parameters)
            if not _offers(schema, value) and not all(self._holds(leaf) for _, leaf in leaves(value)):
                names.append(name)
        return names

    def _holds(self, value: Any) -> bool:
        if value is None or isinstance(value, bool):
            return True
        if not isinstance(value, str):
            return _rounded(float(str(value))) in self._numbers
        text = value.casefold().strip()
        if text and text in self._text:  # some languages put no spaces between words
            return True
        found = [word[:_STEM] in self._stems for word in _words(text)]
        found += [_rounded(float(number)) in self._numbers for number in _NUMBER.findall(text)]
        # A model adds to what it was given, as in "Paris, France", or writes a date in another way.
        return any(found) and 2 * sum(found) >= len(found)


def leaves_out_a_number(request: str, calls: Sequence[ToolCall]) -> bool:
    """Whether the request has a number, in digits, that is in none of the calls."""
    passed = [str(value) for call in calls for _, value in leaves(call.arguments)]
    used = {_rounded(float(number)) for number in _NUMBER.findall(" ".join(passed))}
    numbers = map(float, _NUMBER.findall(_THOUSANDS.sub("", request)))
    return any(used.isdisjoint(map(_rounded, [number + 12, *(number * s for s in _SCALES)])) for number in numbers)


def _resolved(schema: Any, root: Mapping[str, Any]) -> Any:
    """pydantic lists an enum's values under `$defs`."""
    reference = schema.get("$ref") if isinstance(schema, Mapping) else None
    return root.get("$defs", {}).get(str(reference).removeprefix("#/$defs/"), schema)


def _offers(schema: Any, value: Any) -> bool:
    """Whether the schema itself names the value."""
    if not isinstance(schema, Mapping):
        return False
    if "enum" in schema or "const" in schema or ("default" in schema and schema["default"] == value):
        return True
    return _offers(schema.get("items"), value) or any(_offers(option, value) for option in schema.get("anyOf", ()))


def _words(text: str) -> list[str]:
    return re.findall(r"[^\W\d_]+", text)


def _rounded(number: float) -> str:
    return f"{abs(number):.12g}"
