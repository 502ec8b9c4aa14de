"""A Pedal as a LangChain chat model."""

import uuid
from collections.abc import AsyncIterator, Iterator, Mapping
from typing import Any, ClassVar, Self

from langchain_core.callbacks import CallbackManager
from langchain_core.language_models import BaseChatModel, BaseLanguageModel, LanguageModelInput
from langchain_core.language_models.chat_models import generate_from_stream
from langchain_core.messages import AIMessage, AIMessageChunk, BaseMessage
from langchain_core.outputs import ChatGenerationChunk, ChatResult
from langchain_core.runnables import RunnableBinding, RunnableConfig
from langchain_core.runnables.config import ensure_config, get_callback_manager_for_config

from ensembles.adapters.keywords import call_keywords
from ensembles.adapters.pedal import PedalFields
from ensembles.backends.calls import Steps
from ensembles.backends.langchain.backend import Context, adapt
from ensembles.backends.local import Local
from ensembles.deciding.decision import Decision
from ensembles.errors import InvalidToolCallError
from ensembles.options import CallOptions
from ensembles.pedal.ensemble import Pedal
from langchain_ensembles.chat_model import EnsembleChatModel
from langchain_ensembles.decisions import as_chunk, decided, read_input, refused
from langchain_ensembles.documents import core_variables, prompt_options, turns_with_passages
from langchain_ensembles.errors import langchain_errors

_ABOUT_TOOLS = ("tools", "tool_choice", "parallel_tool_calls")


class _Bound(RunnableBinding[LanguageModelInput, AIMessage]):
    """A `ChatPedal` with keywords for its calls, as `bind` and `bind_tools` return it."""

    @property
    def pedal(self) -> Pedal:
        """With the bound tools, so that a fit measures what the model is really asked."""
        pedal: Pedal = self.bound.pedal  # type: ignore[attr-defined]
        bound = call_keywords({name: self.kwargs.get(name) for name in _ABOUT_TOOLS})
        return pedal.replace(**bound) if bound and not pedal.report else pedal

    @classmethod
    def lc_id(cls) -> list[str]:
        return RunnableBinding.lc_id()


class ChatPedal(EnsembleChatModel, PedalFields):
    """`ChatPedal(models=[...])` or `ChatPedal(config_file=...)`: a chat model that votes on answers.

    `response_metadata["confidence"]` says how sure it is. docs/langchain.md describes the arguments.
    """

    _adapt: ClassVar = adapt
    _child: CallbackManager | None = None

    def __init__(self, *args: Any, prompt: Any = None, system: str | None = None, **options: Any) -> None:
        super().__init__(*args, **prompt_options(prompt, system), **options)

    @property
    def _llm_type(self) -> str:
        return "pedal"

    @property
    def model_name(self) -> str:
        return self.pedal.name

    @property
    def _identifying_params(self) -> Mapping[str, Any]:
        return {"model_name": self.model_name, "pedal": self._identity}

    def _window(self) -> int | None:
        return self.pedal.window

    @langchain_errors()
    def get_token_ids(self, text: str) -> list[int]:
        """In the first model's tokens. LangChain's default would download GPT-2's tokenizer."""
        first = next(iter(self.pedal.models), None)
        if isinstance(first, Local) and not self.custom_get_token_ids:
            return first.ensemble.members[0].vocabulary.encode_literal(text)
        if isinstance(model := getattr(first, "model", None), BaseLanguageModel) and not self.custom_get_token_ids:
            return model.get_token_ids(text)
        return super().get_token_ids(text)

    def bind(self, **kwargs: Any) -> Any:
        return _Bound(bound=self, kwargs=kwargs, config={})

    def invoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> AIMessage:
        """Also takes a dict with "question", the prompt's other variables, and optionally "chat_history"."""
        return super().invoke(config=config, **self._keywords(input, kwargs))

    async def ainvoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> AIMessage:
        return await super().ainvoke(config=config, **self._keywords(input, kwargs))

    def stream(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Iterator[AIMessageChunk]:
        model, config = self._for_one_stream(config)
        return BaseChatModel.stream(model, config=config, **self._keywords(input, kwargs))

    def astream(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> AsyncIterator[AIMessageChunk]:
        model, config = self._for_one_stream(config)
        return BaseChatModel.astream(model, config=config, **self._keywords(input, kwargs))

    def _for_one_stream(self, config: RunnableConfig | None) -> tuple[Self, RunnableConfig]:
        """LangChain gives `_stream` no run manager to nest the models' calls under, so a copy carries one."""
        config, model = ensure_config(config), self.model_copy()
        model._child = get_callback_manager_for_config(config)
        model._child.parent_run_id = config["run_id"] = config.get("run_id") or uuid.uuid4()
        return model, config

    def _should_stream(self, *, async_api: bool, run_manager: Any = None, **kwargs: Any) -> bool:
        """For the same reason, `invoke` stays with `_generate`."""
        return run_manager is None and super()._should_stream(async_api=async_api, **kwargs)

    def _generate(
        self, messages: list[BaseMessage], stop: list[str] | None = None, run_manager: Any = None, **kwargs: Any
    ) -> ChatResult:
        chunk = next(self._stream(messages, stop, run_manager, **kwargs))
        if run_manager:
            run_manager.on_llm_new_token(chunk.text, chunk=chunk)
        return generate_from_stream(iter([chunk]))

    async def _agenerate(
        self, messages: list[BaseMessage], stop: list[str] | None = None, run_manager: Any = None, **kwargs: Any
    ) -> ChatResult:
        (chunk,) = [chunk async for chunk in self._astream(messages, stop, run_manager, **kwargs)]
        if run_manager:
            await run_manager.on_llm_new_token(chunk.text, chunk=chunk)
        return generate_from_stream(iter([chunk]))

    def _stream(
        self, messages: list[BaseMessage], stop: list[str] | None = None, run_manager: Any = None, **kwargs: Any
    ) -> Iterator[ChatGenerationChunk]:
        context = self._context(messages, run_manager)
        with langchain_errors():
            try:
                message = decided(self.pedal.run(self._steps(messages, stop, kwargs), context), self.model_name)
            except InvalidToolCallError as error:
                message = refused(error, self.model_name)
        yield _chunk(message, run_manager)

    async def _astream(
        self, messages: list[BaseMessage], stop: list[str] | None = None, run_manager: Any = None, **kwargs: Any
    ) -> AsyncIterator[ChatGenerationChunk]:
        context = self._context(messages, run_manager)
        with langchain_errors():
            try:
                message = decided(await self.pedal.arun(self._steps(messages, stop, kwargs), context), self.model_name)
            except InvalidToolCallError as error:
                message = refused(error, self.model_name)
        yield _chunk(message, run_manager)

    @langchain_errors()
    def _keywords(self, input: Any, kwargs: dict[str, Any]) -> dict[str, Any]:
        if not isinstance(input, Mapping):
            return {"input": input, **kwargs}
        messages, variables = read_input(input)
        return {"input": messages, **kwargs, "variables": {**kwargs.get("variables", {}), **variables}}

    def _steps(self, messages: list[BaseMessage], stop: list[str] | None, kwargs: dict[str, Any]) -> Steps[Decision]:
        CallOptions.of(options := self._options(stop, kwargs))
        variables = core_variables(self.pedal, self._variables(kwargs))
        return self.pedal.steps(turns_with_passages(self.pedal, messages), variables, options)

    def _context(self, messages: list[BaseMessage], run_manager: Any) -> Context:
        child = self._child
        if run_manager:  # a model's has no `get_child`
            child = CallbackManager([], parent_run_id=run_manager.run_id)
            child.set_handlers(run_manager.inheritable_handlers)
            child.add_tags(run_manager.inheritable_tags)
            child.add_metadata(run_manager.inheritable_metadata)
        return Context.of(messages, {"callbacks": child})


def _chunk(message: AIMessage, run_manager: Any) -> ChatGenerationChunk:
    if run_manager:  # LangGraph shows a message twice unless its chunk has the same id
        message.id = f"lc_run--{run_manager.run_id}"
    return ChatGenerationChunk(message=as_chunk(message))
