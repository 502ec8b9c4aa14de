"""What each value of a schema may look like: scalars as lark terminals, arrays and objects as forms."""

import json
import math
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

from ensembles.chat.grammar import can_start
from ensembles.chat.schemas import numbers, strings
from ensembles.chat.schemas.choices import Choice, Expander, spelling_out
from ensembles.chat.schemas.effort import seconds_left
from ensembles.chat.schemas.patterns import FORMATS
from ensembles.chat.schemas.reading import TYPE_NAMES, Node

# llguidance compiles rules by recursion, and some thousands in a row overflow its stack.
MAX_CONTAINERS = 400
# It also counts a grammar's symbols in 16 bits.
MAX_FORMS = 15_000
_MAX_COUNT = 100_000
_MAX_PATTERNED_LENGTH = 256
_MAX_DIGITS = 40
_MAX_KEY_PATTERNS = 8
_MAX_PREFIX = 64


@dataclass(eq=False)
class Value:
    terminals: list[str] = field(default_factory=list)
    rules: list[str] = field(default_factory=list)
    arrays: list["Array"] = field(default_factory=list)
    objects: list["Object"] = field(default_factory=list)
    types: set[str] = field(default_factory=set)
    listed: list[Any] | None = field(default_factory=list)
    """All that it can be, if the schema lists them."""
    external: str | None = None
    """A reference to another document, which every form of it has to fit."""


@dataclass
class Array:
    prefix: list[Value]
    rest: Value
    least: int
    most: int | None

    @property
    def needs(self) -> list[Value]:
        return [*self.prefix, self.rest][: self.least]


@dataclass
class Object:
    named: dict[str, Value]
    """The required ones come first."""
    required: int
    others: list[tuple[str, Value]]
    """A terminal for further keys, with their value."""
    least: int
    most: int | None

    @property
    def needs(self) -> list[Value]:
        return list(self.named.values())[: self.required]


class Forms:
    """Values are described from the root outwards. Past the limits they are any JSON, and left to the check."""

    def __init__(self, root: Node, *, arguments: bool) -> None:
        self._expander = Expander()
        self._values: dict[Choice, Value] = {}
        self._waiting: list[tuple[Choice, Value]] = []
        self._size = containers = 0
        self.anything = self._value(Choice())
        self.root = self._value(Choice((root, Node(type=["object"])) if arguments else (root,)))
        for whole, value in self._waiting:
            choices = self._expander.choices(whole)
            nests = any(choice.types & {"array", "object"} and not choice.each("enum") for choice in choices)
            too_many = nests and containers >= MAX_CONTAINERS
            for choice in choices:
                if not too_many and self._size <= MAX_FORMS:
                    self._add(value, choice, arguments=arguments and value is self.root)
            if too_many or self._size > MAX_FORMS:
                vars(value).update(vars(self.anything))
                continue
            if choices and all(choice.each("external") for choice in choices):
                value.external = choices[0].each("external")[0]
            containers += bool(value.arrays or value.objects)
        self.values = [value for _, value in self._waiting]

    def _value(self, whole: Choice) -> Value:
        self._size += 1
        seconds_left()
        if whole not in self._values:
            self._values[whole] = Value()
            self._waiting.append((whole, self._values[whole]))
        return self._values[whole]

    def _add(self, value: Value, choice: Choice, *, arguments: bool) -> None:
        types, listed = choice.types, choice.values()
        if listed is not None:
            self._add_listed(value, listed, integers="number" not in types)
            return
        value.listed = None
        value.types |= types - {"integer"} if "number" in types else types
        value.terminals += [word for name, word in (("null", '"null"'), ("boolean", "/true|false/")) if name in types]
        if "string" in types:
            value.terminals += _string(choice)
        if "integer" in types:
            _add_number(value, choice)
        if "array" in types:
            value.arrays += self._array(choice)
        if "object" in types:
            value.objects.append(self._object(choice, arguments=arguments))

    def _add_listed(self, value: Value, listed: list[Any], *, integers: bool) -> None:
        if value.listed is not None:
            value.listed += listed
        if texts := [each for each in listed if isinstance(each, str)]:
            value.terminals.append(strings.one_of(texts))
        for each in listed:
            value.types.add(TYPE_NAMES[type(each)])
            if each is None or isinstance(each, bool):
                value.terminals.append(f'"{json.dumps(each)}"')
            elif isinstance(each, int) or (isinstance(each, float) and math.isfinite(each)):
                value.terminals.append(numbers.exactly(each, integer=integers or isinstance(each, int)))
            elif isinstance(each, list):
                value.arrays += self._array(spelling_out(each))
            elif isinstance(each, dict):
                value.objects.append(self._object(spelling_out(each), arguments=False))

    def _array(self, choice: Choice) -> list[Array]:
        least, most = choice.span("Items")
        if most is not None and least > most:
            return []
        length = max(map(len, choice.each("prefixItems")), default=0)
        prefix = [self._value(choice.of_item(index)) for index in range(min(length, _MAX_PREFIX))]
        rest = self._value(choice.of_item(length) if length <= _MAX_PREFIX else Choice())
        return [Array(prefix, rest, min(least, _MAX_COUNT), None if most is None or most > _MAX_COUNT else most)]

    def _object(self, choice: Choice, *, arguments: bool) -> Object:
        names, others = choice.names(), []
        allowed = self._expander.choices(Choice((_STRING, *choice.each("propertyNames"))))
        is_open = choice.is_open(arguments=arguments)
        lists = [each.values() for each in allowed]
        if None not in lists:
            keys = [key for listed in lists for key in listed or ()]
            names = list(dict.fromkeys(names + keys)) if is_open or choice.each("patternProperties") else names
        else:
            spellings = [
                spelling
                for each, listed in zip(allowed, lists, strict=True)
                for spelling in (_string(each) if listed is None else [strings.one_of(listed)] if listed else [])
            ]
            free = f"({' | '.join(spellings)})" + (f" & ~({strings.one_of(names)})" if names else "")
            unmatched = free
            patterns = [item for each in choice.each("patternProperties") for item in each.items()]
            for pattern, part in patterns:
                matching = _tried(strings.matching(pattern)) if len(patterns) <= _MAX_KEY_PATTERNS else None
                others.append((f"{free} & {matching}" if matching else free, self._value(Choice((part,)))))
                unmatched += f" & ~{matching}" if matching else ""
            if is_open:
                others.append((unmatched, self._value(choice.of_other_properties())))
            tried = [(key, value, _has_words(key)) for key, value in others if spellings]
            others = [(key if known else free, value) for key, value, known in tried if known is not False]
        named = {name: self._value(choice.of_property(name)) for name in names}
        return Object(named, len(choice.required), others, *choice.span("Properties"))


_STRING = Node(type=["string"])


def _string(choice: Choice) -> list[str]:
    least, most = choice.span("Length")
    if most is not None and least > most:
        return []
    patterns = [*choice.each("pattern"), *(FORMATS[name] for name in choice.each("format"))]
    limits = [limit for pattern in patterns if (limit := _tried(strings.matching(pattern)))]
    longest = _MAX_PATTERNED_LENGTH if limits else _MAX_COUNT
    length = strings.of_length(min(least, longest), None if most is None or most > longest else most)
    for terminal in (" & ".join([length, *limits]), " & ".join([strings.of_length(0, None), *limits[:1]])):
        if (has_words := _has_words(terminal)) is not None:
            return [terminal] if has_words else []
    return [length]


def _add_number(value: Value, choice: Choice) -> None:
    bounds = [(keyword, bound) for keyword in numbers.BOUNDS for bound in choice.each(keyword)]
    bounds = [(keyword, bound) for keyword, bound in bounds if len(str(bound)) <= _MAX_DIGITS]
    integer = "number" not in choice.types
    if steps := [step for step in choice.each("multipleOf") if _is_round(step)]:
        schema = {"type": "integer" if integer else "number", "multipleOf": steps[0], **dict(bounds)}
        rule = "%json " + json.dumps({**schema, "x-guidance": {"whitespace_flexible": False}})
        if _can_start(f"start: {rule}"):
            value.rules.append(rule)
            return
    terminal = numbers.within(bounds, integer=integer)
    if (has_words := _has_words(terminal)) is not False:
        value.terminals.append(terminal if has_words else numbers.within([], integer=integer))


def _is_round(step: float) -> bool:
    """llguidance keeps a state for each remainder, and searches through them without a limit."""
    return 0.0001 <= step <= 10_000 and len(str(step).replace(".", "").strip("0")) <= 4


def _tried(terminal: str | None) -> str | None:
    return terminal if terminal and _has_words(terminal) is not None else None


def _has_words(terminal: str) -> bool | None:
    """Whether anything matches. None if llguidance cannot tell within its limits."""
    seconds_left()
    return _can_start(f"start: WORD\nWORD: {terminal}\n{strings.CHARACTER}")


_can_start = lru_cache(maxsize=4096)(can_start)
