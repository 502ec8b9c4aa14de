"""The kinds of model that a `Pedal` takes, and sending each call to its own."""

import asyncio
import contextlib
import contextvars
import inspect
import os
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any, TypeVar

from ensembles.adapters.hosted.errors import translated
from ensembles.chat.tools import Toolbox
from ensembles.engine.handle import Handle
from ensembles.errors import InvalidInputError, InvalidOutputError
from ensembles.members.base import Member
from ensembles.options import CallOptions
from ensembles.pedal.calls import Backend, Call, Completion, Deferred, Messages, Results
from ensembles.pedal.functions import identity_of, signature_of
from ensembles.ptoco.ensemble import Model, PToco
from ensembles.reply import Reply, Score, ToolCall, Usage, call_id
from ensembles.scoring.values import as_calls, as_text, as_value

T = TypeVar("T")
ModelLike = Model | PToco | Backend | Callable[..., Any]
FUNCTION_THREADS = 8
_CHANGE_REPLIES = ("dtype", "quantization", "revision", "template_options")


class Local(Backend):
    """A `PToco` of one member or of several. `defaults` are options for its calls."""

    def __init__(self, ensemble: PToco, defaults: Mapping[str, Any] | None = None) -> None:
        self.ensemble, self.defaults = ensemble, dict(defaults or {})
        self.name = ensemble.name
        self.can_score = len(ensemble.members) == 1 and ensemble.members[0].can_score

    @property
    def window(self) -> int:
        return self.ensemble.window

    @property
    def identity(self) -> str:
        return f"{self.ensemble.fingerprint} {sorted(self.defaults.items())}"

    @property
    def signature(self) -> str:
        configs = [member.config() or {} for member in self.ensemble.members]
        precisions = [{name: config[name] for name in _CHANGE_REPLIES if config.get(name)} for config in configs]
        return repr([precisions, self.ensemble.vote_options])

    def ask(self, calls: list[Call], context: Any) -> Results:
        results = []
        for start in range(0, len(calls), self.ensemble.batch_window):
            with self._started(calls[start : start + self.ensemble.batch_window]) as handles:
                for handle in handles:
                    with contextlib.suppress(Exception):
                        handle.result()
                    results.append(handle.outcome)
        return list(map(self._result, calls, results))

    async def aask(self, calls: list[Call], context: Any) -> Results:
        results = []
        for start in range(0, len(calls), self.ensemble.batch_window):
            with self._started(calls[start : start + self.ensemble.batch_window]) as handles:
                await asyncio.gather(*(handle.aresult() for handle in handles), return_exceptions=True)
                results += [handle.outcome for handle in handles]
        return list(map(self._result, calls, results))

    def close(self) -> None:
        self.ensemble.close()

    @contextlib.contextmanager
    def _started(self, calls: list[Call]) -> Iterator[list[Handle[Any]]]:
        handles = list(map(self._start, calls))
        try:
            yield handles
        finally:
            for handle in handles:
                handle.cancel()

    def _start(self, call: Call) -> Handle[Any]:
        """A call with a bad option fails alone."""
        try:
            options = self._options(call)
        except InvalidInputError as error:
            refused = Handle[Any]()
            refused.end(error)
            return refused
        if call.continuations:
            return self.ensemble.client.score(call.prompt, call.continuations, True, options)
        return self.ensemble.client.decode(call.prompt, options)

    def _options(self, call: Call) -> CallOptions:
        options = {**self.defaults, "temperature": call.temperature, "seed": call.seed, **call.options}
        if call.continuations:
            return CallOptions.of({k: v for k, v in options.items() if k in {*CallOptions.FOR_THE_PROMPT, "timeout"}})
        options["logprobs"] = call.logprobs or options.get("logprobs", False)
        return CallOptions.of(options | call.for_ptoco(options.get("stop")))

    def _result(self, call: Call, outcome: Reply | list[list[Score]] | Exception) -> Completion | Exception:
        if isinstance(outcome, Exception):
            return outcome
        if isinstance(outcome, Reply):
            return completion_of(outcome, shows_logprobs={**self.defaults, **call.options}.get("logprobs", False))
        numbers = [(score.logprob, score.tokens) for score in outcome[0]]
        return Completion("", Usage(sum(tokens for _, tokens in numbers)), numbers=numbers)


class Function(Backend):
    """A function from messages to text, a JSON value or tool calls. It may be async.

    If it has a parameter named `tools` it gets the tools, and if it has `decision`, an escalated question's decision.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function
        self.name = getattr(function, "__name__", type(function).__name__)
        self._parameters: Collection[str] = ()
        with contextlib.suppress(ValueError):  # some built-ins have no signature
            self._parameters = list(inspect.signature(function).parameters)[1:]

    @property
    def identity(self) -> str:
        return identity_of(self.function)

    @property
    def signature(self) -> str:
        return signature_of(self.function)

    def ask(self, calls: list[Call], context: Any) -> Results:
        def ask_one(call: Call) -> Completion | Exception:
            try:
                reply = self._call(call)
                return self._completion(asyncio.run(reply) if inspect.iscoroutine(reply) else reply, call)
            except Exception as error:
                return self._failure(error)

        return in_threads(ask_one, calls, FUNCTION_THREADS)

    async def aask(self, calls: list[Call], context: Any) -> Results:
        if not inspect.iscoroutinefunction(self.function):
            return await super().aask(calls, context)
        places = asyncio.Semaphore(FUNCTION_THREADS)

        async def ask_one(call: Call) -> Completion | Exception:
            try:
                async with places:
                    return self._completion(await self._call(call), call)
            except Exception as error:
                return self._failure(error)

        return await asyncio.gather(*map(ask_one, calls))

    def _failure(self, error: Exception) -> Exception:
        """A function usually wraps some provider's client."""
        return translated(error, Call(""), self.name)

    def _call(self, call: Call) -> Any:
        offered = {"tools": call.options.get("tools") or [], "decision": call.doubtful}
        return self.function(_messages(call), **{name: offered[name] for name in offered if name in self._parameters})

    def _completion(self, reply: Any, call: Call) -> Completion:
        if isinstance(reply, Deferred):
            return replace(self._completion(reply.reply, call), deferred=True)
        if not isinstance(reply, str | dict | list):
            raise InvalidInputError(f"{self.name} must return text or a JSON value; got {type(reply).__name__}.")
        if isinstance(reply, str):
            return Completion(reply, Usage())
        if call.options.get("tools") and (calls := as_calls(reply)):
            return Completion("", Usage(), "tool_calls", checked_calls(calls, call.options["tools"]))
        return Completion(as_text(reply), Usage(), value=reply)


def checked_calls(calls: Sequence[Mapping[str, Any]], tools: Any) -> list[ToolCall]:
    schemas = Toolbox.of(CallOptions.of({"tools": tools})).schemas()
    made = [ToolCall(call_id(), call["name"], as_value(call["arguments"])) for call in calls]
    for call in made:
        problem = schemas[call.name].violation(call.arguments) if call.name in schemas else "there is no such tool."
        if problem:
            raise InvalidOutputError(f"The call to {call.name!r} cannot be made: {problem}")
    return made


def backends_of(models: Sequence[ModelLike | None]) -> list[Backend | None]:
    """A model that is named twice is loaded once."""
    named = [model for model in models if isinstance(model, str | os.PathLike | Member)]
    members = PToco(named).members if named else ()

    def backend(model: ModelLike | None) -> Backend | None:
        if isinstance(model, str | os.PathLike | Member):
            return Local(PToco([members[named.index(model)]]))
        if isinstance(model, PToco):
            return Local(model)
        if model is None or isinstance(model, Backend):
            return model
        if callable(model) and not hasattr(model, "invoke"):
            return Function(model)
        raise InvalidInputError(
            f"A model is a hub id, a folder, a member, a PToco or a function of messages; got {type(model).__name__}. "
            "For a framework's own model, use ChatPedal or PedalLLM."
        )

    return [backend(model) for model in models]


def dispatch(calls: list[Call], context: Any = None) -> Results:
    """Every backend works on its calls at the same time as the others."""
    groups = _groups(calls)
    if len(groups) == 1:
        return groups[0][0].ask(calls, context)
    answered = in_threads(lambda group: group[0].ask([calls[i] for i in group[1]], context), groups, len(groups))
    return _in_order(groups, answered)


async def adispatch(calls: list[Call], context: Any = None) -> Results:
    groups = _groups(calls)
    asked = (backend.aask([calls[i] for i in places], context) for backend, places in groups)
    return _in_order(groups, await asyncio.gather(*asked))


def _groups(calls: list[Call]) -> list[tuple[Backend, list[int]]]:
    groups: dict[tuple[int, bool], tuple[Backend, list[int]]] = {}
    for place, call in enumerate(calls):
        assert call.to
        groups.setdefault((id(call.to), call.judge), (call.to, []))[1].append(place)
    return list(groups.values())


def _in_order(groups: list[tuple[Backend, list[int]]], answered: Sequence[Results | Exception]) -> Results:
    results: dict[int, Completion | Exception] = {}
    for (_, places), some in zip(groups, answered, strict=True):
        results |= dict.fromkeys(places, some) if isinstance(some, Exception) else dict(zip(places, some, strict=True))
    return [results[place] for place in sorted(results)]


def in_threads(work: Callable[[Any], T], items: Sequence[Any], most: int) -> list[T | Exception]:
    def attempt(item: Any) -> T | Exception:
        try:
            return work(item)
        except Exception as error:
            return error

    pool = ThreadPoolExecutor(most)
    try:
        futures = [pool.submit(contextvars.copy_context().run, attempt, item) for item in items]
        return [future.result() for future in futures]
    finally:
        pool.shutdown(wait=False, cancel_futures=True)  # Ctrl-C does not wait for the rest


def _messages(call: Call) -> Messages:
    return [{"role": "user", "content": call.prompt}] if isinstance(call.prompt, str) else call.prompt


def completion_of(reply: Reply, *, shows_logprobs: bool) -> Completion:
    """Probabilities that only the vote asked for stay out of the reply that the user is shown."""
    shown = reply if shows_logprobs else replace(reply, logprobs=None)
    return Completion(
        reply.text, reply.usage, reply.finish_reason, reply.tool_calls, original=shown, logprobs=reply.round_logprobs
    )
