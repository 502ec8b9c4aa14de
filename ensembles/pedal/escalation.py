"""Handing a doubtful question on."""

from collections.abc import Callable
from dataclasses import replace

from ensembles.errors import LowConfidenceError
from ensembles.pedal import answers
from ensembles.pedal.calls import Call, Completion, Steps, completed, is_lasting
from ensembles.pedal.decision import Decision
from ensembles.reply import Usage

Stronger = Callable[[Decision], Steps[Decision]]
"""From the doubtful decision to a better one."""


def unless_doubtful(steps: Steps[Decision], min_confidence: float, stronger: Stronger | None) -> Steps[Decision]:
    try:
        own = yield from steps
    except Exception as error:
        if not (stronger and is_lasting(error)):
            raise
        own = Decision(Completion("", Usage()), [], 0, "only_candidate", 0.0, False, [error], Usage())
    if own.candidates and own.confidence >= min_confidence:
        return own
    if stronger is None:
        raise LowConfidenceError.of(own, min_confidence)
    final = yield from stronger(own)
    return replace(
        final,
        candidates=[*own.candidates, answers.spell(final.answer)],
        selected=len(own.candidates),
        decided_by="escalation",
        errors=own.errors + final.errors,
        usage=own.usage + final.usage,
    )


def ask_model(call: Call, doubtful: Decision) -> Steps[Decision]:
    """A lone model gives no confidence, so the one that sent the question on stays."""
    (result,) = yield [call]
    answer = completed(answers.checked(completed(result), call))
    return replace(doubtful, answer=answer, calibrated=False, errors=[], usage=answer.usage)
