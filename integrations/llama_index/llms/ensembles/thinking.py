"""A winner's thinking stays in the reply, since its provider needs it back in a tool loop."""

from collections.abc import Sequence
from typing import Any

from llama_index.core.base.llms.types import ChatMessage, ChatResponse, TextBlock, ThinkingBlock, ToolCallBlock

from ensembles.reply import Reply, ToolCall
from llama_index.llms.ensembles.providers import SIGNATURES
from llama_index.llms.ensembles.translate import call_blocks


def message_with_thinking(original: Any, text: str, calls: Sequence[ToolCall]) -> ChatMessage:
    """The decided text and calls, with the thinking of the reply that they came from."""
    decided = [TextBlock(text=text), *call_blocks(calls)]
    if isinstance(original, Reply) and original.reasoning:
        return ChatMessage(role="assistant", blocks=[ThinkingBlock(content=original.reasoning), *decided])
    written = original.message if isinstance(original, ChatResponse) else ChatMessage()
    written_calls = [block for block in written.blocks if isinstance(block, ToolCallBlock)]
    if written_calls and not calls:  # the thinking belongs to a schema's tool, which is not kept
        return ChatMessage(role="assistant", blocks=decided)
    signatures = written.additional_kwargs.get(SIGNATURES, ())
    if calls and any(signatures):  # they go by position, so the blocks keep their order
        blocks = [block for block in written.blocks if not any(block is one for one in written_calls[len(calls) :])]
        return ChatMessage(role="assistant", blocks=blocks, additional_kwargs={SIGNATURES: signatures})
    thinking = [block for block in written.blocks if isinstance(block, ThinkingBlock)]
    return ChatMessage(role="assistant", blocks=[*thinking, *decided])
