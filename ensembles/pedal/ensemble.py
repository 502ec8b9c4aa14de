"""`Pedal`, the public face of voting on answers."""

import hashlib
import json
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Self

from ensembles.backends.calls import Backend, Steps
from ensembles.backends.dispatch import dispatch
from ensembles.backends.kinds import ModelLike, backends_of
from ensembles.backends.prices import ModelCall, Prices, metered, prices_for
from ensembles.backends.retriever import Retriever
from ensembles.chat.messages import Prompt
from ensembles.deciding import forms
from ensembles.deciding.cascade import Cascade, Escalations
from ensembles.deciding.decision import Decision
from ensembles.deciding.layouts import Layout, Text, Turns
from ensembles.deciding.options import PedalOptions
from ensembles.deciding.panel import Panel
from ensembles.deciding.plan import Plan
from ensembles.deciding.poll import Poll
from ensembles.deciding.question import Purpose, Question
from ensembles.errors import InvalidInputError, LowConfidenceError
from ensembles.fitting import stored
from ensembles.fitting.fitted import Fitted, signatures_of
from ensembles.learning.options import Learning, as_option
from ensembles.options import refuse_unknown
from ensembles.pedal import config
from ensembles.pedal.asking import Asking, Tools
from ensembles.pedal.fittable import Fittable
from ensembles.pedal.nested import as_model
from ensembles.pedal.planning import Planning
from ensembles.ptoco.ensemble import PToco
from ensembles.rows.journal import Progress

if TYPE_CHECKING:
    from ensembles.learning.learner import Learner

_DOUBT = ("min_confidence", "min_accuracy", "decline_with", "escalate_to", "learn")
_AFTER_FIT = {*_DOUBT, "judge", "max_attempts", "max_tokens", "retriever", "timeout", "prices"}
_LIVE = {"models", "embedder", "tool_embedder", "extract_answer", "reranker", "checker"}  # not in a file


class Pedal(Asking, Fittable, Planning):
    """Voters that each answer a question, and a choice among their answers that comes with a confidence.

        pedal = Pedal(["HuggingFaceTB/SmolLM2-360M-Instruct", "ibm-granite/granite-4.0-350m"])
        decision = pedal.fit("tickets.csv").ask("My card has not come.")
        print(decision.text, decision.confidence)

    Args:
        models: One or a list of: a hub id, a folder, a member, a `PToco`, or a function from messages to text or a
            JSON value. None is for a classifier that `fit` makes from labelled rows alone.
        examples: Dicts with `question` and `answer`, or a file of them. Each model answers under several sets of them.
        system: The system prompt.
        prompt: A template of the user's turn, such as "{context}\\n\\n{question}".
        json_schema: The schema that every answer must fit.
        min_confidence: A less confident answer is doubtful: it is escalated, declined or raised.
        escalate_to: A stronger model, a function or another Pedal, which answers the doubtful questions.
        min_accuracy: After `fit`, the share of the answers given that must be right. It replaces `min_confidence`.
        decline_with: What to answer to a doubtful question, instead of raising `LowConfidenceError`.
        learn: A folder, or a `Learning`. The answers of `escalate_to` are kept there, and questions are answered
            locally once `min_accuracy` can be promised for them.
        judge: The model that picks among candidates that have no majority. By default it is the first.
        second_opinions: Models that are asked at the same time, and only weigh on the answer's confidence.
        **options: `passages`, `retriever`, `reranker` and `checker`, which docs/rag.md describes; `tools`,
            `max_tokens`, `n_prompts`, `n_shots`, `seed`, `extract_answer`, `prices`, `method` and the rest of the docs.
    """

    def __init__(
        self,
        models: "ModelLike | Pedal | Sequence[ModelLike | Pedal] | None",
        examples: Any = None,
        system: str | None = None,
        prompt: str | None = None,
        json_schema: Mapping[str, Any] | None = None,
        min_confidence: float | None = None,
        escalate_to: "ModelLike | Pedal | None" = None,
        *,
        min_accuracy: float | None = None,
        decline_with: Any = None,
        learn: str | os.PathLike[str] | Learning | None = None,
        judge: ModelLike | None = None,
        second_opinions: "ModelLike | Pedal | Sequence[ModelLike | Pedal] | None" = None,
        **options: Any,
    ) -> None:
        refuse_unknown(options, {*PedalOptions.model_fields, "escalate_to", "judge", "second_opinions"})
        if options.get("reranker", False) is None:  # as embedder=None does without an embedder
            options["reranker"] = False
        options |= {"system": system, "prompt": prompt, "json_schema": json_schema, "decline_with": decline_with}
        self.options = PedalOptions.of(
            _set({**options, "min_confidence": min_confidence, "min_accuracy": min_accuracy, "learn": as_option(learn)})
        )
        self.options.check(escalates=escalate_to is not None)
        listed, opinions = _listed(models), _listed(second_opinions)
        if opinions and (models is None or learn):
            raise InvalidInputError("second_opinions weigh on a model's answer, so they need models, and no learn.")
        if models is not None and (not listed or None in listed):
            raise InvalidInputError("A Pedal needs at least one model: pass models=[...], or None to fit without one.")
        if models is None and (examples or judge):
            raise InvalidInputError("examples and judge are for a model, and this Pedal has none. Fit on the rows.")
        *own, self.judge, self.escalate_to = backends_of(list(map(as_model, [*listed, *opinions, judge, escalate_to])))
        self.models: list[Backend] = [model for model in own[: len(listed)] if model]
        self.second_opinions: list[Backend] = [model for model in own[len(listed) :] if model]
        self.layout: Layout = (Text if self.options.layout == "text" else Turns)(self.options, examples)
        self.examples = self.layout.examples
        self.retriever = None if self.options.retriever is None else Retriever(self.options.retriever)
        self.fitted: Fitted | None = None
        self.cascade: Cascade | None = None
        self._escalations = Escalations()
        self.dispatch = dispatch
        self._panel = Panel(self.models, self.layout, self.options)
        if self.options.checker:
            _ = self._panel.checker  # a bad one is refused now
            # With several voters, a named checker may be there only to compare their replies.
            self._panel.checks_prompt |= len(self.models) + len(self.second_opinions) == len(self.layout.sets) == 1
        if decline_with is not None:
            forms.in_asked_form(self.options.decline_with, Question({}, "", self.options.for_models))

    # Deciding.

    def steps(
        self,
        question: Prompt | None,
        variables: Mapping[str, Any] | None = None,
        options: Mapping[str, Any] | None = None,
        purpose: Purpose | None = None,
    ) -> Steps[Decision]:
        """One question as a generator of calls, for `run` or `arun`. `options` go to the models."""
        bill: list[ModelCall] = []
        try:
            decision = yield from metered(self._decide(question, variables, options, purpose), self.prices, bill)
        except LowConfidenceError as error:
            error.decision = replace(error.decision, calls=bill)
            raise
        if self.escalate_to and not (self.options.learn or (self.cascade and not self.cascade.tiers)):
            self._escalations.count(decision)
        return replace(decision, calls=bill)

    def _decide(
        self,
        question: Prompt | None,
        variables: Mapping[str, Any] | None,
        options: Mapping[str, Any] | None,
        purpose: Purpose | None,
    ) -> Steps[Decision]:
        self._check_ready()
        if variables and question == []:  # a template need not have a {question}
            question = None
        variables = yield from self._with_retrieved(question, variables or {})
        asked = self.layout.question(question, variables, _set(options or {}))
        asked = replace(asked, purpose=purpose) if purpose else asked
        poll = Poll(asked, self._panel, given=(question, variables))
        if self.learner:
            return (yield from self.learner.steps(poll, Plan(self._last_stages(asked))))
        plan = self._plan(asked)
        poll.is_lone = plan.is_lone
        return (yield from plan.decide(poll))

    def _with_retrieved(self, question: Prompt | None, variables: Mapping[str, Any]) -> Steps[Mapping[str, Any]]:
        name = self.options.retrieves_into
        if self.retriever is None or variables.get(name) is not None:
            return variables
        asked = self.layout.question(question, {**variables, name: []}, {})
        return {**variables, name: (yield from self.retriever.passages(asked.sought, asked.before))}

    # Learning in use.

    @cached_property
    def learner(self) -> "Learner | None":
        """With `learn`, what keeps the rows and renews the fit."""
        if self.options.learn is None:
            return None
        from ensembles.learning.learner import Learner

        assert self.escalate_to
        return Learner(self._panel, self.fitted, self.escalate_to.name, self.escalate_to.signature)

    def correct(
        self,
        question: Prompt | None,
        answer: Any,
        *,
        tools: Tools | None = None,
        json_schema: Mapping[str, Any] | None = None,
        tool_choice: str | None = None,
        **variables: Any,
    ) -> None:
        """Keep a person's answer, which outranks the teacher's. The same question gets it from now on.

        Args:
            question, tools, json_schema, tool_choice, **variables: As they were passed to `ask`.
            answer: Text, an object, or a call as `{"name", "arguments"}`.
        """
        if self.learner is None:
            raise InvalidInputError("correct needs learn, a folder to keep it in. To correct a fit, use update.")
        options = _set({"tools": tools, "json_schema": json_schema, "tool_choice": tool_choice})
        filled = self.run(self._with_retrieved(question, variables))
        self.learner.correct(self.layout.question(question, filled, options), answer)

    # Copies and files.

    def _with(self, fit: Fitted | Cascade | None, **arguments: Any) -> Self:
        unset = {"system_part": None} if "prompt" in arguments else {}
        pedal = type(self)(**{**self._arguments(), **unset, **arguments})
        pedal.fitted, pedal.dispatch = fit if isinstance(fit, Fitted) else None, self.dispatch
        if fit is self.fitted is not None and "_fit_digest" in vars(self):
            pedal._fit_digest = self._fit_digest
        if isinstance(fit, Cascade):
            pedal.cascade = fit.checked(pedal.models, pedal.escalate_to, pedal.options)
        if arguments.get("min_accuracy") is not None:
            pedal._check_min_accuracy()
        _ = pedal._threshold  # any warning comes now
        return pedal

    def replace(self, **arguments: Any) -> Self:
        """The same models, already loaded, with other arguments of the constructor.

        After a fit, those can be only `min_confidence`, `min_accuracy`, `decline_with`, `escalate_to`, `learn`,
        `judge`, `retriever`, `max_attempts`, `max_tokens`, `timeout` and `prices`. None unsets one.
        """
        if self._fit:
            _refuse_changes(arguments)
        return self._with(self._fit, **arguments)

    def save_config(self, path: str | os.PathLike[str]) -> None:
        """Write one JSON file to `path`. It holds the examples and any labelled rows, so only its owner can read it."""
        config.write(path, config.entries(self._configuration()), private=bool(self.examples or self.fitted))

    @classmethod
    def from_config(cls, path: str | os.PathLike[str], *, trust_remote_code: bool = False, **overrides: Any) -> Self:
        """Read a file written by `save_config` or `ensembles fit`.

        Args:
            path: The file.
            trust_remote_code: Whether its models may run code of their own, if the file asks for that.
            **overrides: Replace its arguments. Functions and a framework's models must be passed again.
        """
        arguments = config.arguments(path, config.read(path), overrides, trust_remote_code)
        if arguments.keys() & {"fit", "cascade"}:
            _refuse_changes(name for name, value in overrides.items() if value is not None and name not in _LIVE)
        pedal = cls._of(arguments, path)
        if overrides.get("min_accuracy") is not None:
            pedal._check_min_accuracy()
        return pedal

    @classmethod
    def _of(cls, configuration: dict[str, Any], source: str | os.PathLike[str] = "The pickle") -> Self:
        if "cascade" in configuration:
            with config.damaged(source):
                cascade = Cascade.of(configuration.pop("cascade"))
            return cls(**configuration)._with(cascade)
        if "fit" not in configuration:
            return cls(**configuration)
        entry, embedder = configuration.pop("fit"), configuration.pop("embedder", None)
        pedal = cls(**configuration)
        with config.damaged(source):
            pedal.fitted = stored.fitted_of(entry, pedal._panel, embedder)
        if "threads" not in entry:  # the answers that were saved for an older file are keyed by it as it was written
            pedal._fit_digest = _digest(entry, pedal.fitted)
        return pedal

    def _arguments(self) -> dict[str, Any]:
        own = {"examples": self.examples, "judge": self.judge, "escalate_to": self.escalate_to}
        own["second_opinions"] = self.second_opinions or None
        options = {name: getattr(self.options, name) for name in sorted(self.options.model_fields_set)}
        return {"models": self.models or None, **_set(own), **options}

    def _configuration(self) -> dict[str, Any]:
        if self.fitted is None:
            return self._arguments() | _set({"cascade": self.cascade and self.cascade.entry()})
        embedder = self.fitted.panel.labelled.embedder
        return {**self._arguments(), "embedder": embedder and embedder.source, "fit": stored.with_vectors(self.fitted)}

    def __reduce__(self) -> tuple[Any, ...]:
        return self._of, (self._configuration(),)

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self._with(self._fit)

    def __copy__(self) -> Self:
        return self._with(self._fit)

    # The models.

    @property
    def _backends(self) -> list[Backend]:
        return [model for model in (*self.models, *self.second_opinions, self.judge, self.escalate_to) if model]

    @cached_property
    def prices(self) -> Prices:
        return prices_for(self._backends, self.options.prices)

    @property
    def name(self) -> str:
        return ", ".join(model.name for model in self.models) or "labelled rows"

    @property
    def window(self) -> int | None:
        """The smallest that any of the models states."""
        return min(filter(None, (model.window for model in self.models)), default=None)

    @property
    def fingerprint(self) -> str:
        """Equal only for Pedals that decide alike, so it can key a cache."""
        models = [model.fingerprint for model in self._backends]
        described = repr([models, self.options, config.entries({"sets": self.layout.sets}), self._fit_digest])
        return hashlib.sha256(described.encode()).hexdigest()

    @property
    def signature(self) -> str:
        """Like `fingerprint`, for what is stored: the same in another process."""
        models = [model.signature for model in (*self.models, self.escalate_to) if model]
        described = repr([models, self.options.system, self.options.prompt, self._fit_digest])
        return hashlib.sha256(described.encode()).hexdigest()

    @cached_property
    def _fit_digest(self) -> str | None:
        if self.fitted is None:
            return repr(self.cascade.tiers) if self.cascade else None
        return _digest(stored.entry_of(self.fitted), self.fitted)

    @property
    def ensembles(self) -> list[PToco]:
        """Its models, judge and `escalate_to`, less functions and frameworks' models."""
        return [ensemble for model in self._backends for ensemble in model.ensembles]

    def load(self, progress: Progress | None = None) -> Self:
        """Load the models and embed the labelled rows now, rather than on the first question.

        Args:
            progress: Called with a stage, how much of it is done, and how much there is.
        """
        self._check_ready()
        for model in self._backends:
            model.load(progress)
        if self.learner:
            self.learner.load()
        elif self.fitted and self.fitted.panel.labelled.embedder:
            report = partial(progress or (lambda *_: None), "Embedding the labelled rows")
            report(0, 1)
            self.run(self.fitted.panel.labelled.embed())
            report(1, 1)
        return self

    def close(self) -> None:
        """Free the models' threads, sockets and weights. A later question loads them again."""
        if self.learner:
            self.learner.close()
        for model in self._backends:
            model.close()
        self._panel.close()
        if self.fitted:
            self.fitted.panel.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"Pedal({self.name!r})"


def _digest(entry: Mapping[str, Any], fitted: Fitted) -> str:
    return hashlib.sha256(json.dumps([entry, signatures_of(fitted.panel)]).encode()).hexdigest()


def _refuse_changes(names: Iterable[str]) -> None:
    if changed := sorted(set(names) - _AFTER_FIT):
        refuse_unknown(changed, {*PedalOptions.model_fields, "models", "examples", "second_opinions"})
        raise InvalidInputError(f"The fit would not hold with another {changed[0]}. Set that first, and fit again.")


def _listed(models: Any) -> list[Any]:
    return [] if models is None else list(models) if isinstance(models, list | tuple) else [models]


def _set(values: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}
