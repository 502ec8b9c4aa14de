"""Asking a framework's own model, which may have no tools, no JSON Schema output, and its own names for options."""

import hashlib
import json
import uuid
import warnings
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum
from typing import Any, TypeVar

from pydantic import BaseModel

from ensembles.adapters.fields import AdapterFields
from ensembles.adapters.keywords import as_tool, rooted
from ensembles.adapters.ptoco import PTocoFields
from ensembles.errors import InvalidInputError
from ensembles.pedal.backends import Local
from ensembles.pedal.calls import Backend, Call, Completion, Messages, Results
from ensembles.pedal.retries import status_of

M = TypeVar("M")
_FIELDS = {
    "max_tokens": ["max_tokens", "num_predict", "max_output_tokens", "max_new_tokens"],
    "repetition_penalty": ["repetition_penalty", "repeat_penalty"],
    **{name: [name] for name in ("temperature", "seed", "top_p", "min_p", "presence_penalty", "frequency_penalty")},
}


@dataclass(frozen=True)
class Context:
    """One question, as its framework had it. Each framework adds its own means of tracing."""

    turns: Sequence[tuple[Mapping[str, Any], Any]] = field(default_factory=list)
    """Each message in the core's shape, and as it came."""

    def restore(self, prompt: Messages, convert: Callable[[Any], M]) -> list[M]:
        """The caller's own messages where they are unchanged, since they may hold more than text."""
        left, messages = list(self.turns), []
        for turn in prompt:
            place = next((place for place, (known, _) in enumerate(left) if known == turn), None)
            messages.append(convert(turn) if place is None else left.pop(place)[1])
        return messages


class Foreign(Backend):
    _takes_temperature = True

    def __init__(self, model: Any, name: str) -> None:
        self.model, self.name = model, name
        self._identity = ""

    @property
    def identity(self) -> str:
        """Taken once, since some models count their calls in a field. It is a hash, since some hold a key in one."""
        self._identity = self._identity or hashlib.sha256(repr(_described(self.model)).encode()).hexdigest()
        return self._identity

    def ask(self, calls: list[Call], context: Any) -> Results:
        """Many reasoning models run at one temperature only, and nothing but their refusal tells of it."""
        if self._takes_temperature and not _refuses_temperature(calls, results := self._ask(calls, context)):
            return results
        return self._noted(self._ask([replace(call, temperature=None) for call in calls], context))

    async def aask(self, calls: list[Call], context: Any) -> Results:
        if self._takes_temperature and not _refuses_temperature(calls, results := await self._aask(calls, context)):
            return results
        return self._noted(await self._aask([replace(call, temperature=None) for call in calls], context))

    @abstractmethod
    def _ask(self, calls: list[Call], context: Any) -> Results: ...

    @abstractmethod
    async def _aask(self, calls: list[Call], context: Any) -> Results: ...

    def _noted(self, results: Results) -> Results:
        """Only an answer proves it: a refusal may have been about a tool's "temperature"."""
        if self._takes_temperature and any(isinstance(result, Completion) for result in results):
            self._takes_temperature = False
            warnings.warn(f"{self.name} refuses temperature 0, so it is asked at its own.", stacklevel=2)
        return results


def _refuses_temperature(calls: list[Call], results: Results) -> bool:
    is_ours = all(call.temperature == 0 and "temperature" not in call.options for call in calls)
    return is_ours and all(status_of(result) == 400 and "temperature" in str(result) for result in results)


def _described(value: Any) -> Any:
    """Frameworks' own descriptions of a model can leave out even its name."""
    match value:
        case AdapterFields():
            return value._identity, getattr(value, "system_prompt", None)
        case BaseModel():
            return type(value).__qualname__, _described(vars(value)), _described(_private_functions(value))
        case Mapping():
            return {str(key): _described(inner) for key, inner in value.items()}
        case list() | tuple():
            return list(map(_described, value))
        case str() | int() | float() | Enum() | type() | None:
            return repr(value)
    is_opaque = hasattr(value, "invoke") or "<" in getattr(value, "__qualname__", "")  # a closure, say
    return uuid.uuid4() if is_opaque else getattr(value, "__qualname__", type(value).__qualname__)


def _private_functions(model: BaseModel) -> list[Any]:
    return [value for value in (model.__pydantic_private__ or {}).values() if callable(value)]


class Own(Local):
    """One of this library's adapters as a model. It answers through its framework, so that traces nest.

    As a `Local` it can also score labels, and be saved.
    """

    def __init__(self, model: PTocoFields, through: Backend) -> None:
        defaults = vars(type(model).model_construct())
        super().__init__(model.ensemble, {k: v for k, v in model._call_options({}).items() if v != defaults[k]})
        self._through = through

    def ask(self, calls: list[Call], context: Any) -> Results:
        return self._through.ask(calls, context) if _traced(calls, context) else super().ask(calls, context)

    async def aask(self, calls: list[Call], context: Any) -> Results:
        aask = self._through.aask if _traced(calls, context) else super().aask
        return await aask(calls, context)


def _traced(calls: list[Call], context: Any) -> bool:
    return context is not None and not any(call.continuations for call in calls)


def with_fields(model: M, options: dict[str, Any]) -> M:
    """A copy with those of `options` that it has fields for, which are taken out. Not all take them as keywords."""
    fields, update = getattr(type(model), "model_fields", ()), {}
    for option, names in _FIELDS.items():
        if option in options and (name := next((name for name in names if name in fields), None)):
            update[name] = options.pop(option)
    return model.model_copy(update=update) if update else model  # type: ignore[attr-defined]


class Answering:
    """A JSON Schema as a tool whose arguments are the answer, or for a model without tools as a request."""

    NAME = "final_answer"

    def __init__(self, schema: Mapping[str, Any]) -> None:
        self._schema = rooted(schema)
        self._boxed = self._schema.get("type") != "object" or "properties" not in self._schema

    @property
    def tool(self) -> dict[str, Any]:
        schema = self._schema
        if self._boxed:  # arguments are an object with named properties
            shared: dict[str, Any] = {key: schema[key] for key in schema if key in ("$defs", "definitions")}
            schema = {"type": "object", "properties": {"value": schema}, "required": ["value"], **shared}
        return as_tool({"description": "Give the answer.", **schema, "title": self.NAME})

    def request(self, prompt: str | Messages) -> str | Messages:
        request = f"Reply with only a JSON value that fits this JSON Schema: {json.dumps(self._schema)}\n\n"
        if isinstance(prompt, str):
            return request + prompt
        system = prompt[0]["content"] if prompt[0]["role"] == "system" else None
        if isinstance(system, str):  # many models take only one system turn
            return [{"role": "system", "content": request + system}, *prompt[1:]]
        return [{"role": "system", "content": request.strip()}, *prompt]

    def read(self, completion: Completion) -> Completion:
        """With the tool's arguments as the value. Beside calls to other tools, the answer has come too early."""
        answers = [call.arguments for call in completion.tool_calls if call.name == self.NAME]
        if calls := [call for call in completion.tool_calls if call.name != self.NAME]:
            return replace(completion, tool_calls=calls)
        value = answers[0] if answers else completion.value
        if value is None:
            return completion
        value = value.get("value", value) if self._boxed and isinstance(value, dict) else value
        return Completion(json.dumps(value, ensure_ascii=False), completion.usage, "stop", value=value)


def finished(completion: Completion, options: Mapping[str, Any], answering: Answering | None) -> Completion:
    """Few providers take `parallel_tool_calls`, so it is applied afterwards."""
    completion = answering.read(completion) if answering else completion
    one_only = options.get("parallel_tool_calls") is False
    return replace(completion, tool_calls=completion.tool_calls[:1]) if one_only else completion


def set_up_for(model: M, call: Call) -> M:
    """A copy of a framework's model with the call's temperature and seed.

    Providers differ in the keywords that a call accepts, but in both frameworks they all have these fields.
    """
    fields = getattr(type(model), "model_fields", {})
    if call.temperature and "temperature" not in fields:
        raise InvalidInputError(f'method="usc" samples, and {type(model).__name__} has no temperature to set.')
    wanted = {"temperature": call.temperature, "seed": call.seed}
    update = {k: v for k, v in wanted.items() if k in fields and v is not None and getattr(model, k) != v}
    return model.model_copy(update=update) if update else model  # type: ignore[attr-defined]
