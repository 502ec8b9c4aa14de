"""Where a model comes from, what is wrong with it, and how it is stored."""

import gc
import json
import pickle
import shutil
import subprocess
import sys
import weakref
from pathlib import Path

import huggingface_hub
import pytest
from typer.testing import CliRunner

from ensembles import InvalidInputError, MemberUnavailableError, PToco
from ensembles.cli import app
from ensembles.members import GGUFMember
from ensembles.runtime import memory
from ensembles.runtime.llama import binding
from ensembles.runtime.llama.binding import llama
from ensembles.runtime.llama.model import Model
from tests.support.gguf_files import NEEDS_BINDING, tiny_gguf

pytestmark = NEEDS_BINDING


def says(*models):
    return PToco(models).generate("The fox", max_tokens=6).text


def test_files_alone_are_enough_and_nothing_is_printed_or_imported(tiny):
    paths = [tiny()[0], tiny(kind="legacy_sentencepiece")[0]]
    program = (
        f"import sys, ensembles; ensemble = ensembles.PToco({paths})\n"
        "print(ascii(ensemble.generate('The fox', max_tokens=6).text), 'torch' in sys.modules)\n"
        "stream = ensemble.stream('Leave this under way', max_tokens=400); next(stream)"
    )
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True)
    assert (done.stdout, done.stderr) == (f"{says(*paths)!a} False\n", "")


def test_the_command_takes_a_file(tiny):
    result = CliRunner().invoke(app, ["ask", "-m", tiny()[0], "--max-tokens", "6", "The fox"])
    assert result.exit_code == 0
    assert says(tiny()[0]).strip() == result.stdout.strip() != ""


def test_the_ensemble_file_and_a_pickle_hold_the_same_members(tiny, tmp_path):
    ensemble = PToco([GGUFMember(tiny()[0], cache_tokens=600, gpu_layers=0), Path(tiny(seed=1)[0])])
    ensemble.save_config(tmp_path / "e.json")
    saved = json.loads((tmp_path / "e.json").read_text())["members"][0]
    assert saved == {"kind": "gguf", "model": tiny()[0], "cache_tokens": 600, "gpu_layers": 0}
    (tmp_path / "short.json").write_text(json.dumps({"version": 1, "members": [saved, tiny(seed=1)[0]]}))
    loaded = [PToco.from_config(tmp_path / name) for name in ("e.json", "short.json")]
    for other in (*loaded, pickle.loads(pickle.dumps(ensemble))):
        assert other.fingerprint == ensemble.fingerprint
        assert says(*other.members) == says(*ensemble.members)


def test_members_of_one_file_share_weights_until_the_last_is_closed(tiny):
    first, second, other = (GGUFMember(tiny()[0], cache_tokens=size) for size in (700, 700, 800))
    assert says(first) == says(second) == says(other)
    assert first.shares_passes_with(second)
    assert not first.shares_passes_with(other)
    assert first.identity == other.identity
    weights = weakref.ref(first._runner._model)
    PToco([first]).close()
    assert weights()
    PToco([second]).close()
    gc.collect()
    assert not weights()


def test_a_new_file_under_the_same_name_is_another_model(tiny, tmp_path):
    member = GGUFMember(shutil.copy(tiny()[0], tmp_path / "a.gguf"))
    identity, text = member.identity, says(member)
    assert member.identity == identity
    other = tiny(kind="legacy_sentencepiece")[0]
    Path(shutil.copy(other, tmp_path / "b")).replace(tmp_path / "a.gguf")
    assert (member.identity, says(member)) == (identity, text)
    member.close()
    assert member.identity != identity
    assert says(member) == says(other)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize(
    ("policy", "limit", "mapped"), [("[madvise]", 2**30, False), ("[madvise]", 1000, True), ("[never]", 2**30, True)]
)
def test_small_weights_are_copied_where_there_are_huge_pages(policy, limit, mapped, tiny, tmp_path, monkeypatch):
    expected = says(tiny()[0])
    (tmp_path / "enabled").write_text(policy)
    monkeypatch.setattr(memory, "HUGE_PAGE_POLICY", tmp_path / "enabled")
    monkeypatch.setattr("ensembles.runtime.llama.model.MAX_COPIED_BYTES", limit)
    member = GGUFMember(shutil.copy(tiny()[0], tmp_path / "a.gguf"))
    member.load()
    assert (member.name in Path("/proc/self/maps").read_text()) == mapped
    assert says(member) == expected


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: b"", "not a GGUF file"),
        (lambda data: b"version https://git-lfs", "not a GGUF file: it starts with b'vers'"),
        (lambda data: data[:500], "may be cut short"),
        (lambda data: data[:-100], "not within the file bounds"),
        (lambda data: data.replace(b"llama", b"llamb"), "unknown model architecture: 'llamb'"),
        (lambda data: data.replace(b"ffn_up", b"ffn_xx"), "ffn_up"),
        (lambda data: data.replace(b"[PAD340]", b"[PAD341]"), "would crash llama.cpp.*id_to_token"),
    ],
)
def test_a_damaged_file_is_a_clear_error(tiny, tmp_path, capfd, damage, message):
    (tmp_path / "a.gguf").write_bytes(damage(Path(tiny()[0]).read_bytes()))
    capfd.readouterr()
    with pytest.raises(InvalidInputError, match=f"a.gguf.*{message}"):
        says(tmp_path / "a.gguf")
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("edit", [lambda w: w.add_type("adapter"), lambda w: w.add_causal_attention(False)])
def test_a_file_that_writes_no_text_is_refused(tmp_path, edit):
    with pytest.raises(InvalidInputError, match="not a causal language model"):
        says(tiny_gguf(tmp_path / "a.gguf", edit=edit)[0])


def test_running_out_of_memory_is_no_fault_of_the_file(tiny, monkeypatch):
    member = GGUFMember(tiny()[0], cache_tokens=1000)
    failure = b"llama_model_load: error loading model: unable to allocate CUDA0 buffer\n"
    monkeypatch.setattr(llama(), "llama_model_load_from_file", lambda *_: binding._log(4, failure, None))
    with pytest.raises(MemberUnavailableError, match=r"Out of memory while loading.*CUDA0"):
        member.load()


@pytest.mark.parametrize(("features", "repacked"), [(b"AMX_INT8 = 1 | ", False), (b"", True)])
def test_weights_are_kept_from_amx_kernels(tiny, monkeypatch, features, repacked):
    path, asked, load = Path(tiny()[0]), [], llama().llama_model_load_from_file
    monkeypatch.setattr(llama(), "llama_print_system_info", lambda: b"CPU : AVX2 = 1 | " + features + b"REPACK = 1 | ")
    monkeypatch.setattr(llama(), "llama_model_load_from_file", lambda p, o: asked.append(o) or load(p, o))
    Model("tiny", path, gpu_layers=0)
    assert [parameters.use_extra_bufts for parameters in asked] == [repacked]


def test_gpu_layers_reach_llama_cpp_or_are_refused(tiny, monkeypatch):
    asked, load = [], llama().llama_model_load_from_file
    monkeypatch.setattr(llama(), "llama_supports_gpu_offload", lambda: False)
    with pytest.raises(InvalidInputError, match="gpu_layers=1 needs a GPU"):
        says(GGUFMember(tiny()[0], gpu_layers=1))
    monkeypatch.setattr(llama(), "llama_supports_gpu_offload", lambda: True)
    monkeypatch.setattr(llama(), "llama_model_load_from_file", lambda p, o: asked.append(o.n_gpu_layers) or load(p, o))
    members = [GGUFMember(tiny()[0], gpu_layers=layers, cache_tokens=900) for layers in (None, 1, 0)]
    for member in members:
        member.load()
    assert (asked, [member.device for member in members]) == ([-1, 1, 0], ["gpu", "cpu", "cpu"])


@pytest.fixture
def hub(tiny, tmp_path, monkeypatch):
    """A repository, as the hub's cache lays it out. Returns the names downloaded."""
    root, downloads = tmp_path / "models--org--m-GGUF", []
    snapshot = root / "snapshots" / ("0" * 40)
    for folder in (snapshot / "Q8_0", root / "blobs", root / "refs"):
        folder.mkdir(parents=True)
    (root / "refs" / "main").write_text(snapshot.name)
    tiny_gguf(snapshot / "Q8_0" / "m-Q8_0.gguf", seed=1, split_max_tensors=8)
    for name in ("m.f16.gguf", "m-BF16.gguf", "mmproj-F16.gguf"):
        shutil.copy(tiny()[0], snapshot / name)
    names = [path.relative_to(snapshot).as_posix() for path in snapshot.rglob("*.gguf")]
    for number, name in enumerate(names):
        (snapshot / name).symlink_to((snapshot / name).rename(root / "blobs" / str(number)))
    download = huggingface_hub.hf_hub_download
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(
        huggingface_hub, "hf_hub_download", lambda r, n, **k: downloads.append(n) or download(r, n, **k)
    )
    return names, downloads


@pytest.mark.parametrize("online", [True, False])
def test_a_repository_gives_only_the_files_of_its_quantization(tiny, hub, monkeypatch, online):
    names, downloads = hub
    if online:
        monkeypatch.setattr(huggingface_hub, "list_repo_files", lambda *_, **__: [*names, "README.md", "m-Q2_K.gguf"])
    member = GGUFMember("org/m-GGUF", quantization="F16")
    identity = member.identity
    assert not downloads
    assert says(member) == says(tiny()[0])
    assert (downloads, member.identity) == (["m.f16.gguf"], identity)
    assert says("org/m-GGUF:q8_0") == says(tiny(seed=1)[0])
    assert downloads[1:] == [f"Q8_0/m-Q8_0-0000{part}-of-00003.gguf" for part in (1, 2, 3)]
    for quantization in (None, "Q4_0"):
        with pytest.raises(InvalidInputError, match=r"one of: Q8_0/m-Q8_0, m-BF16, (m-Q2_K, )?m.f16\.$"):
            says(GGUFMember("org/m-GGUF", quantization=quantization))


def test_an_unknown_repository_is_a_clear_error(hub):
    with pytest.raises(InvalidInputError, match="Cannot load 'org/other'"):
        says(GGUFMember("org/other", quantization="Q8_0"))


def test_ollamas_store_is_read_in_place(tiny, tmp_path, monkeypatch):
    def pull(name, **layers):
        manifest = tmp_path / "manifests" / name
        manifest.parent.mkdir(parents=True, exist_ok=True)
        listed = [
            {"mediaType": f"application/vnd.ollama.image.{k}", "digest": f"sha256:{v}"} for k, v in layers.items()
        ]
        manifest.write_text(json.dumps({"schemaVersion": 2, "layers": listed}))

    monkeypatch.setenv("OLLAMA_MODELS", str(tmp_path))
    (tmp_path / "blobs").mkdir()
    shutil.copy(tiny()[0], tmp_path / "blobs" / "sha256-aa")
    pull("registry.ollama.ai/library/fox/latest", template="bb", model="aa")
    pull("registry.ollama.ai/me/fox/1b", model="aa")
    pull("hf.co/org/Fox-GGUF/Q8_0", model="aa")
    pull("registry.ollama.ai/library/fox/tuned", model="aa", adapter="cc")
    pull("registry.ollama.ai/library/fox/cloud")
    before = {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")}
    members = [GGUFMember.from_ollama(name) for name in ("fox", "me/fox:1b", "hf.co/org/fox-gguf:q8_0")]
    for model in (*members, "ollama://fox", pickle.loads(pickle.dumps(members[0]))):
        assert says(model) == says(tiny()[0])
    for tag, message in {"1b": "ollama pull fox:1b", "tuned": "has an adapter", "cloud": "no GGUF file"}.items():
        with pytest.raises(InvalidInputError, match=message):
            says(GGUFMember.from_ollama(f"fox:{tag}"))
    assert {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")} == before
