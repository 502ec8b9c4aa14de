"""Making PEDAL's calls on any LangChain model."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from langchain_core.language_models import BaseLLM
from langchain_core.messages import AIMessage, BaseMessage, convert_to_messages
from langchain_core.runnables import Runnable, RunnableConfig
from langchain_core.runnables.config import merge_configs

from ensembles.backends.calls import Completion, Results
from ensembles.backends.hosted import backend
from ensembles.backends.hosted.own import OwnEnsemble, OwnModel
from ensembles.backends.hosted.refusals import refused_feature
from ensembles.backends.hosted.replies import finished
from ensembles.backends.hosted.request import Request, instructed
from ensembles.backends.langchain import thinking
from ensembles.backends.langchain.binding import AnyRunnable as AnyRunnable
from ensembles.backends.langchain.binding import bind, unbound
from ensembles.backends.langchain.messages import core_messages
from ensembles.backends.langchain.reader import ReplyReader, without_logprobs
from ensembles.backends.names import chat_model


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
        inner = unbound(model)
        names = (getattr(inner, key, None) for key in ("model_name", "model"))
        own = next((one for one in names if isinstance(one, str)), type(inner).__name__)
        super().__init__(model, inner, name or own)

    @property
    def window(self) -> int | None:
        if isinstance(self.inner, OwnEnsemble):
            return self.inner.ensemble.window
        return (getattr(self.inner, "profile", None) or {}).get("max_input_tokens")

    def _max_open_calls(self, context: Any) -> int:
        limit = context.config.get("max_concurrency") if isinstance(context, Context) else None
        return limit or super()._max_open_calls(context)

    def _ask_one(self, request: Request, context: Any) -> Completion:
        run = _Run(self, request, context)
        return run.read(run.model.invoke(run.input, run.config))

    async def _aask_one(self, request: Request, context: Any) -> Completion:
        run = _Run(self, request, context)
        return run.read(await run.model.ainvoke(run.input, run.config))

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
        self._asker, self._request = asker, request
        self._binding, self._reader = bind(asker.model, request, {}), ReplyReader()
        self.model = self._binding.model
        prompt = instructed(request.call.prompt, self._binding.instruction)
        self.input: Any = prompt
        if not isinstance(prompt, str):
            self.input = [thinking.for_voter(message, asker) for message in context.restore(prompt, _message)]
        # "nostream" keeps LangGraph from showing the user every candidate's tokens.
        tags = ["nostream", "pedal:judge" if request.call.judge else "pedal:candidate"]
        self.config = merge_configs(context.config, {"tags": tags, "callbacks": [self._reader]})

    def read(self, output: Any) -> Completion:
        for error in self._reader.errors:
            if refused_feature(self._request, error):  # or else a fallback would answer every call
                raise error
        if isinstance(output, AIMessage):
            output = thinking.signed(output, self._asker)
        completion = self._reader.read(output)
        if isinstance(completion.original, AIMessage) and not self._binding.shows_logprobs:
            completion = replace(completion, original=without_logprobs(completion.original))
        if isinstance(self._asker.inner, OwnModel):
            return completion
        return finished(completion, self._request, self._asker.name, is_native=self._binding.is_native)


def _message(turn: dict[str, Any]) -> BaseMessage:
    return convert_to_messages([{key: value for key, value in turn.items() if value or key == "content"}])[0]
