"""Making PEDAL's calls on any LangChain model."""

import contextlib
from collections.abc import AsyncGenerator, Generator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from langchain_core.caches import BaseCache
from langchain_core.language_models import BaseChatModel, BaseLLM
from langchain_core.messages import AIMessage, AIMessageChunk, BaseMessage
from langchain_core.runnables import Runnable, RunnableConfig
from langchain_core.runnables.config import ensure_config

from ensembles.backends.calls import Completion, Results
from ensembles.backends.hosted import backend, tools
from ensembles.backends.hosted.ollama import check_read_whole
from ensembles.backends.hosted.own import OwnEnsemble, OwnModel
from ensembles.backends.hosted.refusals import refused_feature
from ensembles.backends.hosted.replies import finished
from ensembles.backends.hosted.request import Request, instructed, is_a
from ensembles.backends.langchain import thinking, wrappers
from ensembles.backends.langchain.binding import AnyRunnable as AnyRunnable
from ensembles.backends.langchain.binding import bind
from ensembles.backends.langchain.callbacks import inside, muted, with_handler
from ensembles.backends.langchain.messages import core_messages, langchain_message
from ensembles.backends.langchain.reader import ReplyReader, without_logprobs
from ensembles.backends.names import chat_model
from ensembles.backends.streaming import Piece

_OLLAMA = ("ChatOllama", "OllamaLLM")


@dataclass(frozen=True)
class Context(backend.Context):
    config: RunnableConfig = field(default_factory=RunnableConfig)

    @classmethod
    def of(cls, messages: Sequence[BaseMessage], config: RunnableConfig) -> "Context":
        return cls(list(zip(core_messages(messages), messages, strict=True)), config)


def adapt(model: Any) -> Any:
    if isinstance(model, OwnEnsemble):
        return backend.TracedLocal(model, Asker(model))
    return Asker(model) if isinstance(model, Runnable) else model


class Asker(backend.FrameworkBackend):
    """Any LangChain model or chain as a backend."""

    def __init__(self, model: Any, name: str | None = None) -> None:
        inner = wrappers.unbound(model)
        names = (getattr(inner, key, None) for key in ("model_name", "model", "model_id"))
        own = next((one for one in names if isinstance(one, str)), type(inner).__name__)
        super().__init__(model, inner, name or own)
        self.attempts, self.is_configurable = wrappers.attempts(model), wrappers.is_configurable(model)

    @property
    def window(self) -> int | None:
        if isinstance(self.inner, OwnEnsemble):
            return self.inner.ensemble.window
        if is_a(self.inner, *_OLLAMA):
            return self.inner.num_ctx  # type: ignore[no-any-return]
        return (getattr(self.inner, "profile", None) or {}).get("max_input_tokens")

    def _inner(self, context: Any) -> Any:
        if not self.is_configurable:
            return self.inner
        return wrappers.unbound(self.model, ensure_config(context.config if isinstance(context, Context) else None))

    def _max_open_calls(self, context: Any) -> int:
        limit = context.config.get("max_concurrency") if isinstance(context, Context) else None
        return limit or super()._max_open_calls(context)

    def _ask_one(self, request: Request, context: Any) -> Completion:
        run = _Run(self, request, context)
        with inside(run.inherited):
            return run.read(run.model.invoke(run.input, run.config))

    async def _aask_one(self, request: Request, context: Any) -> Completion:
        run = _Run(self, request, context)
        with inside(run.inherited):
            return run.read(await run.model.ainvoke(run.input, run.config))

    def _stream_one(self, request: Request, context: Any) -> Generator[Piece | Completion, None, None]:
        run = _Run(self, request, context)
        if not run.can_stream:
            yield self._ask_one(request, context)
            return
        for chunk in run.model.stream(run.input, run.config):
            yield from run.pieces(chunk)
        yield run.read_stream()

    async def _astream_one(self, request: Request, context: Any) -> AsyncGenerator[Piece | Completion, None]:
        run = _Run(self, request, context)
        if not run.can_stream:
            yield await self._aask_one(request, context)
            return
        async with contextlib.aclosing(run.model.astream(run.input, run.config)) as chunks:  # type: ignore[type-var]
            async for chunk in chunks:
                for piece in run.pieces(chunk):
                    yield piece
        yield run.read_stream()

    def _ask_all(self, requests: list[Request], context: Any) -> Results:
        if self._is_one_batch(requests):
            with contextlib.suppress(Exception):  # one prompt fails the whole batch, so each is then asked alone
                runs = [_Run(self, request, context) for request in requests]
                outputs = runs[0].model.batch([run.input for run in runs], [run.config for run in runs])
                return [run.read(output) for run, output in zip(runs, outputs, strict=True)]
        return super()._ask_all(requests, context)

    async def _aask_all(self, requests: list[Request], context: Any) -> Results:
        if self._is_one_batch(requests):
            with contextlib.suppress(Exception):
                runs = [_Run(self, request, context) for request in requests]
                async with self._semaphore(context):
                    outputs = await runs[0].model.abatch([run.input for run in runs], [run.config for run in runs])
                return [run.read(output) for run, output in zip(runs, outputs, strict=True)]
        return await super()._aask_all(requests, context)

    def _is_one_batch(self, requests: list[Request]) -> bool:
        """Only a text model takes several prompts in one call, and only under the same options."""
        if not isinstance(self.inner, BaseLLM) or isinstance(self.inner, OwnModel) or len(requests) == 1:
            return False
        first, *others = (replace(request, call=replace(request.call, prompt="")) for request in requests)
        return all(other == first for other in others)


class Named(Asker):
    """A model that was given as "provider:model". Files and pickles hold that name and nothing else."""

    def __init__(self, name: str) -> None:
        super().__init__(chat_model(name), name)

    def entry(self) -> dict[str, Any]:
        return {"kind": "hosted", "name": self.name}

    def __reduce__(self) -> tuple[Any, ...]:
        return Named, (self.name,)


class _Run:
    """A request as a model, an input and a config."""

    def __init__(self, asker: Asker, request: Request, context: Any) -> None:
        context = context if isinstance(context, Context) else Context()
        self._asker, self._request, self._inner = asker, request, asker._inner(context)
        config = self.inherited = muted(ensure_config(context.config))  # which LangChain merges with any that is passed
        self._binding, self._reader = bind(asker.model, request, {}, config), ReplyReader()
        self.model = self._binding.model
        prompt = instructed(request.prompt, self._binding.instruction)
        self.input: Any = prompt
        if not isinstance(prompt, str):
            self.input = [thinking.for_voter(one, asker) for one in context.restore(prompt, langchain_message)]
        # "nostream" is how LangGraph and its users know a call whose tokens are not to be shown.
        tags = ["nostream", "pedal:judge" if request.call.judge else "pedal:candidate"]
        self.config: RunnableConfig = {**config, "tags": [*config.get("tags", ()), *tags]}
        self.config["callbacks"] = with_handler(config["callbacks"], self._reader)
        self._check_ollama()

    @property
    def can_stream(self) -> bool:
        """A chain's chunks may be anything, and LangChain's `stream` passes a model's own cache by."""
        if not isinstance(self._inner, BaseChatModel | BaseLLM) or isinstance(self._inner.cache, BaseCache):
            return False
        return isinstance(self._inner, OwnEnsemble) or tools.can_stream(self._request, self._binding.form)

    def pieces(self, chunk: Any) -> list[Piece]:
        """None from a model that does not stream, and yields its whole message."""
        if isinstance(chunk, str):
            return [Piece(chunk)]
        if not isinstance(chunk, AIMessageChunk):
            return []
        shown = chunk if self._binding.shows_logprobs else without_logprobs(chunk)
        return [Piece(str(chunk.text), chunk.additional_kwargs.get("reasoning_content") or "", shown)]

    def read_stream(self) -> Completion:
        return self.read(self._reader.output)

    def read(self, output: Any) -> Completion:
        for error in self._reader.errors:
            if refused_feature(self._request, error):  # or else a fallback would answer every call
                raise error
        if isinstance(output, AIMessage):
            output = thinking.signed(output, self._asker)
        completion = self._reader.read(output, self._binding.logprobs)
        if isinstance(completion.original, AIMessage) and not self._binding.shows_logprobs:
            completion = replace(completion, original=without_logprobs(completion.original))
        if isinstance(self._inner, OwnModel):
            return completion
        self._check_ollama(completion.usage.input_tokens)
        return finished(completion, self._request, self._asker.name, self._binding.form)

    def _check_ollama(self, read: int = 0) -> None:
        if is_a(self._inner, *_OLLAMA):
            window = self._request.call.options.get("options", {}).get("num_ctx") or self._inner.num_ctx
            check_read_whole(self._asker.name, self._request.call.prompt, window, read)
