import json
import pickle

import pytest

from ensembles import InvalidInputError, Pedal, PToco
from ensembles.members import FakeMember, HuggingFaceMember, LlamaCppMember, VLLMMember

VERSION_1 = {
    "version": 1,
    "members": [
        {"kind": "huggingface", "model": "org/a", "dtype": "bfloat16", "template_options": {"enable_thinking": False}},
        {"kind": "llamacpp", "url": "http://127.0.0.1:8080", "tokenizer": "org/b", "run_ahead": 4},
        {"kind": "vllm", "url": "http://127.0.0.1:8000", "tokenizer": "org/c", "model": "c"},
    ],
    "weights": [1.0, 2.0, 1.0],
    "top_k": 5,
    "threshold": 0.05,
    "softmax_temperature": 1.0,
    "rule": "byte_mean",
    "drafts": True,
    "max_running": 64,
    "max_queue": 1024,
    "on_member_error": "raise",
}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_version_1_opens_whole(tmp_path, encoding):
    (tmp_path / "in.json").write_text(json.dumps(VERSION_1), encoding)
    ensemble = PToco.from_config(tmp_path / "in.json")
    assert [type(member) for member in ensemble.members] == [HuggingFaceMember, LlamaCppMember, VLLMMember]
    ensemble.save_config(tmp_path / "out.json")
    assert json.loads((tmp_path / "out.json").read_text()) == VERSION_1


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("{", "Cannot read"),
        ("[]", "not an ensemble file"),
        ({"version": 2}, "Upgrade"),
        ({"weight": [1]}, "Did you mean 'weights'"),
        ({"members": [{"kind": "vlm"}]}, "Did you mean 'vllm'"),
        ({"members": [{"kind": "vllm"}]}, "incomplete"),
        ({"members": [{"model": "a", "trust_remote_code": True}]}, "asks to run code"),
        ({"members": [{"model": "a", "trust_remote_code": "yes"}]}, "asks to run code"),
    ],
)
def test_a_bad_file(tmp_path, content, message):
    (tmp_path / "e.json").write_text(content if isinstance(content, str) else json.dumps(VERSION_1 | content))
    with pytest.raises(InvalidInputError, match=message):
        PToco.from_config(tmp_path / "e.json")


def test_it_pickles_as_its_configuration(folders):
    ensemble = PToco(folders, weights=[1, 2])
    text = ensemble.generate("The fox", max_tokens=8).text
    data = pickle.dumps(ensemble)
    assert len(data) < 2000
    assert pickle.loads(data).generate("The fox", max_tokens=8).text == text
    assert pickle.loads(data).fingerprint == ensemble.fingerprint != PToco(folders).fingerprint


def test_live_objects_are_not_saved(tmp_path):
    with pytest.raises(InvalidInputError, match="live objects"):
        PToco([FakeMember("a")]).save_config(tmp_path / "e.json")
    assert not (tmp_path / "e.json").exists()


def test_a_full_disk_leaves_the_old_file_whole(tmp_path, monkeypatch):
    path = tmp_path / "e.json"
    PToco(["a", "b"]).save_config(path)

    def fail(_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("os.fsync", fail)
    with pytest.raises(OSError, match=r"No space.*e\.json"):
        PToco(["c"]).save_config(path)
    assert (PToco.from_config(path).name, list(tmp_path.iterdir())) == ("a + b", [path])


def test_saving_keeps_a_link_and_the_files_mode(tmp_path):
    (tmp_path / "e.json").touch(0o600)
    (tmp_path / "link.json").symlink_to("e.json")
    PToco(["a"]).save_config(tmp_path / "link.json")
    assert (PToco.from_config(tmp_path / "e.json").name, (tmp_path / "e.json").stat().st_mode & 0o777) == ("a", 0o600)


def test_a_pedals_file_says_where_it_belongs(tmp_path):
    Pedal(["a"]).save_config(tmp_path / "p.json")
    with pytest.raises(InvalidInputError, match=r"Pedal\.from_config"):
        PToco.from_config(tmp_path / "p.json")
