"""The ensemble file: a version, the members and the options, as JSON. It never holds weights or an API key."""

import json
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from ensembles import atomic
from ensembles.errors import InvalidInputError
from ensembles.members import GGUFMember, HuggingFaceMember, LlamaCppMember, VLLMMember
from ensembles.members.base import Member, config_of
from ensembles.members.gguf.member import names_gguf
from ensembles.options import EnsembleOptions, refuse_unknown

VERSION = 1
_KINDS: dict[str, Callable[..., Member]] = {
    "gguf": GGUFMember,
    "huggingface": HuggingFaceMember,
    "llamacpp": LlamaCppMember,
    "vllm": VLLMMember,
}


def write(path: str | os.PathLike[str], members: Sequence[Member], options: dict[str, Any]) -> None:
    content = {"version": VERSION, "members": [config_of(member) for member in members], **options}
    atomic.write_text(path, json.dumps(content, indent=2, ensure_ascii=False) + "\n")


def read(path: str | os.PathLike[str], *, trust_remote_code: bool) -> tuple[list[Member], dict[str, Any]]:
    content = read_json(path, "ensemble file")
    if isinstance(content, dict) and content.get("kind") == "pedal":
        raise InvalidInputError(f"{path} holds a Pedal. Load it with Pedal.from_config, ChatPedal or PedalLLM.")
    if not isinstance(content, dict) or not isinstance(content.get("members"), list) or "version" not in content:
        raise InvalidInputError(f'{path} is not an ensemble file: it needs a "version" and a list of "members".')
    check_version(path, content.pop("version"), VERSION)
    members = [member_of(entry, trust_remote_code) for entry in content.pop("members")]
    content = EnsembleOptions.given(content)
    refuse_unknown(content, EnsembleOptions.model_fields, f"option in {path}:")
    return members, content


def read_json(path: str | os.PathLike[str], what: str) -> Any:
    try:
        return json.loads(Path(path).read_bytes())
    except (OSError, ValueError, TypeError, RecursionError) as error:
        raise InvalidInputError(f"Cannot read the {what} {path}: {error}") from error


def check_version(path: str | os.PathLike[str], version: Any, known: int) -> None:
    if version not in (known, str(known)):
        raise InvalidInputError(f"{path} has version {version!r}; this release reads {known}. Upgrade llm-ensembles.")


def member_of(entry: Any, trust_remote_code: bool) -> Member:
    arguments = dict(entry) if isinstance(entry, dict) else {"model": entry}
    kind = str(arguments.pop("kind", "gguf" if names_gguf(arguments.get("model")) else "huggingface"))
    refuse_unknown([kind], _KINDS, "kind of member")
    if arguments.get("trust_remote_code") and not trust_remote_code:
        raise InvalidInputError(
            "The ensemble file asks to run code from a model's repository. "
            "If you trust it, load it with PToco.from_config(path, trust_remote_code=True)."
        )
    try:
        member = _KINDS[kind](**arguments)
    except TypeError as error:
        raise InvalidInputError(f"A {kind} member in the ensemble file is incomplete: {error}") from None
    if isinstance(member, LlamaCppMember | VLLMMember) and not (trust_remote_code or arguments.get("api_key")):
        _check_key(arguments.get("api_key_env") or member.default_key_variable, member.url)
    return member


def _check_key(variable: str, url: str) -> None:
    """The file chooses both, so only a model server's own key may go anywhere unasked, and only to this machine."""
    is_own = variable.startswith((LlamaCppMember.default_key_variable, VLLMMember.default_key_variable))
    if os.environ.get(variable) and not (is_own and urlsplit(url).hostname in ("localhost", "127.0.0.1", "::1")):
        raise InvalidInputError(
            f"The file asks to send the variable {variable} to {url}. If you trust it, load it with "
            "trust_remote_code=True, or --trust-remote-code."
        )
