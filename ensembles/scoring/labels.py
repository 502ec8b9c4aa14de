"""Labels and sets of labels: in an answer, and as a JSON Schema offers them."""

import json
from collections.abc import Mapping
from typing import Any
from urllib.parse import unquote

from ensembles.scoring.values import as_text, as_value

Schema = Mapping[str, Any]
MOST_FORMS = 100_000  # unions within an allOf multiply


def label_set(value: Any) -> frozenset[str] | None:
    """The labels in a list, in JSON text of one, or in an object whose only field is one. Otherwise None."""
    value = as_value(value)
    if isinstance(value, Mapping) and len(value) == 1:
        (value,) = value.values()
        if value is None:  # an optional field
            return frozenset()
    if not isinstance(value, list | tuple | set | frozenset):
        return None
    if any(isinstance(label, Mapping | list | tuple) for label in value):
        return None
    return frozenset(map(as_text, value))


def enum_of(schema: Schema | None) -> list[Any] | None:
    """The values of a schema, or of its only field, that is an enum, a union of constants or a boolean.

    None is among them where the schema allows null.
    """
    if schema is None:
        return None
    return _enum(_only_field(schema), schema)


def set_enum_of(schema: Schema | None) -> list[Any] | None:
    """The values of the items, where a schema or its only field is an array of an enum."""
    if schema is None:
        return None
    return _set_enum(_only_field(schema), schema)


def in_order(value: Any, schema: Schema | None) -> Any:
    """`value` with each array of an enum in it, at any depth, sorted and without repeats."""
    return value if schema is None else _in_order(value, schema, schema)


def _in_order(value: Any, schema: Any, root: Schema) -> Any:
    if isinstance(value, dict):
        forms = _forms(schema, root)
        return {name: _in_order(field, _field_schema(forms, name), root) for name, field in value.items()}
    if not isinstance(value, list):
        return value
    arrays = [form for form in _forms(schema, root) if "items" in form or "prefixItems" in form]
    if not arrays:
        return value
    if _set_enum({"anyOf": arrays}, root):
        return sorted(_distinct(value), key=as_text)
    return [_in_order(item, _item_schema(arrays, index), root) for index, item in enumerate(value)]


def _field_schema(forms: list[Schema], name: str) -> Schema:
    options = [form.get("properties", {}).get(name, form.get("additionalProperties")) for form in forms]
    return {"anyOf": [option for option in options if option]}


def _item_schema(arrays: list[Schema], index: int) -> Schema:
    options = []
    for array in arrays:
        leading = array.get("prefixItems", ())
        options.append(leading[index] if index < len(leading) else array.get("items"))
    return {"anyOf": options}


def _only_field(root: Schema) -> Any:
    """The schema of an object's only field, or else the schema itself."""
    match _forms(root, root):
        case [{"properties": Mapping() as fields}] if len(fields) == 1:
            return next(iter(fields.values()))
    return root


def _enum(schema: Any, root: Schema) -> list[Any] | None:
    labels: list[Any] = []
    for form in _forms(schema, root):
        kind = form.get("type")
        kinds = kind if isinstance(kind, list) else [kind]
        if "const" in form:
            labels.append(form["const"])
        elif isinstance(form.get("enum"), list):
            labels += form["enum"]
        elif all(kind in ("boolean", "null") for kind in kinds):
            labels += [True, False] if "boolean" in kinds else []
            labels += [None] if "null" in kinds else []
        else:
            return None
    return _distinct(labels) or None


def _set_enum(schema: Any, root: Schema) -> list[Any] | None:
    forms = [form for form in _forms(schema, root) if form.get("type") != "null"]
    if len(forms) != 1 or "prefixItems" in forms[0]:
        return None
    labels = _enum(forms[0].get("items"), root)
    if labels and all(isinstance(label, bool | None) for label in labels):
        return None  # in a list of booleans, each place answers a question of its own
    return labels


def _forms(schema: Any, root: Schema, followed: tuple[str, ...] = ()) -> list[Schema]:
    """The alternatives that a schema allows, each with its `$ref` and `allOf` merged in."""
    if not isinstance(schema, Mapping):
        return [{}]
    parts = [_forms(part, root, followed) for part in schema.get("allOf", ())]
    reference = schema.get("$ref")
    if isinstance(reference, str) and reference not in followed:
        parts.append(_forms(_target(reference, root), root, (*followed, reference)))
    for union in ("anyOf", "oneOf"):
        if union in schema:
            parts.append([form for option in schema[union] for form in _forms(option, root, followed)])
    forms: list[Schema] = [{key: schema[key] for key in schema.keys() - {"$ref", "allOf", "anyOf", "oneOf"}}]
    for part in parts:
        forms = [_merged(form, other) for form in forms for other in part]
        if len(forms) > MOST_FORMS:
            return [{}]
    return forms


def _merged(first: Schema, second: Schema) -> Schema:
    merged = {**second, **first}
    if "properties" in first and "properties" in second:
        merged["properties"] = {**second["properties"], **first["properties"]}
    if "enum" in first and "enum" in second:
        merged["enum"] = [label for label in first["enum"] if label in second["enum"]]
    return merged


def _target(reference: str, root: Schema) -> Any:
    """What a pointer into the same schema leads to. None for any other reference."""
    start, *steps = unquote(reference).split("/")
    found: Any = root if start == "#" else None
    for step in steps:
        found = found.get(step.replace("~1", "/").replace("~0", "~")) if isinstance(found, Mapping) else None
    return found


def _distinct(values: list[Any]) -> list[Any]:
    """By their JSON, since True equals 1 in Python."""
    return list({json.dumps(value, sort_keys=True, default=str): value for value in values}.values())
