"""The threshold, which is applied here and nowhere else, and what becomes of a question that falls below it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from ensembles.backends.calls import Backend, Call, Completion, Steps, completed, is_lasting
from ensembles.deciding import answers, forms
from ensembles.deciding.decision import DecidedBy, Decision
from ensembles.deciding.examples import within_window
from ensembles.deciding.layouts import Layout
from ensembles.deciding.question import Question
from ensembles.errors import InvalidInputError, LowConfidenceError
from ensembles.reply import Usage

Fallback = Callable[[Decision], Steps[Decision]]
"""From the doubtful decision to the one that is given instead."""
UNANSWERED = Decision(Completion("", Usage()), 0.0, "only_candidate")
_NEVER_FIRES = (
    "min_confidence can never fire: the only voter gives no token probabilities, so its confidence is always 1. "
    "Add another model, add examples, or fit it."
)


@dataclass(frozen=True)
class Threshold:
    confidence: float
    min_accuracy: float | None = None
    """The accuracy that it was tested for. That holds only for calibrated decisions."""
    is_fitted: bool = True

    def objection(self, decision: Decision) -> str | None:
        """Why the decision may not be given, if it may not."""
        if self.min_accuracy is not None and not decision.calibrated:
            return f"is not calibrated, so min_accuracy={self.min_accuracy} cannot be promised for it"
        if self.is_fitted and not decision.informed:
            return "is of another kind than the fitted ones, and its lone voter gives no probabilities"
        if decision.confidence >= self.confidence or (self.confidence == 1 and decision.unanimous):
            return None
        wanted = f"min_confidence={self.confidence}"
        if self.min_accuracy is not None:
            wanted = f"what min_accuracy={self.min_accuracy} needs"
        return f"has a confidence of {decision.confidence:.2f}, below {wanted}"


def unless_doubtful(
    steps: Steps[Decision], question: Question, threshold: Threshold | None, fallback: Fallback | None
) -> Steps[Decision]:
    """The decision that `steps` reach, if it passes. A question that no voter could answer is doubtful too."""
    try:
        own = yield from steps
    except Exception as error:
        if not (fallback and is_lasting(error)):
            raise
        return (yield from fallback(replace(UNANSWERED, errors=[error])))
    if threshold is None or (question.after and question.passages is None and not own.tool_calls):
        return own  # once a tool has run, the user is owed its result in whatever words
    objection = threshold.objection(own)
    if objection is None:
        catches_invalid_replies = fallback and question.schema is not None
        if not (own.informed or catches_invalid_replies) and own.confidence == 1:
            raise InvalidInputError(_NEVER_FIRES)  # only a reply tells whether a hosted model gives probabilities
        return own
    if fallback is None:
        raise LowConfidenceError.of(own, objection)
    return (yield from fallback(own))


def decline(question: Question, wording: Any) -> Fallback:
    answer = forms.in_asked_form(wording, question)

    def fallback(doubtful: Decision) -> Steps[Decision]:
        yield from ()
        return _instead(doubtful, replace(doubtful, answer=answer, sources=[], errors=[], usage=Usage()), "declined")

    return fallback


def ask_model(model: Backend, question: Question, layout: Layout, exemplars: Sequence[Any]) -> Fallback:
    """The decision keeps the confidence that sent the question on."""
    stop = layout.prompts.stop

    def fallback(doubtful: Decision) -> Steps[Decision]:
        def calls_with(shown: Sequence[Any]) -> list[Call]:
            return [Call(layout.prompt(question, shown), stop, options=question.options, to=model, doubtful=doubtful)]

        (result,) = yield from within_window(calls_with, exemplars)
        answer = completed(answers.checked(completed(result), question.schema, stop))
        final = Decision(
            answer, doubtful.confidence, "escalation", sources=question.sources(answer), usage=answer.usage
        )
        return _instead(doubtful, final, "escalation")

    return fallback


def ask_pedal(steps: Steps[Decision]) -> Fallback:
    def fallback(doubtful: Decision) -> Steps[Decision]:
        final = yield from steps
        return _instead(doubtful, final, "declined" if final.decided_by == "declined" else "escalation")

    return fallback


def _instead(doubtful: Decision, final: Decision, decided_by: DecidedBy) -> Decision:
    return replace(
        final,
        candidates=[*doubtful.candidates, answers.spell(final.answer)],
        selected=len(doubtful.candidates),
        decided_by=decided_by,
        errors=doubtful.errors + final.errors,
        usage=doubtful.usage + final.usage,
    )
