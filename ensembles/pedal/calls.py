"""Making the calls that PEDAL asks for, through whatever an adapter supplies, and retrying the transient failures."""

import re
from collections.abc import Awaitable, Callable, Generator, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import tenacity

from ensembles.errors import EnsembleError, InvalidInputError, MemberUnavailableError, QueueFullError
from ensembles.options import CallKeywords
from ensembles.reply import Usage

T = TypeVar("T")
M = TypeVar("M")


@dataclass(frozen=True)
class Call:
    prompt: str
    stop: tuple[str, ...]
    judge: bool = False
    temperature: float = 0.0
    seed: int | None = None

    def for_ptoco(self, own_stop: str | Sequence[str] | None = None) -> CallKeywords:
        """An ensemble judges through its chat templates even if it answers raw."""
        if self.judge:
            return {"stop": self.stop, "raw": False}
        return {"stop": [*([own_stop] if isinstance(own_stop, str) else own_stop or ()), *self.stop]}


@dataclass(frozen=True)
class Completion:
    text: str
    usage: Usage
    finish_reason: str | None = None


Results = Sequence[Completion | Exception]


def run(steps: Generator[list[Call], Results, T], ask: Callable[[list[Call]], Results], max_attempts: int) -> T:
    calls = next(steps)
    while True:
        batch = _Batch(calls)
        for attempt in tenacity.Retrying(**batch.retry_policy(max_attempts)):
            with attempt:
                batch.record(ask(batch.open_calls()))
        try:
            calls = steps.send(batch.results())
        except StopIteration as finished:
            return finished.value  # type: ignore[no-any-return]


async def arun(
    steps: Generator[list[Call], Results, T], ask: Callable[[list[Call]], Awaitable[Results]], max_attempts: int
) -> T:
    calls = next(steps)
    while True:
        batch = _Batch(calls)
        async for attempt in tenacity.AsyncRetrying(**batch.retry_policy(max_attempts)):
            with attempt:
                batch.record(await ask(batch.open_calls()))
        try:
            calls = steps.send(batch.results())
        except StopIteration as finished:
            return finished.value  # type: ignore[no-any-return]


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
    status = getattr(result, "status_code", None) or getattr(getattr(result, "response", None), "status_code", None)
    if isinstance(status, int):
        return status in (408, 429) or status >= 500
    return any(re.search("Timeout|Connect|RateLimit|TransportError", kind.__name__) for kind in type(result).__mro__)


def is_overflow(result: Completion | Exception) -> bool:
    pattern = "ContextOverflow|context.(length|window|size)|too long|too many tokens"
    return isinstance(result, Exception) and bool(re.search(pattern, f"{type(result).__name__} {result}", re.I))


def set_up_for(model: M, call: Call) -> M:
    """A copy of a framework's model with the call's temperature and seed.

    Providers differ in the keywords that a call accepts, but in both frameworks they all have these fields.
    """
    fields = getattr(type(model), "model_fields", {})
    if call.temperature and "temperature" not in fields:
        raise InvalidInputError(f'method="usc" samples, and {type(model).__name__} has no temperature to set.')
    wanted = {"temperature": call.temperature, "seed": call.seed}
    update = {k: v for k, v in wanted.items() if k in fields and v is not None and getattr(model, k) != v}
    return model.model_copy(update=update) if update else model  # type: ignore[attr-defined]
