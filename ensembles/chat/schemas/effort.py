"""A limit on the processor time that one schema may take, for the work that its size does not bound."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_deadline: ContextVar[float] = ContextVar("deadline")


@contextmanager
def limited_to(seconds: float) -> Iterator[None]:
    token = _deadline.set(time.thread_time() + seconds)
    try:
        yield
    finally:
        _deadline.reset(token)


def seconds_left() -> float:
    """Raises TimeoutError if there are none."""
    if (left := _deadline.get() - time.thread_time()) <= 0:
        raise TimeoutError
    return left
