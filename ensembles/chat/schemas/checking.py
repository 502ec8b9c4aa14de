"""Whether a finished value fits, by jsonschema, at a bounded cost."""

import json
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from fractions import Fraction
from functools import lru_cache
from typing import Any

from jsonschema import Draft202012Validator, ValidationError, validators
from jsonschema.exceptions import best_match

from ensembles.chat.schemas.effort import limited_to, seconds_left
from ensembles.chat.schemas.patterns import FORMATS, matches
from ensembles.chat.schemas.reading import NOTHING, Node, as_text, read

_SECONDS = 2.0

Errors = Iterator[ValidationError]


def violation(node: Node, value: Any) -> str | None:
    try:
        with limited_to(_SECONDS):
            error = best_match(_Validator(node).iter_errors(value))
    except (TimeoutError, RecursionError):
        return "it is too intricate to check against the schema"
    except _ExternalError as reference:
        return f"it cannot be checked against {reference}, which is never fetched"
    if error is None:
        return None
    return f"{_message(error)} (at {error.json_path!a:.200})" if error.absolute_path else _message(error)


def violations(schema: Mapping[str, Any], value: Any) -> dict[str, str]:
    """Why each part does not fit, by its path, such as `items[0].price`. Empty if there is no telling."""
    found: dict[str, str] = {}
    with suppress(ValueError, TimeoutError, RecursionError, _ExternalError), limited_to(_SECONDS):
        for error in _Validator(_read(as_text(schema))).iter_errors(value):
            missing = set(error.validator_value) - set(error.instance) if error.validator == "required" else ()
            path = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in error.absolute_path)
            own = {f"{path}.{name}": f"{name!r} is required" for name in sorted(missing)} or {path: _message(error)}
            found |= {at.removeprefix("."): message for at, message in own.items()}
    return found


@lru_cache(maxsize=1024)
def _read(text: str) -> Node:
    return read(json.loads(text))


def _message(error: ValidationError) -> str:
    message = f"{error.instance!r} is not allowed" if error.schema is NOTHING else error.message
    return f"{message[:150]} ... {message[-150:]}" if len(message) > 300 else message


def fitting(node: Node, values: list[Any]) -> list[Any]:
    """All of them if there is no telling."""
    try:
        return list(filter(_Validator(node).is_valid, values))
    except _ExternalError:
        return values


def governing(node: Node, name: str) -> list[Node]:
    """The subschemas that `node` lays on the property `name`."""
    parts = [part for pattern, part in node.get("patternProperties", {}).items() if matches(pattern, name)]
    if name in node.get("properties", ()):
        parts.append(node["properties"][name])
    return parts or ([node["additionalProperties"]] if "additionalProperties" in node else [])


class _ExternalError(Exception):
    pass


def _external(validator: Any, reference: str, value: Any, node: Node) -> Errors:
    raise _ExternalError(f"{reference!r:.200}")


def _keywords(node: Node) -> Iterable[tuple[str, Any]]:
    seconds_left()
    return node.items()


# jsonschema runs patterns with `re`, which lacks \p{...} and cannot be stopped, so those keywords are replaced.
def _pattern(validator: Any, pattern: str, value: Any, node: Node) -> Errors:
    if isinstance(value, str) and not matches(pattern, value):
        yield ValidationError(f"{value!r} does not match {pattern!r}")


def _format(validator: Any, name: str, value: Any, node: Node) -> Errors:
    if isinstance(value, str) and not matches(FORMATS[name], value):
        yield ValidationError(f"{value!r} is not a valid {name}")


def _other_properties(validator: Any, given: Any, value: Any, node: Node) -> Errors:
    """Both patternProperties and additionalProperties."""
    own = [given] if isinstance(given, Node) else list(given.values())
    for name in value if isinstance(value, dict) else ():
        for part in governing(node, name):
            if part in own:
                yield from validator.descend(value[name], part, path=name)


def _unevaluated_properties(validator: Any, part: Node, value: Any, node: Node) -> Errors:
    if isinstance(value, dict):
        for name in value.keys() - _evaluated(validator, node, value):
            yield from validator.descend(value[name], part, path=name)


def _evaluated(validator: Any, node: Node, value: dict[str, Any]) -> set[str]:
    def fits(part: Node) -> bool:
        return bool(validator.evolve(schema=part).is_valid(value))

    parts = [part for key in ("allOf", "anyOf", "oneOf") for part in node.get(key, ())]
    parts += [part for name, part in node.get("dependentSchemas", {}).items() if name in value]
    if "if" in node:
        parts += [node[key] for key in (("if", "then") if fits(node["if"]) else ("else",)) if key in node]
    names = {name for name in value if governing(node, name)}
    for part in filter(fits, parts):
        names |= value.keys() if "unevaluatedProperties" in part else _evaluated(validator, part, value)
    return names


def _multiple_of(validator: Any, step: float, value: Any, node: Node) -> Errors:
    """In decimal, where 19.99 is a multiple of 0.01."""
    if validator.is_type(value, "number") and (value - value != 0 or Fraction(str(value)) % Fraction(str(step))):
        yield ValidationError(f"{value!r} is not a multiple of {step}")


_Validator = validators.create(
    meta_schema={},
    validators={
        **Draft202012Validator.VALIDATORS,
        "external": _external,
        "pattern": _pattern,
        "format": _format,
        "patternProperties": _other_properties,
        "additionalProperties": _other_properties,
        "unevaluatedProperties": _unevaluated_properties,
        "multipleOf": _multiple_of,
    },
    type_checker=Draft202012Validator.TYPE_CHECKER,
    applicable_validators=_keywords,
)
