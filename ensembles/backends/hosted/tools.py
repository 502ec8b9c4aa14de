"""The tools that a model is offered, and whether it is made to call one."""

from dataclasses import dataclass
from typing import Any

from ensembles.backends.hosted.request import Feature, Request
from ensembles.backends.hosted.schemas import AnswerSchema
from ensembles.errors import InvalidInputError
from ensembles.options import refuse_unknown

OPTIONS = ("tools", "tool_choice", "parallel_tool_calls", "json_schema")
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
    choice: str = "auto"
    """Or "any", or a tool's name."""
    instruction: str = ""

    @classmethod
    def of(cls, request: Request, model: Any, *, can_call: bool) -> "Offer":
        tools, schema = _tools(request), schema_of(request)
        if tools and not can_call:
            raise InvalidInputError(f"{type(model).__name__} cannot call tools. Use a model that can.")
        can_force = can_call and Feature.FORCED_TOOL in request.features
        if must_call(request):
            choice = request.call.options["tool_choice"]
            if can_force:
                return cls(tools, "any" if choice == "required" else choice)
            return cls(tools, instruction="Reply by calling one of the tools, and not with text.")
        if schema is None:
            return cls(tools)
        or_else = f"Unless you call a tool: {schema.instruction}"  # some wrappers drop tool_choice without a word
        if can_force:
            return cls([*tools, schema.tool], "any", or_else)
        return cls(tools, instruction=or_else if tools else schema.instruction)


def must_call(request: Request) -> bool:
    return bool(_tools(request)) and request.call.options.get("tool_choice", "auto") != "auto"


def _tools(request: Request) -> list[dict[str, Any]]:
    """Those that `tool_choice` allows."""
    tools, choice = request.call.options.get("tools", ()), request.call.options.get("tool_choice", "auto")
    if choice in ("auto", "any", "required"):
        return list(tools)
    if choice == "none":
        return []
    by_name = {tool.get("function", tool).get("name"): tool for tool in tools}
    refuse_unknown([choice], by_name, "tool_choice")
    return [by_name[choice]]
