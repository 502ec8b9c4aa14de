"""The fields that every framework's PToco adapter has, and how they become an ensemble and a call."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

from pydantic import Field

from ensembles.adapters.fields import AdapterFields, shown
from ensembles.adapters.keywords import call_keywords
from ensembles.backends.hosted.own import OwnEnsemble
from ensembles.backends.local import Local
from ensembles.errors import InvalidInputError
from ensembles.options import CallKeywords, CallOptions, EnsembleOptions, ReplyOptions, refuse_unknown
from ensembles.ptoco.ensemble import Model, PToco


class PTocoFields(AdapterFields, ReplyOptions, shown(EnsembleOptions.model_fields), OwnEnsemble):  # type: ignore[misc]
    """Takes one of `models`, `config_file` or `ensemble`. The first two also take the options of `PToco`."""

    _WRAPPED: ClassVar = {"ensemble", *EnsembleOptions.model_fields}

    ensemble: PToco = Field(exclude=True)

    def __init__(
        self,
        models: Sequence[Model] | None = None,
        *,
        ensemble: PToco | None = None,
        config_file: str | os.PathLike[str] | None = None,
        **options: Any,
    ) -> None:
        # Both frameworks would drop an unknown argument without a word.
        refuse_unknown(options, {*type(self).model_fields, "models", "config_file"})
        if sum(source is not None for source in (models, ensemble, config_file)) != 1:
            raise InvalidInputError("Pass exactly one of models=[...], config_file=... or ensemble=PToco(...).")
        vote = {key: options.pop(key) for key in EnsembleOptions.model_fields if key in options}
        given = {key: value for key, value in vote.items() if value is not None}
        options = {key: value for key, value in options.items() if value is not None}
        CallOptions.of({key: options[key] for key in ReplyOptions.model_fields if key in options})
        if ensemble is None:
            ensemble = PToco.from_config(config_file, **given) if config_file else PToco(models or [], **given)
        elif vote.keys() == EnsembleOptions.model_fields.keys():  # LangChain configures by passing every field anew
            ensemble = _with_options(ensemble, vote)
        elif given:
            raise InvalidInputError(f"{', '.join(given)} cannot change an existing ensemble. Pass that to PToco(...).")
        super().__init__(**options | {"ensemble": _with_options(ensemble, {})})
        self.__dict__.update(ensemble.options)
        self._check()

    def _checked(self, name: str, value: Any) -> Any:
        if name in ReplyOptions.model_fields:
            return getattr(CallOptions.of({} if value is None else {name: value}), name)
        return super()._checked(name, value)

    def _rewrap(self, changes: dict[str, Any]) -> None:
        ensemble = _with_options(changes.pop("ensemble", self.ensemble), changes)
        self.__dict__.update(ensemble.options, ensemble=ensemble)

    @property
    def _identity(self) -> str:
        return f"{self.ensemble.fingerprint} {self._call_options({})}"

    @property
    def _signatures(self) -> list[str]:
        return [Local(self.ensemble).signature]

    def _call_options(self, overrides: Mapping[str, Any]) -> CallKeywords:
        given = call_keywords({**overrides, "strict": None})  # schemas are always enforced
        return {key: getattr(self, key) for key in ReplyOptions.model_fields} | given


def _with_options(ensemble: PToco, options: Mapping[str, Any]) -> PToco:
    if not isinstance(ensemble, PToco):
        raise InvalidInputError(
            f"ensemble must be a PToco; got {type(ensemble).__name__}. For a Pedal, use ChatPedal or PedalLLM."
        )
    if all(getattr(ensemble.options, name) == value for name, value in options.items()):
        return ensemble
    return ensemble.subset(range(len(ensemble.members)), **options)
