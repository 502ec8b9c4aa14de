"""The tools that a model is offered, and whether it is made to call one."""

from dataclasses import dataclass
from typing import Any

from ensembles.backends.given import BUILT_IN
from ensembles.backends.hosted.request import Feature, Request
from ensembles.backends.hosted.schemas import AnswerSchema, Form
from ensembles.errors import InvalidInputError
from ensembles.options import refuse_unknown

OPTIONS = ("tools", "tool_choice", "parallel_tool_calls", "strict", "json_schema", BUILT_IN)
"""Each provider has keywords of its own for these, so they are never passed on as they are."""


def schema_of(request: Request) -> AnswerSchema | None:
    schema = request.call.options.get("json_schema")
    return None if schema is None else AnswerSchema(schema)


def native_schema(request: Request) -> AnswerSchema | None:
    """The schema, if the provider is to enforce it. Beside tools it is not, since most then never call one."""
    is_native = Feature.NATIVE_SCHEMA in request.features and not _tools(request)
    return schema_of(request) if is_native else None


@dataclass(frozen=True)
class Offer:
    """A request's tools, with its schema as one more. What cannot be forced is asked for by `instruction`."""

    tools: list[dict[str, Any]]
    choice: str | None = None
    """"auto", "none", "any" or a tool's name."""
    instruction: str = ""

    @classmethod
    def of(cls, request: Request, model: Any, *, can_call: bool, takes_choice: bool) -> "Offer":
        """Unless a wrapper `takes_choice`, it is offered only the tools that `tool_choice` allows."""
        tools, schema = _tools(request), schema_of(request)
        if tools and not can_call:
            raise InvalidInputError(f"{type(model).__name__} cannot call tools. Use a model that can.")
        can_force = can_call and Feature.FORCED_TOOL in request.features
        choice = request.call.options.get("tool_choice")
        choice = "any" if choice == "required" else choice
        if takes_choice and schema is None and Feature.FORCED_TOOL not in request.dropped:
            return cls(_all_tools(request), choice)
        if must_call(request):
            if can_force:
                return cls(tools, choice)
            return cls(tools, instruction="Reply by calling one of the tools, and not with text.")
        if schema is None:
            return cls(tools)
        or_else = f"Unless you call a tool: {schema.instruction}"  # some wrappers drop tool_choice without a word
        if can_force:
            return cls([*tools, schema.tool], "any", or_else)
        return cls(tools, instruction=or_else if tools else schema.instruction)


def must_call(request: Request) -> bool:
    return bool(_tools(request)) and request.call.options.get("tool_choice", "auto") != "auto"


def built_in(request: Request) -> dict[int, dict[str, Any]]:
    return dict(request.call.options.get(BUILT_IN, {}))


def _all_tools(request: Request) -> list[dict[str, Any]]:
    tools = list(request.call.options.get("tools", ()))
    for place, tool in built_in(request).items():
        tools.insert(place, tool)
    return tools


def _tools(request: Request) -> list[dict[str, Any]]:
    """Those that `tool_choice` allows."""
    tools, choice = _all_tools(request), request.call.options.get("tool_choice", "auto")
    if choice in ("auto", "any", "required"):
        return tools
    if choice == "none":
        return []
    by_name = {str(tool.get("function", tool).get("name") or tool.get("type")): tool for tool in tools}
    refuse_unknown([choice], by_name, "tool_choice")
    return [by_name[choice]]


def can_stream(request: Request, form: Form) -> bool:
    """Not where the reply's text may yet be cut, or taken out of an object."""
    schema = schema_of(request)
    if schema is not None:
        return form == "own" or (form == "native" and not schema.is_wrapped)
    return not (request.call.stop or Feature.STOP in request.dropped)
