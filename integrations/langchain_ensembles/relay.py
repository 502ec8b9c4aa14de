"""Passing a lone voter's chunks on, and ending them with what the decision adds."""

from langchain_core.messages import AIMessage, AIMessageChunk
from langchain_core.messages.ai import add_ai_message_chunks

from ensembles.backends.langchain.messages import call_chunks, read_invalid
from ensembles.backends.streaming import Piece
from ensembles.reply import ToolCall
from langchain_ensembles.decisions import as_chunk

_FORMAT = ("model_provider", "output_version")  # by which LangChain reads a chunk's blocks


class Relay:
    """Usage and metadata come once, on the last chunk. So do tool calls, since half of one must never be run."""

    def __init__(self) -> None:
        self._held: list[AIMessageChunk] = []
        self._last: AIMessageChunk | None = None
        self.is_over = False

    def chunks(self, piece: Piece) -> list[AIMessageChunk]:
        own = piece.original
        if not isinstance(own, AIMessageChunk):
            thinking = {"reasoning_content": piece.reasoning} if piece.reasoning else {}
            self._last = AIMessageChunk(content=piece.text, additional_kwargs=thinking)
        elif self._held or own.tool_call_chunks:
            self._held.append(own)
            return []
        else:
            details = {key: own.response_metadata[key] for key in _FORMAT if key in own.response_metadata}
            update = {"response_metadata": details, "usage_metadata": None, "chunk_position": None}
            self._last = own.model_copy(update=update)
        return [self._last]

    def last(self, message: AIMessage) -> AIMessageChunk:
        self.is_over = True
        if self._last is None:
            return as_chunk(message)
        rest = AIMessageChunk(content="" if isinstance(self._last.content, str) else [])
        held = add_ai_message_chunks(*self._held) if self._held else rest
        if held.tool_calls == message.tool_calls and not message.invalid_tool_calls:
            rest = held
        else:
            calls = [ToolCall(call["id"] or "", call["name"], call["args"]) for call in message.tool_calls]
            rest.tool_call_chunks = call_chunks(calls, list(map(read_invalid, message.invalid_tool_calls)))
        return AIMessageChunk(
            content=rest.content,
            additional_kwargs=rest.additional_kwargs,
            tool_call_chunks=rest.tool_call_chunks,
            id=message.id,
            response_metadata=message.response_metadata,
            usage_metadata=message.usage_metadata,
            chunk_position="last",
        )
