"""LlamaIndex's eight chat and complete methods, over one stream and its async twin.

None of the eight calls another, since each is decorated to report one event.
"""

from abc import abstractmethod
from collections import deque
from collections.abc import AsyncGenerator, Generator, Sequence
from contextlib import aclosing
from typing import Any, Self

from llama_index.core.base.llms.types import (
    ChatMessage,
    ChatResponse,
    CompletionResponse,
    CompletionResponseAsyncGen,
    CompletionResponseGen,
)
from llama_index.core.callbacks import CallbackManager
from llama_index.core.llms import LLM
from llama_index.core.llms.callbacks import llm_chat_callback, llm_completion_callback
from pydantic import BaseModel, SerializerFunctionWrapHandler, model_serializer

from ensembles.adapters.fields import AdapterFields
from llama_index.llms.ensembles.errors import llama_index_errors

Input = str | Sequence[ChatMessage]
Responses = Generator[ChatResponse, None, None]
AsyncResponses = AsyncGenerator[ChatResponse, None]


class StreamingLLM(AdapterFields, LLM):
    @abstractmethod
    def _respond(self, prompt: Input, formatted: bool, options: dict[str, Any]) -> Responses:
        """Each response holds all the text so far, and the last one holds everything."""

    @abstractmethod
    def _arespond(self, prompt: Input, formatted: bool, options: dict[str, Any]) -> AsyncResponses: ...

    def _answer(self, prompt: Input, formatted: bool, options: dict[str, Any]) -> ChatResponse:
        return deque(self._respond(prompt, formatted, options), maxlen=1)[0]

    async def _aanswer(self, prompt: Input, formatted: bool, options: dict[str, Any]) -> ChatResponse:
        async with aclosing(self._arespond(prompt, formatted, options)) as responses:
            async for response in responses:
                last = response
        return last

    def _whole(self, prompt: Input, formatted: bool, options: dict[str, Any]) -> ChatResponse:
        with llama_index_errors():
            return self._answer(prompt, formatted, options).model_copy(update={"delta": None})

    async def _awhole(self, prompt: Input, formatted: bool, options: dict[str, Any]) -> ChatResponse:
        with llama_index_errors():
            return (await self._aanswer(prompt, formatted, options)).model_copy(update={"delta": None})

    def _responses(self, prompt: Input, formatted: bool, options: dict[str, Any]) -> Responses:
        with llama_index_errors():
            yield from self._respond(prompt, formatted, options)

    async def _aresponses(self, prompt: Input, formatted: bool, options: dict[str, Any]) -> AsyncResponses:
        with llama_index_errors():
            async with aclosing(self._arespond(prompt, formatted, options)) as responses:
                async for response in responses:
                    yield response

    @llm_chat_callback()
    def chat(self, messages: Sequence[ChatMessage], **kwargs: Any) -> ChatResponse:
        return self._whole(messages, False, kwargs)

    @llm_chat_callback()
    async def achat(self, messages: Sequence[ChatMessage], **kwargs: Any) -> ChatResponse:
        return await self._awhole(messages, False, kwargs)

    @llm_chat_callback()
    def stream_chat(self, messages: Sequence[ChatMessage], **kwargs: Any) -> Responses:
        return self._responses(messages, False, kwargs)

    @llm_chat_callback()
    async def astream_chat(self, messages: Sequence[ChatMessage], **kwargs: Any) -> AsyncResponses:
        return self._aresponses(messages, False, kwargs)

    @llm_completion_callback()
    def complete(self, prompt: str, formatted: bool = False, **kwargs: Any) -> CompletionResponse:
        return _completion(self._whole(prompt, formatted, kwargs))

    @llm_completion_callback()
    async def acomplete(self, prompt: str, formatted: bool = False, **kwargs: Any) -> CompletionResponse:
        return _completion(await self._awhole(prompt, formatted, kwargs))

    @llm_completion_callback()
    def stream_complete(self, prompt: str, formatted: bool = False, **kwargs: Any) -> CompletionResponseGen:
        return (_completion(response) for response in self._responses(prompt, formatted, kwargs))

    @llm_completion_callback()
    async def astream_complete(self, prompt: str, formatted: bool = False, **kwargs: Any) -> CompletionResponseAsyncGen:
        async def completions() -> CompletionResponseAsyncGen:
            async with aclosing(self._aresponses(prompt, formatted, kwargs)) as responses:
                async for response in responses:
                    yield _completion(response)

        return completions()

    @model_serializer(mode="wrap")
    def custom_model_dump(self, handler: SerializerFunctionWrapHandler, info: Any) -> dict[str, Any]:
        """`IngestionCache` knows a model by this dictionary, in which no live object can stand."""
        return {**handler(self), "class_name": self.class_name(), "fingerprint": self._identity}

    @classmethod
    def from_dict(cls, data: dict[str, Any], **kwargs: Any) -> Self:
        return super().from_dict({key: data[key] for key in data if key != "fingerprint"}, **kwargs)

    def __getstate__(self) -> dict[str, Any]:
        # LlamaIndex's own would delete whatever does not pickle, from the living object too.
        state = BaseModel.__getstate__(self)
        return {**state, "__dict__": {**state["__dict__"], "callback_manager": CallbackManager()}}


def _completion(response: ChatResponse) -> CompletionResponse:
    return CompletionResponse(
        text=response.message.content or "",
        delta=response.delta,
        raw=response.raw,
        logprobs=response.logprobs,
        additional_kwargs=response.additional_kwargs,
    )
