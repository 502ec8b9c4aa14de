"""The wheel, built from the source distribution as an index's users would get it."""

import shutil
import tarfile
import zipfile
from importlib.metadata import PathDistribution
from pathlib import Path

import pytest
from hatchling.builders.sdist import SdistBuilder
from hatchling.builders.wheel import WheelBuilder

ROOT = Path(__file__).parents[2]
PACKAGES = ("ensembles", "langchain_ensembles", "llama_index/llms/ensembles")


def build(builder, source, folder):
    return next(builder(str(source)).build(directory=str(folder), versions=["standard"]))


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sdist")
    with tarfile.open(build(SdistBuilder, ROOT, folder)) as archive:
        archive.extractall(folder, filter="data")
    return next(path for path in folder.iterdir() if path.is_dir())


@pytest.fixture(scope="module")
def wheel(source):
    with zipfile.ZipFile(build(WheelBuilder, source, source.parent)) as archive:
        yield archive


def test_it_holds_the_packages_and_nothing_else(wheel):
    paths = [*(ROOT / "ensembles").rglob("*"), *(ROOT / "integrations").rglob("*")]
    files = [path.relative_to(ROOT).as_posix() for path in paths if path.suffix in (".py", ".html")]
    expected = {name.removeprefix("integrations/") for name in files} | {f"{name}/py.typed" for name in PACKAGES}
    assert {name for name in wheel.namelist() if ".dist-info/" not in name} == expected
    assert not {"llama_index/__init__.py", "llama_index/llms/__init__.py"} & expected  # LlamaIndex's namespaces


def test_its_licence_and_command(wheel):
    (folder,) = (path for path in zipfile.Path(wheel).iterdir() if path.name.endswith(".dist-info"))
    distribution = PathDistribution(folder)
    assert distribution.metadata["License-Expression"] == "MIT"
    assert "the llm-ensembles maintainers" in distribution.read_text("licenses/LICENSE")
    assert distribution.entry_points["ensembles"].value == "ensembles.cli:app"


def test_a_stray_file_in_the_checkout_is_not_published(source, tmp_path):
    checkout = shutil.copytree(source, tmp_path / "checkout")
    (checkout / "tickets.json").write_text("{}")
    with tarfile.open(build(SdistBuilder, checkout, tmp_path)) as archive:
        assert not [name for name in archive.getnames() if Path(name).parts[1:] == ("tickets.json",)]
