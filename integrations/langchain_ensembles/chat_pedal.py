"""A Pedal as a LangChain chat model."""

import uuid
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from contextlib import aclosing, closing, contextmanager
from typing import Any, ClassVar, Self, TypeVar

from langchain_core.callbacks import CallbackManager
from langchain_core.language_models import BaseChatModel, BaseLanguageModel, LanguageModelInput, ModelProfile
from langchain_core.messages import AIMessage, AIMessageChunk, BaseMessage
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult
from langchain_core.runnables import RunnableBinding, RunnableConfig
from langchain_core.runnables.config import ensure_config, get_callback_manager_for_config, patch_config

from ensembles.adapters.keywords import call_keywords
from ensembles.adapters.pedal import PedalFields
from ensembles.backends.calls import Steps
from ensembles.backends.given import BUILT_IN, with_built_in_apart
from ensembles.backends.hosted.identity import identity_of
from ensembles.backends.langchain.backend import Asker, Context, adapt
from ensembles.backends.langchain.callbacks import inside, muted
from ensembles.backends.langchain.wrappers import unbound
from ensembles.backends.local import Local
from ensembles.backends.streaming import Piece
from ensembles.deciding.decision import Decision
from ensembles.deciding.question import Purpose
from ensembles.errors import InvalidToolCallError
from ensembles.pedal.ensemble import Pedal
from langchain_ensembles.chat_model import EnsembleChatModel
from langchain_ensembles.decisions import decided, is_counted, read_input, refused
from langchain_ensembles.documents import core_variables, is_inner_call, is_search, prompt_options, turns_with_passages
from langchain_ensembles.errors import langchain_errors
from langchain_ensembles.relay import Relay
from langchain_ensembles.translate import core_tool

M = TypeVar("M", bound=AIMessage)
_ABOUT_TOOLS = ("tools", "tool_choice", "parallel_tool_calls")


class _Bound(RunnableBinding[LanguageModelInput, AIMessage]):
    """A `ChatPedal` with keywords for its calls, as `bind` and `bind_tools` return it."""

    @property
    def pedal(self) -> Pedal:
        """With the bound tools, so that a fit measures what the model is really asked."""
        pedal: Pedal = self.bound.pedal  # type: ignore[attr-defined]
        bound = with_built_in_apart(call_keywords({name: self.kwargs.get(name) for name in _ABOUT_TOOLS}))
        bound.pop(BUILT_IN, None)
        return pedal.replace(**bound) if bound and not pedal.report else pedal

    @classmethod
    def lc_id(cls) -> list[str]:
        return RunnableBinding.lc_id()


class ChatPedal(EnsembleChatModel, PedalFields):
    """`ChatPedal(models=[...])` or `ChatPedal(config_file=...)`: a chat model that votes on answers.

    `response_metadata["confidence"]` says how sure it is. docs/frameworks.md describes the arguments.
    """

    _adapt: ClassVar = adapt
    _config: RunnableConfig | None = None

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
        return {"model_name": self.model_name}

    def _get_llm_string(self, stop: list[str] | None = None, **kwargs: Any) -> str:
        """The key of LangChain's cache. A call's config may choose what a configurable voter is."""
        voters = [one for one in (*self.pedal.models, self.pedal.escalate_to) if isinstance(one, Asker)]
        chosen = [identity_of(unbound(one.model, self._config)) for one in voters if one.is_configurable]
        return " ".join([super()._get_llm_string(stop, **kwargs), self._identity, *chosen])

    def _abilities(self) -> ModelProfile:
        """The kinds of input that all of its voters read."""
        profiles = [getattr(getattr(one, "inner", None), "profile", None) or {} for one in self.pedal.models]
        kinds = [key for profile in profiles for key in profile if key.endswith(("_inputs", "_tool_message"))]
        return {key: True for key in kinds if all(profile.get(key) for profile in profiles)}  # type: ignore[return-value]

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

    def bind_tools(self, tools: Sequence[Any], **kwargs: Any) -> Any:
        """It notes which of them are searches, since a call has only their schemas."""
        bound: Any = super().bind_tools(tools, **kwargs)
        searches = [tool.name for tool in tools if is_search(tool)]
        return self.bind(**bound.kwargs, searches=searches) if searches else bound

    def invoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> AIMessage:
        """Also takes a dict with "question", the prompt's other variables, and optionally "chat_history"."""
        model, config = self._for_one_run(config)
        return _named(BaseChatModel.invoke(model, config=config, **self._keywords(input, kwargs)))

    async def ainvoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> AIMessage:
        model, config = self._for_one_run(config)
        return _named(await BaseChatModel.ainvoke(model, config=config, **self._keywords(input, kwargs)))

    def stream(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Iterator[AIMessageChunk]:
        model, config = self._for_one_run(config)
        for chunk in BaseChatModel.stream(model, config=config, **self._keywords(input, kwargs)):
            yield _named(chunk)

    async def astream(
        self, input: Any, config: RunnableConfig | None = None, **kwargs: Any
    ) -> AsyncIterator[AIMessageChunk]:
        model, config = self._for_one_run(config)
        async with aclosing(BaseChatModel.astream(model, config=config, **self._keywords(input, kwargs))) as chunks:  # type: ignore[type-var]
            async for chunk in chunks:
                yield _named(chunk)

    def _for_one_run(self, config: RunnableConfig | None) -> tuple[Self, RunnableConfig]:
        """LangChain gives `_stream` neither the config nor a run to nest the voters' calls under, so a copy does."""
        _ = self._serialized  # so that the copy need not make its own
        config, model = ensure_config(config), self.model_copy()
        child = get_callback_manager_for_config(config)
        child.parent_run_id = config["run_id"] = config.get("run_id") or uuid.uuid4()
        model._config = patch_config(config, callbacks=child)
        return model, config

    def _should_stream(self, *, async_api: bool, **kwargs: Any) -> bool:
        """Only such a copy streams."""
        return self._config is not None and super()._should_stream(async_api=async_api, **kwargs)

    def _generate(
        self, messages: list[BaseMessage], stop: list[str] | None = None, run_manager: Any = None, **kwargs: Any
    ) -> ChatResult:
        context = self._context(messages, run_manager)
        with self._answering(context) as answer:
            answer.append(self.pedal.run(self._steps(messages, stop, kwargs), context))
        return ChatResult(generations=[ChatGeneration(message=self._message(answer[0]))])

    async def _agenerate(
        self, messages: list[BaseMessage], stop: list[str] | None = None, run_manager: Any = None, **kwargs: Any
    ) -> ChatResult:
        context = self._context(messages, run_manager)
        with self._answering(context) as answer:
            answer.append(await self.pedal.arun(self._steps(messages, stop, kwargs), context))
        return ChatResult(generations=[ChatGeneration(message=self._message(answer[0]))])

    def _stream(
        self, messages: list[BaseMessage], stop: list[str] | None = None, run_manager: Any = None, **kwargs: Any
    ) -> Iterator[ChatGenerationChunk]:
        context, relay = self._context(messages, run_manager), Relay()
        with closing(self.pedal.run_streaming(self._steps(messages, stop, kwargs), context)) as items:
            while not relay.is_over:
                with self._answering(context) as answer:
                    answer.append(next(items))
                yield from self._chunks(answer[0], relay)

    async def _astream(
        self, messages: list[BaseMessage], stop: list[str] | None = None, run_manager: Any = None, **kwargs: Any
    ) -> AsyncIterator[ChatGenerationChunk]:
        context, relay = self._context(messages, run_manager), Relay()
        async with aclosing(self.pedal.arun_streaming(self._steps(messages, stop, kwargs), context)) as items:
            while not relay.is_over:
                with self._answering(context) as answer:
                    answer.append(await anext(items))
                for chunk in self._chunks(answer[0], relay):
                    yield chunk

    @contextmanager
    def _answering(self, context: Context) -> Iterator[list[Any]]:
        """A list to put the outcome in. An invalid call is one too, since an agent answers it with an error."""
        outcome: list[Any] = []
        with inside(context.config), langchain_errors():
            try:
                yield outcome
            except InvalidToolCallError as error:
                outcome.append(error)

    def _chunks(self, item: Piece | Decision | InvalidToolCallError, relay: Relay) -> list[ChatGenerationChunk]:
        chunks = relay.chunks(item) if isinstance(item, Piece) else [relay.last(self._message(item))]
        return [ChatGenerationChunk(message=chunk) for chunk in chunks]

    def _message(self, outcome: Decision | InvalidToolCallError) -> AIMessage:
        """LangChain's counter of usage skips a message that names no model, so `_named` adds the name afterwards."""
        if isinstance(outcome, InvalidToolCallError):
            return refused(outcome, self.model_name)
        message = decided(outcome, self.model_name)
        if is_counted(outcome) and "model_name" in message.response_metadata:
            message.response_metadata["pedal"]["model_name"] = message.response_metadata.pop("model_name")
        return message

    @langchain_errors()
    def _keywords(self, input: Any, kwargs: dict[str, Any]) -> dict[str, Any]:
        if not isinstance(input, Mapping):
            return {"input": input, **kwargs}
        messages, variables = read_input(input)
        return {"input": messages, **kwargs, "variables": {**kwargs.get("variables", {}), **variables}}

    @langchain_errors()
    def _steps(self, messages: list[BaseMessage], stop: list[str] | None, kwargs: dict[str, Any]) -> Steps[Decision]:
        kwargs = dict(kwargs)
        purpose = Purpose(frozenset(kwargs.pop("searches", ())), is_inner_call(self._config or {}))
        if isinstance(tools := kwargs.get("tools"), list | tuple):
            kwargs["tools"] = list(map(core_tool, tools))
        options = self._for_voters(self._options(stop, kwargs))
        variables = core_variables(self.pedal, self._variables(kwargs))
        return self.pedal.steps(turns_with_passages(messages, purpose.searches), variables, options, purpose)

    def _context(self, messages: list[BaseMessage], run_manager: Any) -> Context:
        config = self._config or {}
        if run_manager and not config:  # as `generate` calls it. A model's run manager has no `get_child`.
            child = CallbackManager([], parent_run_id=run_manager.run_id)
            child.set_handlers(run_manager.inheritable_handlers)
            child.add_tags(run_manager.inheritable_tags)
            child.add_metadata(run_manager.inheritable_metadata)
            config = {"callbacks": child}
        return Context.of(messages, muted({**config, "tags": [*config.get("tags", ()), "nostream"]}))


def _named(message: M) -> M:
    name = message.response_metadata.get("pedal", {}).get("model_name")
    if name is None:
        return message
    return message.model_copy(update={"response_metadata": {**message.response_metadata, "model_name": name}})
