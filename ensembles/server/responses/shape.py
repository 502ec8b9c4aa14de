"""A choice as a response's output items, and the events that build them up."""

import itertools
import json
import time
import uuid
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from ensembles.reply import Chunk, ToolCall, Usage
from ensembles.server.errors import ApiError
from ensembles.server.responses.body import ResponsesBody
from ensembles.server.served import Ending
from ensembles.server.shapes import Json, Shape, event

Kind = Literal["reasoning_text", "output_text"]
_INCOMPLETE = {"length": "max_output_tokens", "content_filter": "content_filter"}
_FAILURES = {429: "rate_limit_exceeded", 422: "server_error"}


@dataclass
class _Writing:
    """The item whose text is still coming."""

    kind: Kind
    item: Json
    pieces: list[str] = field(default_factory=list)


class ResponseShape(Shape):
    def __init__(self, model: str, body: ResponsesBody) -> None:
        self._functions = body.functions()
        self._output: list[Json] = []
        self._response = {
            "id": _id("resp"),
            "object": "response",
            "created_at": int(time.time()),
            "completed_at": None,
            "model": model,
            "status": "in_progress",
            "error": None,
            "incomplete_details": None,
            "output": self._output,
            "usage": None,
            **body.repeated(),
        }
        self._writing: _Writing | None = None
        self._numbers = itertools.count()

    def opening(self, choices: int) -> Iterator[bytes]:
        yield self._event("response.created", response=self._response)
        yield self._event("response.in_progress", response=self._response)

    def piece(self, index: int, chunk: Chunk) -> Iterator[bytes]:
        if chunk.reasoning:
            yield from self._write("reasoning_text", chunk.reasoning)
        if chunk.text:
            yield from self._write("output_text", chunk.text)

    def closing(self, index: int, ending: Ending) -> Iterator[bytes]:
        status = "incomplete" if ending.finish_reason in _INCOMPLETE else "completed"
        if not ending.tool_calls:  # an empty reply is still a message
            yield from self._begin_text("output_text")
        yield from self._end_text(status, ending.logprobs or [])
        for call in ending.tool_calls:
            yield from self._call(call)
        self._response |= {"status": status, **ending.extras}
        if status == "incomplete":
            self._response["incomplete_details"] = {"reason": _INCOMPLETE[ending.finish_reason]}
        else:
            self._response["completed_at"] = int(time.time())

    def end(self, usage: Usage) -> Iterator[bytes]:
        yield self._event(f"response.{self._response['status']}", response=self._finished(usage))

    def failure(self, error: ApiError) -> bytes:
        """The API's reference has the fields at the top. OpenAI's client raises only for those under "error"."""
        fields = {name: error.body["error"][name] for name in ("code", "message", "param")}
        if self._writing:
            self._writing.item["content"] = [_part(self._writing.kind, "".join(self._writing.pieces), [])]
        # A response's own error has a short list of codes, from which clients tell whether to try again.
        code = "server_error" if error.status >= 500 else _FAILURES.get(error.status, "invalid_prompt")
        self._response |= {"status": "failed", "error": {"code": code, "message": fields["message"]}}
        return self._event("error", **fields, **error.body) + self._event("response.failed", response=self._response)

    def whole(self, choices: Sequence[tuple[Chunk, Ending]], usage: Usage) -> Json:
        """It is what a stream would have built."""
        ((said, ending),) = choices
        list(itertools.chain(self.piece(0, said), self.closing(0, ending)))
        return self._finished(usage)

    def _finished(self, usage: Usage) -> Json:
        counts = {
            "input_tokens": usage.input_tokens,
            "input_tokens_details": {
                "cached_tokens": usage.cache_read_tokens,
                "cache_write_tokens": usage.cache_write_tokens,
            },
            "output_tokens": usage.output_tokens,
            "output_tokens_details": {"reasoning_tokens": usage.reasoning_tokens},
            "total_tokens": usage.total_tokens,
        }
        return self._response | {"usage": counts}

    def _write(self, kind: Kind, text: str) -> Iterator[bytes]:
        yield from self._begin_text(kind)
        assert self._writing
        self._writing.pieces.append(text)
        logprobs: Json = {"logprobs": []} if kind == "output_text" else {}
        yield self._part_event(f"response.{kind}.delta", delta=text, **logprobs)

    def _begin_text(self, kind: Kind) -> Iterator[bytes]:
        if self._writing and self._writing.kind == kind:
            return
        yield from self._end_text("completed", [])
        item: Json
        if kind == "output_text":
            item = {"id": _id("msg"), "type": "message", "role": "assistant", "content": []}
        else:
            item = {"id": _id("rs"), "type": "reasoning", "summary": [], "content": []}
        self._writing = _Writing(kind, item)
        yield self._add_item(item)
        yield self._part_event("response.content_part.added", part=_part(kind, "", []))

    def _end_text(self, status: str, logprobs: list[Json]) -> Iterator[bytes]:
        if not self._writing:
            return
        kind = self._writing.kind
        part = _part(kind, "".join(self._writing.pieces), logprobs)
        self._writing.item["content"] = [part]
        self._writing = None
        written = {name: part[name] for name in ("text", "logprobs") if name in part}
        yield self._part_event(f"response.{kind}.done", **written)
        yield self._part_event("response.content_part.done", part=part)
        yield self._end_item(status)

    def _call(self, call: ToolCall) -> Iterator[bytes]:
        arguments = json.dumps(call.arguments, ensure_ascii=False)
        named = self._functions[call.name].named() if call.name in self._functions else {"name": call.name}
        item = {"id": _id("fc"), "type": "function_call", "call_id": call.id, **named, "arguments": ""}
        yield self._add_item(item)
        yield self._item_event("response.function_call_arguments.delta", delta=arguments)
        yield self._item_event("response.function_call_arguments.done", name=named["name"], arguments=arguments)
        item["arguments"] = arguments
        yield self._end_item("completed")

    def _add_item(self, item: Json) -> bytes:
        item["status"] = "in_progress"
        self._output.append(item)
        return self._event("response.output_item.added", output_index=len(self._output) - 1, item=item)

    def _end_item(self, status: str) -> bytes:
        item = self._output[-1]
        item["status"] = status
        return self._event("response.output_item.done", output_index=len(self._output) - 1, item=item)

    def _part_event(self, kind: str, **fields: Any) -> bytes:
        return self._item_event(kind, content_index=0, **fields)

    def _item_event(self, kind: str, **fields: Any) -> bytes:
        return self._event(kind, item_id=self._output[-1]["id"], output_index=len(self._output) - 1, **fields)

    def _event(self, kind: str, **fields: Any) -> bytes:
        return f"event: {kind}\n".encode() + event({"type": kind, "sequence_number": next(self._numbers), **fields})


def _id(prefix: str) -> str:
    return f"{prefix}_{uuid.uuid4().hex}"


def _part(kind: Kind, text: str, logprobs: list[Json]) -> Json:
    if kind == "output_text":
        return {"type": kind, "text": text, "annotations": [], "logprobs": logprobs}
    return {"type": kind, "text": text}
