"""A `PToco` or a `Pedal`, as one thing that answers."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Sequence
from contextlib import aclosing
from dataclasses import dataclass, field
from typing import Any, ClassVar

from ensembles.adapters.pedal import content
from ensembles.backends.calls import Steps
from ensembles.backends.streaming import Piece
from ensembles.chat.messages import Prompt
from ensembles.deciding.decision import Decision
from ensembles.errors import MemberError
from ensembles.options import CallKeywords, CallOptions
from ensembles.pedal.ensemble import Pedal
from ensembles.ptoco.ensemble import PToco
from ensembles.reply import Chunk, Reply, ToolCall, Usage
from ensembles.server.bodies import Body, CompletionBody
from ensembles.server.errors import anonymous, unsupported
from ensembles.server.providers import Providers

Emit = Callable[[Chunk], Awaitable[None]]


@dataclass(frozen=True)
class Ending:
    """All of a choice but the text that was emitted on the way."""

    finish_reason: str
    usage: Usage
    tool_calls: Sequence[ToolCall] = ()
    logprobs: list[dict[str, Any]] | None = None
    extras: dict[str, Any] = field(default_factory=dict)
    """What OpenAI has no field for."""
    held: Chunk = field(default_factory=Chunk)
    """Text that was kept back until the rest was known, so that a stream's headers can tell of it."""


class Served(ABC):
    EXTRAS: ClassVar[tuple[str, ...]]
    """What a choice shows of its reply or decision, besides `dropped`."""

    def __init__(self, ensembles: Sequence[PToco]) -> None:
        self.members = list(dict.fromkeys(member for ensemble in ensembles for member in ensemble.members))
        """Clients know them only by their place here, from 1."""

    @abstractmethod
    def options(self, body: Body, most_tokens: int) -> CallKeywords:
        """For `answer`. Refuses what this kind of ensemble cannot honour."""

    @abstractmethod
    async def answer(self, prompt: Prompt, options: CallKeywords, emit: Emit) -> Ending: ...

    def learned(self) -> dict[str, Any] | None:
        """The report on its learning folder, if it has one. It reads the disk."""
        return None

    def cut_off(self, usage: Usage) -> Ending:
        """An unfinished object or call is no reply, so its extras are null."""
        return Ending("length", usage, extras=dict.fromkeys([*self.EXTRAS, "dropped"]))

    def extras(self, outcome: Reply | Decision) -> dict[str, Any]:
        reply, errors = (outcome, []) if isinstance(outcome, Reply) else (outcome.answer.original, outcome.errors)
        failures = [str(error) for error in errors if isinstance(error, MemberError)]
        failures += [left.error for left in reply.dropped] if isinstance(reply, Reply) else []
        blames = [f"{member.name} failed" for member in self.members]
        dropped = [n for n, blame in enumerate(blames, 1) if any(failure.startswith(blame) for failure in failures)]
        details = outcome.metadata()
        for call in details.get("calls", ()):
            call["model"] = anonymous(call["model"], self.members)
        return {name: details[name] for name in self.EXTRAS} | {"dropped": dropped}


class ServedPToco(Served):
    EXTRAS = ("agreement",)

    def __init__(self, ensemble: PToco) -> None:
        super().__init__([ensemble])
        self._ensemble = ensemble

    def options(self, body: Body, most_tokens: int) -> CallKeywords:
        body.passed_on(())
        if body.variables:
            raise unsupported("variables", "they fill a Pedal's prompt, and this server has none.")
        usual = {"max_tokens": min(body.USUAL_MAX_TOKENS, most_tokens), "raw": isinstance(body, CompletionBody)}
        return usual | body.options()

    async def answer(self, prompt: Prompt, options: CallKeywords, emit: Emit) -> Ending:
        async with aclosing(self._ensemble.astream(prompt, **options)) as chunks:
            async for chunk in chunks:
                await emit(chunk)
        reply = chunk.reply
        assert reply
        return Ending(reply.finish_reason, reply.usage, reply.tool_calls, reply.logprobs, self.extras(reply))


class ServedPedal(Served):
    """It decides as it was measured: a request cannot change how it samples, unless it is one hosted model."""

    EXTRAS = (
        "confidence",
        "calibrated",
        "informed",
        "decided_by",
        "probabilities",
        "sources",
        "claims",
        "cost",
        "calls",
    )
    _IDLE_WHEN_GREEDY = ("top_p", "min_p", "seed")
    _SAMPLING = ("temperature", "presence_penalty", "frequency_penalty", "repetition_penalty", *_IDLE_WHEN_GREEDY)

    def __init__(self, pedal: Pedal) -> None:
        super().__init__(pedal.ensembles)
        self._pedal, self._providers = pedal, Providers(pedal)

    def learned(self) -> dict[str, Any] | None:
        return self._pedal.learner.report() if self._pedal.learner else None

    def options(self, body: Body, most_tokens: int) -> CallKeywords:
        options = body.options()
        sampling = () if self._providers.is_lone else self._SAMPLING
        changed = CallOptions.of(options).changed() | ({"n"} if body.n > 1 else set())
        for name in (*sampling, "logprobs", "continue_final_message", "n"):
            if name in changed and name not in self._IDLE_WHEN_GREEDY:
                hint = "Send 0." if name == "temperature" else "Leave it out."
                raise unsupported(name, f"a Pedal gives one answer, decided as its file says. {hint}")
        left_out = (*sampling, "logprobs", "continue_final_message")
        options = {name: value for name, value in options.items() if name not in left_out}
        # An object is held back, since a model may put a fence around it.
        streams = body.stream and not (options.get("json_schema") or self._pedal.options.json_schema)
        return options | body.passed_on(self._providers.fields) | {"variables": body.variables, "streams": streams}

    async def answer(self, prompt: Prompt, options: CallKeywords, emit: Emit) -> Ending:
        turns = [{"role": "user", "content": prompt}] if isinstance(prompt, str) else list(map(dict, prompt))
        self._providers.check_attachments(turns)
        options = dict(options)
        variables, streams = options.pop("variables"), options.pop("streams")
        steps, shown = self._pedal.steps(turns, variables, options), list[Chunk]()
        decision = await (self._shown(steps, shown, emit) if streams else self._pedal.arun(steps))
        reply = decision.answer.original
        reasoning = reply.reasoning if isinstance(reply, Reply) and not any(one.reasoning for one in shown) else ""
        rest = Chunk("" if any(one.text for one in shown) else content(decision), reasoning)
        return Ending(_finish(decision), decision.usage, decision.tool_calls, extras=self.extras(decision), held=rest)

    async def _shown(self, steps: Steps[Decision], shown: list[Chunk], emit: Emit) -> Decision:
        """There are pieces only where the plan is one call that nothing could replace."""
        async with aclosing(self._pedal.arun_streaming(steps)) as items:
            async for item in items:
                if isinstance(item, Piece) and (item.text or item.reasoning):
                    shown.append(Chunk(item.text, item.reasoning))
                    await emit(shown[-1])
        assert isinstance(item, Decision)
        return item


def _finish(decision: Decision) -> str:
    """OpenAI's words have none for a reply that broke off, so that one counts as cut short."""
    if decision.tool_calls or decision.answer.is_whole:
        return "tool_calls" if decision.tool_calls else "stop"
    return "content_filter" if decision.finish_reason == "content_filter" else "length"
