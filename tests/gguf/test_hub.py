"""Which of a repository's files is the model. These need no llama.cpp."""

import json

import huggingface_hub
import pytest

from ensembles import InvalidInputError, PToco
from ensembles.members import GGUFMember, HuggingFaceMember

COMMIT = "1" * 40


@pytest.fixture
def cache(tmp_path, monkeypatch):
    """Puts files of org/m-GGUF into an offline cache, which also lists those that were never downloaded."""
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)

    def fill(*downloaded, absent=()):
        listed = {name: {"size": 0, "blob_id": COMMIT} for name in (*downloaded, *absent)}
        files = {f"snapshots/{COMMIT}/{name}": "" for name in downloaded}
        files["refs/main"] = COMMIT
        files[f"trees/{COMMIT}.json"] = json.dumps({"format_version": 1, "files": listed})
        for name, text in files.items():
            path = tmp_path / "models--org--m-GGUF" / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text)

    return fill


def chosen(model, **options):
    return GGUFMember(model, **options)._path().name


def test_a_colon_names_the_quantization(cache):
    cache("m-Q4_K_M.gguf", "m-Q8_0.gguf")
    (member,) = PToco(["org/m-GGUF:Q8_0"]).members
    assert member._path().name == "m-Q8_0.gguf"
    assert member.config() == {"kind": "gguf", "model": "org/m-GGUF", "quantization": "Q8_0"}
    assert chosen("org/m-GGUF:q4_k_m") == "m-Q4_K_M.gguf"


def test_a_quantization_is_named_once():
    with pytest.raises(InvalidInputError, match="names its quantization already"):
        GGUFMember("org/m-GGUF:Q8_0", quantization="Q4_0")


def test_a_path_with_a_colon_stays_a_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "runs/m:2").mkdir(parents=True)
    (tmp_path / "runs/m:3.gguf").touch()
    folder, file = PToco(["runs/m:2", "runs/m:3.gguf"]).members
    assert isinstance(folder, HuggingFaceMember)
    assert file._path() == tmp_path / "runs/m:3.gguf"


@pytest.mark.parametrize(
    "companion",
    ["mtp-m-Q8_0.gguf", "MTP/m-Q8_0.gguf", "eagle3-m-Q8_0.gguf", "m-dflash-Q8_0.gguf", "m.mmproj-Q8_0.gguf"],
)
def test_a_draft_or_a_projector_does_not_hide_the_model(companion, cache):
    cache("m-MTP-Q8_0.gguf", companion)
    assert chosen("org/m-GGUF") == chosen("org/m-GGUF:Q8_0") == "m-MTP-Q8_0.gguf"


def test_a_draft_is_not_taken_for_a_quantization_that_the_model_lacks(cache):
    cache("m-Q4_K_M.gguf", "mtp-m-Q8_0.gguf")
    with pytest.raises(InvalidInputError, match=r"no models for quantization='Q8_0'.* one of: m-Q4_K_M\.$"):
        chosen("org/m-GGUF:Q8_0")


def test_a_whole_name_wins_over_one_that_ends_in_it(cache):
    cache("m-Q8_0.gguf", "small-m-Q8_0.gguf")
    assert chosen("org/m-GGUF:m-Q8_0.gguf") == "m-Q8_0.gguf"


def test_one_cached_quantization_loads_offline(cache):
    cache("m-Q8_0.gguf", absent=["README.md", "m-Q4_K_M.gguf"])
    assert chosen("org/m-GGUF:Q8_0") == "m-Q8_0.gguf"
    with pytest.raises(InvalidInputError, match="hub cannot be reached, and the cache of org/m-GGUF has no models"):
        chosen("org/m-GGUF:Q4_K_M")
