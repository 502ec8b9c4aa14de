"""Running steps to their end, and making again the calls that fail transiently."""

import asyncio
import re
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

import tenacity

from ensembles.errors import EnsembleError, MemberUnavailableError, QueueFullError
from ensembles.pedal.calls import Call, Completion, Results, Steps, advance

T = TypeVar("T")


def run(steps: Steps[T], ask: Callable[[list[Call]], Results], max_attempts: int) -> T:
    calls, outcome = advance(steps, None)
    while calls is not None:
        batch = _Batch(calls)
        for attempt in tenacity.Retrying(**batch.retry_policy(max_attempts)):
            with attempt:
                batch.record(ask(batch.open_calls()))
        calls, outcome = advance(steps, batch.results())
    return outcome  # type: ignore[no-any-return]


async def arun(steps: Steps[T], ask: Callable[[list[Call]], Awaitable[Results]], max_attempts: int) -> T:
    """The steps advance in a thread, since compiling a schema or finding a window would hold up the loop."""
    calls, outcome = await asyncio.to_thread(advance, steps, None)
    while calls is not None:
        batch = _Batch(calls)
        async for attempt in tenacity.AsyncRetrying(**batch.retry_policy(max_attempts)):
            with attempt:
                batch.record(await ask(batch.open_calls()))
        calls, outcome = await asyncio.to_thread(advance, steps, batch.results())
    return outcome  # type: ignore[no-any-return]


class _Batch:
    """Calls made together, of which only those that failed transiently are made again."""

    def __init__(self, calls: list[Call]) -> None:
        self._calls = calls
        self._open = list(range(len(calls)))
        self._results: dict[int, Completion | Exception] = {}

    def open_calls(self) -> list[Call]:
        return [self._calls[index] for index in self._open]

    def record(self, results: Results) -> None:
        self._results.update(zip(self._open, results, strict=True))
        self._open = [index for index in self._open if is_transient(self._results[index])]

    def results(self) -> Results:
        return list(self._results.values())

    def retry_policy(self, max_attempts: int) -> dict[str, Any]:
        return {
            "retry": tenacity.retry_if_result(lambda _: bool(self._open)),
            "stop": tenacity.stop_after_attempt(max_attempts),
            "wait": tenacity.wait_random_exponential(multiplier=0.5, max=8),
            "retry_error_callback": lambda _: None,  # what still fails is reported among the results
        }


def is_transient(result: Completion | Exception) -> bool:
    """Each provider has exceptions of its own, so they are known by their status or their names."""
    if isinstance(result, Completion | EnsembleError):
        return isinstance(result, MemberUnavailableError | QueueFullError)
    if isinstance(retryable := getattr(result, "is_retryable", None), bool):
        return retryable
    if isinstance(status := status_of(result), int):
        return status in (408, 429) or status >= 500
    names = " ".join(kind.__name__ for kind in type(result).__mro__)
    return bool(re.search("Timeout|Connect|RateLimit|Throttling|TransportError", names))


def status_of(error: object) -> Any:
    return getattr(error, "status_code", None) or getattr(getattr(error, "response", None), "status_code", None)
