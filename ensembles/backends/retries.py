"""Running steps to their end, and making again the calls that fail transiently."""

import asyncio
import contextlib
import re
from collections.abc import AsyncGenerator, Awaitable, Callable, Generator, Iterator
from typing import Any, TypeVar

import tenacity

from ensembles.backends.calls import AsyncStream, Call, Completion, Results, Steps, Stream, advance
from ensembles.backends.streaming import Piece, Trimmer
from ensembles.errors import EnsembleError, MemberUnavailableError, QueueFullError
from ensembles.members.servers import connection

T = TypeVar("T")
LONGEST_WAIT = 60  # seconds; a provider that asks for more is not asked again
_backoff = tenacity.wait_random_exponential(multiplier=0.5, max=8)


def run(steps: Steps[T], ask: Callable[[list[Call]], Results], max_attempts: int) -> T:
    (outcome,) = stream(steps, ask, None, max_attempts)
    return outcome  # type: ignore[return-value]


async def arun(steps: Steps[T], ask: Callable[[list[Call]], Awaitable[Results]], max_attempts: int) -> T:
    (outcome,) = [item async for item in astream(steps, ask, None, max_attempts)]
    return outcome  # type: ignore[return-value]


def stream(
    steps: Steps[T], ask: Callable[[list[Call]], Results], show: Callable[[Call], Stream] | None, max_attempts: int
) -> Generator[Piece | T, None, None]:
    """The pieces of any final call, which `show` makes, and then the outcome."""
    calls, outcome = advance(steps, None)
    while calls is not None:
        batch = _Batch(calls, max_attempts)
        for attempt in tenacity.Retrying(**batch.retry_policy()):
            if show and batch.is_final:
                with contextlib.closing(show(calls[0])) as items:
                    for item in items:
                        yield from batch.shown(item)
            else:
                batch.record(ask(batch.open_calls()))
            attempt.retry_state.set_result(None)
        calls, outcome = advance(steps, batch.results())
    yield outcome


async def astream(
    steps: Steps[T],
    ask: Callable[[list[Call]], Awaitable[Results]],
    show: Callable[[Call], AsyncStream] | None,
    max_attempts: int,
) -> AsyncGenerator[Piece | T, None]:
    """The steps advance in a thread, since compiling a schema or finding a window would hold up the loop."""
    calls, outcome = await asyncio.to_thread(advance, steps, None)
    while calls is not None:
        batch = _Batch(calls, max_attempts)
        async for attempt in tenacity.AsyncRetrying(**batch.retry_policy()):
            if show and batch.is_final:
                async with contextlib.aclosing(show(calls[0])) as items:
                    async for item in items:
                        for piece in batch.shown(item):
                            yield piece
            else:
                batch.record(await ask(batch.open_calls()))
            attempt.retry_state.set_result(None)
        calls, outcome = await asyncio.to_thread(advance, steps, batch.results())
    yield outcome


class _Batch:
    """Calls made together, of which only those that failed transiently are made again."""

    def __init__(self, calls: list[Call], max_attempts: int) -> None:
        self._calls, self._max_attempts, self._rounds = calls, max_attempts, 0
        self._open = list(range(len(calls)))
        self._results: dict[int, Completion | Exception] = {}
        self._trimmer, self._is_shown = Trimmer(), False
        self.is_final = len(calls) == 1 and calls[0].is_final

    def open_calls(self) -> list[Call]:
        return [self._calls[index] for index in self._open]

    def record(self, results: Results) -> None:
        self._results.update(zip(self._open, results, strict=True))
        self._rounds += 1
        self._open = [index for index in self._open if self._may_repeat(index)]

    def shown(self, item: Piece | Completion | Exception) -> list[Piece]:
        if isinstance(item, Exception) and self._is_shown:  # no other call may take its place now
            raise item
        if not isinstance(item, Piece):
            self.record([item])
            return []
        self._is_shown, piece = True, self._trimmer.trimmed(item)
        return [piece] if piece != Piece() else []

    def results(self) -> Results:
        return list(self._results.values())

    def retry_policy(self) -> dict[str, Any]:
        return {"retry": lambda _: bool(self._open), "wait": self._wait}

    def _may_repeat(self, index: int) -> bool:
        """A wrapper's own attempts count too."""
        attempts = getattr(self._calls[index].to, "attempts", 1) * (self._rounds + 1)
        return attempts <= self._max_attempts and _is_worth_retrying(self._results[index])

    def _wait(self, state: tenacity.RetryCallState) -> float:
        """The random part keeps callers that were turned away together from coming back together."""
        asked = max((retry_after(self._results[index]) for index in self._open), default=0)
        return asked + _backoff(state)


def _is_worth_retrying(result: Completion | Exception) -> bool:
    return is_transient(result) and retry_after(result) <= LONGEST_WAIT


def is_transient(result: Completion | Exception) -> bool:
    """Each provider has exceptions of its own, so they are known by their status or their names."""
    if isinstance(result, Completion | EnsembleError):
        return isinstance(result, MemberUnavailableError | QueueFullError)
    retryable, status = getattr(result, "is_retryable", None), status_of(result)
    if status == 429:  # even where the wrapper took a limit on tokens per minute for an overflow
        return True
    if isinstance(retryable, bool):
        return retryable
    if status is not None:
        return status == 408 or status >= 500
    names = " ".join(kind.__name__ for kind in type(result).__mro__)
    return bool(re.search("Timeout|Connect|RateLimit|Throttling|TransportError", names))


def status_of(error: object) -> int | None:
    """The HTTP status, which a wrapper may have left on the cause."""
    for one in (error, getattr(error, "__cause__", None)):
        response = getattr(one, "response", None)
        statuses = [getattr(one, "status_code", 0), getattr(response, "status_code", 0), getattr(one, "code", 0)]
        statuses.append(_botocores(one).get("HTTPStatusCode"))
        # A gateway's fault may come in the body of a 200, which the wrapper then raises.
        statuses += [body.get("code") for body in getattr(one, "args", ()) if isinstance(body, dict)]
        for status in statuses:
            if isinstance(status, int) and 400 <= status < 600:
                return status
    return None


def retry_after(error: object) -> float:
    """The seconds that the provider asked to be left alone for, or 0."""
    for one in _with_causes(error):
        headers = getattr(getattr(one, "response", None), "headers", None) or _botocores(one).get("HTTPHeaders", {})
        if "retry-after" in headers:
            return connection.retry_after(headers)
    delay = re.search(r"retryDelay\W+(\d+(\.\d+)?)s", str(error))  # Google's is in the body
    return float(delay[1]) if delay else 0.0


def _botocores(error: object) -> dict[str, Any]:
    response = getattr(error, "response", None)
    return dict(response.get("ResponseMetadata", {})) if isinstance(response, dict) else {}


def _with_causes(error: object) -> Iterator[BaseException]:
    seen = set()
    while isinstance(error, BaseException) and id(error) not in seen:
        seen.add(id(error))
        yield error
        error = error.__cause__ or error.__context__
