"""A schema, compiled once."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from ensembles.chat.schemas.checking import violation
from ensembles.chat.schemas.effort import limited_to
from ensembles.chat.schemas.forms import Forms
from ensembles.chat.schemas.reading import Node, as_text, read
from ensembles.chat.schemas.rules import Rules, possible
from ensembles.errors import InvalidInputError

_SECONDS = 5.0


@dataclass(frozen=True)
class Property:
    rule: str
    required: bool
    types: frozenset[str]
    choices: tuple[Any, ...] | None
    """All that it can be, if the schema lists them."""


class Schema:
    """The lark `rule` admits the values that fit, and some that do not: those have a `violation`."""

    def __init__(self, text: str, arguments: bool) -> None:
        root = read(json.loads(text))
        self._root = Node(type=["object"], allOf=[root]) if arguments else root
        with limited_to(_SECONDS):
            forms = Forms(root, arguments=arguments)
        rules = Rules(forms.values, f"{arguments}{text}")
        if forms.root not in rules.names:
            raise ValueError("fits no value: it contradicts itself, or requires itself without end")
        external = [value.external for value in forms.values if value.external]
        if external and forms.root not in possible(value for value in forms.values if not value.external):
            raise ValueError(f"needs {external[0]!r:.200}, which is never fetched. Put it under $defs")

        self.rule = rules.names[forms.root]
        self.definitions = tuple(rules.definitions)
        """The lark lines that `rule` needs. Where two schemas define the same name, they do so by the same line."""
        self.properties: dict[str, Property] = {}
        """Of an object. One that can take several forms has those of all."""
        objects = [form for form in forms.root.objects if rules.names.keys() >= set(form.needs)]
        required = [set(list(form.named)[: form.required]) for form in objects]
        for name in dict.fromkeys(name for form in objects for name in form.named):
            if values := {form.named[name] for form in objects if form.named.get(name) in rules.names}:
                value = values.pop() if len(values) == 1 else forms.anything
                choices = None if value.listed is None else tuple(value.listed)
                needed = all(name in names for names in required)
                self.properties[name] = Property(rules.names[value], needed, frozenset(value.types), choices)

    @staticmethod
    def of(schema: Mapping[str, Any], what: str, *, arguments: bool = False) -> "Schema":
        """`what` names it in errors. A tool's `arguments` are an object, and an empty one if it lists none."""
        try:
            return _compiled(as_text(schema), arguments)
        except ValueError as error:
            raise InvalidInputError(f"{what} {error}.") from error
        except (TimeoutError, RecursionError):
            raise InvalidInputError(f"{what} is too intricate to compile. Simplify it.") from None

    def violation(self, value: Any) -> str | None:
        """Why a finished value does not fit, in one line."""
        return violation(self._root, value)


_compiled = lru_cache(maxsize=1024)(Schema)
