"""Checking the prompts that users pass: a string, or messages in the OpenAI shape."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from ensembles.errors import InvalidInputError
from ensembles.options import refuse_unknown
from ensembles.reply import ToolCall

T = TypeVar("T")
Prompt = str | Sequence[Mapping[str, Any]]

_ROLES = {"system": "system", "developer": "system", "user": "user", "assistant": "assistant", "tool": "tool"}


@dataclass(frozen=True)
class Message:
    role: str
    content: str
    tool_calls: tuple[ToolCall, ...] = ()
    call_id: str = ""
    name: str = ""
    """In a result, the id and the name of the call that it answers."""


def read_messages(prompt: Prompt, *, may_be_empty: bool = False) -> list[Message]:
    if isinstance(prompt, str):
        messages = [Message("user", prompt)]
    elif isinstance(prompt, Sequence) and not isinstance(prompt, bytes):
        messages = _paired([_read_message(message) for message in prompt])
    else:
        raise InvalidInputError(f"A prompt is a string or a list of messages; got {type(prompt).__name__}.")
    blank = not any(message.tool_calls or message.content.strip() for message in messages)
    if not messages or (blank and not may_be_empty):
        raise InvalidInputError("The prompt is empty. Pass some text.")
    return messages


def several(given: Iterable[T], what: str, for_one: str) -> list[T]:
    """A lone prompt must not be taken for a list of its letters or its keys."""
    is_one = isinstance(given, str) or (isinstance(given, Mapping) and ("role" in given or "question" in given))
    if is_one or not isinstance(given, Iterable):
        got = "a string" if isinstance(given, str) else type(given).__name__
        raise InvalidInputError(f"Expected a list of {what}s, and got {got}. For one {what}, use {for_one}.")
    return list(given)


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
    role, content = _ROLES[message["role"]], _read_content(message.get("content"))
    if role == "tool":
        return Message(role, content, (), str(message.get("tool_call_id") or ""), str(message.get("name") or ""))
    return Message(role, content, tuple(map(_read_call, calls)))


def _paired(messages: list[Message]) -> list[Message]:
    """Each result behind its call's turn and in the calls' order, since most templates show no ids."""
    waiting: dict[str, list[tuple[int, int]]] = {}
    answers: dict[tuple[int, int], int] = {}  # from a call's turn and place in it, to its result
    strays: list[tuple[int, int]] = []
    last = 0
    for index, message in enumerate(messages):
        if message.role != "tool":
            last = index
            for place, call in reversed(list(enumerate(message.tool_calls))):
                waiting.setdefault(call.id, []).append((index, place))
        elif message.call_id and waiting.get(message.call_id):
            answers[waiting[message.call_id].pop()] = index
        else:
            strays.append((last, index))
    for turn, index in strays:  # no id says which call, so the name does, or else the order
        calls = messages[turn].tool_calls
        if free := [place for place in range(len(calls)) if (turn, place) not in answers]:
            answers[turn, next((p for p in free if calls[p].name == messages[index].name), free[0])] = index

    paired, moved = [], set(answers.values())
    for index, message in enumerate(messages):
        if index not in moved:
            results = [(call, answers.get((index, place))) for place, call in enumerate(message.tool_calls)]
            results.sort(key=lambda pair: pair[1] is None)  # a call without a result must not take the next one's
            paired.append(replace(message, tool_calls=tuple(call for call, _ in results)))
            paired += [replace(messages[at], call_id=c.id, name=c.name) for c, at in results if at is not None]
    return paired


def as_json(value: Any) -> Any:
    """Through JSON, so that dates, paths and the like reach every template as text."""
    return json.loads(json.dumps(value, default=str))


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
        if not isinstance(function["name"], str):
            raise TypeError("the name is not a string")
        return ToolCall(str(call.get("id") or ""), function["name"], as_json(arguments))
    except (AttributeError, KeyError, TypeError, ValueError, RecursionError) as error:
        raise InvalidInputError(f'A tool call needs a "name" and JSON "arguments"; got {call!r:.120}.') from error
