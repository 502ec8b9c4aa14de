"""A call to a model, its result, and logic that yields calls instead of making them."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Generator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

from ensembles.backends.streaming import Piece
from ensembles.errors import (
    ContextOverflowError,
    IncompleteOutputError,
    InvalidOutputError,
)
from ensembles.options import CallKeywords
from ensembles.ptoco.ensemble import PToco
from ensembles.reply import ToolCall, Usage
from ensembles.rows.journal import Progress

T = TypeVar("T")
Messages = list[dict[str, Any]]
MAX_OPEN_CALLS = 32  # to one hosted model or function


@dataclass(frozen=True)
class Call:
    prompt: str | Messages
    stop: tuple[str, ...] = ()
    judge: bool = False
    temperature: float | None = 0.0
    """None leaves the model at the one that the user set on it."""
    seed: int | None = None
    options: Mapping[str, Any] = field(default_factory=dict)
    """Tools, a schema and whatever else the caller asked for."""
    to: "Backend | None" = None
    continuations: tuple[str, ...] = ()
    """Replies to be scored. With any, nothing is generated."""
    logprobs: bool = False
    """Whether to ask for `Completion.logprobs`, of a backend that can give them."""
    doubtful: Any = None
    """The decision that an escalated question had, for a function that wants to see it."""
    given: tuple[Any, Mapping[str, Any]] | None = None
    """An escalated question and its variables as the app gave them, for a Pedal that words them itself."""
    is_final: bool = False
    """Whether its reply will be the answer whatever it says, so that it can be shown while it is written."""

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
    logprobs: Sequence[float] = ()
    """Of each token that the model generated, where they were asked for and it gives them."""
    deferred: bool = False
    decision: Any = field(default=None, repr=False, compare=False)
    """How it was reached, if the model is another Pedal."""
    model: str | None = None
    """The model that was paid, as its provider's reply names it."""
    provider: str | None = None
    """Such as "openai" or "google_genai", where it is known."""

    @property
    def is_whole(self) -> bool:
        """False if its tokens ran out, a filter stopped it, or its provider gave any other reason than an end."""
        return self.finish_reason in (None, "stop", "tool_calls")


@dataclass(frozen=True)
class Deferred:
    """What a function returns to put a question off. The user gets the reply, and nothing is learned from it.

    Args:
        reply: Text such as "A person will look into this", or under a schema a value that fits it.
    """

    reply: Any


Results = Sequence[Completion | Exception]
Steps = Generator[list[Call], Results, T]
"""Logic that yields the calls it wants made and is sent their results."""
Stream = Generator[Piece | Completion | Exception, None, None]
"""The pieces of one reply, and then its result."""
AsyncStream = AsyncGenerator[Piece | Completion | Exception, None]


class Backend(ABC):
    """Whatever answers calls: a model of ours or of a framework, a function, another Pedal, or a helper model."""

    name: str
    can_score = False
    can_sample = True
    is_local = False
    """Whether this library runs it, so that a further call costs time and no money."""
    attempts = 1
    """How many requests it makes by itself for a call that fails transiently."""
    is_metered = False
    """Whether its calls are on a decision's bill, as a language model's are."""

    @abstractmethod
    def ask(self, calls: list[Call], context: Any) -> Results:
        """A result for each call, a failure taking its call's place. `context` comes from whoever runs the steps."""

    async def aask(self, calls: list[Call], context: Any) -> Results:
        return await asyncio.to_thread(self.ask, calls, context)

    def stream(self, call: Call, context: Any) -> Stream:
        yield from self.ask([call], context)

    async def astream(self, call: Call, context: Any) -> AsyncStream:
        yield (await self.aask([call], context))[0]

    def steps(self, call: Call) -> Steps[Completion | Exception]:
        """The calls that it takes to answer this one."""
        (result,) = yield [call]
        return result

    @property
    def ensembles(self) -> Sequence[PToco]:
        """The local models behind it."""
        return ()

    @property
    def prices(self) -> Mapping[str, Any]:
        """Those that the user gave for the models behind it."""
        return {}

    @property
    def window(self) -> int | None:
        return None

    @property
    def identity(self) -> str:
        """Equal only for backends that answer alike."""
        return self.name

    @property
    def signature(self) -> str:
        """Like `identity`, for a saved file: the same on any machine, and with any key."""
        return self.name

    def entry(self) -> dict[str, Any] | None:
        """How a file names it, never with a key. None for a live object, which must be passed again."""
        return None

    @property
    def fingerprint(self) -> str:
        """Like `identity`, within one process."""
        return self.identity

    def load(self, progress: Progress | None = None) -> None:
        for ensemble in self.ensembles:
            ensemble.load(progress)

    def close(self) -> None:  # noqa: B027
        """Free what it holds."""


def together(many: Sequence[Steps[T]], *, return_exceptions: bool = False) -> Steps[list[Any]]:
    """Several steps abreast, so that their calls share batches."""
    outcomes: list[Any] = [None] * len(many)
    answered: dict[int, Results | None] = dict.fromkeys(range(len(many)))
    while True:
        wanted = {}
        for index, results in answered.items():
            try:
                calls, outcomes[index] = advance(many[index], results)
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


def advance(steps: Steps[Any], results: Any) -> tuple[list[Call] | None, Any]:
    """The next calls, or else the outcome."""
    try:
        return steps.send(results), None
    except StopIteration as finished:
        return None, finished.value


def completed(result: Completion | Exception) -> Completion:
    if isinstance(result, Exception):
        raise result
    return result


def is_overflow(result: Completion | Exception) -> bool:
    """A backend turns its provider's own error into this one."""
    return isinstance(result, ContextOverflowError)


def is_lasting(error: Exception) -> bool:
    """Whether it is a model's own failure on this question, which would be the same another day."""
    return isinstance(error, IncompleteOutputError | InvalidOutputError | ContextOverflowError)
