"""A forked child has its parent's objects but none of their threads, and shares their sockets. These start afresh."""

import os
import threading
import weakref
from typing import Protocol


class Renewable(Protocol):
    def renew(self) -> None:
        """Called in a new child, whose only thread is the caller. It must not wait, take a lock or use a socket."""


_renewables: weakref.WeakSet[Renewable] = weakref.WeakSet()


def renew_after_fork(owner: Renewable) -> None:
    _renewables.add(owner)


class Lock:
    """A reentrant lock that is free in a child."""

    def __init__(self) -> None:
        self.renew()
        renew_after_fork(self)

    def renew(self) -> None:
        self._lock = threading.RLock()

    def __enter__(self) -> None:
        self._lock.acquire()

    def __exit__(self, *_: object) -> None:
        self._lock.release()


def _renew_all() -> None:
    for owner in list(_renewables):
        owner.renew()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_all)
