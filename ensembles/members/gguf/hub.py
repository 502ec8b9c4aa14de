"""Choosing one quantization among a repository's files, and downloading it."""

import re
from collections.abc import Iterable
from pathlib import Path

from ensembles.errors import InvalidInputError

_PART = re.compile(r"(-\d{5}-of-\d{5})?\.gguf$", re.IGNORECASE)


def download(repository: str, quantization: str | None, revision: str | None) -> Path:
    """The model's file in the hub's cache. llama.cpp finds the other parts of a split one beside it."""
    import huggingface_hub as hub

    try:
        try:
            names = hub.list_repo_files(repository, revision=revision)
        except Exception as error:  # offline, or the hub is down
            names = _cached(repository, revision, error)
        parts = _parts(repository, names, quantization)
        paths = [hub.hf_hub_download(repository, part, revision=revision) for part in parts]
    except InvalidInputError:
        raise
    except Exception as error:  # the hub's client has errors of several roots
        raise InvalidInputError(
            f"Cannot load {repository!r}. Check that it is a GGUF file, or a hub repository that you may read. {error}"
        ) from error
    return Path(paths[0])


def _cached(repository: str, revision: str | None, reason: Exception) -> list[str]:
    import huggingface_hub as hub

    try:
        folder = Path(hub.snapshot_download(repository, revision=revision, local_files_only=True))
    except OSError:
        raise reason from None
    return [path.relative_to(folder).as_posix() for path in folder.rglob("*")]


def _parts(repository: str, names: Iterable[str], quantization: str | None) -> list[str]:
    models: dict[str, list[str]] = {}
    for name in sorted(names):
        if _PART.search(name) and not re.search(r"mmproj|imatrix\.gguf", name, re.IGNORECASE):
            models.setdefault(_PART.sub("", name), []).append(name)
    ending = re.compile(rf"(^|[-._/]){re.escape(_PART.sub('', quantization))}$" if quantization else "", re.IGNORECASE)
    fitting = [stem for stem in models if ending.search(stem)]
    if not models:
        raise InvalidInputError(f"{repository} holds no GGUF model. For a transformers one, use HuggingFaceMember.")
    if len(fitting) != 1:
        found = f"{len(fitting) or 'no'} models" + (f" for quantization={quantization!r}" if quantization else "")
        raise InvalidInputError(
            f"{repository} has {found}. Set quantization to the end of one of: {', '.join(fitting or models)}."
        )
    parts = models[fitting[0]]
    return [part for part in parts if part.lower() == f"{fitting[0]}.gguf".lower()] or parts  # some have both forms
