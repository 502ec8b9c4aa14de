"""The core reads messages, tools and schemas in one shape. A framework's model gets them as the app gave them."""

from collections.abc import Mapping
from typing import Any

BUILT_IN = "built_in_tools"
"""The option that holds a provider's own tools, such as its web search, by their places among all the tools."""


class Reading(dict[str, Any]):
    """The core's shape of `given`. A changed copy is a plain dict, and so stands only for itself."""

    def __init__(self, read: Any = (), given: Any = None) -> None:
        super().__init__(read)
        self.given = given

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)  # the app's own object may not pickle


class ObjectTool(Reading):
    """The one tool by which `with_structured_output` asks for an object."""


def as_given(value: Any) -> Any:
    return value.given if isinstance(value, Reading) and value.given is not None else value


def is_built_in(tool: Mapping[str, Any]) -> bool:
    return "function" not in tool and (tool.get("type", "function") != "function" or "name" not in tool)


def with_built_in_apart(options: Mapping[str, Any]) -> dict[str, Any]:
    """Votes and checks know only functions."""
    tools = options.get("tools")
    listed = enumerate(tools if isinstance(tools, list | tuple) else ())
    built_in = {place: tool for place, tool in listed if isinstance(tool, Mapping) and is_built_in(tool)}
    if not (tools and built_in):
        return dict(options)
    return {**options, "tools": [tool for place, tool in enumerate(tools) if place not in built_in], BUILT_IN: built_in}
