"""OpenAI's responses, whole and streamed."""

import itertools
import json
import time
import uuid
from abc import ABC, abstractmethod
from typing import Any, ClassVar

from ensembles.reply import Chunk, ToolCall
from ensembles.server.served import Ending

Json = dict[str, Any]


def event(value: Json) -> bytes:
    """In ASCII, since some clients split lines at any of Unicode's line ends."""
    return f"data: {json.dumps(value)}\n\n".encode()


class Shape(ABC):
    """One response. A choice is `whole`, or else streamed as an `opening`, any `piece`s and a `closing`."""

    PREFIX: ClassVar[str]
    WHOLE: ClassVar[str]
    STREAMED: ClassVar[str]

    def __init__(self, model: str) -> None:
        self._head = {"id": self.PREFIX + uuid.uuid4().hex, "created": int(time.time()), "model": model}

    def envelope(self, choices: list[Json], usage: Json | None = None, *, streamed: bool) -> Json:
        return {**self._head, "object": self.STREAMED if streamed else self.WHOLE, "choices": choices, "usage": usage}

    def opening(self, index: int) -> Json:
        return self.piece(index, Chunk())

    @abstractmethod
    def piece(self, index: int, chunk: Chunk) -> Json: ...

    @abstractmethod
    def closing(self, index: int, ending: Ending) -> list[Json]: ...

    @abstractmethod
    def whole(self, index: int, said: Chunk, ending: Ending) -> Json: ...


class ChatShape(Shape):
    PREFIX, WHOLE, STREAMED = "chatcmpl-", "chat.completion", "chat.completion.chunk"

    def opening(self, index: int) -> Json:
        return _choice(index, delta={"role": "assistant", "content": ""})

    def piece(self, index: int, chunk: Chunk) -> Json:
        return _choice(index, delta=_filled(content=chunk.text, reasoning_content=chunk.reasoning))

    def closing(self, index: int, ending: Ending) -> list[Json]:
        """A chunk for each call, since OpenAI's streaming helper misses a second one."""
        deltas = [{"tool_calls": [{"index": place, **_call(call)}]} for place, call in enumerate(ending.tool_calls)]
        return [*(_choice(index, delta=delta) for delta in deltas), self._ended(index, ending, delta={})]

    def whole(self, index: int, said: Chunk, ending: Ending) -> Json:
        calls = list(map(_call, ending.tool_calls))
        message = {"role": "assistant", "content": said.text or (None if calls else ""), "refusal": None}
        return self._ended(index, ending, message=message | _filled(reasoning_content=said.reasoning, tool_calls=calls))

    def _ended(self, index: int, ending: Ending, **fields: Any) -> Json:
        logprobs = None if ending.logprobs is None else {"content": ending.logprobs, "refusal": None}
        return _choice(index, **fields, finish_reason=ending.finish_reason, logprobs=logprobs, **ending.extras)


class CompletionShape(Shape):
    PREFIX, WHOLE, STREAMED = "cmpl-", "text_completion", "text_completion"

    def piece(self, index: int, chunk: Chunk) -> Json:
        return _choice(index, text=chunk.text)

    def closing(self, index: int, ending: Ending) -> list[Json]:
        return [self.whole(index, Chunk(), ending)]

    def whole(self, index: int, said: Chunk, ending: Ending) -> Json:
        # A Pedal's file may bring tools of its own, and this endpoint has only text for their calls.
        calls = [{"name": call.name, "arguments": call.arguments} for call in ending.tool_calls]
        text, finish = (said.text + json.dumps(calls), "stop") if calls else (said.text, ending.finish_reason)
        logprobs = None if ending.logprobs is None else _by_column(ending.logprobs)
        return _choice(index, text=text, finish_reason=finish, logprobs=logprobs, **ending.extras)


def _choice(index: int, **fields: Any) -> Json:
    return {"index": index, "finish_reason": None, "logprobs": None, **fields}


def _filled(**fields: Any) -> Json:
    return {name: value for name, value in fields.items() if value}


def _call(call: ToolCall) -> Json:
    function = {"name": call.name, "arguments": json.dumps(call.arguments, ensure_ascii=False)}
    return {"id": call.id, "type": "function", "function": function}


def _by_column(entries: list[Json]) -> Json:
    characters = (sum(byte & 0xC0 != 0x80 for byte in entry["bytes"]) for entry in entries)  # that begin in each
    return {
        "tokens": [entry["token"] for entry in entries],
        "token_logprobs": [entry["logprob"] for entry in entries],
        "top_logprobs": [{one["token"]: one["logprob"] for one in (*e["top_logprobs"], e)} for e in entries],
        "text_offset": list(itertools.accumulate(characters, initial=0))[:-1],
    }
