"""A forked child has its parent's objects but none of their threads, and shares their sockets. These start afresh."""

import os
import threading
import time
import weakref
from typing import Protocol

from ensembles.errors import MemberError

LONGEST_WAIT = 5.0  # seconds, for all gates together


class Renewable(Protocol):
    def renew(self) -> None:
        """Called in a new child, whose only thread is the caller. It must not wait, take a lock or use a socket."""


_renewables: weakref.WeakSet[Renewable] = weakref.WeakSet()


def renew_after_fork(owner: Renewable) -> None:
    _renewables.add(owner)


def check_weights_survive(device: str, loaded_in: int) -> None:
    """`loaded_in` is the id of the process that put them on the device."""
    if device != "cpu" and os.getpid() != loaded_in:
        raise MemberError(
            f"its weights were put on {device} before this process forked, and only CPU weights survive that. "
            'Use the ensemble only after the fork, or start workers with "spawn".'
        )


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


class Gate(Lock):
    """A lock that a fork waits for, because what it guards takes locks in native code that no child could free."""

    def __init__(self) -> None:
        super().__init__()
        _gates.add(self)


_gates: weakref.WeakSet[Gate] = weakref.WeakSet()
_forking = threading.local()


def _shut_gates() -> None:
    deadline = time.monotonic() + LONGEST_WAIT
    locks = [gate._lock for gate in list(_gates)]
    _forking.held = [lock for lock in locks if lock.acquire(timeout=max(0.0, deadline - time.monotonic()))]


def _open_gates() -> None:
    while _forking.held:
        _forking.held.pop().release()


def _renew_all() -> None:
    for owner in list(_renewables):
        owner.renew()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_shut_gates, after_in_parent=_open_gates, after_in_child=_renew_all)
