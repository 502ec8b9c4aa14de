"""A JSON Schema in the three forms in which a model may be asked for it: natively, as a tool, or in the prompt."""

import contextlib
import copy
import json
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, Literal

from referencing.jsonschema import DRAFT202012

from ensembles.backends.calls import Completion

ANSWER_TOOL = "final_answer"
Form = Literal["own", "native", "asked"]
"""The provider enforces the schema as the app gave it, or as `parameters`; or else a tool or the prompt asks for it."""


class AnswerSchema:
    def __init__(self, schema: Mapping[str, Any]) -> None:
        self._schema = rooted(schema)
        self.is_wrapped = self._schema.get("type") != "object" or "properties" not in self._schema

    @property
    def parameters(self) -> dict[str, Any]:
        """As an object with named properties, since providers take no other. It is a copy, since they change it."""
        schema = self._schema
        if self.is_wrapped:
            shared: dict[str, Any] = {key: schema[key] for key in schema if key in ("$defs", "definitions")}
            value = {key: schema[key] for key in schema if key not in shared}
            schema = {"type": "object", "properties": {"value": value}, "required": ["value"], **shared}
        return copy.deepcopy({"description": "Give the answer.", **schema, "title": ANSWER_TOOL})

    @property
    def tool(self) -> dict[str, Any]:
        return as_tool(self.parameters)

    @property
    def instruction(self) -> str:
        return f"Reply with only a JSON value that fits this JSON Schema: {json.dumps(self._schema)}"

    @property
    def is_closed(self) -> bool:
        """Whether it names every key. OpenAI's and Anthropic's grammars would leave a free-form object empty."""
        return all(
            "properties" in one and not (one.get("additionalProperties") or one.get("patternProperties"))
            for one in _objects(self.parameters)
        )

    @property
    def strict(self) -> dict[str, Any] | None:
        """`parameters` for OpenAI's strict mode, unless that would force a value on an optional key."""
        parameters = self.parameters
        if not self.is_closed:
            return None
        for one in _objects(parameters):
            if set(one["properties"]) != set(one.get("required", ())):
                return None
            one["additionalProperties"] = False
        return parameters

    def read(self, completion: Completion, form: Form, *, has_tools: bool) -> Completion:
        """With the answer as its value. Beside calls to other tools, the answer has come too early."""
        is_apps_tool = form == "own" and not has_tools  # a wrapper may ask for an object by a tool of the schema's name
        calls = [call for call in completion.tool_calls if call.name != ANSWER_TOOL and not is_apps_tool]
        answers = [call.arguments for call in completion.tool_calls if call not in calls]
        if calls:
            return replace(completion, tool_calls=calls)
        value = answers[0] if answers else completion.value
        if value is None and form != "asked":
            with contextlib.suppress(ValueError):
                value = json.loads(completion.text)
        if value is None:
            return completion
        if self.is_wrapped and form != "own" and isinstance(value, dict):
            value = value.get("value", value)
        text = json.dumps(value, ensure_ascii=False)
        return replace(completion, text=text, value=value, finish_reason="stop", tool_calls=())


def rooted(schema: Mapping[str, Any]) -> dict[str, Any]:
    """The schema of a recursive class is only a `$ref`, and a tool lists its properties at the top."""
    definition = schema.get("$defs", {}).get(schema.get("$ref", "").removeprefix("#/$defs/"))
    return {**definition, **{key: schema[key] for key in schema if key != "$ref"}} if definition else dict(schema)


def as_tool(schema: Mapping[str, Any]) -> dict[str, Any]:
    schema = rooted(schema)
    name, description = schema.get("title", "respond"), schema.get("description", "")
    return {"type": "function", "function": {"name": name, "description": description, "parameters": schema}}


def _objects(schema: Any) -> Iterator[dict[str, Any]]:
    """Every subschema that describes an object."""
    if not isinstance(schema, dict):
        return
    kind = schema.get("type", ())
    if "properties" in schema or "object" in kind:
        yield schema
    for inner in DRAFT202012.subresources_of(schema):
        yield from _objects(inner)
