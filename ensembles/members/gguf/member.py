"""A GGUF file as a member."""

import contextlib
import glob
import hashlib
import os
import re
import weakref
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from pydantic import Field

from ensembles.errors import InvalidInputError
from ensembles.members.gguf import hub, ollama
from ensembles.members.gguf.vocabulary import GGUFVocabulary
from ensembles.members.local import LocalMember
from ensembles.members.tokens.vocabulary import Vocabulary
from ensembles.options import Options
from ensembles.runtime.forks import Gate
from ensembles.runtime.llama.binding import llama
from ensembles.runtime.llama.model import Model, check_file, is_worth_copying
from ensembles.runtime.llama.runner import LlamaRunner

DEFAULT_CACHE_TOKENS = 8192
_FOR_SPEED = ("cache_tokens", "threads")


class GGUFOptions(Options):
    quantization: str | None = Field(None, min_length=1)
    revision: str | None = None
    gpu_layers: int | None = Field(None, ge=0, lt=2**31)
    cache_tokens: int = Field(DEFAULT_CACHE_TOKENS, ge=1, le=2**24)
    threads: int | None = Field(None, ge=1, le=512)


@dataclass(frozen=True)
class Header:
    """What a file says without its weights."""

    path: Path
    stamp: str
    vocabulary: Vocabulary
    window: int
    weight_bytes: int


_headers: weakref.WeakValueDictionary[tuple[Path, str], Header] = weakref.WeakValueDictionary()
_runners: weakref.WeakValueDictionary[tuple[Any, ...], LlamaRunner] = weakref.WeakValueDictionary()
_loading = Gate()


def names_gguf(model: object) -> bool:
    name = str(os.fspath(model)) if isinstance(model, str | os.PathLike) else ""
    _, quantization = hub.split_name(name)
    looks_like_one = bool(quantization) or name.lower().endswith(".gguf")
    return name.startswith(ollama.SCHEME) or (looks_like_one and not Path(name).is_dir())


class GGUFMember(LocalMember[LlamaRunner]):
    """A model that llama.cpp runs in this process. It needs the `gguf` extra.

    Args:
        model: A GGUF file, a hub repository such as "owner/repo:Q8_0", or "ollama://llama3.2:1b".
        quantization: The end of the file's name in a repository, unless `model` gives it or there is only one.
        revision: A branch, tag or commit of the repository.
        gpu_layers: How many layers go on the GPU. By default all of them, if llama.cpp was built for one.
        cache_tokens: The size of the cache for keys and values, which is allocated at load.
        threads: By default the physical cores that this process may use.
        template_options: Variables for the chat template, such as `{"enable_thinking": False}`.
    """

    def __init__(
        self,
        model: str | os.PathLike[str],
        *,
        quantization: str | None = None,
        revision: str | None = None,
        gpu_layers: int | None = None,
        cache_tokens: int = DEFAULT_CACHE_TOKENS,
        threads: int | None = None,
        template_options: Mapping[str, Any] | None = None,
        **unknown: Any,
    ) -> None:
        if not isinstance(model, str | os.PathLike):
            raise InvalidInputError(f"A GGUF model is a file or a hub repository; got {type(model).__name__}.")
        repository, in_name = hub.split_name(os.fspath(model))
        if in_name and quantization:
            raise InvalidInputError(f"{model} names its quantization already. Leave out quantization={quantization!r}.")
        quantization = in_name or quantization
        super().__init__(repository or os.fspath(model), template_options)
        running = {"gpu_layers": gpu_layers, "cache_tokens": cache_tokens, "threads": threads}
        self._options = GGUFOptions.of({"quantization": quantization, "revision": revision, **running, **unknown})
        self._on_hub = bool(repository) and bool(quantization or not names_gguf(self.name))
        if not self._on_hub and (quantization or revision):
            raise InvalidInputError(
                f"quantization and revision choose among a hub repository's files, not {self.name}."
            )
        self._header: Header | None = None

    @classmethod
    def from_ollama(cls, name: str, **options: Any) -> Self:
        """A model that Ollama has pulled, such as "llama3.2:1b", read in place. `options` are the class's."""
        return cls(f"{ollama.SCHEME}{name}", **options)

    def _path(self) -> Path:
        if self._on_hub:
            return hub.download(self.name, self._options.quantization, self._options.revision)
        if self.name.startswith(ollama.SCHEME):
            return ollama.locate(self.name.removeprefix(ollama.SCHEME))
        return Path(self.name).expanduser().absolute()  # not resolved: the parts of a split file are found by name

    def _read_header(self) -> Header:
        """Until the weights are loaded, what was read from a file is good only while the file stays the same."""
        if self._header and (self._runner or self._on_hub):
            return self._header
        with self._lock:
            llama()  # before a download that could not be used
            path = self._path()
            with _loading:
                key = path, _stamp(path)
                self._header = _headers[key] = _headers.get(key) or _header_of(self.name, *key)
            self._vocabulary = self._header.vocabulary
            return self._header

    def _load_vocabulary(self) -> Vocabulary:
        return self._read_header().vocabulary

    @property
    def window(self) -> int:
        return self._read_header().window

    def _load_runner(self) -> tuple[LlamaRunner, str]:
        runner = _shared_runner(self.name, self._read_header(), self._options)
        return runner, runner.device

    def config(self) -> dict[str, Any]:
        extras = {"template_options": self.template_options} if self.template_options else {}
        return {"kind": "gguf", "model": self.name, **extras, **self._options.model_dump(exclude_defaults=True)}

    @property
    def identity(self) -> str:
        described = repr({key: value for key, value in self.config().items() if key not in _FOR_SPEED})
        stamp = ""
        if not self._on_hub:  # only the network knows a repository's commit
            with contextlib.suppress(InvalidInputError):  # loading will say what is wrong
                stamp = self._header.stamp if self._header and self._runner else _stamp(self._path())
        return f"{described} @ {stamp}" if stamp else described


def _stamp(path: Path) -> str:
    """Changes when the file does, or another of its parts. Empty if it is missing."""
    pattern = re.sub(r"-\d{5}(-of-\d{5}\.gguf)$", r"-?????\1", glob.escape(path.name))
    try:
        files = [
            (part.name, part.stat().st_size, part.stat().st_mtime_ns) for part in sorted(path.parent.glob(pattern))
        ]
    except (OSError, ValueError):
        return ""
    return hashlib.sha256(repr(files).encode()).hexdigest()[:16] if files else ""


def _header_of(name: str, path: Path, stamp: str) -> Header:
    check_file(name, path)
    model = Model(name, path)
    window = model.metadata("{}.context_length")
    if not model.writes_text or not window.isdigit():
        kind = f"{model.metadata('general.architecture')} {model.metadata('general.type')}".strip()
        raise InvalidInputError(
            f"{name} is not a causal language model (it is a {kind}). Choose a text-generation model."
        )
    return Header(path, stamp, GGUFVocabulary(name, path, model), int(window), model.weight_bytes)


def _shared_runner(name: str, header: Header, options: GGUFOptions) -> LlamaRunner:
    """Members with the same file and options share weights and cache for as long as one of them is open."""
    import joblib

    has_gpu = llama().llama_supports_gpu_offload()
    if options.gpu_layers and not has_gpu:
        raise InvalidInputError(
            f"gpu_layers={options.gpu_layers} needs a GPU, and a build of llama-cpp-python for it. Leave it out."
        )
    layers = (-1 if has_gpu else 0) if options.gpu_layers is None else options.gpu_layers
    threads = options.threads or joblib.cpu_count(only_physical_cores=True)
    with _loading:
        key = header.path.resolve(), header.stamp, layers, options.cache_tokens, threads
        runner = _runners.get(key)
        if runner is None:
            model = Model(name, header.path, layers, copy=not layers and is_worth_copying(header.weight_bytes))
            runner = _runners[key] = LlamaRunner(model, options.cache_tokens, threads, layers)
        return runner
