"""Messages and replies, between LlamaIndex's shapes and the core's."""

from collections.abc import Sequence
from typing import Any

from llama_index.core.base.llms.types import (
    CachePoint,
    ChatMessage,
    ChatResponse,
    ContentBlock,
    TextBlock,
    ThinkingBlock,
    ToolCallBlock,
)

from ensembles.reply import Chunk

_ROLES = {"chatbot": "assistant", "model": "assistant", "function": "tool"}


def core_messages(messages: Sequence[ChatMessage]) -> list[dict[str, Any]]:
    return [_core_message(message) for message in messages]


def _core_message(message: ChatMessage) -> dict[str, Any]:
    calls = [
        {"id": block.tool_call_id, "name": block.tool_name, "arguments": block.tool_kwargs}
        for block in message.blocks
        if isinstance(block, ToolCallBlock)
    ]
    content = [
        block.text if isinstance(block, TextBlock) else {"type": block.block_type}  # which the core refuses by name
        for block in message.blocks
        if not isinstance(block, ToolCallBlock | ThinkingBlock | CachePoint)
    ]
    return {"role": _ROLES.get(message.role.value, message.role.value), "content": content, "tool_calls": calls}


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
        raw = None
        if reply := chunk.reply:
            blocks += [
                ToolCallBlock(tool_call_id=c.id, tool_name=c.name, tool_kwargs=c.arguments) for c in reply.tool_calls
            ]
            details |= reply.metadata()
            raw = {**reply.metadata(), "usage": reply.usage.openai_style()}
        message = ChatMessage(role="assistant", blocks=blocks)
        return ChatResponse(message=message, delta=chunk.text, raw=raw, additional_kwargs=details)
