"""From a Pedal's arguments and its fit to the plan for one question."""

import math
import warnings
from dataclasses import replace
from functools import cached_property

from ensembles.backends.calls import Backend
from ensembles.deciding import forms
from ensembles.deciding.cascade import Cascade
from ensembles.deciding.escalation import declining, escalating
from ensembles.deciding.opinions import with_opinions
from ensembles.deciding.options import PedalOptions
from ensembles.deciding.panel import Panel
from ensembles.deciding.plan import Plan, Stage
from ensembles.deciding.question import Purpose, Question
from ensembles.deciding.threshold import Threshold
from ensembles.deciding.unfitted import unfitted_stage
from ensembles.errors import InvalidInputError
from ensembles.fitting.fitted import Fitted


class Planning:
    options: PedalOptions
    models: list[Backend]
    second_opinions: list[Backend]
    judge: Backend | None
    escalate_to: Backend | None
    fitted: Fitted | None
    cascade: Cascade | None
    _panel: Panel

    def _plan(self, question: Question) -> Plan:
        if self.cascade:
            return Plan((*(tier.stage(self.models) for tier in self.cascade.tiers), *self._last_stages(question)))
        stage = unfitted_stage(question, self._panel, self.judge) if self.models else None
        if self.fitted:
            stage = self.fitted.stage_for(question, stage) or stage
        if stage is None:
            raise InvalidInputError("This Pedal has no model, so it can only answer with one of its fitted labels.")
        if self.second_opinions:
            stage = with_opinions(stage, self.second_opinions)
        threshold = self._threshold
        if threshold and question.purpose != Purpose():  # a later step may have passages
            threshold = replace(threshold, may_be_informed=True)
        return Plan((replace(stage, threshold=threshold), *self._last_stages(question)))

    def _last_stages(self, question: Question) -> tuple[Stage, ...]:
        labels = self.fitted.labels_for(question) if self.fitted and self.escalate_to else ()
        stages = [escalating(self.escalate_to, labels)] if self.escalate_to else []
        if self.options.decline_with is not None:
            forms.in_asked_form(self.options.decline_with, question)  # a mistake shows on a sure answer too
            if (question.passages is not None or self._panel.checks_prompt) and not question.options.get("tools"):
                supported = Threshold(min(self.options.min_confidence or 1, 0.5))  # one model cannot be unanimous
                stages = [replace(stage, threshold=supported) for stage in stages]
            stages.append(declining(self.options.decline_with))
        return tuple(stages)

    @cached_property
    def _threshold(self) -> Threshold | None:
        min_confidence, min_accuracy = self.options.min_confidence, self.options.min_accuracy
        has_evidence = self.options.passages or self.options.retriever is not None or self._panel.checks_prompt
        may_be_informed = bool(self.fitted or self.second_opinions or has_evidence)
        if min_accuracy is None or self.fitted is None or self.options.learn:
            return Threshold(min_confidence, may_be_informed=may_be_informed) if min_confidence else None
        try:
            return Threshold(self.fitted.threshold(min_accuracy), min_accuracy)
        except InvalidInputError as error:  # the fit is kept, since more rows may mend this
            warnings.warn(f"{error} Until then, every answer counts as doubtful.", stacklevel=2)
            return Threshold(math.inf, min_accuracy)

    def _check_ready(self) -> None:
        if self.options.learn:
            return
        if self.fitted is None and self.options.min_accuracy is not None:
            raise InvalidInputError("min_accuracy is tested on labelled rows. Call fit first, or use min_confidence.")
        if self.escalate_to and not self.cascade and self.options.min_confidence is self.options.min_accuracy is None:
            raise InvalidInputError(
                "escalate_to takes the questions below min_confidence or min_accuracy. Set that too, or call "
                "fit(rows, max_loss=0.01)."
            )
        if self.fitted is None and not self.models:
            raise InvalidInputError("A Pedal without a model answers from labelled rows. Call fit first.")

    def _check_min_accuracy(self) -> None:
        self._check_ready()
        if self.fitted and self.options.min_accuracy is not None and not self.options.learn:
            self.fitted.threshold(self.options.min_accuracy)
