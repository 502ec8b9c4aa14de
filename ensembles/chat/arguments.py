"""Arguments written one by one between tags, where other formats have a JSON object."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ensembles.chat.schemas import Schema
from ensembles.chat.schemas.reading import TYPE_NAMES
from ensembles.chat.schemas.rules import MAX_TRACKED

_PYTHON = {"True": True, "False": False, "None": None}  # as templates print them, and so as models learn them


def literal(text: str) -> str:
    """Text in a grammar."""
    return json.dumps(text, ensure_ascii=False) if text else ""


@dataclass(frozen=True)
class Tags:
    """An argument is `key`, its name, then its value inside `string` (unescaped) or inside `other` (as JSON)."""

    key: str
    string: tuple[str, str] | None
    """None if strings are JSON too."""
    other: tuple[str, str]
    separator: str
    quote: str = ""
    """If set, it encloses the strings inside lists and objects too, and keys there are bare."""

    def spell(self, arguments: Mapping[str, Any]) -> str:
        return self.separator.join(self.key + name + self._spell(value) for name, value in arguments.items())

    def _spell(self, value: Any) -> str:
        if self.string and isinstance(value, str):
            return value.join(self.string)
        return json.dumps(value, ensure_ascii=False).join(self.other)

    def rules(self, rule: str, schema: Schema) -> list[str]:
        """The arguments in any order, each at most once, until the required ones are there."""
        names = sorted(schema.properties, key=lambda name: not schema.properties[name].required)
        required = min(sum(part.required for part in schema.properties.values()), MAX_TRACKED)
        end = f'"" %if is_ones([0:{required}])' if required else '""'
        rules = [f"{rule}: {rule}_first::0x0", *self._value_rules()]
        rules += [f"{rule}_{bit}: {self._argument_rule(name, schema)}" for bit, name in enumerate(names)]
        for step, separator in (("first", ""), ("next", literal(self.separator))):
            options = [
                f"{separator} {rule}_{bit} {rule}_next::"
                + (f"set_bit({bit}) %if bit_clear({bit})" if bit < MAX_TRACKED else "_")
                for bit in range(len(names))
            ]
            rules.append(f"{rule}_{step}::_ : " + "\n | ".join([end, *options]))
        return rules if names else [f'{rule}: ""']

    def _value_rules(self) -> list[str]:
        rules = [f"bare[lazy]: ANY {literal(self.string[1])}"] if self.string else []
        if self.quote:
            rules += [
                f"nested: {literal(self.quote)} bare | SCALAR | items",
                'items: "[" (nested ("," nested)*)? "]" | "{" (pair ("," pair)*)? "}"',
                rf'pair: (/[^:,<{{}}\[\]]+/ | {literal(self.quote)} bare) ":" nested',
                r"SCALAR: /true|false|null|-?(0|[1-9][0-9]*)(\.[0-9]+)?([eE][-+]?[0-9]+)?/",
            ]
        return rules

    def _argument_rule(self, name: str, schema: Schema) -> str:
        part, options = schema.properties[name], []
        if self.string and "string" in part.types:
            choices = [literal(choice + self.string[1]) for choice in part.choices or () if isinstance(choice, str)]
            options.append(f"{literal(self.key + name + self.string[0])} ({' | '.join(choices) or 'bare'})")
        if not options or (part.types != {"string"} and (self.string != self.other or part.choices)):
            values = ["nested" if self.quote and part.types & {"array", "object", "string"} else part.rule]
            values += [literal(word) for word, value in _PYTHON.items() if TYPE_NAMES[type(value)] in part.types]
            options.append(
                f"{literal(self.key + name + self.other[0])} ({' | '.join(values)}) {literal(self.other[1])}"
            )
        return " | ".join(options)

    def parse(self, text: str, schema: Schema) -> tuple[dict[str, Any], str]:
        """The arguments at the start of `text`, and the rest. A ValueError if one is cut off."""
        arguments: dict[str, Any] = {}
        names = "|".join(map(re.escape, schema.properties)) or "(?!)"
        string, other = re.escape(self.string[0]) if self.string else "(?!)", re.escape(self.other[0])
        head = re.compile(f"(?:{re.escape(self.separator)})?{re.escape(self.key)}({names})(?:({string})|{other})")
        while found := head.match(text):
            name, text = found[1], text[found.end() :]
            types = schema.properties[name].types
            if self.string and found[2] is not None and "string" in types:
                end = text.index(self.string[1])
                value = self._typed(text[:end], types) if self.string == self.other else text[:end]
                arguments[name], text = value, text[end + len(self.string[1]) :]
            else:
                arguments[name], text = self._value(text)
                text = text.removeprefix(self.other[1])
        return arguments, text

    def _typed(self, text: str, types: frozenset[str]) -> Any:
        """Where strings look like other values, the schema decides."""
        try:
            value, rest = self._value(text)
        except ValueError:
            return text
        kind = TYPE_NAMES.get(type(value))
        return value if not rest and (kind in types or (kind == "integer" and "number" in types)) else text

    def _value(self, text: str) -> tuple[Any, str]:
        if word := next((word for word in _PYTHON if text.startswith(word)), None):
            return _PYTHON[word], text.removeprefix(word)
        if self.quote and text.startswith(self.quote):
            value, rest = text.removeprefix(self.quote).split(self.quote, 1)
            return value, rest
        if self.quote and text.startswith(("[", "{")):
            return self._nested(text)
        value, end = json.JSONDecoder().raw_decode(text)
        return value, text[end:]

    def _nested(self, text: str) -> tuple[Any, str]:
        items, is_object, text = [], text[0] == "{", text[1:]
        while not text.startswith("}" if is_object else "]"):
            key = None
            if is_object:
                key, text = self._value(text) if text.startswith(self.quote) else text.split(":", 1)
            value, text = self._value(text.removeprefix(":"))
            items.append((key, value))
            text = text.removeprefix(",")
        return dict(items) if is_object else [value for _, value in items], text[1:]
