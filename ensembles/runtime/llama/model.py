"""A GGUF file that llama.cpp has opened: its metadata, its tokenizer and, unless left out, its weights."""

import contextlib
import ctypes
import os
import subprocess
import sys
import weakref
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ensembles.errors import InvalidInputError, MemberUnavailableError
from ensembles.runtime import memory
from ensembles.runtime.llama.binding import has_amx_kernels, llama, logged_errors

Overrides = dict[str, bool | str]
MAX_COPIED_BYTES = 2 * 2**30  # copying takes seconds for each GB, and other processes cannot share a copy

_TRIAL = """
import os, sys
sys.path[:] = sys.argv[2:]
import llama_cpp as llama
if os.name == "posix":
    import resource
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
llama.llama_backend_init()
model, context = llama.llama_model_default_params(), llama.llama_context_default_params()
model.no_alloc, model.load_mode, model.n_gpu_layers = True, llama.LLAMA_LOAD_MODE_NONE, 0
if loaded := llama.llama_model_load_from_file(os.fsencode(sys.argv[1]), model):
    llama.llama_init_from_model(loaded, context)
os._exit(0)
"""


def check_file(name: str, path: Path) -> None:
    """Some faults in a file make llama.cpp abort, so another process opens it first. That reads no weights."""
    try:
        with path.open("rb") as file:
            start = file.read(4)
    except OSError as error:
        raise InvalidInputError(f"Cannot read {name!r}: {error}") from error
    if start != b"GGUF":
        raise InvalidInputError(f"{name!r} is not a GGUF file: it starts with {start!r}. Was its download completed?")
    llama()
    if not sys.executable or getattr(sys, "frozen", False):
        return
    command = [sys.executable, "-c", _TRIAL, str(path), *sys.path]
    quiet = {**os.environ, "GGML_NO_BACKTRACE": "1"}
    trial = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, env=quiet, check=False)
    if trial.returncode not in (0, 1):  # 1 is Python's own failure, which says nothing of the file
        last_words = trial.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise InvalidInputError(
            f"Cannot load {name!r}: it would crash llama.cpp, and may be damaged. {last_words:.300}"
        )


def is_worth_copying(weight_bytes: int) -> bool:
    """Rather than mapping the file. On huge pages, which a copy can have, a CPU decodes about a tenth faster."""
    return weight_bytes <= MAX_COPIED_BYTES and memory.huge_page_policy() != "never"


class Model:
    """Freed with its last reference. Any thread may call."""

    def __init__(
        self,
        name: str,
        path: Path,
        gpu_layers: int | None = None,
        overrides: Overrides | None = None,
        *,
        copy: bool = False,
    ) -> None:
        """Without `gpu_layers`, no weights are loaded. `overrides` replace the file's metadata."""
        parameters = llama().llama_model_default_params()
        parameters.vocab_only, parameters.n_gpu_layers = gpu_layers is None, gpu_layers or 0
        parameters.kv_overrides = _as_array(overrides or {})
        # GCC 12 compiles these kernels so that they crash, and a build does not say which compiler made it.
        parameters.use_extra_bufts = not has_amx_kernels()
        if copy:
            parameters.load_mode = llama().LLAMA_LOAD_MODE_NONE
        with logged_errors() as errors, memory.on_huge_pages() if copy else contextlib.nullcontext():
            self.handle = llama().llama_model_load_from_file(os.fsencode(path), parameters)
        if not self.handle and any("allocate" in error for error in errors):
            raise MemberUnavailableError(
                f"Out of memory while loading {name!r}. Close other models, lower gpu_layers, or choose a smaller "
                f"quantization. ({errors[0]:.300})"
            )
        if not self.handle:
            raise InvalidInputError(
                f"Cannot load {name!r}. It may be cut short, or of a kind that llama-cpp-python "
                f"{llama().__version__} does not run. llama.cpp says: {''.join(errors[:1]):.500}"
            )
        weakref.finalize(self, llama().llama_model_free, self.handle).atexit = False
        self.vocab = llama().llama_model_get_vocab(self.handle)
        self.size: int = llama().llama_vocab_n_tokens(self.vocab)
        self.weight_bytes: int = llama().llama_model_size(self.handle)

    def metadata(self, key: str) -> str:
        """Empty if the file does not say. In `key`, {} stands for the architecture."""
        if "{}" in key:
            key = key.format(self.metadata("general.architecture"))
        length = llama().llama_model_meta_val_str(self.handle, key.encode(), None, 0)
        buffer = ctypes.create_string_buffer(max(0, length) + 1)
        llama().llama_model_meta_val_str(self.handle, key.encode(), buffer, len(buffer))
        return buffer.value.decode(errors="replace")

    @property
    def writes_text(self) -> bool:
        """As opposed to an adapter, or a model that embeds, ranks, translates or denoises."""
        return not (
            self.metadata("general.type") not in ("", "model")
            or self.metadata("{}.attention.causal") == "false"
            or self.metadata("{}.pooling_type") not in ("", "0")
            or llama().llama_model_has_encoder(self.handle)
            or llama().llama_model_is_diffusion(self.handle)
        )

    def tokenize(self, text: str, *, special: bool) -> list[int]:
        data = text.encode()
        tokens: list[int] = _filled(
            ctypes.c_int32,
            len(data) + 1,
            lambda out: llama().llama_tokenize(self.vocab, data, len(data), out, len(out), False, special),
        )
        return tokens

    def piece(self, token: int) -> bytes:
        piece: bytes = _filled(
            ctypes.c_char, 64, lambda out: llama().llama_token_to_piece(self.vocab, token, out, len(out), 0, True)
        )
        return piece


def _filled(kind: Any, guess: int, fill: Callable[[Any], int]) -> Any:
    """`fill` returns the number of items that it wrote, or minus the number that it needs."""
    out = (kind * guess)()
    count = fill(out)
    return out[:count] if count >= 0 else _filled(kind, -count, fill)


def _as_array(overrides: Overrides) -> Any:
    array = (llama().llama_model_kv_override * (len(overrides) + 1))()  # an empty key ends it
    for entry, (key, value) in zip(array, overrides.items(), strict=False):
        entry.key = key.encode()
        if isinstance(value, bool):
            entry.tag, entry.value.val_bool = llama().LLAMA_KV_OVERRIDE_TYPE_BOOL, value
        else:
            entry.tag, entry.value.val_str = llama().LLAMA_KV_OVERRIDE_TYPE_STR, value.encode()
    return array
