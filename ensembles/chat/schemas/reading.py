"""Any draft of JSON Schema as one graph in the words of 2020-12, its references followed and its annotations gone."""

import graphlib
import json
import math
from collections.abc import Iterator, Mapping
from typing import Any

from jsonschema_specifications import REGISTRY
from referencing import Specification
from referencing.exceptions import Unresolvable
from referencing.jsonschema import DRAFT3, DRAFT4, DRAFT6, DRAFT7, DRAFT202012, specification_with

from ensembles.chat.schemas.patterns import FORMATS, compiled

MAX_CHARACTERS = 4_000_000
MAX_NESTING = 128
MAX_SUBSCHEMAS = 20_000
MAX_CHAIN = 64

TYPE_NAMES = {
    type(None): "null",
    bool: "boolean",
    int: "integer",
    float: "number",
    str: "string",
    list: "array",
    dict: "object",
}
TYPES = frozenset(TYPE_NAMES.values())
_ONE = ("items", "contains", "unevaluatedItems", "additionalProperties", "unevaluatedProperties", "propertyNames")
_CONDITIONS = ("not", "if", "then", "else")
_LISTS = ("allOf", "anyOf", "oneOf", "prefixItems")
_MAPS = ("properties", "patternProperties", "dependentSchemas")
_COUNTS = [end + what for end in ("min", "max") for what in ("Length", "Items", "Properties", "Contains")]
_NUMBERS = ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf", *_COUNTS)
_KINDS: dict[str, type | tuple[type, ...]] = {
    **dict.fromkeys((*_ONE, *_CONDITIONS), (dict, bool)),
    **dict.fromkeys((*_LISTS, "enum", "required", "type"), list),
    **dict.fromkeys(_MAPS, dict),
    **dict.fromkeys(_NUMBERS, (int, float)),
    "pattern": str,
    "uniqueItems": bool,
}


class Node(dict[str, Any]):
    """A subschema. The graph has cycles, so a node is compared by identity and never printed."""

    __hash__ = object.__hash__  # type: ignore[assignment]
    __eq__ = object.__eq__

    def __repr__(self) -> str:
        return "a subschema"

    def alongside(self) -> Iterator["Node"]:
        """The subschemas that speak of the same value as this one."""
        yield from (part for key in ("allOf", "anyOf", "oneOf") for part in self.get(key, ()))
        yield from (self[key] for key in _CONDITIONS if key in self)
        yield from self.get("dependentSchemas", {}).values()


NOTHING = Node(enum=[])


def as_text(schema: Mapping[str, Any]) -> str:
    """Like everything here, raises a ValueError whose message follows the schema's name."""
    level: list[Any] = [schema]
    for _ in range(MAX_NESTING):
        parts = (part for one in level for part in (one.values() if isinstance(one, Mapping) else one))
        level = list({id(part): part for part in parts if isinstance(part, dict | list | tuple)}.values())
        if not level:
            break
    else:
        raise ValueError(f"is nested more than {MAX_NESTING} levels deep")
    try:
        text = json.dumps(dict(schema), ensure_ascii=False, default=str)
        text.encode()
    except (TypeError, ValueError) as error:
        raise ValueError(f"is not JSON: {error}") from error
    if len(text) > MAX_CHARACTERS:
        raise ValueError(f"is longer than {MAX_CHARACTERS:,} characters")
    return text


def read(document: dict[str, Any]) -> Node:
    return _Reader(document).root


class _Reader:
    def __init__(self, document: dict[str, Any]) -> None:
        dialect, likeliest = str(document.get("$schema")), DRAFT7 if "definitions" in document else DRAFT202012
        self._draft: Specification[Any] = specification_with(dialect, default=likeliest)
        # Up to draft 7, whatever stands beside a reference is ignored.
        self._bare_references = specification_with(dialect, default=DRAFT202012) in (DRAFT3, DRAFT4, DRAFT6, DRAFT7)
        self._nodes: dict[int, Node] = {}
        self._waiting: list[tuple[dict[str, Any], Any]] = []
        base = self._id(document) or ""
        self._resolver = REGISTRY.with_resource(base, self._draft.create_resource(document)).resolver(base)
        self.root = self._node(document, self._resolver, entered=True)
        for schema, resolver in self._waiting:
            self._fill(self._nodes[id(schema)], schema, resolver)
        _check_chains(list(self._nodes.values()))

    def _id(self, schema: dict[str, Any]) -> str | None:
        named = isinstance(schema.get("id" if self._draft in (DRAFT3, DRAFT4) else "$id"), str)
        return self._draft.create_resource(schema).id() if named else None

    def _node(self, schema: Any, resolver: Any, *, entered: bool = False) -> Node:
        if isinstance(schema, bool):
            return Node() if schema else NOTHING
        if not isinstance(schema, dict):
            raise ValueError(f"is not a JSON Schema: {schema!r:.60} stands where a schema should")
        if id(schema) not in self._nodes:
            if len(self._nodes) == MAX_SUBSCHEMAS:
                raise ValueError(f"has more than {MAX_SUBSCHEMAS:,} subschemas")
            if not entered and (self._id(schema) or "#")[0] != "#":
                resolver = resolver.in_subresource(self._draft.create_resource(schema))
            self._nodes[id(schema)] = Node()
            self._waiting.append((schema, resolver))
        return self._nodes[id(schema)]

    def _fill(self, node: Node, schema: dict[str, Any], resolver: Any) -> None:
        references = [schema[key] for key in ("$ref", "$dynamicRef", "$recursiveRef") if key in schema]
        if not (references and self._bare_references):
            for key, value in _keywords(schema).items():
                if key in _ONE or key in _CONDITIONS:
                    value = self._node(value, resolver)
                elif key in _LISTS:
                    value = [self._node(part, resolver) for part in value]
                elif key in _MAPS:
                    value = {name: self._node(part, resolver) for name, part in value.items()}
                node[key] = value
        for reference in references:
            node.setdefault("allOf", []).append(self._follow(reference, resolver))
        if schema.get("nullable") is True:
            rest = Node(node)
            node.clear()
            node["anyOf"] = [rest, Node(type=["null"])]

    def _follow(self, reference: Any, resolver: Any) -> Node:
        if not isinstance(reference, str):
            raise ValueError(f"is not a JSON Schema: $ref is {reference!r:.60}")
        # Bundled schemas often point from the root although a part has an id of its own.
        for scope in (resolver, self._resolver):
            try:
                found = scope.lookup(reference)
            except (Unresolvable, AttributeError, TypeError, ValueError):
                continue
            return self._node(found.contents, found.resolver, entered=True)
        if reference.startswith("#"):
            raise ValueError(f"refers to {reference!r:.200}, which it does not contain")
        return Node(external=reference)


def _keywords(schema: dict[str, Any]) -> dict[str, Any]:
    """Those that constrain a value, checked, and spelt as in 2020-12."""
    given = {key: value for key, value in schema.items() if value is not None}
    _respell(given)
    kept = {key: value for key, value in given.items() if key in _KINDS}
    for key, value in list(kept.items()):
        if not isinstance(value, _KINDS[key]) or not _is_sound(key, value):
            raise ValueError(f"is not a JSON Schema: {key} is {schema.get(key, value)!r:.60}")
        if key in _NUMBERS and value in (math.inf, -math.inf):
            del kept[key]
    for pattern in [kept.get("pattern", ""), *kept.get("patternProperties", ())]:
        compiled(pattern)
    if "const" in schema:
        kept["const"] = schema["const"]
    if str(given.get("format")) in FORMATS:
        kept["format"] = given["format"]
    return kept


def _respell(given: dict[str, Any]) -> None:
    if isinstance(given.get("type"), str):
        given["type"] = list(TYPES) if given["type"] == "any" else [given["type"]]
    if isinstance(given.get("items"), list):
        given["prefixItems"], given["items"] = given["items"], given.get("additionalItems", True)
    for bound, exclusive in (("minimum", "exclusiveMinimum"), ("maximum", "exclusiveMaximum")):
        if isinstance(given.get(exclusive), bool) and given.pop(exclusive) and bound in given:
            given[exclusive] = given.pop(bound)
    if isinstance(given.get("required"), bool):
        del given["required"]
    if isinstance(properties := given.get("properties"), dict) and isinstance(given.get("required", []), list):
        marked = [name for name, part in properties.items() if isinstance(part, dict) and part.get("required") is True]
        given["required"] = given.get("required", []) + marked
    dependents = [given.pop(key, None) for key in ("dependencies", "dependentRequired", "dependentSchemas")]
    for name, need in (item for each in dependents if isinstance(each, dict) for item in each.items()):
        part = {"required": need} if isinstance(need, list) else {"required": [need]} if isinstance(need, str) else need
        known = given.setdefault("dependentSchemas", {})
        known[name] = {"allOf": [known[name], part]} if name in known else part


def _is_sound(key: str, value: Any) -> bool:
    if key in ("type", "required"):
        return all(isinstance(name, str) and (key == "required" or name in TYPES) for name in value)
    if key in _NUMBERS:
        return bool(value > 0 if key == "multipleOf" else value >= (0 if key in _COUNTS else -math.inf))
    return True


def _check_chains(nodes: list[Node]) -> None:
    """Whatever walks from a node to those alongside it can then recurse."""
    order = graphlib.TopologicalSorter[Node]()
    for node in nodes:
        order.add(node, *node.alongside())
        for part in node.get("anyOf", ()):
            order.add(part, *part.alongside())
    lengths: dict[Node, int] = {}
    try:
        for node in order.static_order():
            lengths[node] = 1 + max((lengths[part] for part in node.alongside()), default=0)
    except graphlib.CycleError:
        raise ValueError("has a $ref that leads back to itself without entering a property or an item") from None
    if max(lengths.values()) > MAX_CHAIN:
        raise ValueError(f"chains more than {MAX_CHAIN} references or combinations for one value")
