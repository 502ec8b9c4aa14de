"""A winner's thinking stays in the reply, since its provider needs it back in a tool loop."""

from collections.abc import Collection
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage

from ensembles.backends.hosted.backend import FrameworkBackend
from ensembles.backends.hosted.own import OwnEnsemble, OwnModel

AUTHOR = "thinking_author"
_THINKING_BLOCKS = {"thinking", "redacted_thinking", "reasoning", "reasoning_content"}
_CALL_BLOCKS = {"tool_use", "tool_call", "function_call"}


def signed(message: AIMessage, voter: FrameworkBackend) -> AIMessage:
    """A voter's reply, with a note of who wrote it if it holds more than text and calls, such as thinking."""
    if AUTHOR in message.response_metadata or (isinstance(message.content, str) and not thinking_kwargs(message)):
        return message
    details = message.response_metadata
    author = {key: details[key] for key in ("model_provider", "output_version") if key in details}
    author["signature"] = voter.signature
    return message.model_copy(update={"response_metadata": {**details, AUTHOR: author}})


def for_voter(message: BaseMessage, voter: FrameworkBackend) -> BaseMessage:
    """An earlier winner's message: for its author as it was written, and for any other voter without the thinking."""
    author = message.response_metadata.get(AUTHOR)
    has_voters = isinstance(voter.inner, OwnModel) and not isinstance(voter.inner, OwnEnsemble)
    if author is None or has_voters:
        return message
    if author["signature"] == voter.signature:
        return message.model_copy(update={"response_metadata": {**message.response_metadata, **author}})
    return message.model_copy(
        update={"content": str(message.text), "id": None, "additional_kwargs": {}, "response_metadata": {}}
    )


def thinking_kwargs(message: AIMessage) -> dict[str, Any]:
    """Ollama's reasoning and Gemini's thought signatures, which are not in the content."""
    return {key: value for key, value in message.additional_kwargs.items() if "reasoning" in key or "thought" in key}


def content_with_thinking(message: AIMessage, text: str, call_ids: Collection[str]) -> str | list[Any]:
    """The message's blocks in their order, but with the decided text and calls. Without thinking, just the text."""
    thinks = any(isinstance(block, dict) and block.get("type") in _THINKING_BLOCKS for block in message.content)
    if not thinks or (message.tool_calls and not call_ids):  # a schema's tool is not kept
        return text
    blocks = []
    for block in message.content:
        block = {"type": "text"} if isinstance(block, str) else block
        kind = block.get("type")
        if kind == "text" and text:
            blocks.append({**block, "text": text})
            text = ""
        elif kind in _THINKING_BLOCKS or (kind in _CALL_BLOCKS and block.get("call_id", block.get("id")) in call_ids):
            blocks.append(block)
    return blocks
