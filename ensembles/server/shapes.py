"""OpenAI's responses, whole and streamed."""

import itertools
import json
import time
import uuid
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar

from ensembles.reply import Chunk, ToolCall, Usage
from ensembles.server.errors import ApiError
from ensembles.server.served import Ending

Json = dict[str, Any]


def event(value: Json) -> bytes:
    """In ASCII, since some clients split lines at any of Unicode's line ends."""
    return f"data: {json.dumps(value)}\n\n".encode()


class Shape(ABC):
    """One response. It is `whole`, or else events: an `opening`, each choice's `piece`s and `closing`, and an `end`."""

    @abstractmethod
    def whole(self, choices: Sequence[tuple[Chunk, Ending]], usage: Usage) -> Json: ...

    @abstractmethod
    def opening(self, choices: int) -> Iterator[bytes]: ...

    @abstractmethod
    def piece(self, index: int, chunk: Chunk) -> Iterator[bytes]: ...

    @abstractmethod
    def closing(self, index: int, ending: Ending) -> Iterator[bytes]: ...

    @abstractmethod
    def end(self, usage: Usage) -> Iterator[bytes]: ...

    def failure(self, error: ApiError) -> bytes:
        """The last event of a stream that cannot go on."""
        return event(error.body)


class ChoicesShape(Shape):
    """A response that lists its choices, as a chat's and a completion's do."""

    PREFIX: ClassVar[str]
    WHOLE: ClassVar[str]
    STREAMED: ClassVar[str]

    def __init__(self, model: str, streams_usage: bool) -> None:
        self._head = {"id": self.PREFIX + uuid.uuid4().hex, "created": int(time.time()), "model": model}
        self._streams_usage = streams_usage

    def whole(self, choices: Sequence[tuple[Chunk, Ending]], usage: Usage) -> Json:
        listed = [self._whole_choice(index, *choice) for index, choice in enumerate(choices)]
        return {**self._head, "object": self.WHOLE, "choices": listed, "usage": _usage(usage)}

    def end(self, usage: Usage) -> Iterator[bytes]:
        if self._streams_usage:
            yield self._event(usage=_usage(usage))
        yield b"data: [DONE]\n\n"

    @abstractmethod
    def _whole_choice(self, index: int, said: Chunk, ending: Ending) -> Json: ...

    def _event(self, *choices: Json, usage: Json | None = None) -> bytes:
        return event({**self._head, "object": self.STREAMED, "choices": choices, "usage": usage})


class ChatShape(ChoicesShape):
    PREFIX, WHOLE, STREAMED = "chatcmpl-", "chat.completion", "chat.completion.chunk"

    def opening(self, choices: int) -> Iterator[bytes]:
        for index in range(choices):  # clients list them as they come
            yield self._event(_choice(index, delta={"role": "assistant", "content": ""}))

    def piece(self, index: int, chunk: Chunk) -> Iterator[bytes]:
        yield self._event(_choice(index, delta=_filled(content=chunk.text, reasoning_content=chunk.reasoning)))

    def closing(self, index: int, ending: Ending) -> Iterator[bytes]:
        """A chunk for each call, since OpenAI's streaming helper misses a second one."""
        for place, call in enumerate(ending.tool_calls):
            yield self._event(_choice(index, delta={"tool_calls": [{"index": place, **_call(call)}]}))
        yield self._event(self._ended(index, ending, delta={}))

    def _whole_choice(self, index: int, said: Chunk, ending: Ending) -> Json:
        calls = list(map(_call, ending.tool_calls))
        message = {"role": "assistant", "content": said.text or (None if calls else ""), "refusal": None}
        return self._ended(index, ending, message=message | _filled(reasoning_content=said.reasoning, tool_calls=calls))

    def _ended(self, index: int, ending: Ending, **fields: Any) -> Json:
        logprobs = None if ending.logprobs is None else {"content": ending.logprobs, "refusal": None}
        return _choice(index, **fields, finish_reason=ending.finish_reason, logprobs=logprobs, **ending.extras)


class CompletionShape(ChoicesShape):
    PREFIX, WHOLE, STREAMED = "cmpl-", "text_completion", "text_completion"

    def opening(self, choices: int) -> Iterator[bytes]:
        for index in range(choices):
            yield from self.piece(index, Chunk())

    def piece(self, index: int, chunk: Chunk) -> Iterator[bytes]:
        yield self._event(_choice(index, text=chunk.text))

    def closing(self, index: int, ending: Ending) -> Iterator[bytes]:
        yield self._event(self._whole_choice(index, Chunk(), ending))

    def _whole_choice(self, index: int, said: Chunk, ending: Ending) -> Json:
        # A Pedal's file may bring tools of its own, and this endpoint has only text for their calls.
        calls = [{"name": call.name, "arguments": call.arguments} for call in ending.tool_calls]
        text, finish = (said.text + json.dumps(calls), "stop") if calls else (said.text, ending.finish_reason)
        logprobs = None if ending.logprobs is None else _by_column(ending.logprobs)
        return _choice(index, text=text, finish_reason=finish, logprobs=logprobs, **ending.extras)


def _usage(usage: Usage) -> Json:
    details = _filled(
        prompt_tokens_details=_filled(cached_tokens=usage.cache_read_tokens),
        completion_tokens_details=_filled(reasoning_tokens=usage.reasoning_tokens),
    )
    return usage.openai_style() | details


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
