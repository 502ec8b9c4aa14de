"""How a fitted `Pedal` chooses, once its voters have spoken: plain numbers, and the rule that reads them."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from ensembles.pedal import answers
from ensembles.pedal.calls import Completion
from ensembles.pedal.fitting import features, logit
from ensembles.pedal.fitting.features import Option
from ensembles.pedal.fitting.voters import Case, Panel, Voter
from ensembles.scoring.values import canonical

UNCHANGED = {"log odds": 1.0}
LEAST_SLOPE = 0.2
Parts = Mapping[str | None, Sequence[Option]]
"""The options for each field, or under None for the whole answer."""


@dataclass(frozen=True)
class Policy:
    voters: tuple[Voter, ...]
    by_field: bool = False
    follows: Voter | None = None
    """The voter whose answer is always taken. The others then only say how far to trust it."""
    centres: dict[str, list[float]] = field(default_factory=dict)
    weights: dict[str, float] = field(default_factory=dict)
    calibration: dict[str, float] = field(default_factory=UNCHANGED.copy)

    def parts(self, panel: Panel, case: Case) -> Parts:
        if self.by_field:
            return {name: features.field_values(panel, case, self.voters, name) for name in panel.labelled.fields}
        return {None: features.whole_answers(panel, case, self.voters, self.centres)}

    def choose(self, panel: Panel, case: Case, parts: Parts) -> tuple[Completion | None, float]:
        """The answer, unless every voter failed, and the probability that it is right."""
        odds = {
            part: dict(zip((o.key for o in options), logit.probabilities(self.weights, features.with_none(options))))  # noqa: B905
            for part, options in parts.items()
        }
        best = {part: max(options, key=lambda o: odds[part][o.key]) for part, options in parts.items() if options}

        def probability(answer: Completion) -> float:
            if not self.by_field:
                return odds[None].get(features.key_of(panel, case, answer), 0.0)
            values = features.object_of(answer)
            return math.prod(odds[name].get(canonical(values.get(str(name))), 0.0) for name in parts)

        running = case.candidates([self.follows] if self.follows else [])
        if not running and self.by_field:
            running = [*case.candidates(self.voters), *self._assembled(case, best)]
        elif not running:
            running = [option.answer for option in best.values()]
        if not running:
            return None, 0.0
        answer = max(running, key=probability)
        return answer, logit.probabilities(self.calibration, calibration_options(probability(answer)))[0]

    def _assembled(self, case: Case, best: Mapping[str | None, Option]) -> list[Completion]:
        """The object of each field's best value, with its nulls or without them, where the schema allows it."""
        whole, schema = {name: option.answer for name, option in best.items()}, case.question.schema
        forms = [whole, {name: value for name, value in whole.items() if value is not None}]
        valid = [form for form in forms if not answers.violation(schema, form)]
        return [answers.written(form, schema) for form in valid[:1] if case.candidates(self.voters)]


def calibrate(confidences: Sequence[float], right: Sequence[bool]) -> dict[str, float]:
    """It may flatten confidences, and never turns their order round, as noise among few errors would have it."""
    choices = [
        logit.Choice(calibration_options(one), [hit, not hit]) for one, hit in zip(confidences, right, strict=True)
    ]
    weights = logit.Table(choices).fit(prior=UNCHANGED)
    raised = max(0.0, LEAST_SLOPE - weights["log odds"])
    centre = sum(choice.options[0]["log odds"] for choice in choices) / len(choices)
    return {"log odds": weights["log odds"] + raised, "constant": weights["constant"] - raised * centre}


def calibration_options(probability: float) -> list[logit.Features]:
    """Right against wrong. A second fit corrects the first one's habit of being too sure, or not sure enough."""
    clipped = min(max(probability, 1e-4), 1 - 1e-4)
    return [{"log odds": math.log(clipped / (1 - clipped)), "constant": 1.0}, {}]
