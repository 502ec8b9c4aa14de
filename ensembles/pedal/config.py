"""A `Pedal`'s file: a version, the models, the options and any fit, as JSON. It never holds weights or an API key."""

import contextlib
import json
import os
from collections.abc import Iterator, Mapping
from typing import Any

from ensembles.atomic import write_text
from ensembles.backends.calls import Backend
from ensembles.backends.local import Local
from ensembles.backends.names import check_harmless, names_hosted
from ensembles.errors import InvalidInputError
from ensembles.fitting.stored import row_entry
from ensembles.members.base import Member
from ensembles.options import EnsembleOptions
from ensembles.pedal.migrations import from_version_1
from ensembles.ptoco import config
from ensembles.ptoco.ensemble import PToco
from ensembles.rows.files import Row

VERSION = 3
KIND = "pedal"
_MODELS = ("models", "judge", "escalate_to", "second_opinions", "checker")
_MAY_BE_UNSET = ("min_confidence", "min_accuracy", "decline_with", "escalate_to", "learn")


def write(path: str | os.PathLike[str], content: Mapping[str, Any], *, private: bool) -> None:
    text = json.dumps({"version": VERSION, "kind": KIND, **content}, indent=1, ensure_ascii=False)
    write_text(path, text + "\n", private=private)


def read(path: str | os.PathLike[str]) -> dict[str, Any]:
    content = config.read_json(path, "Pedal file")
    if not isinstance(content, dict) or content.pop("kind", None) != KIND:
        raise InvalidInputError(f"{path} is not a Pedal's file. For an ensemble file, use PToco.from_config.")
    with damaged(path):
        version = content.pop("version")
        if version in (1, "1"):
            return from_version_1(content)
        if version not in (2, "2"):  # which is version 3 without shared turns
            config.check_version(path, version, VERSION)
    return content


def entries(arguments: Mapping[str, Any]) -> dict[str, Any]:
    return {name: _entry(value) for name, value in arguments.items()}


def arguments(
    path: str | os.PathLike[str], content: Mapping[str, Any], overrides: Mapping[str, Any], trust_remote_code: bool
) -> dict[str, Any]:
    """The file's arguments, of which those made of live objects must be among `overrides`."""
    members: dict[str, Member] = {}

    def member(entry: Any) -> Member:
        return members.setdefault(json.dumps(entry, sort_keys=True), config.member_of(entry, trust_remote_code))

    def value(name: str, entry: Any) -> Any:
        match entry:
            case _ if name == "decline_with":
                return entry
            case list() if name in (*_MODELS, "examples"):
                return [value(name, each) for each in entry]
            case {"kind": "local"}:
                return Local(
                    PToco(list(map(member, entry["members"])), **EnsembleOptions.given(entry["vote"])), entry["call"]
                )
            case {"kind": "hosted", "name": hosted, **settings} if names_hosted(hosted):
                if settings:
                    raise InvalidInputError(f"{path} sets {list(settings)} for {hosted}. A file holds only its name.")
                return value(name, hosted)
            case str() if name in _MODELS and names_hosted(entry) and not trust_remote_code:
                check_harmless(entry)
            case {"kind": "row"}:
                return Row(**entry["row"])
            case {"kind": "given"}:
                raise InvalidInputError(f"{path} cannot hold {entry['name']}, a live object. Pass {name}=... again.")
            case dict() if name in _MODELS:
                raise ValueError(f'an entry of {name} has the kind {entry.get("kind")!r}, not "local" or "hosted"')
        return entry

    with damaged(path):
        given = {name: each for name, each in overrides.items() if each is not None or name in _MAY_BE_UNSET}
        return {"models": [], **{name: value(name, e) for name, e in content.items() if name not in given}, **given}


@contextlib.contextmanager
def damaged(path: str | os.PathLike[str]) -> Iterator[None]:
    try:
        yield
    except InvalidInputError:
        raise
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise InvalidInputError(f"{path} is damaged: {error!r:.200}. Save it again.") from None


def _entry(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return list(map(_entry, value))
    if isinstance(value, Row):
        return {"kind": "row", "row": row_entry(value)}
    if isinstance(value, Backend) and (entry := value.entry()):
        return entry
    if isinstance(value, str | int | float | dict | None):
        return value
    return {"kind": "given", "name": getattr(value, "name", None) or getattr(value, "__name__", type(value).__name__)}
