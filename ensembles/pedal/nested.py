"""A `Pedal` as the model of another."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from ensembles.backends.calls import Backend, Call, Completion, Results, Steps, together
from ensembles.pedal.asking import Asking
from ensembles.ptoco.ensemble import PToco
from ensembles.rows.journal import Progress


class Nested(Backend):
    """Its calls are made among the outer Pedal's, so they share its batches, its retries and its journal."""

    can_sample = False

    def __init__(self, pedal: Any) -> None:
        self.pedal, self.name = pedal, pedal.name

    def steps(self, call: Call) -> Steps[Completion | Exception]:
        """Given the app's own question, it words that in its own way."""
        question, variables = call.given or (call.prompt, {})
        decision = yield from self.pedal.steps(question, variables, call.options)
        answer: Completion = decision.answer
        return replace(answer, decision=decision)

    def ask(self, calls: list[Call], context: Any) -> Results:
        results: Results = self.pedal.run(together(list(map(self.steps, calls)), return_exceptions=True), context)
        return results

    @property
    def identity(self) -> str:
        return str(self.pedal.signature)

    signature = identity

    @property
    def fingerprint(self) -> str:
        return str(self.pedal.fingerprint)

    @property
    def ensembles(self) -> Sequence[PToco]:
        return list(self.pedal.ensembles)

    @property
    def prices(self) -> Mapping[str, Any]:
        return dict(self.pedal.prices)

    def load(self, progress: Progress | None = None) -> None:
        self.pedal.load(progress)

    def close(self) -> None:
        self.pedal.close()


def as_model(model: Any) -> Any:
    return Nested(model) if isinstance(model, Asking) else model
