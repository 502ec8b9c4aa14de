"""The tools of one call, checked."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

from ensembles.chat.schemas import Schema
from ensembles.errors import InvalidInputError
from ensembles.options import CallOptions, refuse_unknown


@dataclass(frozen=True)
class Toolbox:
    tools: list[dict[str, Any]]
    """What the members may call in this reply, each with a name, a description and parameters."""
    required: bool
    parallel: bool

    @classmethod
    def of(cls, call: CallOptions) -> Self:
        tools = [_read_tool(tool) for tool in call.tools or ()]
        names = [tool["name"] for tool in tools]
        if len(set(names)) < len(names):
            raise InvalidInputError(f"Two tools share a name, among {names}. Rename one.")
        choice = call.tool_choice
        if choice in ("auto", "none"):
            return cls(tools if choice == "auto" else [], False, call.parallel_tool_calls)
        if not tools:
            raise InvalidInputError(f"tool_choice={choice!r} needs tools. Pass some, or leave it out.")
        if call.json_schema is not None:
            raise InvalidInputError(f"tool_choice={choice!r} forces a call, which leaves no room for a JSON reply.")
        if choice in ("any", "required"):
            return cls(tools, True, call.parallel_tool_calls)
        refuse_unknown([choice], [*names, "auto", "none", "any"], "tool_choice")
        return cls([tools[names.index(choice)]], True, False)

    def schemas(self) -> dict[str, Schema]:
        return {
            tool["name"]: Schema.of(tool["parameters"], f"The schema of tool {tool['name']!r}", arguments=True)
            for tool in self.tools
        }


def _read_tool(tool: Mapping[str, Any]) -> dict[str, Any]:
    function = tool.get("function", tool)
    if not isinstance(function, Mapping) or not isinstance(function.get("name"), str):
        raise InvalidInputError(
            f'A tool needs a "name", and may have "description" and "parameters"; got {tool!r:.80}.'
        )
    refuse_unknown(function, ["name", "description", "parameters", "strict", "type"], "tool field")
    parameters = function.get("parameters") or {"type": "object", "properties": {}}
    if not isinstance(parameters, Mapping) or parameters.get("type", "object") != "object":
        raise InvalidInputError(f"The parameters of tool {function['name']!r} must be the JSON Schema of an object.")
    return {"name": function["name"], "description": function.get("description") or "", "parameters": parameters}


def names_every_argument(tool: Mapping[str, Any]) -> bool:
    """Whether its "properties" are all that it takes, which a format with a tag for each argument needs."""
    parameters = tool["parameters"]
    elsewhere = {"$ref", "allOf", "anyOf", "oneOf", "patternProperties", "additionalProperties"}
    listed = set(parameters.get("required") or ()) <= set(parameters.get("properties") or ())
    return listed and not any(parameters.get(key) for key in elsewhere)
