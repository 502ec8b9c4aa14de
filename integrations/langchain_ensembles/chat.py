"""PToco as a LangChain chat model."""

import contextlib
import json
from collections.abc import AsyncIterator, Iterator, Sequence
from typing import Any

from langchain_core.language_models import BaseChatModel, LangSmithParams, LanguageModelInput, ModelProfile
from langchain_core.language_models.chat_models import agenerate_from_stream, generate_from_stream
from langchain_core.messages import AIMessage, AIMessageChunk, BaseMessage
from langchain_core.messages.tool import tool_call_chunk
from langchain_core.outputs import ChatGenerationChunk, ChatResult
from langchain_core.runnables import Runnable
from langchain_core.utils.function_calling import convert_to_openai_tool

from ensembles.errors import InvalidInputError
from ensembles.reply import Chunk
from langchain_ensembles.base import LangChainFields
from langchain_ensembles.structured import Method, structured
from langchain_ensembles.translate import PROVIDER, core_messages, response_metadata, usage_metadata


class ChatPToco(LangChainFields, BaseChatModel):
    """`ChatPToco(models=[...])`: a chat model with tools and guaranteed structured output."""

    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        if self.raw:
            raise InvalidInputError("A chat model always applies templates. For raw=True, use PTocoLLM.")
        if options.get("profile") is None:
            del self.__dict__["profile"]  # the window takes a download or a connection, so it waits until asked for

    def __getattr__(self, name: str) -> Any:
        if name == "profile":
            self.profile = {**self._resolve_model_profile(), "max_input_tokens": self.ensemble.window}
            return self.profile
        return super().__getattr__(name)  # type: ignore[misc]

    def _resolve_model_profile(self) -> ModelProfile:
        return {
            "text_inputs": True,
            "text_outputs": True,
            "image_inputs": False,
            "audio_inputs": False,
            "tool_calling": True,
            "tool_choice": True,
            "structured_output": True,
            "temperature": True,
        }

    def _get_ls_params(self, stop: list[str] | None = None, **kwargs: Any) -> LangSmithParams:
        return {**super()._get_ls_params(stop or self.stop, **kwargs), "ls_provider": PROVIDER}

    def bind_tools(
        self, tools: Sequence[Any], *, tool_choice: Any = None, **kwargs: Any
    ) -> Runnable[LanguageModelInput, AIMessage]:
        converted = [convert_to_openai_tool(tool) for tool in tools]
        # LangChain expects a repeated name to bind; the call refuses it.
        distinct = list({tool.get("function", tool).get("name"): tool for tool in converted}.values())
        self._check_call({**kwargs, "tools": distinct, "tool_choice": tool_choice, "ls_structured_output_format": None})
        return self.bind(tools=converted, tool_choice=tool_choice, **kwargs)

    def with_structured_output(
        self, schema: Any = None, *, method: Method = "json_schema", include_raw: bool = False, **kwargs: Any
    ) -> Runnable[LanguageModelInput, Any]:
        """Every method enforces `schema` while decoding. Only "json_mode" can do without one."""
        return structured(self, schema, method, include_raw, kwargs)

    def get_num_tokens_from_messages(self, messages: list[BaseMessage], tools: Sequence[Any] | None = None) -> int:
        if not messages:
            return 0
        converted = [convert_to_openai_tool(tool) for tool in tools or ()]
        return len(self.ensemble.tokenize(core_messages(messages), tools=converted))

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
        for chunk in self._chunks(core_messages(messages), self._options(stop, kwargs)):
            yield self._message_chunk(chunk)

    async def _astream(
        self, messages: list[BaseMessage], stop: list[str] | None = None, run_manager: Any = None, **kwargs: Any
    ) -> AsyncIterator[ChatGenerationChunk]:
        async with contextlib.aclosing(self._achunks(core_messages(messages), self._options(stop, kwargs))) as chunks:
            async for chunk in chunks:
                yield self._message_chunk(chunk)

    def _message_chunk(self, chunk: Chunk) -> ChatGenerationChunk:
        fields: dict[str, Any] = (
            {"additional_kwargs": {"reasoning_content": chunk.reasoning}} if chunk.reasoning else {}
        )
        # Merging chunks adds numbers and joins strings, so these come once. Calls come whole, since
        # LangChain would complete a fragment leniently, and an agent would run it.
        if reply := chunk.reply:
            fields |= {
                "chunk_position": "last",
                "usage_metadata": usage_metadata(reply.usage),
                "response_metadata": response_metadata(reply, self.model_name),
                "tool_call_chunks": [
                    tool_call_chunk(name=call.name, args=json.dumps(call.arguments), id=call.id, index=index)
                    for index, call in enumerate(reply.tool_calls)
                ],
            }
        return ChatGenerationChunk(message=AIMessageChunk(content=chunk.text, **fields))
