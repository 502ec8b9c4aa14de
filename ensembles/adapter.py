"""The fields that every framework's PToco wrapper has, and how they become an ensemble and a call."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, cast

from pydantic import BaseModel, ConfigDict, Field

from ensembles.chat.grammar import grammar_for
from ensembles.chat.tools import Toolbox
from ensembles.ensemble import Model, PToco
from ensembles.errors import InvalidInputError
from ensembles.options import CallKeywords, CallOptions, EnsembleOptions, Stops, refuse_unknown

_CALL_FIELDS = ("max_tokens", "stop", "raw", "temperature", "seed", "timeout", "trace")


class PTocoFields(BaseModel):
    """Takes one of `models`, `config_file` or `ensemble`. The first two also take the options of `PToco`."""

    model_config = ConfigDict(arbitrary_types_allowed=True)

    ensemble: PToco = Field(exclude=True)
    max_tokens: int = 256
    stop: Stops = None
    raw: bool = False
    temperature: float = 0.0
    seed: int | None = None
    timeout: float | None = None
    trace: bool = False

    def __init__(
        self,
        models: Sequence[Model] | None = None,
        *,
        ensemble: PToco | None = None,
        config_file: str | os.PathLike[str] | None = None,
        **options: Any,
    ) -> None:
        # Both frameworks would drop an unknown argument without a word.
        refuse_unknown(options, {*type(self).model_fields, *EnsembleOptions.model_fields, "models", "config_file"})
        options = {key: value for key, value in options.items() if value is not None}
        CallOptions.of({key: options[key] for key in _CALL_FIELDS if key in options})
        vote = {key: options.pop(key) for key in EnsembleOptions.model_fields if key in options}
        if sum(source is not None for source in (models, ensemble, config_file)) != 1:
            raise InvalidInputError("Pass exactly one of models=[...], config_file=... or ensemble=PToco(...).")
        if ensemble is None:
            ensemble = PToco.from_config(config_file, **vote) if config_file else PToco(models or [], **vote)
        elif vote:
            raise InvalidInputError(f"{', '.join(vote)} cannot change an existing ensemble. Pass that to PToco(...).")
        super().__init__(ensemble=ensemble, **options)

    def _call_options(self, overrides: Mapping[str, Any]) -> CallKeywords:
        """The wrapper's defaults with a call's own options on top. None leaves a default as it is."""
        options = {key: getattr(self, key) for key in _CALL_FIELDS}
        options |= {key: value for key, value in overrides.items() if value is not None}
        options.pop("strict", None)  # schemas are always enforced
        if isinstance(choice := options.get("tool_choice"), bool):
            options["tool_choice"] = "any" if choice else "auto"
        elif isinstance(choice, Mapping):
            options["tool_choice"] = choice.get("function", choice).get("name") or choice.get("type")
        if (schema := _schema_of(options.pop("response_format", {"type": "text"}))) is not None:
            options["json_schema"] = schema
        return cast(CallKeywords, options)

    def _check_call(self, overrides: Mapping[str, Any]) -> None:
        """Refuse a bad option, tool or schema when it is bound, rather than when it is first used."""
        call = CallOptions.of(self._call_options(overrides))
        grammar_for(Toolbox.of(call), call.json_schema, can_think=False)


def _schema_of(response_format: Any) -> Any:
    """Reads OpenAI's `response_format`, which both frameworks pass around."""
    match response_format:
        case type() if issubclass(response_format, BaseModel):
            return response_format.model_json_schema()
        case {"type": "text"}:
            return None
        case {"type": "json_object"}:
            return {"type": "object"}
        case {"type": "json_schema", "json_schema": {"schema": schema}}:
            return schema
    raise InvalidInputError(
        'response_format is a pydantic class, {"type": "json_object"}, or {"type": "json_schema", "json_schema": '
        f'{{"schema": ...}}}}; got {response_format!r:.80}.'
    )
