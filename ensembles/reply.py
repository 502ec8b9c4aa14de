"""What a request returns."""

import operator
import uuid
from dataclasses import asdict, dataclass
from typing import Any, Literal

from ensembles.ptoco.vote import Round

FinishReason = Literal["stop", "length", "tool_calls"]


@dataclass(frozen=True)
class Usage:
    """How many tokens were read and written. Usages can be added.

    Attributes:
        input_tokens: All that were read, the cached ones included.
        output_tokens: All that were written, the reasoning included.
        cache_read_tokens: The part of the input that came from the provider's cache.
        cache_write_tokens: The part of the input that was put into that cache.
        reasoning_tokens: The part of the output that was spent on thinking.
    """

    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    reasoning_tokens: int = 0

    @property
    def total_tokens(self) -> int:
        return self.input_tokens + self.output_tokens

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(*map(operator.add, vars(self).values(), vars(other).values()))

    def openai_style(self) -> dict[str, int]:
        """The spelling that both frameworks' token counters read."""
        return {
            "prompt_tokens": self.input_tokens,
            "completion_tokens": self.output_tokens,
            "total_tokens": self.total_tokens,
        }


@dataclass(frozen=True)
class ToolCall:
    """A call of the tool `name` with `arguments`. A result names it by `id`."""

    id: str
    name: str
    arguments: dict[str, Any]


def call_id(given: str | None = None) -> str:
    return given or f"call_{uuid.uuid4().hex[:24]}"


@dataclass(frozen=True)
class MemberUsage:
    """One member's counts, in its own tokens."""

    member: str
    input_tokens: int
    output_tokens: int


@dataclass(frozen=True)
class Dropout:
    """A member that left in `round` (counted from 0), under `on_member_error="continue"`."""

    member: str
    round: int
    error: str


@dataclass(frozen=True)
class Reply:
    """What an ensemble wrote.

    Attributes:
        text: The answer, without reasoning or tool calls.
        finish_reason: "stop", "length" if the tokens ran out, or "tool_calls".
        usage: The tokens read and written, as the first member counts them.
        reasoning: What the members thought before they answered.
        tool_calls: The calls that were whole and valid.
        agreement: The share of rounds in which every member's favourite was in the winning group.
        members: Each member's own counts of tokens.
        dropped: The members that left, under `on_member_error="continue"`.
        trace: With `trace=True`, each round's ballots and winner.
        logprobs: With `logprobs=True`, entries in OpenAI's shape, whose bytes spell `text`.
        round_logprobs: With `logprobs=True`, one for each round after any reasoning: text, tool calls and the end.
    """

    text: str
    finish_reason: FinishReason
    usage: Usage
    reasoning: str
    tool_calls: list[ToolCall]
    agreement: float
    members: list[MemberUsage]
    dropped: list[Dropout]
    trace: list[Round] | None
    logprobs: list[dict[str, Any]] | None = None
    round_logprobs: tuple[float, ...] = ()

    def metadata(self) -> dict[str, Any]:
        """Everything but the content, as plain JSON values."""
        details: dict[str, Any] = {
            "finish_reason": self.finish_reason,
            "agreement": self.agreement,
            "members": [asdict(member) for member in self.members],
            "dropped": [asdict(dropout) for dropout in self.dropped],
        }
        if self.trace is not None:
            details["trace"] = [round.readable() for round in self.trace]
        if self.logprobs is not None:
            details["logprobs"] = {"content": self.logprobs}
            details["round_logprobs"] = list(self.round_logprobs)
        return details


@dataclass(frozen=True)
class Score:
    """How probable one member finds a continuation, and how many of its tokens that counts."""

    logprob: float
    tokens: int


@dataclass(frozen=True)
class Chunk:
    """A piece of a stream. The last one carries the whole `reply`, tool calls included."""

    text: str = ""
    reasoning: str = ""
    reply: Reply | None = None
