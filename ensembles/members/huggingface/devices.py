"""Choosing where a model's weights go, and giving their memory back."""

import contextlib
import gc

import pynvml
import torch

from ensembles.errors import InvalidInputError
from ensembles.members.huggingface.options import LoadOptions
from ensembles.runtime.torch.runner import MPS_GATE


def choose_device(options: LoadOptions) -> torch.device:
    if options.device:
        try:
            device = torch.device(options.device)
            _check_fork(device.type)
            with using(device):
                return torch.empty(0, device=device).device
        except (RuntimeError, AssertionError) as error:
            raise InvalidInputError(f"Cannot use device {options.device!r}: {error}") from error
    accelerator = torch.accelerator.current_accelerator()
    if options.quantization or accelerator is None or (accelerator.type == "cuda" and not torch.cuda.device_count()):
        return torch.device("cpu")
    _check_fork(accelerator.type)
    if torch.cuda.is_available():
        return torch.device("cuda", max(range(torch.cuda.device_count()), key=_free_bytes))
    return accelerator if torch.accelerator.is_available() else torch.device("cpu")


def _free_bytes(index: int) -> int:
    """Through NVML, since `torch.cuda.mem_get_info` opens a context, of hundreds of MB, on each GPU that it asks."""
    properties = torch.cuda.get_device_properties(index)
    try:
        pynvml.nvmlInit()
        handle = pynvml.nvmlDeviceGetHandleByUUID(f"GPU-{properties.uuid}")  # NVML numbers them in another order
        return int(pynvml.nvmlDeviceGetMemoryInfo(handle).free)
    except pynvml.NVMLError:  # as under ROCm or MIG, where only this process's memory can be counted
        return int(properties.total_memory) - torch.cuda.memory_reserved(index)


def return_device_memory(device: torch.device) -> None:
    """torch keeps the memory of freed tensors, where no other process or library can use it."""
    if device.type not in ("cuda", "mps") or _is_in_bad_fork(device.type):
        return
    gc.collect()  # the hooks of a quantized model are in cycles with its layers
    if device.type == "cuda":
        with torch.cuda.device(device):
            torch.cuda.empty_cache()
    else:
        with MPS_GATE:
            torch.mps.empty_cache()


def using(device: torch.device) -> contextlib.AbstractContextManager[None]:
    return MPS_GATE if device.type == "mps" else contextlib.nullcontext()


def _is_in_bad_fork(kind: str) -> bool:
    check = getattr(getattr(torch, kind, None), "_is_in_bad_fork", None)
    return bool(check and check())


def _check_fork(kind: str) -> None:
    """Before the device is touched, which on MPS would end the process."""
    if _is_in_bad_fork(kind):
        raise InvalidInputError(
            f"This process was forked from one that had used {kind}, so it cannot use it. "
            'Start workers with the "spawn" start method, or pass device="cpu".'
        )
