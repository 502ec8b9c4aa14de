"""Handing freed memory back to the system."""

import contextlib
import ctypes
import mmap
import sys
from collections.abc import Callable
from pathlib import Path


def return_freed_memory() -> None:
    """glibc keeps freed pages in each thread's arena, where they add up to several times the cache budget."""
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)


def page_dropper(address: int, size: int) -> Callable[[], object]:
    """What frees the pages of an unmodified part of a mapped file. Reading it again brings them back."""
    start, end = address + -address % mmap.PAGESIZE, address + size - (address + size) % mmap.PAGESIZE
    if sys.platform != "linux" or start >= end or not _maps_a_file(start, end):  # other memory would be zeroed
        return lambda: None
    return lambda: ctypes.CDLL(None).madvise(ctypes.c_void_p(start), ctypes.c_size_t(end - start), mmap.MADV_DONTNEED)


def _maps_a_file(start: int, end: int) -> bool:
    with contextlib.suppress(OSError):
        for line in Path("/proc/self/maps").read_bytes().splitlines():
            span, _, _, _, inode, *_ = line.split()
            first, last = (int(bound, 16) for bound in span.split(b"-"))
            if first <= start and end <= last:
                return inode != b"0"
    return False
