"""Errors that LlamaIndex lets through.

Its query and chat engines catch every `ValueError` and `TypeError` of an LLM, and answer "Empty Response" instead.
"""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any

from ensembles.errors import InvalidInputError, MemberError


@contextlib.contextmanager
def llama_index_errors() -> Iterator[None]:
    try:
        yield
    except InvalidInputError as error:
        if isinstance(error, ValueError):
            ours: type = type(error)
            error.__class__ = for_llama_index(ours)  # the same object keeps its cause, traceback and attributes
        raise
    except (ValueError, TypeError) as error:
        raise MemberError(f"The model failed with {type(error).__name__}: {error}") from error


class _NoValueError(type):
    """Leaves `ValueError` out of a class's ancestors, which are what an `except` clause looks through."""

    def mro(cls) -> list[type]:
        return [ancestor for ancestor in super().mro() if ancestor is not ValueError]


@functools.cache
def for_llama_index(ours: type) -> Any:
    """The class that is caught as `ours`, and not as a `ValueError`."""

    def reduce(error: Exception) -> tuple[Any, ...]:
        return ours, error.args, vars(error)

    return _NoValueError(ours.__name__, (ours,), {"__module__": __name__, "__reduce__": reduce})
