"""Subschemas that speak of one value, multiplied out into the ways in which it can fit them all.

What cannot be multiplied out (not, if, the exclusion in oneOf, a product that grows too large) is left to the check.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from ensembles.chat.schemas.checking import fitting, governing
from ensembles.chat.schemas.effort import seconds_left
from ensembles.chat.schemas.reading import TYPES, Node

_MAX_PRODUCT = 64
_MAX_CHOICES = 1000
_MAX_FRAGMENTS = 16
_SPLIT = ("allOf", "anyOf", "oneOf")
_NAMING = {*_SPLIT, "if", "properties", "required", "patternProperties", "additionalProperties", "items"}

Parts = tuple[Node, ...]


@dataclass(frozen=True)
class Choice:
    parts: Parts = ()
    """The value must fit all their own keywords."""
    aside: Parts = ()
    """The value need not fit these, but may have the properties that they name."""

    def __add__(self, other: "Choice") -> "Choice":
        seconds_left()
        return Choice(tuple(dict.fromkeys(self.parts + other.parts)), tuple(dict.fromkeys(self.aside + other.aside)))

    def each(self, keyword: str) -> list[Any]:
        return [part[keyword] for part in self.parts if keyword in part]

    def span(self, what: str) -> tuple[int, int | None]:
        """The least and most that min{what} and max{what} allow."""
        most = min(self.each(f"max{what}"), default=None)
        return int(max(self.each(f"min{what}"), default=0)), None if most is None else int(most)

    @property
    def types(self) -> frozenset[str]:
        return TYPES.intersection(*([*names, "integer"] if "number" in names else names for names in self.each("type")))

    def values(self) -> list[Any] | None:
        """All that fit, if they are listed."""
        lists = sorted([*self.each("enum"), *([value] for value in self.each("const"))], key=len)
        if not lists:
            return None
        rest = [Node({k: v for k, v in part.items() if v is not lists[0] and k not in _SPLIT}) for part in self.parts]
        return fitting(Node(allOf=[part for part in rest if part]), lists[0])

    @property
    def required(self) -> list[str]:
        return list(dict.fromkeys(name for names in self.each("required") for name in names))

    def names(self) -> list[str]:
        """Every property that is named anywhere, the required ones first."""
        names = self.required
        for part in (*self.parts, *self.aside):
            names += [*part.get("properties", ()), *part.get("required", ()), *part.get("dependentSchemas", ())]
        return list(dict.fromkeys(names))

    def of_property(self, name: str) -> "Choice":
        return self._inner(lambda part: governing(part, name))

    def of_item(self, index: int) -> "Choice":
        return self._inner(lambda part: part.get("prefixItems", [])[index:][:1] or _present(part, "items"))

    def of_other_properties(self) -> "Choice":
        return self._inner(lambda part: _present(part, "additionalProperties"))

    def _inner(self, select: Callable[[Node], list[Node]]) -> "Choice":
        parts = tuple(dict.fromkeys(bare for part in self.parts for each in select(part) if (bare := _target(each))))
        aside = (each for part in self.aside if parts for each in select(part) if each.keys() & _NAMING)
        return Choice(parts, _reach(dict.fromkeys(aside)))

    def is_open(self, *, arguments: bool) -> bool:
        """An object that lists properties and is silent on others gets none: small models invent them without end."""
        listed = self.each("properties")
        if not (listed if arguments else any(listed)) or self.span("Properties")[0] > len(self.names()):
            return True
        return any("patternProperties" in part for part in self.aside) or any(
            part[key].get("enum") != []
            for part in (*self.parts, *self.aside)
            for key in ("additionalProperties", "unevaluatedProperties")
            if key in part
        )


class Expander:
    def __init__(self) -> None:
        self._known: dict[Node, list[Choice]] = {}

    def choices(self, whole: Choice) -> list[Choice]:
        choices = [Choice(aside=whole.aside)]
        for part in whole.parts:
            choices = _times(choices, self._of(part), [part])
        return choices

    def _of(self, node: Node) -> list[Choice]:
        if node not in self._known:
            conditional = [*_present(node, "if", "then", "else"), *node.get("dependentSchemas", {}).values()]
            choices = [Choice((node,), _reach(conditional))]
            for part in node.get("allOf", ()):
                choices = _times(choices, self._of(part), [part])
            for branches in _present(node, "anyOf", "oneOf"):
                shared = Choice(aside=_reach(branches) if _adds_up(node, branches) else ())
                either = [choice for branch in dict.fromkeys(branches) for choice in self._of(branch)]
                choices = _times([choice + shared for choice in choices], list(dict.fromkeys(either)), branches)
            self._known[node] = choices
        return self._known[node]


def _times(choices: list[Choice], others: list[Choice], source: list[Node]) -> list[Choice]:
    if len(choices) * len(others) > (_MAX_CHOICES if 1 in (len(choices), len(others)) else _MAX_PRODUCT):
        others = [Choice(aside=_reach(source))]
    return [both for choice in choices for other in others if (both := choice + other).types]


def _adds_up(node: Node, branches: list[Node]) -> bool:
    """Whether the branches are parts of one object, which may fit several, and not rival kinds of object."""
    if len(branches) > _MAX_FRAGMENTS:
        return False
    return "properties" in node or any("properties" in branch and "type" not in branch for branch in branches)


def _reach(nodes: Iterable[Node]) -> Parts:
    """With all that stand alongside them."""
    waiting = list(nodes)
    seen = set(waiting)
    for node in waiting:
        seconds_left()
        waiting += [part for part in node.alongside() if part not in seen]
        seen.update(node.alongside())
    return tuple(waiting)


def _present(node: Node, *keywords: str) -> list[Any]:
    return [node[keyword] for keyword in keywords if keyword in node]


def _target(node: Node) -> Node:
    """All bare references to one subschema share its rules."""
    while node.keys() == {"allOf"} and len(node["allOf"]) == 1:
        node = node["allOf"][0]
    return node


def spelling_out(value: list[Any] | dict[str, Any]) -> Choice:
    """A constant array or object as a schema, so that it too can be written in any order and spacing."""
    if isinstance(value, list):
        items = [Node(const=item) for item in value]
        return Choice((Node(type=["array"], prefixItems=items, minItems=len(value), maxItems=len(value)),))
    properties = {name: Node(const=item) for name, item in value.items()}
    closed = Node(type=["object"], properties=properties, required=list(value), additionalProperties=Node(enum=[]))
    return Choice((closed,))
