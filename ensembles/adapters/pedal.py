"""The fields that every framework's Pedal adapter has, and how they become a `Pedal` and its questions."""

import contextlib
import difflib
import json
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar

from pydantic import Field

from ensembles.adapters.fields import AdapterFields, shown
from ensembles.adapters.keywords import call_keywords
from ensembles.backends.given import with_built_in_apart
from ensembles.backends.hosted.backend import FrameworkBackend
from ensembles.backends.hosted.replies import without_thinking
from ensembles.backends.hosted.schemas import ANSWER_TOOL
from ensembles.chat.conversation import check_call
from ensembles.deciding.decision import Decision
from ensembles.deciding.options import PedalOptions
from ensembles.errors import InvalidInputError
from ensembles.options import CallKeywords, CallOptions, ReplyOptions, refuse_unknown
from ensembles.pedal.ensemble import Pedal
from ensembles.rows.files import Row, fields_of

Adapt = Callable[[Any], Any]
"""Makes a backend of a framework's model, and leaves any other model as it is."""
File = str | os.PathLike[str]

_MODELS = ("models", "judge", "escalate_to", "checker", "second_opinions")
_BOUND = ("tools", "tool_choice", "parallel_tool_calls")  # each framework has its own way to give these
ARGUMENTS = (*_MODELS, "examples", *(name for name in PedalOptions.model_fields if name not in _BOUND))
_FOR_A_FILE = ("embedder", "trust_remote_code")
_CALL_OPTIONS = tuple(name for name in ReplyOptions.model_fields if name not in ARGUMENTS)


def pedal_of(adapt: Adapt, pedal: Pedal | None, config_file: File | None, arguments: Mapping[str, Any]) -> Pedal:
    """A new `Pedal`, or the given or saved one with `arguments` in place of its own."""
    arguments = dict(arguments)
    for name in _MODELS:
        if (given := arguments.get(name)) is not None:
            arguments[name] = list(map(adapt, given)) if isinstance(given, list | tuple) else adapt(given)
    if arguments.get("temperature") == 0 and arguments.get("method") != "usc":  # as the other methods decode anyway
        del arguments["temperature"]
    if pedal is None and config_file is not None:
        return Pedal.from_config(config_file, **arguments)
    if pedal is None and arguments.keys() & {"models", "learn"}:
        return Pedal(**{"models": None, **arguments})
    if pedal is None or config_file is not None:
        raise InvalidInputError("Pass one of models=[...], config_file=... or pedal=Pedal(...).")
    if not isinstance(pedal, Pedal):
        raise InvalidInputError(f"pedal must be a Pedal; got {type(pedal).__name__}. A model goes in models=[...].")
    return pedal.replace(**arguments) if arguments else pedal


def content(decision: Decision) -> str:
    """A value as bare JSON, which is all that an agent parses. A model may have put a fence around it."""
    if decision.value is None:
        return decision.text
    with contextlib.suppress(ValueError):
        json.loads(decision.text)
        return decision.text
    return json.dumps(decision.value, ensure_ascii=False)


def is_as_written(decision: Decision, text: str, calls: Sequence[tuple[str, Any]]) -> bool:
    """Whether the winner's own message, with this text and these calls, says just what was decided."""
    if decision.value is None:
        decided = [(call.name, call.arguments) for call in decision.tool_calls]
        said = without_thinking(text).strip()
        return list(calls) == decided and (said == decision.text or (not said and not decision.answer.is_whole))
    if calls:  # a wrapper asks for the app's own class by a tool
        return len(calls) == 1 and calls[0][0] != ANSWER_TOOL
    with contextlib.suppress(ValueError):
        return bool(json.loads(text) == decision.value)
    return False


def details(decision: Decision) -> dict[str, Any]:
    usage = {**vars(decision.usage), "total_tokens": decision.usage.total_tokens}
    return {"confidence": decision.confidence, "pedal": {**decision.metadata(), "usage": usage}}


def overheads(pedal: Pedal, variables: Mapping[str, Any] | None = None) -> list[str]:
    """What each prompt holds besides the question and the context, for a framework that packs prompts to fit."""
    if pedal.options.layout == "text":
        texts = [pedal.layout.prompts.overhead(one_set, variables) for one_set in pedal.layout.sets]
    else:
        own = [pedal.options.prompt or "", *map(str, (variables or {}).values())]
        texts = ["\n".join([*own, *map(_written, one_set)]) for one_set in _longest_sets(pedal)]
    return [(pedal.options.system or "") + text for text in texts]


def _longest_sets(pedal: Pedal) -> Sequence[Sequence[Any]]:
    if not pedal.fitted:
        return pedal.layout.sets
    labelled = pedal.fitted.panel.labelled
    longest = sorted(labelled.rows, key=lambda row: -len(_written(row)))[: labelled.shots]
    sets = {"no": [], "fixed": labelled.fixed, "nearest": longest}
    return [sets[str(voter.exemplars)] for voter in pedal.fitted.stage.voters]


def _written(row: Row) -> str:
    return f"{row.variables} {row.solution}"


class PedalFields(AdapterFields, shown([*ARGUMENTS, *_CALL_OPTIONS])):  # type: ignore[misc]
    """Takes `models`, `config_file` or `pedal`, the arguments of `Pedal`, and options for its models' calls.

    A field that is None leaves the matter to `pedal`.
    """

    _WRAPPED: ClassVar = {"pedal", *ARGUMENTS}
    _adapt: ClassVar[Adapt]

    pedal: Pedal = Field(exclude=True)

    def __init__(
        self, models: Any = None, *, pedal: Pedal | None = None, config_file: File | None = None, **options: Any
    ) -> None:
        refuse_unknown(options, {*type(self).model_fields, "config_file", *_FOR_A_FILE})
        options = {name: value for name, value in {"models": models, **options}.items() if value is not None}
        CallOptions.of({name: options[name] for name in _CALL_OPTIONS if name in options})
        arguments = {name: options[name] for name in ARGUMENTS if name in options}
        arguments |= {name: options.pop(name) for name in _FOR_A_FILE if name in options}
        pedal = pedal_of(type(self)._adapt, pedal, config_file, arguments)
        # LangChain configures by passing every field anew, and a fitted Pedal would refuse these two.
        super().__init__(**options | {"pedal": pedal, "models": None, "extract_answer": None})

    def _checked(self, name: str, value: Any) -> Any:
        if name in _CALL_OPTIONS and value is not None:
            return getattr(CallOptions.of({name: value}), name)
        return super()._checked(name, value)

    def _rewrap(self, changes: dict[str, Any]) -> None:
        forgotten = dict.fromkeys(ARGUMENTS) if "pedal" in changes else {}
        pedal = pedal_of(type(self)._adapt, changes.pop("pedal", self.pedal), None, changes)
        self.__dict__.update(forgotten | changes, pedal=pedal)

    @property
    def _identity(self) -> str:
        return f"{self.pedal.fingerprint} {self._call_options({})}"

    @property
    def _signatures(self) -> list[str]:
        return [backend.signature for backend in self.pedal.models]

    def _call_options(self, overrides: Mapping[str, Any]) -> CallKeywords:
        """The adapter's defaults with a call's own options on top, less the prompt's variables."""
        variables = {"variables", *self._variables(overrides)}
        given = call_keywords({name: value for name, value in overrides.items() if name not in variables})
        return call_keywords({name: getattr(self, name) for name in _CALL_OPTIONS}) | given

    @property
    def _has_hosted(self) -> bool:
        """Whether any of its models may have options of its own."""
        models = [*self.pedal.models, self.pedal.escalate_to]
        return any(isinstance(one, FrameworkBackend) and getattr(one.inner, "_has_hosted", True) for one in models)

    def _for_voters(self, options: CallKeywords) -> CallKeywords:
        """Checked as far as they are ours, or misspell one of ours. Any other is for a provider to refuse."""
        if not self._has_hosted:
            options = {name: value for name, value in options.items() if name != "strict"}
            CallOptions.of(options)
            return options
        options = with_built_in_apart(options)
        ours = [name for name in options if difflib.get_close_matches(name, CallOptions.model_fields, cutoff=0.9)]
        CallOptions.of({name: options[name] for name in ours})
        return options

    def _check_call(self, overrides: Mapping[str, Any]) -> None:
        options = self._for_voters(self._call_options(overrides))
        if not self._has_hosted:
            check_call(CallOptions.of(options))

    def _variables(self, keywords: Mapping[str, Any]) -> dict[str, Any]:
        """Those under "variables", and those that the prompt names. Any other keyword is an option, or a mistake."""
        named = set(fields_of(self.pedal.options.prompt) or [self.pedal.options.retrieves_into]) - {"question"}
        return {**(keywords.get("variables") or {}), **{name: keywords[name] for name in keywords if name in named}}
