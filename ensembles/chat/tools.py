"""The tools of one call, checked."""

from collections.abc import Iterable, Mapping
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
        names, choice = list(functions_of(tools)), call.tool_choice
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


def name_of(tool: Mapping[str, Any]) -> str | None:
    """None for a provider's built-in tool, such as its web search, which the provider runs and describes itself."""
    function = tool.get("function", tool)
    is_function = isinstance(function, Mapping) and ("input_schema" in tool or tool.get("type") in (None, "function"))
    return function.get("name") if is_function else None


def functions_of(tools: Iterable[Mapping[str, Any]] | None) -> dict[str, dict[str, Any]]:
    """The app's own tools by name, in OpenAI's shape or Anthropic's, each with a description and parameters."""
    functions = {}
    for tool in tools or ():
        if (name := name_of(tool)) in functions:
            raise InvalidInputError(f"Two tools share a name, {name!r}. Rename one.")
        if name is not None:
            own = tool.get("function", tool)
            parameters = own.get("parameters") or own.get("input_schema") or {}
            functions[name] = {"name": name, "description": own.get("description") or "", "parameters": parameters}
    return functions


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
