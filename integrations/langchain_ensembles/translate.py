"""Tools and usage, between LangChain's shapes and the core's."""

import inspect
from typing import Any

from langchain_core.documents import Document
from langchain_core.messages import (
    UsageMetadata,
)
from langchain_core.tools import BaseTool, StructuredTool, create_schema_from_function
from langchain_core.utils.function_calling import convert_to_openai_tool
from pydantic import BaseModel

from ensembles.adapters.keywords import is_recursive
from ensembles.backends.given import Reading
from ensembles.backends.hosted.schemas import rooted
from ensembles.chat.schemas import schema_of
from ensembles.reply import Usage

PROVIDER = "llm-ensembles"


def core_tool(tool: Any) -> dict[str, Any]:
    if isinstance(tool, Reading):
        return tool
    if isinstance(tool, BaseModel) and not isinstance(tool, BaseTool):  # one of Gemini's own
        return Reading(tool.model_dump(mode="json", exclude_none=True), tool)
    return Reading(tool if _is_providers_own(tool) else _converted(tool), tool)


def _is_providers_own(tool: Any) -> bool:
    """Such as {"type": "web_search"} or {"google_search": {}}."""
    if not isinstance(tool, dict) or "input_schema" in tool:
        return False
    if "type" in tool:
        return tool["type"] not in ("function", "object")
    return not tool.keys() & {"name", "title", "function", "toolSpec"}


def _converted(tool: Any) -> dict[str, Any]:
    """As LangChain converts it, except that recursion is not cut short and a time keeps its need for a zone."""
    converted = convert_to_openai_tool(tool)
    schema = tool.tool_call_schema if isinstance(tool, BaseTool) and tool.args_schema else tool
    if inspect.isroutine(tool):
        schema = create_schema_from_function("", tool, filter_args=(), parse_docstring=True, include_injected=False)
    if isinstance(schema, type) and issubclass(schema, BaseModel):
        schema = schema_of(schema)
    if schema is tool or not isinstance(schema, dict) or "function" not in converted:
        return converted
    function = converted["function"]
    if is_recursive(schema):
        parameters = rooted(schema)
        name = function["name"] or parameters["title"]
        return {**converted, "function": {**function, "name": name, "parameters": parameters}}
    return convert_to_openai_tool(
        StructuredTool(name=function["name"], description=function["description"], args_schema=schema)
    )


def as_text(value: Any) -> Any:
    """A prompt's variable, with retrieved documents as their text."""
    if isinstance(value, Document):
        return value.page_content
    if isinstance(value, list | tuple) and all(isinstance(item, Document | str) for item in value):
        return "\n\n".join(map(as_text, value))
    return value


def usage_metadata(usage: Usage) -> UsageMetadata:
    return {
        "input_tokens": usage.input_tokens,
        "output_tokens": usage.output_tokens,
        "total_tokens": usage.total_tokens,
    }


def response_metadata(details: dict[str, Any], finish_reason: str, model_name: str) -> dict[str, Any]:
    return {
        **details,
        "finish_reason": finish_reason,
        "normalized_finish_reason": {"tool_calls": "tool_call", "incomplete": "other"}.get(
            finish_reason, finish_reason
        ),
        "model_name": model_name,
        "model_provider": PROVIDER,
    }
