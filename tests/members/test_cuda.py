"""What a member asks of CUDA, with stand-ins for torch's calls and NVML. Nothing here needs a GPU."""

import contextlib
import weakref
from types import SimpleNamespace

import pynvml
import pytest
import torch
from transformers import AutoModelForCausalLM

from ensembles import MemberUnavailableError
from ensembles.members.base import Query
from ensembles.members.huggingface.devices import choose_device
from ensembles.members.huggingface.loader import load_model
from ensembles.members.huggingface.options import LoadOptions
from ensembles.runtime.torch.batched import BatchedRunner
from tests.members.test_loading import configure
from tests.support.tiny import save_tiny, tiny_member

FREE = {"GPU-a": 10, "GPU-b": 70, "GPU-c": 40}
SECOND = torch.device("cuda:1")


@pytest.fixture
def cuda(monkeypatch):
    """Three GPUs, which note where a context was opened and which is selected."""
    state = SimpleNamespace(contexts=set(), selected=0)

    @contextlib.contextmanager
    def select(device):
        before, state.selected = state.selected, device.index
        yield
        state.selected = before

    @contextlib.contextmanager
    def stream(_):
        before = state.selected
        yield
        state.contexts.add(before)  # torch restores the stream of the device that was selected

    stand_ins = {
        "is_available": lambda: True,
        "device_count": lambda: 3,
        "get_device_properties": lambda index: SimpleNamespace(uuid="abc"[index], total_memory=80),
        "memory_reserved": lambda index: [30, 20, 0][index],
        "mem_get_info": lambda index: state.contexts.add(index) or (80, 80),
        "device": select,
        "stream": stream,
    }
    for name, stand_in in stand_ins.items():
        monkeypatch.setattr(torch.cuda, name, stand_in)
    monkeypatch.setattr(torch.accelerator, "current_accelerator", lambda **_: torch.device("cuda"))
    monkeypatch.setattr(pynvml, "nvmlInit", lambda: None)
    monkeypatch.setattr(pynvml, "nvmlDeviceGetHandleByUUID", FREE.get)
    monkeypatch.setattr(pynvml, "nvmlDeviceGetMemoryInfo", lambda free: SimpleNamespace(free=free))
    return state


@pytest.fixture
def member():
    """Loaded on the CPU, and then told that it is on the second GPU."""
    member = tiny_member()
    member.load()
    member._runner.device, member._runner._stream = SECOND, object()
    return member


def test_the_emptiest_gpu_is_chosen_without_opening_a_context(cuda):
    assert (choose_device(LoadOptions()), cuda.contexts) == (SECOND, set())


def test_without_nvml_the_gpu_that_this_process_uses_least_is_chosen(cuda, monkeypatch):
    def missing():
        raise pynvml.NVMLError(pynvml.NVML_ERROR_LIBRARY_NOT_FOUND)

    monkeypatch.setattr(pynvml, "nvmlInit", missing)
    assert (choose_device(LoadOptions()), cuda.contexts) == (torch.device("cuda:2"), set())


def test_a_pass_opens_a_context_only_on_its_own_gpu(member, cuda):
    member.next_pass([Query([5], 1)])
    assert cuda.contexts == {1}


def test_closing_empties_torchs_cache_once_the_weights_are_gone(member, cuda, monkeypatch):
    model, emptied = weakref.ref(member._runner.model), []
    model().hook = SimpleNamespace(module=model())  # a cycle, as accelerate's hooks make
    monkeypatch.setattr(torch.cuda, "empty_cache", lambda: emptied.append((cuda.selected, model())))
    member.close()
    member.close()
    assert emptied == [(1, None)]


@pytest.mark.parametrize("device", ["cuda:1", "cpu"])
def test_a_quantized_checkpoint_loads_straight_onto_its_device(device, tmp_path, monkeypatch):
    folder, seen = save_tiny(tmp_path), {}
    loaded = AutoModelForCausalLM.from_pretrained(folder, output_loading_info=True)
    configure(tmp_path / "config.json", quantization_config={"quant_method": "bitsandbytes", "load_in_8bit": True})
    monkeypatch.setattr("ensembles.members.huggingface.loader.choose_device", lambda _: torch.device(device))
    monkeypatch.setattr(AutoModelForCausalLM, "from_pretrained", lambda _, **given: seen.update(given) or loaded)
    load_model(folder, LoadOptions())
    assert seen["device_map"] == {"": torch.device(device)}
    assert "quantization_config" not in seen


def test_a_model_that_cannot_be_batched_says_so_and_why():
    with pytest.warns(UserWarning, match="Bloom.* cannot be batched: transformers cannot replace its attention"):
        tiny_member("bloom").load()


def test_running_out_of_memory_in_the_probe_is_no_reason_to_stop_batching(monkeypatch):
    def fail(_):
        raise torch.OutOfMemoryError("CUDA out of memory")

    monkeypatch.setattr(BatchedRunner, "_probe", fail)
    with pytest.raises(MemberUnavailableError, match="Out of memory while loading"):
        tiny_member().load()
