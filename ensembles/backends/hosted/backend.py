"""A framework's model as a backend of a `Pedal`."""

import asyncio
import functools
from abc import abstractmethod
from collections.abc import AsyncGenerator, Callable, Generator, Mapping, Sequence
from contextlib import aclosing
from dataclasses import dataclass, field
from typing import Any, TypeVar
from weakref import WeakValueDictionary

from ensembles.backends.calls import AsyncStream, Backend, Call, Completion, Messages, Results, Stream
from ensembles.backends.dispatch import in_threads
from ensembles.backends.hosted.identity import identity_of, signature_of
from ensembles.backends.hosted.own import OwnEnsemble
from ensembles.backends.hosted.refusals import Negotiation, Refusals
from ensembles.backends.hosted.request import Request
from ensembles.backends.local import Local
from ensembles.backends.streaming import Piece

M = TypeVar("M")
MAX_OPEN_CALLS = 32
# Kept apart from the backends, which are pickled and may serve several event loops.
_semaphores: WeakValueDictionary[tuple[int, int], asyncio.Semaphore] = WeakValueDictionary()


@dataclass(frozen=True)
class Context:
    """One question, as its framework had it. Each framework adds its own means of tracing."""

    turns: Sequence[tuple[Mapping[str, Any], Any]] = field(default_factory=list)
    """Each message in the core's shape, and as it came."""

    def restore(self, prompt: Messages, convert: Callable[[Any], M]) -> list[M]:
        """The caller's own messages where they are unchanged, since they may hold more than text."""
        left, messages = list(self.turns), []
        for turn in prompt:
            place = next((place for place, (known, _) in enumerate(left) if known == turn), None)
            messages.append(convert(turn) if place is None else left.pop(place)[1])
        return messages


class FrameworkBackend(Backend):
    """Asks `model`, and asks again without whatever its provider refuses. `inner` is the model without any wrappers."""

    is_metered = True

    def __init__(self, model: Any, inner: Any, name: str) -> None:
        self.model, self.name = model, name
        self.inner = inner
        self._refusals = Refusals(name)

    @functools.cached_property
    def identity(self) -> str:
        """Taken once, since some models count their calls in a field."""
        return identity_of(self.model)

    @functools.cached_property
    def signature(self) -> str:
        return signature_of(self.model)

    def ask(self, calls: list[Call], context: Any) -> Results:
        negotiation = Negotiation(calls, self._inner(context), self._refusals)
        while requests := negotiation.open_requests():
            negotiation.record(self._ask_all(requests, context))
        return negotiation.results()

    async def aask(self, calls: list[Call], context: Any) -> Results:
        negotiation = Negotiation(calls, self._inner(context), self._refusals)
        while requests := negotiation.open_requests():
            negotiation.record(await self._aask_all(requests, context))
        return negotiation.results()

    def stream(self, call: Call, context: Any) -> Stream:
        negotiation = Negotiation([call], self._inner(context), self._refusals)
        while requests := negotiation.open_requests():
            try:
                yield from filter(negotiation.shows, self._stream_one(requests[0], context))
            except Exception as error:
                negotiation.record([error])
        yield from negotiation.results()

    async def astream(self, call: Call, context: Any) -> AsyncStream:
        negotiation = Negotiation([call], self._inner(context), self._refusals)
        while requests := negotiation.open_requests():
            try:
                async with aclosing(self._astream_one(requests[0], context)) as items:
                    async for item in items:
                        if negotiation.shows(item):
                            yield item
            except Exception as error:
                negotiation.record([error])
        yield negotiation.results()[0]

    def _inner(self, context: Any) -> Any:
        return self.inner

    @abstractmethod
    def _stream_one(self, request: Request, context: Any) -> Generator[Piece | Completion, None, None]: ...

    @abstractmethod
    def _astream_one(self, request: Request, context: Any) -> AsyncGenerator[Piece | Completion, None]: ...

    @abstractmethod
    def _ask_one(self, request: Request, context: Any) -> Completion: ...

    @abstractmethod
    async def _aask_one(self, request: Request, context: Any) -> Completion: ...

    def _max_open_calls(self, context: Any) -> int:
        """A PToco merges concurrent calls into one pass, so it gets as many as it takes."""
        return self.inner.ensemble.batch_window if isinstance(self.inner, OwnEnsemble) else MAX_OPEN_CALLS

    def _ask_all(self, requests: list[Request], context: Any) -> Results:
        if len(requests) == 1 and not asyncio._get_running_loop():  # some wrappers start a loop of their own
            try:
                return [self._ask_one(requests[0], context)]
            except Exception as error:
                return [error]
        return in_threads(lambda request: self._ask_one(request, context), requests, self._max_open_calls(context))

    async def _aask_all(self, requests: list[Request], context: Any) -> Results:
        semaphore = self._semaphore(context)

        async def ask_one(request: Request) -> Completion | Exception:
            try:
                async with semaphore:
                    return await self._aask_one(request, context)
            except Exception as error:
                return error

        return await asyncio.gather(*map(ask_one, requests))

    def _semaphore(self, context: Any) -> asyncio.Semaphore:
        """Shared by all the questions that are under way, since a framework's batch asks each one apart."""
        key = id(self), id(asyncio.get_running_loop())
        return _semaphores.setdefault(key, asyncio.Semaphore(self._max_open_calls(context)))


class TracedLocal(Local):
    """One of this library's adapters as a model. It answers through its framework, so that traces nest.

    As a `Local` it can also score labels, and be saved.
    """

    def __init__(self, model: Any, through: Backend) -> None:
        defaults = vars(type(model).model_construct())
        super().__init__(model.ensemble, {k: v for k, v in model._call_options({}).items() if v != defaults[k]})
        self._through = through

    def ask(self, calls: list[Call], context: Any) -> Results:
        return self._through.ask(calls, context) if _traced(calls, context) else super().ask(calls, context)

    async def aask(self, calls: list[Call], context: Any) -> Results:
        aask = self._through.aask if _traced(calls, context) else super().aask
        return await aask(calls, context)

    def stream(self, call: Call, context: Any) -> Stream:
        return self._through.stream(call, context) if _traced([call], context) else super().stream(call, context)

    def astream(self, call: Call, context: Any) -> AsyncStream:
        return self._through.astream(call, context) if _traced([call], context) else super().astream(call, context)


def _traced(calls: list[Call], context: Any) -> bool:
    return context is not None and not any(call.continuations for call in calls)
