"""Dividing the CPU among members that run at once, without changing the host application's thread count."""

import threading
from collections.abc import Callable

import torch

from ensembles.runtime.forks import Lock

_this_thread = threading.local()
_changing = Lock()


def use_share_of_cores(share: float) -> None:
    """Limit the calling thread's torch operations to `share` of the threads that the application allows."""
    if getattr(_this_thread, "share", 1.0) == share:
        return
    # torch.set_num_threads sets both the caller's count and the default for threads that start later.
    # Only a new thread can read that default, or put it back without undoing the caller's count.
    with _changing:
        torch.get_num_threads()  # a thread takes the default on its first call, which must not come later
        default: list[int] = []
        _in_new_thread(lambda: default.append(torch.get_num_threads()))
        torch.set_num_threads(max(1, int(default[0] * share)))
        _in_new_thread(lambda: torch.set_num_threads(default[0]))
    _this_thread.share = share


def _in_new_thread(work: Callable[[], None]) -> None:
    thread = threading.Thread(target=work)
    thread.start()
    thread.join()
