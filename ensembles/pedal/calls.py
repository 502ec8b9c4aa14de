"""Making the calls that PEDAL asks for, through whatever an adapter supplies, and retrying the transient failures."""

import asyncio
import re
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Generator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

import tenacity

from ensembles.errors import (
    EnsembleError,
    IncompleteOutputError,
    InvalidInputError,
    InvalidOutputError,
    MemberUnavailableError,
    QueueFullError,
)
from ensembles.options import CallKeywords
from ensembles.reply import ToolCall, Usage

T = TypeVar("T")
M = TypeVar("M")
Messages = list[dict[str, Any]]


@dataclass(frozen=True)
class Call:
    prompt: str | Messages
    stop: tuple[str, ...] = ()
    judge: bool = False
    temperature: float | None = 0.0
    """None leaves a framework's model at its own."""
    seed: int | None = None
    options: Mapping[str, Any] = field(default_factory=dict)
    """Tools, a schema and whatever else the caller asked for."""
    to: "Respondent | None" = None
    continuations: tuple[str, ...] = ()
    """Replies to be scored. With any, nothing is written."""

    def with_options(self, options: Mapping[str, Any]) -> "Call":
        """The caller's seed shifts a sample's own, or all samples would be the same."""
        if self.seed is not None and "seed" in options:
            options = {**options, "seed": options["seed"] + self.seed}
        return replace(self, options=options)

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
    tool_calls: Sequence[ToolCall] = ()
    value: Any = None
    """A structured answer, in JSON's types."""
    original: Any = None
    """The model's own reply object."""
    numbers: Sequence[Any] = ()
    """An embedding, or each continuation's log-probability and count of tokens."""


Results = Sequence[Completion | Exception]
Steps = Generator[list[Call], Results, T]
"""Logic that yields the calls it wants made and is sent their results."""


class Respondent(ABC):
    """Whatever answers calls: a model of ours or of a framework, a function, or an embedding model."""

    name: str
    can_score = False

    @abstractmethod
    def ask(self, calls: list[Call], context: Any) -> Results:
        """A result for each call, a failure taking its call's place. `context` comes from whoever runs the steps."""

    async def aask(self, calls: list[Call], context: Any) -> Results:
        return await asyncio.to_thread(self.ask, calls, context)

    @property
    def window(self) -> int | None:
        return None

    @property
    def identity(self) -> str:
        """Equal only for respondents that answer alike."""
        return self.name

    def close(self) -> None:  # noqa: B027
        """Free what it holds."""


def run(steps: Steps[T], ask: Callable[[list[Call]], Results], max_attempts: int) -> T:
    calls, outcome = _advance(steps, None)
    while calls is not None:
        batch = _Batch(calls)
        for attempt in tenacity.Retrying(**batch.retry_policy(max_attempts)):
            with attempt:
                batch.record(ask(batch.open_calls()))
        calls, outcome = _advance(steps, batch.results())
    return outcome  # type: ignore[no-any-return]


async def arun(steps: Steps[T], ask: Callable[[list[Call]], Awaitable[Results]], max_attempts: int) -> T:
    """The steps advance in a thread, since compiling a schema or finding a window would hold up the loop."""
    calls, outcome = await asyncio.to_thread(_advance, steps, None)
    while calls is not None:
        batch = _Batch(calls)
        async for attempt in tenacity.AsyncRetrying(**batch.retry_policy(max_attempts)):
            with attempt:
                batch.record(await ask(batch.open_calls()))
        calls, outcome = await asyncio.to_thread(_advance, steps, batch.results())
    return outcome  # type: ignore[no-any-return]


def together(many: Sequence[Steps[T]], *, return_exceptions: bool = False) -> Steps[list[Any]]:
    """Several steps abreast, so that their calls share batches."""
    outcomes: list[Any] = [None] * len(many)
    answered: dict[int, Results | None] = dict.fromkeys(range(len(many)))
    while True:
        wanted = {}
        for index, results in answered.items():
            try:
                calls, outcomes[index] = _advance(many[index], results)
            except Exception as error:
                if not return_exceptions:
                    raise
                calls, outcomes[index] = None, error
            if calls is not None:
                wanted[index] = calls
        if not wanted:
            return outcomes
        returned = iter((yield [call for calls in wanted.values() for call in calls]))
        answered = {index: [next(returned) for _ in calls] for index, calls in wanted.items()}


def _advance(steps: Steps[Any], results: Any) -> tuple[list[Call] | None, Any]:
    """The next calls, or else the outcome."""
    try:
        return steps.send(results), None
    except StopIteration as finished:
        return None, finished.value


def completed(result: Completion | Exception) -> Completion:
    if isinstance(result, Exception):
        raise result
    return result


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


def is_overflow(result: Completion | Exception) -> bool:
    """A rate limit may also speak of too many tokens, and a time-out of taking too long."""
    pattern = "ContextOverflow|context.(length|window|size)" + "|too long|too many tokens" * (not is_transient(result))
    return isinstance(result, Exception) and bool(re.search(pattern, f"{type(result).__name__} {result}", re.I))


def is_lasting(error: Exception) -> bool:
    """Whether it is a model's own failure on this question, which would be the same another day."""
    return isinstance(error, IncompleteOutputError | InvalidOutputError) or is_overflow(error)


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
