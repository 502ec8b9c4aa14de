"""Messages, usage and errors, between LangChain's shapes and the core's."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

from langchain_core import exceptions
from langchain_core.messages import AIMessage, BaseMessage, ChatMessage, SystemMessage, ToolMessage, UsageMetadata

from ensembles import errors
from ensembles.reply import Reply, Usage

PROVIDER = "llm-ensembles"
# Earlier reasoning is not shown again, and a message lists its calls apart from its content.
_SKIPPED_BLOCKS = {"reasoning", "thinking", "redacted_thinking", "tool_use", "tool_call", "function_call"}


class ContextOverflowError(errors.ContextOverflowError, exceptions.ContextOverflowError):
    """Caught both as this library's error and as the one that LangChain's middleware looks for."""


@contextlib.contextmanager
def langchain_errors() -> Iterator[None]:
    try:
        yield
    except errors.ContextOverflowError as error:
        raise ContextOverflowError(*error.args) from None


def core_messages(messages: Sequence[BaseMessage]) -> list[dict[str, Any]]:
    return [
        {"role": _role(message), "content": _content(message), "tool_calls": _tool_calls(message)}
        for message in messages
    ]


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
    calls = message.tool_calls if isinstance(message, AIMessage) else []
    return [{"id": call["id"], "name": call["name"], "arguments": call["args"]} for call in calls]


def usage_metadata(usage: Usage) -> UsageMetadata:
    return {
        "input_tokens": usage.input_tokens,
        "output_tokens": usage.output_tokens,
        "total_tokens": usage.total_tokens,
    }


def response_metadata(reply: Reply, model_name: str) -> dict[str, Any]:
    return {
        **reply.metadata(),
        "normalized_finish_reason": "tool_call" if reply.finish_reason == "tool_calls" else reply.finish_reason,
        "model_name": model_name,
        "model_provider": PROVIDER,
    }
