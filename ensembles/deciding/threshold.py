"""How sure a stage must be for its decision to be given."""

from dataclasses import dataclass

from ensembles.deciding.decision import Decision
from ensembles.errors import InvalidInputError

_NEVER_INFORMED = (
    "min_confidence can never fire in a useful way: the only voter gives no token probabilities, so nothing tells its "
    "right answers from its wrong ones. Add another model, second_opinions, examples or passages, or fit it."
)


@dataclass(frozen=True)
class Threshold:
    confidence: float
    min_accuracy: float | None = None
    """The accuracy that it was tested for. That holds only for calibrated decisions."""
    may_be_informed: bool = True
    """False if a decision that nothing informed shows that none ever will be."""

    def objection(self, decision: Decision) -> str | None:
        """Why the decision may not be given, if it may not."""
        if decision.finding.is_exempt:
            return None
        if self.min_accuracy is not None and not decision.calibrated:
            return f"is not calibrated, so min_accuracy={self.min_accuracy} cannot be promised for it"
        if not (decision.informed or self.may_be_informed or decision.finding.is_owed):
            raise InvalidInputError(_NEVER_INFORMED)  # only a reply tells whether a hosted model gives probabilities
        if not decision.informed:
            return "is from a lone voter that gives no probabilities, and there is no evidence to check it against"
        if self.min_accuracy is None and decision.share < self.confidence <= decision.confidence:  # a fitted cascade
            return f"was given by too few of the models for min_confidence={self.confidence}"
        if decision.confidence >= self.confidence or (self.confidence == 1 and decision.unanimous):
            return None
        wanted = f"min_confidence={self.confidence}"
        if self.min_accuracy is not None:
            wanted = f"what min_accuracy={self.min_accuracy} needs"
        return f"has a confidence of {decision.confidence:.2f}, below {wanted}"
