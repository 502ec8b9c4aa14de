"""Telling one framework's model from another. Frameworks' own descriptions can leave out even its name."""

import dataclasses
import functools
import hashlib
import os
import uuid
from collections.abc import Iterator, Mapping
from enum import Enum
from pathlib import PurePath
from typing import Any

from pydantic import AnyUrl, BaseModel

from ensembles.backends.hosted.own import OwnModel

_NAME_FIELDS = (
    *("model_name", "model", "model_id", "repo_id", "model_path", "model_url"),
    *("deployment_name", "engine", "endpoint_name"),
)


def signature_of(model: Any) -> str:
    """The class and the name of each model in it, and nothing of keys, addresses or settings."""
    return ", ".join(_signatures(model)) or type(model).__name__


def _signatures(value: Any) -> list[str]:
    if isinstance(value, OwnModel):
        return value._signatures
    if isinstance(value, Mapping) and isinstance(value.get("model"), str):  # bound as a keyword
        return [value["model"]]
    inner = [signature for part in _parts(value) for signature in _signatures(part)]
    if weights := _weights(value):
        return [_portable(weights)]
    if not _is_model(value) or not isinstance(value, BaseModel):
        return inner
    fields = [vars(value).get(name) for name in _NAME_FIELDS]
    names = [_portable(name) for name in fields if name and isinstance(name, str | PurePath)]
    return [" ".join([type(value).__name__, *dict.fromkeys([*names, *inner])])] if names else inner


def _portable(name: str | PurePath) -> str:
    path = PurePath(name)
    return path.name if path.is_absolute() else os.fspath(name)


def identity_of(model: Any) -> str:
    """A hash, since some models hold a key in a field.

    It keys fit journals, so the first part stays as it is. The second is empty for any model that the first describes.
    """
    described = repr(_described(model)) + "".join(_undescribed(model))
    return hashlib.sha256(described.encode()).hexdigest()


def _described(value: Any) -> Any:
    match value:
        case OwnModel():
            return value._identity, getattr(value, "system_prompt", None)
        case BaseModel():
            functions = [inner for inner in _private(value).values() if callable(inner)]
            return type(value).__qualname__, _described(vars(value)), _described(functions)
        case Mapping():
            return {str(key): _described(inner) for key, inner in value.items()}
        case list() | tuple():
            return list(map(_described, value))
        case str() | int() | float() | Enum() | type() | None:
            return repr(value)
    is_opaque = hasattr(value, "invoke") or "<" in getattr(value, "__qualname__", "")  # a closure, say
    return uuid.uuid4() if is_opaque else getattr(value, "__qualname__", type(value).__qualname__)


def _undescribed(value: Any) -> Iterator[str]:
    """What `_described` knows only by its type, or does not see, although it changes the answers."""
    if isinstance(value, OwnModel):
        return
    if isinstance(value, PurePath | AnyUrl | bytes):
        yield repr(value)
    elif isinstance(value, set | frozenset) and value:
        yield repr(sorted(map(repr, value)))
    elif isinstance(value, functools.partial):
        yield repr(_described([value.func, value.args, value.keywords]))
    elif dataclasses.is_dataclass(value) and not isinstance(value, type):
        yield repr(_described([getattr(value, one.name) for one in dataclasses.fields(value)]))
    elif isinstance(value, BaseModel):
        yield from (repr(_described(hidden)) for hidden in _hidden(value) if hidden)
    elif weights := _weights(value):
        yield weights
    for part in _parts(value):
        yield from _undescribed(part)


def _hidden(model: BaseModel) -> list[Any]:
    """Settings and wrapped models that are in none of its fields."""
    private = _private(model)
    config = private.get("_generation_config") or {}  # LlamaIndex's Gemini
    in_fields = {"temperature": vars(model).get("temperature"), "max_output_tokens": vars(model).get("max_tokens")}
    settings = {key: value for key, value in config.items() if value not in (None, in_fields.get(key))}
    kept_private = [value for value in private.values() if isinstance(value, str) or _is_model(value)]
    return [model.__pydantic_extra__, settings, *kept_private]


def _parts(value: Any) -> list[Any]:
    match value:
        case BaseModel():
            wrapped = [inner for inner in _private(value).values() if _is_model(inner) or _weights(inner)]
            return [*vars(value).values(), *wrapped]
        case Mapping():
            return list(value.values())
        case list() | tuple():
            return list(value)
    return []


def _private(model: BaseModel) -> dict[str, Any]:
    return model.__pydantic_private__ or {}


def _is_model(value: Any) -> bool:
    return hasattr(type(value), "invoke") or hasattr(type(value), "complete")


def _weights(value: Any) -> str | None:
    """Where a loaded model of transformers, or the one in a pipeline, came from."""
    if isinstance(value, BaseModel | type):
        return None
    attributes = getattr(value, "__dict__", {})
    name = getattr(attributes.get("model"), "__dict__", attributes).get("name_or_path")
    return name if isinstance(name, str) else None
