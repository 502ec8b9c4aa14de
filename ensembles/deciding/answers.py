"""An answer is text, a JSON value or tool calls. This checks, compares and spells all three."""

import json
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from ensembles.backends.calls import Completion
from ensembles.chat import schemas
from ensembles.errors import InvalidOutputError
from ensembles.reply import Usage
from ensembles.scoring import values
from ensembles.scoring.labels import in_order

Schema = Mapping[str, Any] | None
_ABSENT = object()
_TRUTHS = {"true": True, "false": False}  # a row holds them as text, in Python's or a spreadsheet's capitals


def is_structured(completion: Completion) -> bool:
    return bool(completion.tool_calls) or completion.value is not None


def output(completion: Completion) -> Any:
    """What a scorer reads."""
    return list(completion.tool_calls) or (completion.text if completion.value is None else completion.value)


def spell(completion: Completion) -> str:
    return values.as_text(list(completion.tool_calls)) if completion.tool_calls else completion.text


def key(completion: Completion, schema: Schema) -> Hashable:
    """Equal for answers that differ only in case, spacing, or the order of what has none."""
    if completion.tool_calls:
        return values.read_calls(output(completion))
    return values.canonical(in_order(output(completion), schema))


def only_field(value: Any) -> Any:
    """The value of an object's only field, also where the object is still JSON text. Otherwise the value itself."""
    parsed = values.as_value(value)
    return next(iter(parsed.values())) if isinstance(parsed, dict) and len(parsed) == 1 else value


def fields_read(names: Sequence[str], reply: Any) -> Hashable:
    """The values of an object's named fields, such as "total" or "order.id". It raises if one is missing."""
    whole = values.as_value(reply)

    def read(name: str) -> Any:
        found = whole
        for part in [name] if isinstance(whole, dict) and name in whole else name.split("."):
            found = found[part] if isinstance(found, dict) and part in found else _ABSENT
        return found

    found = list(map(read, names))
    if any(one is _ABSENT for one in found):
        raise InvalidOutputError(f"The reply is no object with all of the fields {list(names)}.")
    return values.canonical(found[0] if len(found) == 1 else found)


def label_name(value: Any) -> str:
    return values.as_text(only_field(value))


def violation(schema: Schema, value: Any) -> str | None:
    return None if schema is None else schemas.Schema.of(schema, "The schema").violation(value)


def checked(completion: Completion, schema: Schema, stops: Sequence[str]) -> Completion | Exception:
    """The completion with its value, if a schema asks for one, or else why it may not win."""
    text = whole = completion.text.strip()
    for stop in () if is_structured(completion) else stops:  # not every model honours stop strings
        text = text.partition(stop)[0].strip()
    completion = replace(completion, text=text, finish_reason=completion.finish_reason if text == whole else "stop")
    if schema is None or completion.tool_calls:
        return completion
    value = values.as_value(completion.text) if completion.value is None else completion.value
    if problem := violation(schema, value):
        error = InvalidOutputError(f"The reply {completion.text!r:.80} breaks the schema: {problem}")
        error.original = completion.original
        return error
    return replace(completion, value=value)


def written(answer: Any, schema: Schema) -> Completion:
    """A labelled answer as a model should write it. Under a schema, bare text may stand for an object's only field."""
    if schema is None:
        return Completion(values.as_text(answer), Usage(), "stop")
    readings = [answer, values.as_value(answer), _TRUTHS.get(str(answer).lower(), answer)]
    if len(names := list(schema.get("properties", ()))) == 1:
        readings += [{names[0]: reading} for reading in readings]
    value = next((reading for reading in readings if not violation(schema, reading)), answer)
    return Completion(json.dumps(value, ensure_ascii=False), Usage(), "stop", value=value)
