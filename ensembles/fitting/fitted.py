"""The result of a fit: which questions it answers, for which its confidence holds, and its thresholds."""

import json
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

from ensembles.backends.calls import Completion, Steps, is_lasting
from ensembles.chat.tools import functions_of
from ensembles.deciding import answers, forms
from ensembles.deciding.decision import Decision
from ensembles.deciding.panel import Panel
from ensembles.deciding.plan import Stage
from ensembles.deciding.poll import Poll, Vote
from ensembles.deciding.question import Question
from ensembles.deciding.voters.base import Voter
from ensembles.errors import InvalidInputError
from ensembles.fitting.labels import listable
from ensembles.fitting.split import Split
from ensembles.fitting.thresholds import rows_needed, threshold_for
from ensembles.rows.files import Row
from ensembles.scoring.labels import enum_of, set_enum_of
from ensembles.scoring.scorers import ScorerLike
from ensembles.scoring.values import as_text

MOST_SCHEMAS = 64  # that are remembered


@dataclass(frozen=True)
class Record:
    """What `min_accuracy` and `update` need to know of how the fit went."""

    held_out: int = 0
    """How many of the rows, counted from the last."""
    tested: Sequence[tuple[float, bool]] | None = None
    """The confidence of the answer to each held-out row, and whether it was right. Version 1 files have none."""
    votes: Mapping[str, Mapping[str, Vote]] = field(default_factory=dict)
    """What the models said, by the row's key and the voter's."""
    seconds: Mapping[str, float] = field(default_factory=dict)
    unused: Sequence[Row] = ()
    """The held-out rows of a version 1 file, which are no neighbours until it is updated."""


@dataclass(frozen=True)
class Fitted:
    panel: Panel
    stage: Stage
    baseline: Voter | None
    record: Record
    report: dict[str, Any]
    signatures: Sequence[str] | None
    """Of the models and the embedder that were fitted, where they are known."""
    any_tools: bool
    """Whether the rows mostly brought tools of their own, so that the fit is for no toolbox in particular."""
    own_scorer: ScorerLike | bool = None
    """The user's function, or True once a file has had to leave it out."""
    _allowed: dict[str, Mapping[Hashable, Completion]] = field(default_factory=dict, init=False)

    @classmethod
    def of(cls, panel: Panel, stage: Stage, baseline: Voter | None, record: Record, report: dict[str, Any]) -> Self:
        questions = panel.labelled.questions
        any_tools = len(set(map(_toolbox, questions))) > len(questions) / 2
        return cls(panel, stage, baseline, record, report, signatures_of(panel), any_tools)

    @property
    def split(self) -> Split:
        rows = self.panel.labelled.rows
        count = len(rows) - self.record.held_out
        return Split(rows[:count], [*rows[count:], *self.record.unused])

    @property
    def model_voters(self) -> list[Voter]:
        return [voter for voter in dict.fromkeys([self.baseline, *self.stage.voters]) if voter and voter.models]

    def scorer_for_update(self, given: ScorerLike) -> ScorerLike:
        if given is None and self.own_scorer is True:
            raise InvalidInputError("This fit was scored by a function, which a file cannot hold. Pass scorer= again.")
        if given is None and callable(self.own_scorer):
            return self.own_scorer
        return given or self.panel.scorer

    def threshold(self, min_accuracy: float) -> float:
        """The confidence at which the accuracy can be promised. Raises, with the reason, if there is none."""
        if self.record.tested is None:
            raise InvalidInputError("This file is too old to support min_accuracy. Fit again, or update it with rows.")
        confidences, right = [one for one, _ in self.record.tested], [hit for _, hit in self.record.tested]
        threshold = threshold_for(confidences, right, min_accuracy)
        if threshold is not None:
            return threshold
        start = f"min_accuracy={min_accuracy} cannot be promised from {len(right)} different held-out rows"
        needed = rows_needed(confidences, right, min_accuracy) if right else None
        if needed is None:
            raise InvalidInputError(f"{start}: even the surest answers fall short. Label more rows, or ask for less.")
        total = float(f"{needed * len(self.panel.labelled.rows) / len(right):.2g}")
        raise InvalidInputError(f"{start}. About {total:.0f} labelled rows would do, of which {needed} held out.")

    def covers(self, question: Question) -> bool:
        """Whether it asks for the kind of answer that was fitted."""
        if question.passages is None and self.panel.labelled.rows[0].has_passages:
            return False
        if question.given.has_attachments or (question.after and not self._has_later_steps):
            return False
        if self._wants_labels_reworded(question):
            return True
        if question.options.get("tools") and not (self.any_tools or self._toolboxes - {_toolbox(None)}):
            return False
        if self.panel.labelled.labels:
            return question.schema == self.panel.options.json_schema
        return forms.fields_of(question.schema) == forms.fields_of(self.panel.options.json_schema)

    def stage_for(self, question: Question, unfitted: Stage | None = None) -> Stage | None:
        """None if the fit is for another kind of question.

        It knows nothing of tools that it was not given, but if `unfitted` calls none it still knows the answer.
        """
        if self.covers(question):
            return self.stage_on(question)
        plain = forms.without_tools(question)
        if not self.covers(plain) or forms.requires_call(question):
            return None
        return replace(self.stage_on(plain), is_calibrated=False, calling=unfitted)

    def stage_on(self, question: Question) -> "_FittedStage":
        return _FittedStage(self.stage.voters, self.stage.combiner, fitted=self, question=question)

    def labels_for(self, question: Question) -> list[str]:
        """Those that a stronger model must be told of, since the question's own schema does not list them."""
        schema = forms.asked_schema(question)
        is_untold = self.covers(question) and not (enum_of(schema) or set_enum_of(schema))
        return list(map(answers.label_name, self.listed_labels)) if is_untold else []

    def decide(self, question: Question, poll: Poll) -> Steps[Decision]:
        """Labels that are wanted in another form are voted on as they were fitted, and only then put in that form."""
        asked, allowed, is_reworded = question, None, self._wants_labels_reworded(question)
        if is_reworded:
            allowed = self._labels_under(forms.asked_schema(asked)) or None
            question = forms.in_plain_form(asked, self.panel.options.json_schema)
        near = yield from self.panel.labelled.around(question)
        decision = yield from self.stage.decide(poll.about(question, self.panel, near, allowed))
        calibrated = self._is_as_fitted(question) and all(map(is_lasting, poll.errors))
        calibrated = calibrated and not decision.finding.is_veto
        if not is_reworded:
            return replace(decision, calibrated=calibrated)
        answer = replace(forms.in_asked_form(_bare(decision.answer), asked), usage=decision.answer.usage)
        poll.candidates[decision.selected] = answer
        candidates = list(map(answers.spell, poll.candidates))
        calibrated = calibrated and self._has_the_same_labels(forms.asked_schema(asked))
        return replace(decision, answer=answer, candidates=candidates, calibrated=calibrated)

    def _is_as_fitted(self, question: Question) -> bool:
        own = self.panel.options.json_schema
        same_schema = question.schema == own or forms.essence(question.schema) == forms.essence(own)
        same_tools = self.any_tools or _toolbox(question) in self._toolboxes
        same_system = self.panel.layout.wording.system_text(question) in self._systems
        return self._has_own_models and same_schema and same_tools and same_system

    def _wants_labels_reworded(self, question: Question) -> bool:
        """Whether its schema, or the one tool that it forces, is another way to write the fitted labels."""
        schema, own, labels = forms.asked_schema(question), self.panel.options.json_schema, self.panel.labelled.labels
        is_forced = forms.forced_tool(question) is not None
        if not labels or schema is None or (not is_forced and (schema == own or question.options.get("tools"))):
            return False
        if self.panel.scorer == "set":
            return set(labels) <= set(map(as_text, set_enum_of(schema) or ()))
        holds_labels = enum_of(schema) or forms.fields_of(schema) == forms.fields_of(own)
        return bool(holds_labels and self._labels_under(schema))

    def _labels_under(self, schema: answers.Schema) -> Mapping[Hashable, Completion]:
        """The fitted labels that the schema can hold."""
        known = json.dumps(schema, sort_keys=True, default=str)
        if (allowed := self._allowed.get(known)) is None:
            values = {key: answers.written(_bare(label), schema).value for key, label in self.panel.labels.items()}
            allowed = {key: self.panel.labels[key] for key in values if not answers.violation(schema, values[key])}
            if len(self._allowed) < MOST_SCHEMAS:
                self._allowed[known] = allowed
        return allowed

    def _has_the_same_labels(self, schema: answers.Schema) -> bool:
        if self.panel.scorer == "set":
            return len(set_enum_of(schema) or ()) == len(self.panel.labelled.labels)
        offered = [label for label in enum_of(schema) or self.panel.labels if label is not None]
        return len(offered) <= len(self._labels_under(schema)) == len(self.panel.labels)

    @cached_property
    def listed_labels(self) -> list[Any]:
        """Without a model every answer of the rows is a label, even one that is about a single customer."""
        labelled = self.panel.labelled
        return listable(labelled.labels, labelled.rows) if labelled.labels else []

    @cached_property
    def _has_own_models(self) -> bool:
        return self.signatures is None or list(self.signatures) == signatures_of(self.panel)

    @cached_property
    def _has_later_steps(self) -> bool:
        return any(question.after for question in self.panel.labelled.questions)

    @cached_property
    def _toolboxes(self) -> set[str]:
        distinct = {id(question.options.get("tools")): question for question in self.panel.labelled.questions}
        return set(map(_toolbox, distinct.values()))

    @cached_property
    def _systems(self) -> set[str]:
        return set(map(self.panel.layout.wording.system_text, self.panel.labelled.questions))


@dataclass(frozen=True, kw_only=True)
class _FittedStage(Stage):
    fitted: Fitted
    question: Question
    is_calibrated: bool = True
    calling: Stage | None = None
    """It is asked first, and its answer stands if that is a call."""

    def decide(self, poll: Poll) -> Steps[Decision]:
        if self.calling:
            if (decision := (yield from self.calling.decide(poll))).tool_calls:
                return decision
            poll.candidates.clear()
        decision = yield from self.fitted.decide(self.question, poll)
        return replace(decision, calibrated=decision.calibrated and self.is_calibrated)


def signatures_of(panel: Panel) -> list[str]:
    return [backend.signature for backend in (*panel.models, panel.labelled.embedder) if backend]


def _toolbox(question: Question | None) -> str:
    """Equal for questions that offer the same tools in the same way, however a framework has spelt them."""
    options = question.options if question else {}
    tools = functions_of(options.get("tools"))
    described = {name: [tool["description"], forms.essence(tool["parameters"])] for name, tool in tools.items()}
    choice = options.get("tool_choice", "auto").replace("required", "any") if tools else None
    return json.dumps([described, choice], sort_keys=True, default=str)


def _bare(answer: Completion) -> Any:
    """A label, or a set of them, without any object around it."""
    return answers.only_field(answer.text if answer.value is None else answer.value)
