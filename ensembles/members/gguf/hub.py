"""Choosing one quantization among a repository's files, and downloading it."""

import re
from collections.abc import Iterable
from pathlib import Path

from ensembles.errors import InvalidInputError

_PART = re.compile(r"(-\d{5}-of-\d{5})?\.gguf$", re.IGNORECASE)
_REPOSITORY = re.compile(r"(?P<repository>\w[\w.-]*/[\w.-]+)(:(?P<quantization>\w[\w.-]*))?")
# What is published beside a model: projectors, importance matrices, and the heads that draft tokens for it.
# As in llama.cpp, "MTP" in capitals within a name is a whole model that includes such a head.
_COMPANION = re.compile(r"(?i:mmproj|imatrix$|(^|/)(mtp|draft)[-/])|(mtp|eagle3|dflash|dspark)-")


def split_name(name: str) -> tuple[str | None, str | None]:
    """The repository and the quantization in "owner/repo:Q8_0". Either is None if the name has none."""
    match = _REPOSITORY.fullmatch(name)
    if match is None or Path(name).is_file():
        return None, None
    return match["repository"], match["quantization"]


def download(repository: str, quantization: str | None, revision: str | None) -> Path:
    """The model's file in the hub's cache. llama.cpp finds the other parts of a split one beside it."""
    import huggingface_hub as hub

    try:
        try:
            names = hub.list_repo_files(repository, revision=revision)
            place = repository
        except Exception as error:  # offline, or the hub is down
            names = _cached(repository, revision, error)
            place = f"The hub cannot be reached, and the cache of {repository}"
        parts = _parts(place, names, quantization)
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
        # Asking for no file, since the client refuses a snapshot that lacks any of those asked for.
        folder = Path(hub.snapshot_download(repository, revision=revision, local_files_only=True, ignore_patterns="*"))
    except OSError:
        raise reason from None
    return [path.relative_to(folder).as_posix() for path in folder.rglob("*")]


def _parts(place: str, names: Iterable[str], quantization: str | None) -> list[str]:
    files: dict[str, list[str]] = {}
    for name in sorted(names):
        if _PART.search(name):
            files.setdefault(_PART.sub("", name), []).append(name)
    stem = _choose(place, list(files), quantization)
    whole = [part for part in files[stem] if part.lower() == f"{stem}.gguf".lower()]
    return whole or files[stem]  # some are published both whole and split


def _choose(place: str, stems: list[str], quantization: str | None) -> str:
    """The one file name, without its suffix, that is `quantization` or a model that ends in it."""
    wanted = _PART.sub("", quantization or "")
    if wanted in stems:
        return wanted
    models = [stem for stem in stems if not _COMPANION.search(stem)]
    if not models:
        raise InvalidInputError(f"{place} holds no GGUF model. For a transformers one, use HuggingFaceMember.")
    ending = re.compile(rf"(^|[-._/]){re.escape(wanted)}$", re.IGNORECASE)
    fitting = [stem for stem in models if not wanted or ending.search(stem)]
    if len(fitting) != 1:
        found = f"{len(fitting) or 'no'} models" + (f" for quantization={quantization!r}" if quantization else "")
        raise InvalidInputError(
            f"{place} has {found}. Set quantization to the end of one of: {', '.join(fitting or models)}."
        )
    return fitting[0]
