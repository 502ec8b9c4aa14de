"""Keeping a float32 model's linear layers in 16 bits until each is packed, so that it is never whole in float32."""

import contextlib
import threading
from collections.abc import Iterator

import torch
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

from ensembles.runtime.memory import page_dropper

LINEAR = (nn.Linear, Conv1D)
BLOCK = 256  # rows widened at a time; they stay in the processor's cache


@contextlib.contextmanager
def narrow_linear_layers(dtype: torch.dtype) -> Iterator[None]:
    """Models that this thread builds meanwhile declare those weights as `dtype`, and transformers loads them so.

    Loading the whole model as `dtype` would also round the constants that it computes, such as an embedding's scale.
    """
    thread = threading.current_thread()

    def narrow(module: nn.Module, name: str, parameter: nn.Parameter) -> nn.Parameter | None:
        is_new = threading.current_thread() is thread and parameter.is_meta and name not in module._parameters
        return nn.Parameter(parameter.to(dtype)) if is_new and type(module) in LINEAR and name == "weight" else None

    with nn.modules.module.register_module_parameter_registration_hook(narrow):  # type: ignore[arg-type]
        yield


class NarrowLinear(nn.Module):
    """Computes in float32 from a 16-bit weight, which is usually still the checkpoint's file, mapped."""

    def __init__(self, stored: Tensor, bias: Tensor | None) -> None:
        super().__init__()
        self.stored, self.bias = stored, bias
        self.weight = torch.empty(0)  # models read its dtype and device
        self._drop_pages = page_dropper(stored.data_ptr(), stored.nbytes)

    def forward(self, x: Tensor) -> Tensor:
        y = torch.cat([nn.functional.linear(x, block.float()) for block in self.stored.split(BLOCK)], dim=-1)
        self._drop_pages()
        return y if self.bias is None else y + self.bias

    def widened(self) -> nn.Linear:
        outputs, inputs = self.stored.shape
        layer = nn.Linear(inputs, outputs, bias=False, device="meta")
        layer.weight = nn.Parameter(self.stored.float())
        layer.register_parameter("bias", None if self.bias is None else nn.Parameter(self.bias))
        self._drop_pages()
        return layer
