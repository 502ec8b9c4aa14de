"""The same messages, recast for templates that cannot take them as they are."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace

from ensembles.chat.messages import Message


def one_call_a_turn(messages: Sequence[Message]) -> Iterator[Message]:
    """Each call followed by its own result."""
    waiting: list[Message] = []
    for message in messages:
        if message.role != "tool":
            yield from waiting
            waiting = [Message("assistant", "", (call,)) for call in message.tool_calls[1:]]
        yield replace(message, tool_calls=message.tool_calls[:1])
        if message.role == "tool" and waiting:
            yield waiting.pop(0)
    yield from waiting


def with_short_ids(messages: Sequence[Message]) -> list[Message]:
    """Some templates take only ids of nine letters and digits."""
    numbers, turns, ids = itertools.count(), [], list[str]()
    for message in messages:
        if message.role == "tool":
            turns.append(replace(message, call_id=ids.pop(0) if ids else f"call{next(numbers):05}"))
        else:
            calls = tuple(replace(call, id=f"call{next(numbers):05}") for call in message.tool_calls)
            ids = [call.id for call in calls]
            turns.append(replace(message, tool_calls=calls))
    return turns


def alternating(messages: Sequence[Message]) -> list[Message]:
    """What the strictest templates accept: user, assistant, user, and no system turn."""
    runs = itertools.groupby(messages, key=lambda message: "assistant" if message.role == "assistant" else "user")
    turns = [Message(role, "\n\n".join(message.content for message in run)) for role, run in runs]
    return turns if turns[0].role == "user" else [Message("user", ""), *turns]


def is_lone_question(messages: Sequence[Message]) -> bool:
    return len(messages) == 1 and messages[0].role == "user"


def transcript(messages: Sequence[Message]) -> str:
    return "".join(f"{message.role.capitalize()}: {message.content}\n\n" for message in messages) + "Assistant:"
