"""Forms as lark rules."""

import hashlib
from collections import defaultdict
from collections.abc import Iterable

from ensembles.chat.grammar import NEEDED
from ensembles.chat.schemas import strings
from ensembles.chat.schemas.forms import Array, Object, Value

# A rule's parameter has one bit for each property that has been written.
MAX_TRACKED = 64

_COMMON = (
    strings.CHARACTER,
    # One line break at most, so that a small model cannot loop on whitespace.
    r"JSON_SPACE: /[ \t]{0,2}(\r?\n[ \t]{0,100})?/",
    'JSON_COMMA: JSON_SPACE "," JSON_SPACE',
    'JSON_COLON: JSON_SPACE ":" JSON_SPACE',
    'JSON_OBJECT: "{" JSON_SPACE',
    'JSON_END_OBJECT: JSON_SPACE "}"',
    'JSON_ARRAY: "[" JSON_SPACE',
    'JSON_END_ARRAY: JSON_SPACE "]"',
)


def possible(values: Iterable[Value]) -> set[Value]:
    """Those of the values that something finite fits."""
    found: list[Value] = []
    missing: defaultdict[Value, list[tuple[Value, set[Value]]]] = defaultdict(list)
    for value in values:
        forms: list[Array | Object] = [*value.arrays, *value.objects]
        if value.terminals or value.rules or any(not form.needs for form in forms):
            found.append(value)
        for needs in (set(form.needs) for form in forms):
            for need in needs:
                missing[need].append((value, needs))
    for value in found:
        for owner, needs in missing.pop(value, ()):
            needs.remove(value)
            if not needs:
                found.append(owner)
    return set(found)


class Rules:
    def __init__(self, values: list[Value], source: str) -> None:
        """`source` is what the values came from. Rules of different sources can share a grammar."""
        self.definitions = dict.fromkeys(_COMMON)
        self.names: dict[Value, str] = {}
        """Only of possible values."""
        finite, stem = possible(values), _digest(source)
        for index, value in enumerate(values):
            if value in finite:
                scalar = not (value.arrays or value.objects)
                self.names[value] = f"json_{_digest(str(self._scalars(value))) if scalar else f'{stem}_{index}'}"
        for value, name in self.names.items():
            ways = self._scalars(value)
            ways += [way for form in value.arrays if finite.issuperset(form.needs) for way in self._array(form)]
            for index, form in enumerate(value.objects):
                if finite.issuperset(form.needs):
                    ways += self._object(form, f"{name}_{index}")
            self._define(name, ways)

    def _define(self, name: str, ways: list[str]) -> None:
        self.definitions[f"{name}: {' | '.join(dict.fromkeys(ways))}"] = None

    def _terminal(self, body: str) -> str:
        name = f"JSON_{_digest(body).upper()}"
        self._define(name, [body])
        return name

    def _scalars(self, value: Value) -> list[str]:
        return ([self._terminal(" | ".join(value.terminals))] if value.terminals else []) + value.rules

    def _array(self, form: Array) -> list[str]:
        items: list[str] = []
        most = form.most
        for item in [*form.prefix, form.rest][:most]:
            if item not in self.names:
                most = len(items)
                break
            items.append(self.names[item])
        bodies = [" JSON_COMMA ".join(items[:length]) for length in range(form.least, len(items))]
        if form.least <= len(items) and not items:
            bodies.append("")
        elif items:
            least, more = max(form.least - len(items), 0), "" if most is None else most - len(items)
            bodies.append(" JSON_COMMA ".join(items) + (f" (JSON_COMMA {items[-1]}){{{least},{more}}}" * (more != 0)))
        return [f"JSON_ARRAY {body} JSON_END_ARRAY" for body in bodies]

    def _object(self, form: Object, name: str) -> list[str]:
        named = [(key, self.names[value]) for key, value in form.named.items() if value in self.names]
        required, ways = min(form.required, MAX_TRACKED), []
        for bit, (key, value) in enumerate(named[:MAX_TRACKED]):
            start = f"{NEEDED}? " * (bit < required) + self._terminal(strings.one_of([key]))
            ways.append(f"{start} JSON_COLON {value} {name}_next::set_bit({bit}) %if bit_clear({bit})")
        untracked = [(strings.one_of([key]), value) for key, value in named[MAX_TRACKED:]]
        untracked += [(key, self.names[value]) for key, value in form.others if value in self.names]
        ways += [f"{self._terminal(key)} JSON_COLON {value} {name}_next::_" for key, value in untracked]

        may_end, may_go_on = f"is_ones([0:{required}])" if required else "true", "true"
        if not untracked:
            may_end = f"and({may_end}, bit_count_ge(_, {min(form.least, len(named))}))"
            # With required properties still to come, a limit on the count could leave no way out.
            most = len(named) if form.most is None or required else min(form.most, len(named))
            may_go_on = f"bit_count_lt(_, {most})"
        empty = [] if required or (form.least and ways) else ["JSON_OBJECT JSON_END_OBJECT"]
        if not ways or (form.most == 0 and empty):
            return empty
        self._define(f"{name}::_", ways)
        self._define(f"{name}_next::_", [f"JSON_END_OBJECT %if {may_end}", f"JSON_COMMA {name}::_ %if {may_go_on}"])
        return [*empty, f"JSON_OBJECT {name}::0x0"]


def _digest(text: str) -> str:
    return hashlib.blake2b(text.encode(), digest_size=8).hexdigest()
