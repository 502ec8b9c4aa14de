"""Choosing where a model's weights go."""

import contextlib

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
        return torch.device("cuda", max(range(torch.cuda.device_count()), key=lambda i: torch.cuda.mem_get_info(i)[0]))
    return accelerator if torch.accelerator.is_available() else torch.device("cpu")


def using(device: torch.device) -> contextlib.AbstractContextManager[None]:
    return MPS_GATE if device.type == "mps" else contextlib.nullcontext()


def _check_fork(kind: str) -> None:
    """Before the device is touched, which on MPS would end the process."""
    if getattr(getattr(torch, kind, None), "_is_in_bad_fork", bool)():
        raise InvalidInputError(
            f"This process was forked from one that had used {kind}, so it cannot use it. "
            'Start workers with the "spawn" start method, or pass device="cpu".'
        )
