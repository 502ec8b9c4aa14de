"""PToco as a LangChain text model."""

import contextlib
import json
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from contextvars import ContextVar
from typing import Any

from langchain_core.callbacks import AsyncCallbackManagerForLLMRun, CallbackManagerForLLMRun
from langchain_core.language_models import BaseLLM, LanguageModelInput
from langchain_core.outputs import Generation, GenerationChunk, LLMResult
from langchain_core.prompt_values import ChatPromptValue, PromptValue
from langchain_core.runnables import Runnable

from ensembles.backends.langchain.messages import core_messages
from ensembles.chat.messages import Prompt
from ensembles.errors import InvalidInputError
from ensembles.options import CallKeywords
from ensembles.reply import Chunk, Reply, Usage
from langchain_ensembles.base import LangChainPToco
from langchain_ensembles.errors import langchain_errors

_RUN_KEYWORDS = {"callbacks", "tags", "metadata", "run_name", "run_id"}
_this_call: ContextVar[Mapping[str, Any] | None] = ContextVar("this_call", default=None)


class _Conversation(str):
    """Messages on their way through BaseLLM, which carries only strings."""


class _ConversationValue(ChatPromptValue):
    def to_string(self) -> str:
        return _Conversation(json.dumps(core_messages(self.messages), ensure_ascii=False, default=str))


class PTocoLLM(LangChainPToco, BaseLLM):
    """A LangChain text model whose members vote on every token. For tools and structured output, use `ChatPToco`.

        PTocoLLM(models=["a.gguf", "b.gguf"]).invoke("Name three rivers.")

    Args:
        models: Hub ids, folders, GGUF files or members, as for `ensembles.PToco`.
        config_file: An ensemble file, in place of `models`.
        ensemble: An existing `PToco`, in place of `models`. Its weights are shared.
        raw: Continue the prompt as it is, with no chat template.
        streaming: Report tokens to callbacks during `invoke` too.
        **options: The options of `PToco`, such as `weights`, unless `ensemble` is given. Also defaults for the
            options of `PToco.generate`, such as `max_tokens`, `temperature`, `stop` and `timeout`.
    """

    @property
    def _identifying_params(self) -> Mapping[str, Any]:
        # BaseLLM keys its cache on these alone, so a call's own options have to be among them.
        return {**super()._identifying_params, **(_this_call.get() or {})}

    def _options(self, stop: list[str] | None, kwargs: Mapping[str, Any]) -> CallKeywords:
        if kwargs.get("tools"):
            raise InvalidInputError("A text model cannot return tool calls. Use ChatPToco.")
        return super()._options(stop, kwargs)

    @contextlib.contextmanager
    def _identified(self, stop: list[str] | None, kwargs: Mapping[str, Any]) -> Iterator[None]:
        with langchain_errors():
            options = self._options(stop, {key: value for key, value in kwargs.items() if key not in _RUN_KEYWORDS})
        token = _this_call.set({"call": options})
        try:
            yield
        finally:
            _this_call.reset(token)

    def generate(self, prompts: list[str], stop: list[str] | None = None, *args: Any, **kwargs: Any) -> LLMResult:
        with self._identified(stop, kwargs):
            return super().generate(prompts, stop, *args, **kwargs)

    async def agenerate(
        self, prompts: list[str], stop: list[str] | None = None, *args: Any, **kwargs: Any
    ) -> LLMResult:
        with self._identified(stop, kwargs):
            return await super().agenerate(prompts, stop, *args, **kwargs)

    def batch(
        self, inputs: list[Any], config: Any = None, *, return_exceptions: bool = False, **kwargs: Any
    ) -> list[str]:
        if return_exceptions:  # BaseLLM would fail them all for one; separate calls still share passes
            return Runnable.batch(
                self, inputs, self._all_at_once(config, len(inputs)), return_exceptions=True, **kwargs
            )
        return super().batch(inputs, config, **kwargs)

    async def abatch(
        self, inputs: list[Any], config: Any = None, *, return_exceptions: bool = False, **kwargs: Any
    ) -> list[str]:
        if return_exceptions:
            configs = self._all_at_once(config, len(inputs))
            return await Runnable.abatch(self, inputs, configs, return_exceptions=True, **kwargs)
        return await super().abatch(inputs, config, **kwargs)

    def _convert_input(self, model_input: LanguageModelInput) -> PromptValue:
        value = super()._convert_input(model_input)
        if isinstance(value, ChatPromptValue) and not self.raw:
            return _ConversationValue(messages=value.messages)
        return value

    def _generate(
        self,
        prompts: list[str],
        stop: list[str] | None = None,
        run_manager: CallbackManagerForLLMRun | None = None,
        **kwargs: Any,
    ) -> LLMResult:
        if self.streaming and run_manager and len(prompts) == 1:  # there is a manager for the first prompt only
            for chunk in self._chunks(_prompt(prompts[0]), stop, kwargs):
                run_manager.on_llm_new_token(chunk.text, chunk=_generation_chunk(chunk))
            assert chunk.reply
            return self._result([chunk.reply])
        with langchain_errors():
            return self._result(self.ensemble.generate_many(map(_prompt, prompts), **self._options(stop, kwargs)))

    async def _agenerate(
        self,
        prompts: list[str],
        stop: list[str] | None = None,
        run_manager: AsyncCallbackManagerForLLMRun | None = None,
        **kwargs: Any,
    ) -> LLMResult:
        if self.streaming and run_manager and len(prompts) == 1:
            async for chunk in self._achunks(_prompt(prompts[0]), stop, kwargs):
                await run_manager.on_llm_new_token(chunk.text, chunk=_generation_chunk(chunk))
            assert chunk.reply
            return self._result([chunk.reply])
        with langchain_errors():
            return self._result(
                await self.ensemble.agenerate_many(map(_prompt, prompts), **self._options(stop, kwargs))
            )

    def _stream(
        self,
        prompt: str,
        stop: list[str] | None = None,
        run_manager: CallbackManagerForLLMRun | None = None,
        **kwargs: Any,
    ) -> Iterator[GenerationChunk]:
        for chunk in map(_generation_chunk, self._chunks(_prompt(prompt), stop, kwargs)):
            if run_manager:
                run_manager.on_llm_new_token(chunk.text, chunk=chunk)
            yield chunk

    async def _astream(
        self,
        prompt: str,
        stop: list[str] | None = None,
        run_manager: AsyncCallbackManagerForLLMRun | None = None,
        **kwargs: Any,
    ) -> AsyncIterator[GenerationChunk]:
        async with contextlib.aclosing(self._achunks(_prompt(prompt), stop, kwargs)) as chunks:
            async for piece in chunks:
                chunk = _generation_chunk(piece)
                if run_manager:
                    await run_manager.on_llm_new_token(chunk.text, chunk=chunk)
                yield chunk

    def _result(self, replies: Sequence[Reply]) -> LLMResult:
        usage = sum((reply.usage for reply in replies), Usage())
        return LLMResult(
            generations=[[Generation(text=reply.text, generation_info=_info(reply))] for reply in replies],
            llm_output={"token_usage": usage.openai_style(), "model_name": self.model_name},
        )


def _prompt(text: str) -> Prompt:
    prompt: Prompt = json.loads(text) if isinstance(text, _Conversation) else text
    return prompt


def _info(reply: Reply) -> dict[str, Any]:
    reasoning = {"reasoning": reply.reasoning} if reply.reasoning else {}
    return {**reply.metadata(), "token_usage": reply.usage.openai_style(), **reasoning}


def _generation_chunk(chunk: Chunk) -> GenerationChunk:
    return GenerationChunk(text=chunk.text, generation_info=_info(chunk.reply) if chunk.reply else None)
