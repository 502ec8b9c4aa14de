"""PToco as a LangChain chat model."""

import contextlib
from collections.abc import AsyncIterator, Iterator, Sequence
from typing import Any

from langchain_core.language_models.chat_models import agenerate_from_stream, generate_from_stream
from langchain_core.messages import AIMessage, AIMessageChunk, BaseMessage
from langchain_core.outputs import ChatGenerationChunk, ChatResult

from ensembles.backends.langchain.messages import call_chunks, core_messages
from ensembles.errors import InvalidCall, InvalidInputError, InvalidToolCallError
from ensembles.reply import Chunk
from langchain_ensembles.base import LangChainPToco
from langchain_ensembles.chat_model import EnsembleChatModel
from langchain_ensembles.errors import langchain_errors
from langchain_ensembles.translate import core_tool, response_metadata, usage_metadata


class ChatPToco(EnsembleChatModel, LangChainPToco):
    """A LangChain chat model whose members vote on every token. It calls tools and keeps to a schema.

        ChatPToco(models=["a.gguf", "b.gguf"]).invoke("Name three rivers.")

    Args:
        models: Hub ids, folders, GGUF files or members, as for `ensembles.PToco`.
        config_file: An ensemble file, in place of `models`.
        ensemble: An existing `PToco`, in place of `models`. Its weights are shared.
        streaming: Report tokens to callbacks during `invoke` too.
        **options: The options of `PToco`, such as `weights`, unless `ensemble` is given. Also defaults for the
            options of `PToco.generate`, such as `max_tokens`, `temperature`, `stop` and `timeout`.
    """

    def _check(self) -> None:
        if self.raw:
            raise InvalidInputError("A chat model always applies templates. For raw=True, use PTocoLLM.")

    def _window(self) -> int:
        return self.ensemble.window

    @langchain_errors()
    def get_num_tokens_from_messages(self, messages: list[BaseMessage], tools: Sequence[Any] | None = None) -> int:
        if not messages:
            return 0
        return len(self.ensemble.tokenize(core_messages(messages), tools=[core_tool(tool) for tool in tools or ()]))

    def batch(self, inputs: list[Any], config: Any = None, **kwargs: Any) -> list[AIMessage]:
        return super().batch(inputs, self._all_at_once(config, len(inputs)), **kwargs)

    async def abatch(self, inputs: list[Any], config: Any = None, **kwargs: Any) -> list[AIMessage]:
        return await super().abatch(inputs, self._all_at_once(config, len(inputs)), **kwargs)

    def _generate(
        self, messages: list[BaseMessage], stop: list[str] | None = None, run_manager: Any = None, **kwargs: Any
    ) -> ChatResult:
        return generate_from_stream(self._stream(messages, stop, **kwargs))

    async def _agenerate(
        self, messages: list[BaseMessage], stop: list[str] | None = None, run_manager: Any = None, **kwargs: Any
    ) -> ChatResult:
        return await agenerate_from_stream(self._astream(messages, stop, **kwargs))

    def _stream(
        self, messages: list[BaseMessage], stop: list[str] | None = None, run_manager: Any = None, **kwargs: Any
    ) -> Iterator[ChatGenerationChunk]:
        try:
            for chunk in self._chunks(core_messages(messages), stop, kwargs):
                yield self._message_chunk(chunk)
        except InvalidToolCallError as error:
            yield self._message_chunk(Chunk(reply=error.reply), error.invalid_calls)

    async def _astream(
        self, messages: list[BaseMessage], stop: list[str] | None = None, run_manager: Any = None, **kwargs: Any
    ) -> AsyncIterator[ChatGenerationChunk]:
        try:
            async with contextlib.aclosing(self._achunks(core_messages(messages), stop, kwargs)) as chunks:
                async for chunk in chunks:
                    yield self._message_chunk(chunk)
        except InvalidToolCallError as error:
            yield self._message_chunk(Chunk(reply=error.reply), error.invalid_calls)

    def _message_chunk(self, chunk: Chunk, invalid: Sequence[InvalidCall] = ()) -> ChatGenerationChunk:
        fields: dict[str, Any] = (
            {"additional_kwargs": {"reasoning_content": chunk.reasoning}} if chunk.reasoning else {}
        )
        if reply := chunk.reply:  # merging chunks adds numbers and joins strings, so these come once
            fields |= {
                "chunk_position": "last",
                "usage_metadata": usage_metadata(reply.usage),
                "response_metadata": response_metadata(reply.metadata(), reply.finish_reason, self.model_name),
                "tool_call_chunks": call_chunks(reply.tool_calls, invalid),
            }
        return ChatGenerationChunk(message=AIMessageChunk(content=chunk.text, **fields))
