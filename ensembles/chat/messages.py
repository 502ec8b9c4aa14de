"""Checking the prompts that users pass: a string, or messages in the OpenAI shape."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ensembles.errors import InvalidInputError
from ensembles.options import refuse_unknown
from ensembles.reply import ToolCall

Prompt = str | Sequence[Mapping[str, Any]]

_ROLES = {"system": "system", "developer": "system", "user": "user", "assistant": "assistant", "tool": "tool"}


@dataclass(frozen=True)
class Message:
    role: str
    content: str
    tool_calls: tuple[ToolCall, ...] = ()


def read_messages(prompt: Prompt, *, may_be_empty: bool = False) -> list[Message]:
    if isinstance(prompt, str):
        messages = [Message("user", prompt)]
    elif isinstance(prompt, Sequence) and not isinstance(prompt, bytes):
        messages = [_read_message(message) for message in prompt]
    else:
        raise InvalidInputError(f"A prompt is a string or a list of messages; got {type(prompt).__name__}.")
    blank = not any(message.tool_calls or message.content.strip() for message in messages)
    if not messages or (blank and not may_be_empty):
        raise InvalidInputError("The prompt is empty. Pass some text.")
    return messages


def _read_message(message: Any) -> Message:
    if not isinstance(message, Mapping) or not isinstance(message.get("role"), str):
        raise InvalidInputError(
            f'A message is a dict with a "role" and a "content"; got {message!r:.80}. '
            "For several prompts, use generate_many."
        )
    refuse_unknown([message["role"]], _ROLES, "role")
    if "content" not in message and "tool_calls" not in message:
        raise InvalidInputError(f'A {message["role"]} message has no "content".')
    if not isinstance(calls := message.get("tool_calls") or (), list | tuple):
        raise InvalidInputError(f'"tool_calls" is a list; got {calls!r:.80}.')
    return Message(_ROLES[message["role"]], _read_content(message.get("content")), tuple(map(_read_call, calls)))


def _read_content(content: Any) -> str:
    if content is None or isinstance(content, str):
        return content or ""
    if isinstance(content, list | tuple):
        return "\n".join(filter(None, map(_read_content, content)))
    kind = content.get("type") if isinstance(content, Mapping) else type(content).__name__
    if kind == "text":
        if not isinstance(content.get("text"), str):
            raise InvalidInputError('A text part of a message needs a string under "text".')
        return str(content["text"])
    raise InvalidInputError(f"Members read text only, and a message holds {kind} content. Remove it.")


def _read_call(call: Any) -> ToolCall:
    try:
        function = call.get("function", call)
        arguments = function.get("arguments") or {}
        arguments = json.loads(arguments) if isinstance(arguments, str) else arguments
        # Through JSON, so that dates and the like reach every template as text.
        return ToolCall(call.get("id") or "", function["name"], json.loads(json.dumps(arguments, default=str)))
    except (AttributeError, KeyError, TypeError, ValueError, RecursionError) as error:
        raise InvalidInputError(f'A tool call needs a "name" and JSON "arguments"; got {call!r:.120}.') from error
