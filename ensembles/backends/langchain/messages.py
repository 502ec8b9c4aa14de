"""Messages, between LangChain's shape and the core's."""

import contextlib
import json
from collections.abc import Mapping, Sequence
from typing import Any

from langchain_core.messages import (
    AIMessage,
    BaseMessage,
    ChatMessage,
    InvalidToolCall,
    SystemMessage,
    ToolCallChunk,
    ToolMessage,
    convert_to_messages,
)
from langchain_core.messages.tool import tool_call_chunk

from ensembles import errors
from ensembles.chat.messages import read_messages
from ensembles.reply import ToolCall

_INVALID = "Invalid: "


def core_messages(messages: Sequence[BaseMessage]) -> list[dict[str, Any]]:
    return [_core_message(message) for message in messages]


def _core_message(message: BaseMessage) -> dict[str, Any]:
    turn = {"role": _role(message), "content": _content(message)}
    if calls := _tool_calls(message):
        turn["tool_calls"] = calls
    if turn["role"] == "tool":
        turn |= {key: value for key in ("tool_call_id", "name") if (value := getattr(message, key, None))}
    return turn


def langchain_message(turn: Mapping[str, Any]) -> BaseMessage:
    """A turn that the core made, or that did not come through LangChain."""
    fields = {key: value for key, value in turn.items() if value or key == "content"}
    if "tool_calls" in fields:
        (read,) = read_messages([{"role": "assistant", "tool_calls": fields["tool_calls"]}])
        fields["tool_calls"] = [{"id": call.id, "name": call.name, "args": call.arguments} for call in read.tool_calls]
    return convert_to_messages([{**fields, "content": fields.get("content") or ""}])[0]


def _role(message: BaseMessage) -> str:
    if isinstance(message, ChatMessage):
        return {"human": "user", "ai": "assistant"}.get(message.role, message.role)
    if isinstance(message, ToolMessage) or message.type == "function":
        return "tool"
    return "assistant" if isinstance(message, AIMessage) else "system" if isinstance(message, SystemMessage) else "user"


def _content(message: BaseMessage) -> Any:
    """Of a model's own turn only the text is read again. Its other blocks are for the provider that wrote them."""
    if isinstance(message.content, str) or _role(message) != "assistant":
        return message.content
    return [block for block in message.content if isinstance(block, str) or block.get("type") == "text"]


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
