"""A model that this library runs."""

import asyncio
import contextlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from ensembles.backends.calls import AsyncStream, Backend, Call, Completion, Results, Stream
from ensembles.backends.streaming import Piece
from ensembles.chat.messages import read_messages
from ensembles.engine.handle import Handle
from ensembles.errors import InvalidInputError
from ensembles.options import CallOptions
from ensembles.ptoco.ensemble import PToco
from ensembles.reply import Reply, Score, Usage

_CHANGE_REPLIES = ("dtype", "quantization", "revision", "template_options")


class Local(Backend):
    """A `PToco` of one member or of several. `defaults` are options for its calls."""

    is_metered = is_local = True

    def __init__(self, ensemble: PToco, defaults: Mapping[str, Any] | None = None) -> None:
        self.ensemble, self.defaults = ensemble, dict(defaults or {})
        self.name = ensemble.name
        self.can_score = len(ensemble.members) == 1 and ensemble.members[0].can_score

    @property
    def ensembles(self) -> Sequence[PToco]:
        return [self.ensemble]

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

    def entry(self) -> dict[str, Any] | None:
        if not all(members := [member.config() for member in self.ensemble.members]):
            return None
        return {"kind": "local", "members": members, "vote": self.ensemble.options.stored(), "call": self.defaults}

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

    def stream(self, call: Call, context: Any) -> Stream:
        with self._started([call]) as (handle,), contextlib.suppress(Exception):  # it is the outcome too
            for chunk in handle.chunks():
                yield Piece(chunk.text, chunk.reasoning)
        yield self._result(call, handle.outcome)

    async def astream(self, call: Call, context: Any) -> AsyncStream:
        with self._started([call]) as (handle,), contextlib.suppress(Exception):
            async with contextlib.aclosing(handle.achunks()) as chunks:
                async for chunk in chunks:
                    yield Piece(chunk.text, chunk.reasoning)
        yield self._result(call, handle.outcome)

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
        """A call with a bad option or an image fails alone."""
        try:
            options = self._options(call)
            if not isinstance(call.prompt, str):
                read_messages(call.prompt, may_be_empty=True)
        except InvalidInputError as error:
            refused = Handle[Any]()
            refused.end(InvalidInputError(f"{self.name} cannot be asked this. {error}"))
            return refused
        if call.continuations:
            return self.ensemble.client.score(call.prompt, call.continuations, True, options)
        return self.ensemble.client.decode(call.prompt, options)

    def _options(self, call: Call) -> CallOptions:
        sampling = {} if call.temperature is None else {"temperature": call.temperature, "seed": call.seed}
        options = {**self.defaults, **sampling, **call.options}
        options.pop("strict", None)  # schemas are always enforced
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


def completion_of(reply: Reply, *, shows_logprobs: bool) -> Completion:
    """Probabilities that only the vote asked for stay out of the reply that the user is shown."""
    shown = reply if shows_logprobs else replace(reply, logprobs=None)
    return Completion(
        reply.text, reply.usage, reply.finish_reason, reply.tool_calls, original=shown, logprobs=reply.round_logprobs
    )
