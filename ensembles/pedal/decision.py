"""What a question to a `Pedal` returns."""

from dataclasses import dataclass
from typing import Any, Literal

from ensembles.pedal.calls import Completion
from ensembles.reply import ToolCall, Usage

DecidedBy = Literal["only_candidate", "agreement", "majority", "judge", "centrality_fallback", "fitted", "escalation"]


@dataclass(frozen=True)
class Decision:
    answer: Completion
    candidates: list[str]
    """As text, with calls written as JSON."""
    selected: int
    decided_by: DecidedBy
    confidence: float
    """If `calibrated`, the probability that the answer is right; otherwise its share of the votes."""
    calibrated: bool
    errors: list[Exception]
    usage: Usage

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
    def finish_reason(self) -> str | None:
        """The selected candidate's, where the model reports one."""
        return self.answer.finish_reason

    @property
    def failures(self) -> list[str]:
        return [f"{type(error).__name__}: {error}" for error in self.errors]

    def metadata(self) -> dict[str, Any]:
        keys = ("candidates", "selected", "decided_by", "failures", "finish_reason", "confidence", "calibrated")
        return {key: getattr(self, key) for key in keys}
