"""Subschemas that speak of one value, multiplied out into the ways in which it can fit them all.

What cannot be multiplied out (not, if, the exclusion in oneOf, a product that grows too large) is left to the check.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from ensembles.chat.schemas.checking import governing, violation
from ensembles.chat.schemas.reading import TYPES, Node

_MAX_PRODUCT = 64
_MAX_CHOICES = 1000

Parts = tuple[Node, ...]


@dataclass(frozen=True)
class Choice:
    parts: Parts = ()
    """The value must fit all their own keywords."""
    aside: Parts = ()
    """The value need not fit these, but may have the properties that they name."""

    def __add__(self, other: "Choice") -> "Choice":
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
        whole = Node(allOf=[part for part in rest if part])
        return [value for value in lists[0] if violation(whole, value) is None]

    @property
    def required(self) -> list[str]:
        return list(dict.fromkeys(name for names in self.each("required") for name in names))

    def names(self) -> list[str]:
        """Every property that is named anywhere, the required ones first."""
        names = self.required
        for part in (*self.parts, *_reach(self.aside)):
            names += [*part.get("properties", ()), *part.get("required", ()), *part.get("dependentSchemas", ())]
        return list(dict.fromkeys(names))

    def of_property(self, name: str) -> Parts:
        return tuple(each for part in self.parts for each in governing(part, name))

    def of_item(self, index: int) -> Parts:
        found = (part.get("prefixItems", [])[index:][:1] or [part.get("items")] for part in self.parts)
        return tuple(item for (item,) in found if item is not None)

    def is_open(self, *, arguments: bool) -> bool:
        """An object that lists properties and is silent on others gets none: small models invent them without end."""
        listed = self.each("properties")
        if not (listed if arguments else any(listed)) or self.span("Properties")[0] > len(self.names()):
            return True
        aside = list(_reach(self.aside))
        return any("patternProperties" in part for part in aside) or any(
            part[key].get("enum") != []
            for part in (*self.parts, *aside)
            for key in ("additionalProperties", "unevaluatedProperties")
            if key in part
        )


_SPLIT = ("allOf", "anyOf", "oneOf")


class Expander:
    def __init__(self) -> None:
        self._known: dict[Node, list[Choice]] = {}

    def choices(self, parts: Iterable[Node]) -> list[Choice]:
        choices = [Choice()]
        for part in parts:
            choices = _times(choices, self._of(part), [part])
        return choices

    def _of(self, node: Node) -> list[Choice]:
        if node not in self._known:
            conditional = [node[key] for key in ("if", "then", "else") if key in node]
            choices = [Choice((node,), (*conditional, *node.get("dependentSchemas", {}).values()))]
            for part in node.get("allOf", ()):
                choices = _times(choices, self._of(part), [part])
            for branches in (node[key] for key in ("anyOf", "oneOf") if key in node):
                # Branches under a type or beside properties add to one object, where others describe rival ones.
                shared = Choice(aside=tuple(branches) if node.keys() & {"properties", "type"} else ())
                either = [choice for branch in dict.fromkeys(branches) for choice in self._of(branch)]
                choices = _times([choice + shared for choice in choices], list(dict.fromkeys(either)), branches)
            self._known[node] = choices
        return self._known[node]


def _times(choices: list[Choice], others: list[Choice], source: list[Node]) -> list[Choice]:
    if len(choices) * len(others) > (_MAX_CHOICES if 1 in (len(choices), len(others)) else _MAX_PRODUCT):
        others = [Choice(aside=tuple(source))]
    return [both for choice in choices for other in others if (both := choice + other).types]


def _reach(nodes: Parts) -> Iterator[Node]:
    waiting, seen = list(nodes), set(nodes)
    for node in waiting:
        yield node
        waiting += [part for part in node.alongside() if part not in seen]
        seen.update(node.alongside())


def spelling_out(value: list[Any] | dict[str, Any]) -> Choice:
    """A constant array or object as a schema, so that it too can be written in any order and spacing."""
    if isinstance(value, list):
        items = [Node(const=item) for item in value]
        return Choice((Node(type=["array"], prefixItems=items, minItems=len(value), maxItems=len(value)),))
    properties = {name: Node(const=item) for name, item in value.items()}
    closed = Node(type=["object"], properties=properties, required=list(value), additionalProperties=Node(enum=[]))
    return Choice((closed,))
