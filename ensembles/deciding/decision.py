"""What a question to a `Pedal` returns."""

from dataclasses import dataclass, field, fields
from typing import Any, Literal

from ensembles.backends.calls import Completion
from ensembles.backends.prices import ModelCall, total
from ensembles.claims.claim import Claim, Source, plain
from ensembles.deciding.finding import Finding
from ensembles.reply import ToolCall, Usage

DecidedBy = Literal[
    "only_candidate",
    "agreement",
    "majority",
    "judge",
    "centrality_fallback",
    "weighted",
    "fitted",
    "escalation",
    "declined",
    "correction",
]
_METADATA = (
    "candidates",
    "selected",
    "decided_by",
    "failures",
    "finish_reason",
    "confidence",
    "calibrated",
    "informed",
    "probabilities",
    "cost",
)


@dataclass(frozen=True)
class Verdict:
    """A combiner's part of a decision."""

    answer: Completion
    confidence: float
    decided_by: DecidedBy
    probabilities: dict[str, float] | None = None
    unanimous: bool = False
    """Whether several voters were counted, and all of them gave this whole answer."""
    informed: bool = True
    share: float = 1.0
    """Of the voters, those that gave this answer."""
    calibrated: bool = False
    finding: Finding = field(default_factory=Finding, repr=False)


@dataclass(frozen=True, kw_only=True)
class Decision(Verdict):
    """The answer to one question, as `text`, `value` or `tool_calls`, and how it was reached.

    Attributes:
        confidence: From 0 to 1. A higher one is more often right.
        calibrated: True if the question was asked as a fit measured it. `confidence` is then the probability that
            the answer is right.
        informed: False if there were no token probabilities, no second voter, no fit and no passages. `confidence` is
            then 0.5 at most, and every threshold counts the answer as doubtful.
        probabilities: For a closed set, each label's probability. Otherwise None.
        decided_by: Which rule chose the answer.
        candidates: Every answer as text, with calls written as JSON.
        selected: The place of the winner among `candidates`.
        errors: What went wrong for the voters that failed.
        usage: The tokens of all calls together.
        calls: Each call to a language model, with the model's name, the tokens and the dollars.
        longest_reply: The voter's reply that took the most tokens, prompt included. None if no model was asked for one.
    """

    candidates: list[str] = field(default_factory=list)
    selected: int = 0
    errors: list[Exception] = field(default_factory=list)
    usage: Usage = field(default_factory=Usage)
    calls: list[ModelCall] = field(default_factory=list)
    longest_reply: Completion | None = field(default=None, repr=False)

    @property
    def text(self) -> str:
        return self.answer.text

    @property
    def value(self) -> Any:
        """The parsed answer under a schema, and otherwise None."""
        return self.answer.value

    @property
    def tool_calls(self) -> list[ToolCall]:
        return list(self.answer.tool_calls)

    @property
    def claims(self) -> list[Claim]:
        """What the answer states, each with what the evidence says of it."""
        return self.finding.claims

    @property
    def sources(self) -> list[Source]:
        """The passages that support the answer, best first. Empty if there were none, or it was declined."""
        return self.finding.sources

    @property
    def cost(self) -> float | None:
        """The dollars of all `calls`, or None if any price is unknown."""
        return total(self.calls)

    @property
    def verdict(self) -> Verdict:
        return Verdict(**{one.name: getattr(self, one.name) for one in fields(Verdict)})

    @property
    def finish_reason(self) -> str | None:
        """The selected candidate's, where the model reports one."""
        return self.answer.finish_reason

    @property
    def failures(self) -> list[str]:
        """`errors` as text."""
        return [f"{type(error).__name__}: {error}" for error in self.errors]

    def metadata(self) -> dict[str, Any]:
        """Everything but the answer, as plain JSON values."""
        evidence = {"claims": plain(self.claims), "sources": plain(self.sources)}
        return (
            {key: getattr(self, key) for key in _METADATA}
            | evidence
            | {"calls": [call.metadata() for call in self.calls]}
        )
