import ctypes
import mmap
from pathlib import Path

import pytest

from ensembles.runtime import memory
from ensembles.runtime.memory import HUGE_PAGE, on_huge_pages

pytestmark = pytest.mark.skipif(not Path("/proc/self/maps").exists(), reason="Linux only")


def region(frames, filled):
    """With the addresses of its whole huge pages."""
    own = mmap.mmap(-1, (frames + 1) * HUGE_PAGE, mmap.MAP_PRIVATE)
    own.madvise(mmap.MADV_NOHUGEPAGE)  # so that only what is written is resident
    own.write(b"x" * len(own) * filled)
    first = ctypes.addressof(ctypes.c_char.from_buffer(own))
    return own, {first + -first % HUGE_PAGE + n * HUGE_PAGE for n in range(frames)}


@pytest.mark.parametrize("policy", ["always [madvise] never", "always madvise [never]"])
def test_huge_pages_are_asked_for_new_and_filled_memory_alone(policy, tmp_path, monkeypatch):
    asked = set()
    monkeypatch.setattr(memory, "_advise", lambda start, end, advice: asked.add(start))
    monkeypatch.setattr(memory, "HUGE_PAGE_POLICY", tmp_path / "enabled")
    (tmp_path / "enabled").write_text(policy)
    _hosts, older = region(3, filled=True)
    with on_huge_pages():
        (_weights, filled), (_cache, empty) = region(3, filled=True), region(3, filled=False)
    assert asked & (older | filled | empty) == (filled if "[madvise]" in policy else set())
