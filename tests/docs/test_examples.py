"""Every block of every page runs, on tiny models. tests/real runs the README and examples/ on real ones."""

import contextlib
import re
import shutil
from subprocess import CalledProcessError

import huggingface_hub
import pytest

from ensembles.evaluation.published import DataSet
from ensembles.members.gguf import hub, ollama
from ensembles.rows.files import Row
from tests.docs import stand_ins
from tests.support import pages
from tests.support.gguf_files import NEEDS_BINDING

ROWS = [Row(f"What is {n} + 1?", str(n + 1), str(n + 1)) for n in range(60)]
FEWER_ROWS = {"eval": ["--rows", "1", "--seeds", "1"], "tune": ["--rows", "10"], "fit": ["--max-tried", "20"]}


def gguf_files(page):
    return re.findall(r"[\w/.-]+\.gguf\b(?<!benchmarks\.gguf)", "".join(b.content for b in pages.blocks(page)))


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    with contextlib.chdir(folder := tmp_path_factory.mktemp("files")):
        stand_ins.write_files()
    return folder


@pytest.fixture
def clone(files, tmp_path, monkeypatch):
    """A model without a stand-in is an error, even where it has been downloaded."""
    monkeypatch.chdir(shutil.copytree(files, tmp_path / "clone"))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    for source in ("from_file", "from_hub"):
        monkeypatch.setattr(DataSet, source, lambda *_: list(ROWS))


@pytest.mark.usefixtures("clone")
@pytest.mark.parametrize(
    "page",
    [pytest.param(p, id=p.stem, marks=NEEDS_BINDING if gguf_files(p) else ()) for p in pages.PAGES if pages.blocks(p)],
)
def test_page(page, monkeypatch, tmp_path):
    if names := gguf_files(page):
        stand_ins.write_gguf_files([*names, pulled := tmp_path / "pulled.gguf"])
        monkeypatch.setattr(hub, "download", lambda *_: pulled)
        monkeypatch.setattr(ollama, "locate", lambda _: pulled)
    with stand_ins.surroundings(page) as (names, urls):
        pages.run(page, names, urls, {} if page.stem == "cascades" else FEWER_ROWS)


@pytest.mark.parametrize(
    ("language", "code", "error"),
    [
        ("python", "from ensembles import Missing", ImportError),
        ("python", "url = 'http://127.0.0.1:9'", KeyError),
        ("py", "pass", AssertionError),
        ("sh", "for task in add-4; do ensembles eval --tsk $task; done", AssertionError),
        ("sh", "ensemble ask", CalledProcessError),
        ("sh", "make missing", AssertionError),
        ("sh", "pip install '.[missing]'", AssertionError),
        ("sh", "python -m benchmarks.missing", AssertionError),
    ],
)
def test_a_broken_block_fails(language, code, error, tmp_path):
    (page := tmp_path / "page.md").write_text(f"- In a list:\n\n  ```{language}\n  {code}\n  ```\n")
    with pytest.raises(error):
        pages.run(page, {}, {}, {})
