"""This library's errors as LangChain's too, so that its retries, fallbacks and middleware know them."""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any

from langchain_core import exceptions

from ensembles import errors

_KINDS: dict[type, type[exceptions.ModelError]] = {
    errors.ContextOverflowError: exceptions.ContextOverflowError,
    errors.InvalidInputError: exceptions.ModelInvalidRequestError,
    errors.MemberUnavailableError: exceptions.ModelConnectionError,
    errors.QueueFullError: exceptions.ModelRateLimitError,
    errors.RequestTimeoutError: exceptions.ModelTimeoutError,
    errors.EnsembleError: exceptions.ModelError,
}


@contextlib.contextmanager
def langchain_errors() -> Iterator[None]:
    try:
        yield
    except errors.EnsembleError as error:
        if not isinstance(error, exceptions.ModelError):
            ours: type = type(error)
            error.__class__ = for_langchain(ours)  # the same object keeps its cause, traceback and attributes
        raise


@functools.cache
def for_langchain(ours: type) -> Any:
    """The class that is both `ours` and LangChain's error of the same meaning."""

    def reduce(error: Exception) -> tuple[Any, ...]:
        return _unpickle, (ours, error.args), vars(error)

    theirs = next(_KINDS[base] for base in ours.__mro__ if base in _KINDS)
    return type(ours.__name__, (ours, theirs), {"__module__": __name__, "__reduce__": reduce})


def _unpickle(ours: type, args: tuple[Any, ...]) -> Any:
    kind = for_langchain(ours)
    error = kind.__new__(kind)
    error.args = args
    return error
