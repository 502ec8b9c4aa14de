"""The flags that name models, and those that make a `Pedal` of them."""

import inspect
import json
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Option

from ensembles.backends.function import Function
from ensembles.backends.names import names_hosted
from ensembles.cli.flags import read_json
from ensembles.cli.functions import checker_named, load_function, names_function
from ensembles.errors import InvalidInputError
from ensembles.evaluation.lineup import apart
from ensembles.members.base import Member
from ensembles.options import refuse_unknown
from ensembles.pedal import config as pedal_config
from ensembles.pedal.ensemble import Pedal
from ensembles.ptoco.ensemble import PToco

MODEL_HELP = "A model as for -m, or a file as for --config."
_THRESHOLDS = ("min_confidence", "min_accuracy")
_FUNCTIONS = ("embedder", "tool_embedder", "reranker", "retriever")
_FLAGS = {"models": "-m", "second_opinions": "--second-opinion"}


class _FromFile(Function):
    """Its code says all about it, so another process may resume with its saved answers."""

    @property
    def fingerprint(self) -> str:
        return self.identity


@dataclass
class Models:
    context: typer.Context
    models: Annotated[
        list[str] | None,
        Option("--model", "-m", help="A hub id, folder, GGUF file, provider:model or FILE.py:FUNCTION. Repeatable."),
    ] = None
    configs: Annotated[list[Path] | None, Option("--config", help="An ensemble file or a Pedal's file.")] = None
    trust_remote_code: Annotated[
        bool, Option("--trust-remote-code", help="Let that file run its models' own code and choose where keys go.")
    ] = False

    @property
    def config(self) -> Path | None:
        if self.configs and len(self.configs) > 1:
            raise InvalidInputError("This command takes one --config. Only serve takes several.")
        return self.configs[0] if self.configs else None

    @cached_property
    def in_file(self) -> dict[str, Any] | None:
        """What --config holds, if it is a Pedal's file."""
        try:  # a pipe can be read only once, and what is wrong with a file is for its own reader to say
            content: Any = self.config and self.config.is_file() and json.loads(self.config.read_bytes())
            return dict(content) if content["kind"] == pedal_config.KIND else None
        except InvalidInputError:
            raise
        except (ValueError, LookupError, TypeError, RecursionError):
            return None

    @property
    def is_ptoco(self) -> bool:
        """Whether the models can vote on tokens, and no Pedal's file says how they are to vote instead."""
        if self.in_file is None and bool(self.models) == bool(self.config):
            raise InvalidInputError("Name the models with -m MODEL, once for each, or with --config FILE; not both.")
        return self.in_file is None and all(map(_is_local, self.models or ()))

    def model(self, name: str) -> Any:
        """What a flag with `MODEL_HELP` names."""
        if names_function(name):
            found = load_function("model", name)
            return _FromFile(found) if inspect.isroutine(found) else found
        if names_hosted(name):
            return name
        if not name.lower().endswith(".json"):
            return Models(self.context, [name]).ensemble()
        other = Models(self.context, None, [Path(name)], self.trust_remote_code)
        return other.saved() or other.ensemble()

    def voters(self) -> list[Any]:
        """Each model apart."""
        if self.is_ptoco:
            return list(self.ensemble().members)
        if not self.models and (like := self.like):
            return list(apart(like.models))
        models = list(map(self.model, self.models or ()))
        return [model.members[0] if isinstance(model, PToco) and len(model.members) == 1 else model for model in models]

    def ensemble(self, weights: list[float] | None = None) -> PToco:
        if not self.is_ptoco:
            voters = self.voters()
            if not voters or not all(isinstance(voter, Member) for voter in voters):
                raise InvalidInputError("A vote on tokens needs local models, and no others. Name them with -m.")
            return PToco(voters, weights)
        if self.config:
            changes = {"weights": weights} if weights else {}
            return PToco.from_config(self.config, trust_remote_code=self.trust_remote_code, **changes)
        ensemble: PToco = self.context.obj(self.models, weights)
        return ensemble

    def saved(self, **changes: Any) -> Pedal | None:
        """The Pedal of --config, if that is one. A file never names code, so flags give its functions again."""
        if self.in_file is None or self.config is None:
            return None
        changes = {"models": self.voters(), **changes} if self.models else changes
        for name in self._live - changes.keys():
            flag = _flag(name) + ("=" if name in _FUNCTIONS else " ")
            raise InvalidInputError(f"{self.config} cannot hold its {name}. Pass {flag}FILE.py:FUNCTION.")
        return Pedal.from_config(self.config, trust_remote_code=self.trust_remote_code, **changes)

    @cached_property
    def like(self) -> Pedal | None:
        """The file's Pedal, for its models and its wording alone."""
        given = {name: value for name, value in self.options().items() if name in self._live}
        return self.saved(**given | dict.fromkeys([*_THRESHOLDS, "escalate_to", "decline_with", "learn"]))

    def options(self) -> dict[str, Any]:
        return {}

    @property
    def _live(self) -> set[str]:
        entries = {name: one if isinstance(one, list) else [one] for name, one in (self.in_file or {}).items()}
        return {name for name, some in entries.items() if name != "decline_with" and any(map(_is_given, some))}


def _part(meaning: str, *names: str) -> Any:
    return Option(*names, help=meaning, rich_help_panel="The Pedal's options, which replace a file's own")


@dataclass
class Voting(Models):
    """Models, and the rest of a Pedal."""

    min_confidence: Annotated[float | None, _part("A less confident answer is doubtful.")] = None
    min_accuracy: Annotated[
        float | None, _part("Give only the answers of which this share is right, as the fit has tested.")
    ] = None
    decline_with: Annotated[str | None, _part("What to answer to a doubtful question.")] = None
    escalate_to: Annotated[str | None, _part(f"Who answers the doubtful questions. {MODEL_HELP}")] = None
    judge: Annotated[str | None, _part(f"Who picks among answers that have no majority. {MODEL_HELP}")] = None
    second_opinions: Annotated[
        list[str] | None, _part("A model that only weighs on the confidence. Repeatable.", "--second-opinion")
    ] = None
    extract_answer: Annotated[
        list[str] | None, _part("A field on which answers must agree (repeatable), or FILE.py:FUNCTION to read one.")
    ] = None
    checker: Annotated[
        str | None, _part("What checks claims: an entailment model, a language model, FILE.py:FUNCTION, true or false.")
    ] = None
    prices: Annotated[
        Path | None, _part('A JSON file of dollars for a million tokens: {"MODEL": {"input": 0.15, "output": 0.6}}.')
    ] = None
    functions: Annotated[
        list[str] | None, _part(f"NAME=FILE.py:FUNCTION, for {', '.join(_FUNCTIONS)}. Repeatable.", "--function")
    ] = None

    def options(self) -> dict[str, Any]:
        """Arguments for a Pedal, of those that were given."""
        options = {name: getattr(self, name) for name in (*_THRESHOLDS, "decline_with")}
        options |= {name: self.model(given) for name in ("escalate_to", "judge") if (given := getattr(self, name))}
        options["second_opinions"] = list(map(self.model, self.second_opinions or ())) or None
        options |= {"prices": read_json(self.prices), "checker": checker_named(self.checker)}
        match self.extract_answer:
            case [place] if names_function(place):
                options["extract_answer"] = load_function("extractor", place)
            case [_, *_] as fields:
                options["extract_answer"] = fields if len(fields) > 1 else fields[0]
        for name, _, place in (assignment.partition("=") for assignment in self.functions or ()):
            refuse_unknown([name], _FUNCTIONS, "name in --function:")
            options[name] = load_function(name, place)
        return {name: value for name, value in options.items() if value is not None}

    def pedal(self, ensemble: PToco | None = None, /, **more: Any) -> Pedal:
        """The file's Pedal, or a new one. Local models vote on tokens, as its only voter."""
        options = self.options() | more
        if self.in_file is None:
            return Pedal(ensemble or (self.ensemble() if self.is_ptoco else self.voters()), **options)
        if options.keys() & set(_THRESHOLDS):  # either one replaces the file's own, of whichever kind that is
            options = dict.fromkeys(_THRESHOLDS) | options
        if self.escalate_to:
            options.setdefault("decline_with", None)
        pedal = self.saved(**options)
        assert pedal
        return pedal

    @property
    def needs_confidence(self) -> bool:
        """Whether an ensemble must become a Pedal's only voter, to have one."""
        return bool(self.escalate_to or self.second_opinions or self.checker)

    def refuse_options(self) -> None:
        """For an ensemble that stays a PToco."""
        for name in self.options():
            raise InvalidInputError(f"{_flag(name)} needs a Pedal. Pass a Pedal's file as --config.")


def _flag(option: str) -> str:
    return f"--function {option}" if option in _FUNCTIONS else _FLAGS.get(option, f"--{option.replace('_', '-')}")


def _is_local(name: str) -> bool:
    return not (names_hosted(name) or names_function(name) or name.lower().endswith(".json"))


def _is_given(entry: Any) -> bool:
    return isinstance(entry, dict) and entry.get("kind") == "given"
