"""Messages and replies, between LlamaIndex's shapes and the core's."""

from collections.abc import Mapping, Sequence
from typing import Any

from llama_index.core.base.llms.types import (
    CachePoint,
    ChatMessage,
    ChatResponse,
    ContentBlock,
    ImageBlock,
    LogProb,
    TextBlock,
    ThinkingBlock,
    ToolCallBlock,
)
from llama_index.core.tools import BaseTool
from pydantic_core import to_jsonable_python

from ensembles.backends.given import Reading
from ensembles.backends.hosted.schemas import rooted
from ensembles.chat.messages import read_messages
from ensembles.chat.schemas import schema_of
from ensembles.deciding.given import attachments, text_only
from ensembles.reply import Chunk, Reply, ToolCall

_ROLES = {"chatbot": "assistant", "model": "assistant", "function": "tool"}
_UNREAD = (ToolCallBlock, ThinkingBlock, CachePoint)
_PARAMETERS = {"type", "properties", "required", "$defs"}


def core_messages(messages: Sequence[ChatMessage]) -> list[dict[str, Any]]:
    return [_core_message(message) for message in messages]


def _core_message(message: ChatMessage) -> dict[str, Any]:
    calls = [
        {"id": block.tool_call_id, "name": block.tool_name, "arguments": block.tool_kwargs}
        for block in message.blocks
        if isinstance(block, ToolCallBlock)
    ]
    earlier = to_jsonable_python(message.additional_kwargs.get("tool_calls") or [], fallback=str)
    calls = calls or [call for call in earlier if "function" in call]  # as stored histories and OpenAI's LLM have them
    content = [
        block.text if isinstance(block, TextBlock) else _attachment(block)
        for block in message.blocks
        if isinstance(block, TextBlock) or not (message.role == "assistant" or isinstance(block, _UNREAD))
    ]
    role = _ROLES.get(message.role.value, message.role.value)
    is_marked = "cache_control" in message.additional_kwargs or any(
        isinstance(one, CachePoint) for one in message.blocks
    )
    is_one_text = len(content) == 1 and isinstance(content[0], str) and not (is_marked and role == "system")
    turn: dict[str, Any] = {"role": role, "content": content[0] if is_one_text else content}
    if calls:
        turn["tool_calls"] = calls
    if role == "tool":
        turn |= {key: value for key in ("tool_call_id", "name") if (value := message.additional_kwargs.get(key))}
    return turn


def _attachment(block: ContentBlock) -> dict[str, Any]:
    """An image is in OpenAI's shape, which a model that is not LlamaIndex's reads too."""
    if isinstance(block, ImageBlock) and (block.url or block.image):
        data = f"data:{block.image_mimetype};base64,{bytes(block.image or b'').decode()}"  # type: ignore[arg-type]
        detail = {"detail": block.detail} if block.detail else {}
        return Reading({"type": "image_url", "image_url": {"url": str(block.url or data), **detail}}, block)
    return Reading({"type": block.block_type}, block)


def chat_message(turn: Mapping[str, Any]) -> ChatMessage:
    own = [part.given for part in attachments(turn) if isinstance(part, Reading)]
    (message,) = read_messages([text_only(turn) if own else turn], may_be_empty=True)
    text = [TextBlock(text=message.content)] if message.content or not message.tool_calls else []
    ids = {key: turn[key] for key in ("tool_call_id", "name") if key in turn}
    return ChatMessage(role=message.role, blocks=[*own, *text, *call_blocks(message.tool_calls)], additional_kwargs=ids)


def core_tool(tool: BaseTool) -> dict[str, Any]:
    """As LlamaIndex converts it, except that a recursive class keeps its root and a time its need for a zone."""
    converted = tool.metadata.to_openai_tool(skip_length_check=True)
    if kind := tool.metadata.fn_schema:
        schema = rooted(schema_of(kind))
        converted["function"]["parameters"] |= {key: schema[key] for key in schema if key in _PARAMETERS}
    return Reading(converted, tool)


def call_blocks(calls: Sequence[ToolCall]) -> list[ContentBlock]:
    return [ToolCallBlock(tool_call_id=call.id, tool_name=call.name, tool_kwargs=call.arguments) for call in calls]


def logprobs_of(reply: Reply) -> list[list[LogProb]] | None:
    return None if reply.logprobs is None else list(map(_logprobs, reply.logprobs))


def _logprobs(entry: dict[str, Any]) -> list[LogProb]:
    """LlamaIndex has one list for a position: the token that was written comes first, and then its rivals."""
    rivals = [other for other in entry["top_logprobs"] if other["bytes"] != entry["bytes"]]
    return [LogProb(token=one["token"], logprob=one["logprob"], bytes=one["bytes"]) for one in (entry, *rivals)]


class Transcript:
    """Turns chunks into responses, each of which holds all the text so far."""

    def __init__(self) -> None:
        self._text = self._reasoning = ""

    def add(self, chunk: Chunk) -> ChatResponse:
        self._text += chunk.text
        self._reasoning += chunk.reasoning
        blocks: list[ContentBlock] = [ThinkingBlock(content=self._reasoning)] if self._reasoning else []
        blocks.append(TextBlock(text=self._text))
        details: dict[str, Any] = {"thinking_delta": chunk.reasoning} if chunk.reasoning else {}
        raw = logprobs = None
        if reply := chunk.reply:
            blocks += call_blocks(reply.tool_calls)
            logprobs = logprobs_of(reply)
            details |= reply.metadata()
            raw = {**reply.metadata(), "usage": reply.usage.openai_style()}
        message = ChatMessage(role="assistant", blocks=blocks)
        return ChatResponse(message=message, delta=chunk.text, raw=raw, logprobs=logprobs, additional_kwargs=details)
