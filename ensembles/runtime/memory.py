"""Asking Linux for huge pages, and handing freed memory back. On other systems these do nothing."""

import contextlib
import ctypes
import mmap
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

HUGE_PAGE = 2**21
HUGE_PAGE_POLICY = Path("/sys/kernel/mm/transparent_hugepage/enabled")
MADV_COLLAPSE = 25  # since Linux 6.1; older ones refuse it


def return_freed_memory() -> None:
    """glibc keeps freed pages in each thread's arena, where they add up to several times the cache budget."""
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)


def page_dropper(address: int, size: int) -> Callable[[], object]:
    """What frees the pages of an unmodified part of a mapped file. Reading it again brings them back."""
    start, end = address + -address % mmap.PAGESIZE, address + size - (address + size) % mmap.PAGESIZE
    in_a_file = any(first <= start < end <= last for first, last in _mappings(of_files=True))
    if not in_a_file:  # other memory would be zeroed
        return lambda: None
    return lambda: _advise(start, end, mmap.MADV_DONTNEED)


def huge_page_policy() -> str:
    """When the system gives them: "always", "madvise" (on request) or "never"."""
    return HUGE_PAGE_POLICY.read_text().partition("[")[2].partition("]")[0] if HUGE_PAGE_POLICY.exists() else "never"


@contextlib.contextmanager
def on_huge_pages() -> Iterator[None]:
    """Move the memory that is allocated and filled meanwhile onto huge pages, if the system gives them on request.

    A pass reads every weight once, and on small pages it can spend as long on finding them as on reading them.
    The libraries that pack weights do not tell where they put them, so this looks at what the process has gained.
    """
    before = _huge_page_frames()
    yield
    if huge_page_policy() == "madvise":
        for start in _huge_page_frames() - before:
            if _is_mostly_resident(start):  # otherwise it would take more memory
                _advise(start, start + HUGE_PAGE, MADV_COLLAPSE)


def _huge_page_frames() -> set[int]:
    starts = (range(first + -first % HUGE_PAGE, last - HUGE_PAGE + 1, HUGE_PAGE) for first, last in _mappings())
    return set().union(*starts)


def _is_mostly_resident(start: int) -> bool:
    pages = ctypes.create_string_buffer(HUGE_PAGE // mmap.PAGESIZE)
    ctypes.CDLL(None).mincore(ctypes.c_void_p(start), ctypes.c_size_t(HUGE_PAGE), pages)
    return pages.raw.count(1) >= 0.75 * len(pages)


def _advise(start: int, end: int, advice: int) -> None:
    ctypes.CDLL(None).madvise(ctypes.c_void_p(start), ctypes.c_size_t(end - start), advice)


def _mappings(*, of_files: bool = False) -> Iterator[tuple[int, int]]:
    """The bounds of each readable one."""
    with contextlib.suppress(OSError):
        for line in Path("/proc/self/maps").read_bytes().splitlines():
            span, permissions, _, _, inode, *_ = line.split()
            first, last = (int(bound, 16) for bound in span.split(b"-"))
            if permissions.startswith(b"r") and (inode != b"0") == of_files:
                yield first, last
