from functools import cache

import pytest

from ensembles.members import GGUFMember
from ensembles.runtime.llama.context import Context
from tests.support.gguf_files import tiny_gguf


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """Makes each tiny file once. A member that is never closed saves the others from checking it again."""
    holders = []

    @cache
    def make(family="llama", kind="byte_level", seed=0):
        made = tiny_gguf(tmp_path_factory.mktemp("gguf") / f"{family}.gguf", family, kind, seed)
        holders.append(GGUFMember(made[0]))
        assert holders[-1].window == 512
        return made

    return make


@pytest.fixture(autouse=True)
def uncalibrated(monkeypatch):
    """So that no test depends on a timing. Returns the real method."""
    calibrate = Context.calibrate
    monkeypatch.setattr(Context, "calibrate", lambda self: None)
    return calibrate


@pytest.fixture
def passes(monkeypatch):
    """Gains the rows of each of llama.cpp's passes."""
    seen, decode = [], Context._decode
    monkeypatch.setattr(Context, "_decode", lambda self, rows: seen.append(rows) or decode(self, rows))
    return seen
