"""Messages, tools and usage, between LangChain's shapes and the core's."""

import contextlib
import inspect
import json
from collections.abc import Sequence
from typing import Any

from langchain_core.documents import Document
from langchain_core.messages import (
    AIMessage,
    BaseMessage,
    ChatMessage,
    InvalidToolCall,
    SystemMessage,
    ToolCallChunk,
    ToolMessage,
    UsageMetadata,
)
from langchain_core.messages.tool import tool_call_chunk
from langchain_core.tools import BaseTool, StructuredTool, create_schema_from_function
from langchain_core.utils.function_calling import convert_to_openai_tool
from pydantic import BaseModel

from ensembles import errors
from ensembles.adapters.keywords import is_recursive, rooted
from ensembles.chat.schemas import schema_of
from ensembles.reply import ToolCall, Usage

PROVIDER = "llm-ensembles"
_INVALID = "Invalid: "
# Earlier reasoning is not shown again, and a message lists its calls apart from its content.
_SKIPPED_BLOCKS = {
    "reasoning",
    "thinking",
    "redacted_thinking",
    "tool_use",
    "tool_call",
    "invalid_tool_call",
    "function_call",
}


def core_messages(messages: Sequence[BaseMessage]) -> list[dict[str, Any]]:
    return [_core_message(message) for message in messages]


def _core_message(message: BaseMessage) -> dict[str, Any]:
    turn = {"role": _role(message), "content": _content(message)}
    if calls := _tool_calls(message):
        turn["tool_calls"] = calls
    if turn["role"] == "tool":
        turn |= {key: value for key in ("tool_call_id", "name") if (value := getattr(message, key, None))}
    return turn


def _role(message: BaseMessage) -> str:
    if isinstance(message, ChatMessage):
        return {"human": "user", "ai": "assistant"}.get(message.role, message.role)
    if isinstance(message, ToolMessage) or message.type == "function":
        return "tool"
    return "assistant" if isinstance(message, AIMessage) else "system" if isinstance(message, SystemMessage) else "user"


def _content(message: BaseMessage) -> Any:
    if isinstance(message.content, str):
        return message.content
    return [block for block in message.content if isinstance(block, str) or block.get("type") not in _SKIPPED_BLOCKS]


def _tool_calls(message: BaseMessage) -> list[dict[str, Any]]:
    """Invalid calls too, since an agent answers each with an error."""
    if not isinstance(message, AIMessage):
        return []
    calls = [(call["id"], call["name"], call["args"]) for call in message.tool_calls]
    calls += [(call["id"], call["name"], _arguments(call)) for call in message.invalid_tool_calls if call["name"]]
    return [{"id": id, "name": name, "arguments": arguments} for id, name, arguments in calls]


def _arguments(call: InvalidToolCall) -> Any:
    with contextlib.suppress(ValueError):
        if isinstance(arguments := json.loads(read_invalid(call).arguments), dict):
            return arguments
    return {}


def read_invalid(call: InvalidToolCall) -> errors.InvalidCall:
    reason, arguments = call["error"] or "its arguments are not JSON", call["args"] or ""
    if arguments.startswith(_INVALID):
        reason, _, arguments = arguments.removeprefix(_INVALID).partition("\n")
    return errors.InvalidCall(call["id"] or "", call["name"] or "", arguments, reason)


def call_chunks(calls: Sequence[ToolCall], invalid: Sequence[errors.InvalidCall] = ()) -> list[ToolCallChunk]:
    """Whole calls: LangChain would complete a fragment leniently, and an agent would run it.

    It also takes any JSON object for a valid call, so an invalid one has its reason on a line before the JSON.
    """
    written = [(call.name, json.dumps(call.arguments), call.id) for call in calls]
    written += [(call.name, f"{_INVALID}{call.reason}\n{call.arguments}", call.id) for call in invalid]
    return [tool_call_chunk(name=name, args=args, id=id, index=i) for i, (name, args, id) in enumerate(written)]


def core_tool(tool: Any) -> dict[str, Any]:
    """As LangChain converts it, except that recursion is not cut short and a time keeps its need for a zone."""
    converted = convert_to_openai_tool(tool)
    schema = tool.tool_call_schema if isinstance(tool, BaseTool) and tool.args_schema else tool
    if inspect.isroutine(tool):
        schema = create_schema_from_function("", tool, filter_args=(), parse_docstring=True, include_injected=False)
    if isinstance(schema, type) and issubclass(schema, BaseModel):
        schema = schema_of(schema)
    if schema is tool or not isinstance(schema, dict):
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
        "normalized_finish_reason": "tool_call" if finish_reason == "tool_calls" else finish_reason,
        "model_name": model_name,
        "model_provider": PROVIDER,
    }
