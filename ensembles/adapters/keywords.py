"""Schemas and call options as both frameworks spell them, which is mostly as OpenAI does."""

import graphlib
import json
import re
from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel
from pydantic_core import from_json

from ensembles.backends.given import Reading
from ensembles.chat.schemas import schema_of
from ensembles.errors import InvalidInputError
from ensembles.options import CallKeywords


def call_keywords(given: Mapping[str, Any]) -> CallKeywords:
    """In the core's spelling. None leaves an option as it is."""
    options = {key: value for key, value in given.items() if value is not None}
    if isinstance(choice := options.get("tool_choice"), bool):
        options["tool_choice"] = "any" if choice else "auto"
    elif isinstance(choice, Mapping):
        if (name := choice.get("function", choice).get("name")) in ("auto", "none", "any", "required"):
            raise InvalidInputError(f"tool_choice cannot force a tool named {name!r}, which is a mode. Rename it.")
        options["tool_choice"] = name or choice.get("type")
        if "disable_parallel_tool_use" in choice:  # as Anthropic spells it
            options["parallel_tool_calls"] = not choice["disable_parallel_tool_use"]
    response_format = options.pop("response_format", {"type": "text"})
    if (schema := _read_format(response_format)) is not None:
        options["json_schema"] = Reading(schema, {"response_format": response_format})
    return options


def _read_format(response_format: Any) -> Any:
    match response_format:
        case type() if issubclass(response_format, BaseModel):
            return schema_of(response_format)
        case {"type": "text"}:
            return None
        case {"type": "json_object"}:
            return {"type": "object"}
        case {"type": "json_schema", "json_schema": {"schema": dict(schema)}}:
            return schema
    raise InvalidInputError(
        'response_format is a pydantic class, {"type": "json_object"}, or {"type": "json_schema", "json_schema": '
        f'{{"schema": ...}}}}; got {response_format!r:.80}.'
    )


def is_recursive(schema: Mapping[str, Any]) -> bool:
    definitions = {**schema.get("definitions", {}), **schema.get("$defs", {}), "#": schema}
    uses = {
        name: [target.rpartition("/")[2] for target in re.findall(r'"\$ref": "(.*?)"', json.dumps(one, default=str))]
        for name, one in definitions.items()
    }
    try:
        graphlib.TopologicalSorter(uses).prepare()
    except graphlib.CycleError:
        return True
    return False


class PartialJSON:
    """A JSON value while it is being written. Its last string or number may still grow."""

    def __init__(self) -> None:
        self._last: Any = None

    def advance(self, text: str) -> Any:
        """The value that `text` begins, or None if there is nothing new to show."""
        try:
            value = from_json(text, allow_partial="trailing-strings")
        except ValueError:
            return None
        if value == self._last:
            return None
        self._last = value
        return value
