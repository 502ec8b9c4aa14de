"""`Pedal`, the public face of voting on answers."""

import copy
import hashlib
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Literal, Self

from pydantic import Field

from ensembles.chat.messages import Prompt
from ensembles.errors import InvalidInputError
from ensembles.options import Options, refuse_unknown
from ensembles.pedal import config
from ensembles.pedal.asking import Asking, Tools
from ensembles.pedal.backends import Backend, Function, Local, ModelLike, backends_of, dispatch
from ensembles.pedal.calls import Call, Steps
from ensembles.pedal.decision import Decision
from ensembles.pedal.escalation import ask_model, unless_doubtful
from ensembles.pedal.fitting.embedding import MINILM, Embedder, EmbedderLike
from ensembles.pedal.fitting.fit import FitOptions, Rows, fit
from ensembles.pedal.fitting.fitted import Fitted
from ensembles.pedal.layouts import Text, Turns
from ensembles.pedal.method import PedalOptions, Vote
from ensembles.pedal.wording import Question
from ensembles.ptoco.ensemble import PToco
from ensembles.rows.files import Row
from ensembles.rows.journal import Progress
from ensembles.scoring.scorers import ScorerLike

_AFTER_FIT = {"min_confidence", "escalate_to", "judge", "max_attempts", "max_tokens"}
_LIVE = {"models", "embedder", "extract_answer"}  # a file may be unable to hold them


class _Settings(Options):
    system: str | None
    json_schema: dict[str, Any] | None
    min_confidence: float | None = Field(ge=0, le=1)
    tools: list[dict[str, Any]] | None
    tool_choice: str | None
    parallel_tool_calls: bool | None
    max_tokens: int | None = Field(ge=1)
    layout: Literal["turns", "text"]


class Pedal(Asking):
    """Several models and exemplar sets that vote on the answer.

        pedal = Pedal(["HuggingFaceTB/SmolLM2-360M-Instruct", "ibm-granite/granite-4.0-350m"])
        decision = pedal.fit("tickets.csv").ask("My card has not come.")
        print(decision.text, decision.confidence)

    docs/pedal.md describes the options, and docs/fitting.md what `fit` does.
    """

    def __init__(
        self,
        models: ModelLike | Sequence[ModelLike],
        examples: Any = None,
        system: str | None = None,
        prompt: str | None = None,
        json_schema: Mapping[str, Any] | None = None,
        min_confidence: float | None = None,
        escalate_to: "ModelLike | Pedal | None" = None,
        *,
        judge: ModelLike | None = None,
        tools: Tools | None = None,
        tool_choice: str | None = None,
        parallel_tool_calls: bool | None = None,
        max_tokens: int | None = None,
        layout: Literal["turns", "text"] = "turns",
        **options: Any,
    ) -> None:
        refuse_unknown(options, {*PedalOptions.model_fields, *_Settings.model_fields, "escalate_to", "judge"})
        asks: dict[str, Any] = {"json_schema": json_schema, "tools": tools, "tool_choice": tool_choice}
        asks |= {"max_tokens": max_tokens, "parallel_tool_calls": parallel_tool_calls}
        self.settings = _Settings.of({"system": system, "min_confidence": min_confidence, "layout": layout, **asks})
        self.options = PedalOptions.of({"prompt": prompt, **options})
        if escalate_to is not None and min_confidence is None:
            raise InvalidInputError("escalate_to takes the questions below min_confidence. Set that too.")
        listed: list[Any] = list(models) if isinstance(models, list | tuple) else [models]
        if not listed:
            raise InvalidInputError("A Pedal needs at least one model: pass models=[...].")
        stronger = listed[0] if escalate_to is None or isinstance(escalate_to, Pedal) else escalate_to
        *self.models, own_judge, own_stronger = backends_of([*listed, judge or listed[0], stronger])
        self.judge = own_judge if judge else None
        self.escalate_to = escalate_to if escalate_to is None or isinstance(escalate_to, Pedal) else own_stronger
        self.fitted: Fitted | None = None
        self.dispatch = dispatch
        self._layout = (Text if layout == "text" else Turns)(self.options, system, _set(asks), examples)
        self.examples, self.sets, self.prompts = self._layout.examples, self._layout.sets, self._layout.method.prompts

    def fit(
        self,
        rows: Rows,
        scorer: ScorerLike = None,
        *,
        holdout: float | Rows = 0.3,
        embedder: EmbedderLike | None = MINILM,
        nearest: bool = True,
        max_tried: int = 200,
        journal: str | os.PathLike[str] | None = None,
        progress: Progress | None = None,
    ) -> Self:
        """A new Pedal, with the voters and weights that suit labelled `rows`, and a `report` on some set aside."""
        if self.settings.layout != "turns":
            raise InvalidInputError('fit shows exemplars as turns, so it does not take layout="text".')
        how: dict[str, Any] = {"holdout": holdout, "nearest": nearest, "max_tried": max_tried, "journal": journal}
        how |= {"embedder": None if embedder is None else Embedder(embedder), "progress": progress or (lambda *_: None)}
        fitted, wording = copy.copy(self), self._layout.wording
        fitted.fitted = fit(self.models, wording, self.options, self.examples, rows, scorer, FitOptions.of(how))
        return fitted

    @property
    def report(self) -> dict[str, Any] | None:
        """How `fit` chose, and how the choice did on rows that it never saw."""
        return self.fitted.report if self.fitted else None

    @property
    def labelled(self) -> list[Row]:
        """The rows that it was fitted on, which a saved file holds."""
        return self.fitted.panel.labelled.rows if self.fitted else []

    def steps(
        self,
        question: Prompt | None,
        variables: Mapping[str, Any] | None = None,
        options: Mapping[str, Any] | None = None,
    ) -> Steps[Decision]:
        """One question as a generator of calls, for `run` or `arun`. `options` go to the models."""
        asked, stronger = self.question(question, variables or {}, _set(options or {})), self.escalate_to

        def escalate(doubtful: Decision) -> Steps[Decision]:
            if isinstance(stronger, Pedal):
                return stronger.steps(question, variables, asked.options)
            prompt = self._layout.prompt(asked, self.fitted.exemplars if self.fitted else self.sets[0])
            return ask_model(Call(prompt, self.prompts.stop, options=asked.options, to=stronger), doubtful)

        needed = self.settings.min_confidence or 0
        return (yield from unless_doubtful(self._decide(asked, needed), needed, escalate if stronger else None))

    def _decide(self, question: Question, needed: float) -> Steps[Decision]:
        if self.fitted and self.fitted.covers(question):
            return self.fitted.decide(question)
        judge, turns = self.judge or self.models[0], self.settings.layout == "turns"
        variables = {**question.variables, "question": question.text}
        vote = Vote(self._layout.method, variables, judge, count_texts=turns, min_confidence=needed)
        return vote.decide(self.calls_for(question))

    def question(self, question: Prompt | None, variables: Mapping[str, Any], options: Mapping[str, Any]) -> Question:
        return self._layout.question(question, variables, options)

    def calls_for(self, question: Question) -> list[Call]:
        """What is asked before any fit: every model under every exemplar set."""
        made = self._layout.method.calls([self._layout.prompt(question, one_set) for one_set in self.sets])
        return [replace(call.with_options(question.options), to=to) for call in made for to in self.models]

    @property
    def name(self) -> str:
        return ", ".join(model.name for model in self.models)

    @property
    def window(self) -> int | None:
        """The smallest that any of the models states."""
        return min(filter(None, (model.window for model in self.models)), default=None)

    @property
    def fingerprint(self) -> str:
        """Equal only for Pedals that decide alike, so it can key a cache."""
        models = [_identity(model) for model in (*self.models, self.judge, self.escalate_to) if model]
        shown = config.entries({"sets": self.sets})
        described = repr([models, self.settings, self.options, shown, self.fitted and self.fitted.digest])
        return hashlib.sha256(described.encode()).hexdigest()

    def replace(self, **arguments: Any) -> Self:
        """The same models, already loaded, with other arguments."""
        replaced = type(self)(**{**self._arguments(), **arguments})
        if self.fitted:
            _refuse_changes(arguments)
            replaced.fitted = self.fitted
        return replaced

    def _arguments(self) -> dict[str, Any]:
        own = {"models": self.models, "examples": self.examples, "judge": self.judge, "escalate_to": self.escalate_to}
        options = {name: getattr(self.options, name) for name in sorted(self.options.model_fields_set)}
        return _set({**own, **dict(self.settings), **options})

    def save_config(self, path: str | os.PathLike[str]) -> None:
        """The file holds the examples, and after `fit` the labelled rows."""
        content = config.entries(self._arguments())
        if self.fitted:
            embedder = self.fitted.panel.labelled.embedder
            content |= config.entries({"embedder": embedder and embedder.source, "fit": self.fitted.entry()})
        config.write(path, content)

    @classmethod
    def from_config(cls, path: str | os.PathLike[str], *, trust_remote_code: bool = False, **overrides: Any) -> Self:
        """Read a file written by `save_config` or `ensembles fit`. `overrides` replace its arguments."""
        arguments = config.arguments(path, config.read(path), overrides, trust_remote_code)
        if (entry := arguments.pop("fit", None)) is None:
            return cls(**arguments)
        _refuse_changes(name for name, value in overrides.items() if value is not None and name not in _LIVE)
        embedder = Embedder(source) if (source := arguments.pop("embedder", None)) else None
        pedal = cls(**arguments)
        with config.damaged(path):
            pedal.fitted = Fitted.of(entry, pedal.models, pedal._layout.wording, pedal.options, embedder)
        return pedal

    @property
    def ensembles(self) -> list[PToco]:
        """Its models, judge and `escalate_to`, less functions and frameworks' models."""
        own = [model.ensemble for model in (*self.models, self.judge, self.escalate_to) if isinstance(model, Local)]
        return own + (self.escalate_to.ensembles if isinstance(self.escalate_to, Pedal) else [])

    def load(self, progress: Progress | None = None) -> Self:
        """Load the models and embed the labelled rows now, rather than on the first question."""
        for ensemble in self.ensembles:
            ensemble.load(progress)
        if self.fitted and self.fitted.panel.labelled.embedder:
            report = partial(progress or (lambda *_: None), "Embedding the labelled rows")
            report(0, 1)
            self.run(self.fitted.panel.labelled.embed())
            report(1, 1)
        if isinstance(self.escalate_to, Pedal):
            self.escalate_to.load()
        return self

    def close(self) -> None:
        """Free the models' threads, sockets and weights. A later question loads them again."""
        for model in filter(None, [*self.models, self.judge, self.escalate_to]):
            model.close()
        if self.fitted:
            self.fitted.panel.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"Pedal({self.name!r})"


def _identity(model: Backend | Pedal) -> str:
    """Two functions of one name may well differ."""
    if isinstance(model, Pedal):
        return model.fingerprint
    return f"{model.name} {id(model.function)}" if isinstance(model, Function) else model.identity


def _refuse_changes(names: Iterable[str]) -> None:
    if changed := sorted(set(names) - _AFTER_FIT):
        raise InvalidInputError(f"The fit would not hold with another {changed[0]}. Set that first, and fit again.")


def _set(values: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}
