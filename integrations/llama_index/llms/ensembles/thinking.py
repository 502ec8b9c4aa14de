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
    if not isinstance(original, ChatResponse):
        return ChatMessage(role="assistant", blocks=decided)
    written = original.message
    was_answer_tool = not calls and any(isinstance(block, ToolCallBlock) for block in written.blocks)
    if was_answer_tool:  # the thinking belongs to a call that is not kept
        return ChatMessage(role="assistant", blocks=decided)
    signatures = written.additional_kwargs.get(SIGNATURES, ())
    if calls and any(signatures):  # they go by position, so the blocks keep their order
        dropped = [block for block in written.blocks if isinstance(block, ToolCallBlock)][len(calls) :]
        blocks = [block for block in written.blocks if not any(block is one for one in dropped)]
        return ChatMessage(role="assistant", blocks=blocks, additional_kwargs={SIGNATURES: signatures})
    thinking = [block for block in written.blocks if isinstance(block, ThinkingBlock)]
    return ChatMessage(role="assistant", blocks=[*thinking, *decided])
