"""Handing freed memory back to the system."""

import ctypes
import sys


def return_freed_memory() -> None:
    """glibc keeps freed pages in each thread's arena, where they add up to several times the cache budget."""
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)
