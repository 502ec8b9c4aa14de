"""llama-cpp-python, with llama.cpp's log sent to `logging` and its errors kept for our messages."""

import contextlib
import importlib
import logging
import threading
from collections.abc import Iterator
from functools import cache
from typing import Any

from ensembles.errors import InvalidInputError

logger = logging.getLogger(__name__)

_ERROR = 4  # ggml_log_level
_this_thread = threading.local()
_callbacks: list[Any] = []  # llama.cpp keeps only the address
_describing = threading.Lock()  # llama.cpp describes its build in one static buffer


@cache
def llama() -> Any:
    try:
        binding = importlib.import_module("llama_cpp")
    except (ImportError, OSError, RuntimeError) as error:
        raise InvalidInputError(
            f'A GGUF model needs llama-cpp-python: pip install "llm-ensembles[gguf]" ({error})'
        ) from error
    _callbacks.append(binding.llama_log_callback(_log))
    binding.llama_log_set(_callbacks[-1], None)
    binding.llama_backend_init()
    return binding


def has_amx_kernels() -> bool:
    with _describing:
        return b"AMX_INT8 = 1" in llama().llama_print_system_info()


@contextlib.contextmanager
def logged_errors() -> Iterator[list[str]]:
    """llama.cpp's functions only say that they failed. This collects why."""
    errors: list[str] = []
    _this_thread.errors = errors
    try:
        yield errors
    finally:
        _this_thread.errors = None


def _log(level: int, text: bytes, _: object) -> None:
    line = text.decode(errors="replace").strip()
    logger.debug("%s", line)
    if level == _ERROR and (errors := getattr(_this_thread, "errors", None)) is not None:
        errors.append(line.partition(": ")[2] or line)  # without the function's name
