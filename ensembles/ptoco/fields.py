"""The fields that every framework's PToco wrapper has, and how they become an ensemble and a call."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

from pydantic import BaseModel, ConfigDict, Field

from ensembles.chat.conversation import check_call
from ensembles.errors import InvalidInputError
from ensembles.options import CallKeywords, CallOptions, EnsembleOptions, ReplyOptions, refuse_unknown
from ensembles.ptoco.ensemble import Model, PToco


class PTocoFields(ReplyOptions):
    """Takes one of `models`, `config_file` or `ensemble`. The first two also take the options of `PToco`."""

    model_config = ConfigDict(arbitrary_types_allowed=True)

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
        refuse_unknown(options, {*type(self).model_fields, *EnsembleOptions.model_fields, "models", "config_file"})
        options = {key: value for key, value in options.items() if value is not None}
        CallOptions.of({key: options[key] for key in ReplyOptions.model_fields if key in options})
        vote = {key: options.pop(key) for key in EnsembleOptions.model_fields if key in options}
        if sum(source is not None for source in (models, ensemble, config_file)) != 1:
            raise InvalidInputError("Pass exactly one of models=[...], config_file=... or ensemble=PToco(...).")
        if ensemble is None:
            ensemble = PToco.from_config(config_file, **vote) if config_file else PToco(models or [], **vote)
        elif vote:
            raise InvalidInputError(f"{', '.join(vote)} cannot change an existing ensemble. Pass that to PToco(...).")
        super().__init__(**options | {"ensemble": ensemble})

    def __setstate__(self, state: dict[Any, Any]) -> None:
        """An older pickle lacks the newer options."""
        super().__setstate__({**state, "__dict__": {**vars(ReplyOptions()), **state["__dict__"]}})

    def _call_options(self, overrides: Mapping[str, Any]) -> CallKeywords:
        """The wrapper's defaults with a call's own options on top. None leaves a default as it is."""
        options = {key: getattr(self, key) for key in ReplyOptions.model_fields}
        options |= {key: value for key, value in overrides.items() if value is not None}
        options.pop("strict", None)  # schemas are always enforced
        if isinstance(choice := options.get("tool_choice"), bool):
            options["tool_choice"] = "any" if choice else "auto"
        elif isinstance(choice, Mapping):
            options["tool_choice"] = choice.get("function", choice).get("name") or choice.get("type")
        if (schema := _schema_of(options.pop("response_format", {"type": "text"}))) is not None:
            options["json_schema"] = schema
        return options

    def _check_call(self, overrides: Mapping[str, Any]) -> None:
        """Refuse a bad option, tool or schema when it is bound, rather than when it is first used."""
        check_call(CallOptions.of(self._call_options(overrides)))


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
