"""Reading any LlamaIndex LLM's response. Most leave all but the text in their provider's own reply."""

from collections.abc import Mapping
from typing import Any

from llama_index.core.base.llms.types import (
    ChatMessage,
    ChatResponse,
    CompletionResponse,
    TextBlock,
    ThinkingBlock,
    ToolCallBlock,
)
from llama_index.core.callbacks.token_counting import get_tokens_from_response
from pydantic import BaseModel

from ensembles.backends.hosted.replies import LOGPROBS_KEYS, output_parts
from ensembles.backends.streaming import Piece
from ensembles.reply import Usage

Response = ChatResponse | CompletionResponse
_INPUT = ("prompt_tokens", "input_tokens", "prompt_token_count")
_OUTPUT = ("completion_tokens", "output_tokens", "candidates_token_count")


def text_of(response: Response) -> tuple[str, str]:
    """The answer and the thinking."""
    if isinstance(response, CompletionResponse):
        return response.text, ""
    thoughts = [block.content or "" for block in response.message.blocks if isinstance(block, ThinkingBlock)]
    return response.message.content or "", "".join(thoughts)


def details_of(response: Response) -> dict[str, Any]:
    raw = _fields(response.raw)
    raw |= _fields(raw.get("response"))  # an event of OpenAI's Responses API
    choice = _fields((raw.get("choices") or [{}])[0])
    parts = output_parts(raw)
    said = [_fields(choice.get("message") or choice.get("delta")), *parts]
    found = {
        "stop_reason": isinstance(response, ChatResponse) and response.message.additional_kwargs.get("stop_reason"),
        "refusal": "".join(part.get("refusal") or "" for part in said),
        "logprobs": [entry for part in parts for entry in part.get("logprobs") or ()],
    }
    details = {**raw, **choice, **response.additional_kwargs, **{key: found[key] for key in found if found[key]}}
    return {key: value for key, value in details.items() if value is not None}


def usage_of(response: Response, details: Mapping[str, Any]) -> Usage:
    own = _fields(details.get("usage") or details.get("usage_metadata"))
    counts = {key: count for part in (own, *map(_fields, own.values())) for key, count in part.items()}

    def first(*names: str) -> int:
        return next((count for name in names if isinstance(count := counts.get(name), int)), 0)

    read, written = first(*_INPUT), first(*_OUTPUT)
    if not (read or written):
        read, written = (count or 0 for count in get_tokens_from_response(response))
    # Anthropic leaves its cached tokens out of the input, and Gemini its thoughts out of the output.
    return Usage(
        read + first("cache_read_input_tokens") + first("cache_creation_input_tokens"),
        written + first("thoughts_token_count"),
        first("cached_tokens", "cache_read_input_tokens", "cached_content_token_count", "cache_read_tokens"),
        first("cache_creation_input_tokens", "cache_write_tokens"),
        first("reasoning_tokens", "thoughts_token_count"),
    )


def without_logprobs(response: Response) -> Response:
    def others(details: Mapping[str, Any]) -> dict[str, Any]:
        return {key: value for key, value in details.items() if key not in LOGPROBS_KEYS}

    raw = others(response.raw) if isinstance(response.raw, Mapping) else response.raw
    update = {"logprobs": None, "raw": raw, "additional_kwargs": others(response.additional_kwargs)}
    return response.model_copy(update=update)


class Listener:
    """Follows a stream. Each response holds all the text so far, but only its own chunk's details."""

    def __init__(self) -> None:
        self._last: Response | None = None
        self.details: dict[str, Any] = {}
        self._logprobs: list[Any] = []
        self._texts: list[str] = []
        self._calls: list[ToolCallBlock] = []

    @property
    def last(self) -> Response | None:
        """`OpenAIResponses` leaves it empty if the reply was cut off."""
        if not isinstance(self._last, ChatResponse) or self._last.message.blocks:
            return self._last
        message = ChatMessage(role="assistant", blocks=[TextBlock(text="".join(self._texts)), *self._calls])
        return self._last.model_copy(update={"message": message})

    def piece(self, response: Response) -> Piece:
        self._last, details = response, details_of(response)
        self._texts.append(response.delta or "")
        match details:
            case {"choices": _, "logprobs": {"content": list(entries)}}:
                self._logprobs += entries
                details["logprobs"] = self._logprobs
        if "choices" in details and "refusal" in details:
            details["refusal"] = self.details.get("refusal", "") + details["refusal"]
        self.details |= details
        if isinstance(response, ChatResponse):  # half a call must never be run
            self._calls = [one for one in response.message.blocks if isinstance(one, ToolCallBlock)] or self._calls
            blocks = [block for block in response.message.blocks if not isinstance(block, ToolCallBlock)]
            others = {key: value for key, value in response.message.additional_kwargs.items() if key != "tool_calls"}
            message = response.message.model_copy(update={"blocks": blocks, "additional_kwargs": others})
            response = response.model_copy(update={"message": message})
        return Piece(response.delta or "", response.additional_kwargs.get("thinking_delta") or "", response)


def _fields(value: Any) -> dict[str, Any]:
    if isinstance(value, BaseModel):
        return value.model_dump(warnings=False)
    return dict(value) if isinstance(value, Mapping) else {}
