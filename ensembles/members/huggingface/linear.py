"""Faster linear layers for float32 models on x86 CPUs, where decoding waits on memory rather than arithmetic.

Most checkpoints are published in 16 bits, so their float32 weights fit float16 without loss. FBGEMM reads weights
in that form and multiplies in float32: the same results from half the bytes, with a kernel made for few rows.
"""

from collections.abc import Callable

import torch
from torch import Tensor, nn

Product = Callable[[Tensor], Tensor]


class PackedLinear(nn.Module):
    def __init__(self, product: Product) -> None:
        super().__init__()
        self.product = product
        self.weight = torch.empty(0)  # models read its dtype and device

    def forward(self, x: Tensor) -> Tensor:
        return self.product(x)


def pack_linear_layers(model: nn.Module) -> None:
    on_x86 = torch.backends.quantized.engine in ("x86", "fbgemm")
    suitable = all(p.dtype == torch.float32 and p.device.type == "cpu" for p in model.parameters())
    if not (on_x86 and suitable):
        return
    # Names, not modules: each float32 weight must be free to go as soon as it is packed.
    for name in [name for name, module in model.named_modules() if type(module) is nn.Linear and _is_called(name)]:
        layer = model.get_submodule(name)
        assert isinstance(layer, nn.Linear)
        weight, bias = layer.weight.detach(), None if layer.bias is None else layer.bias.detach()
        if _fits_float16(weight):
            model.set_submodule(name, PackedLinear(_float16_product(weight, bias)))


def _is_called(name: str) -> bool:
    """Routers and recurrent mixers often multiply by a layer's weight themselves."""
    return not {"gate", "router", "mixer", "mamba"} & set(name.split("."))


def _fits_float16(weight: Tensor) -> bool:
    """Values too small for float16 may move, by less than float32 would round the largest one."""
    blocks = weight.split(1024)  # keeps the temporaries small
    error = max(float((block.half().float() - block).abs().max()) for block in blocks)
    return error <= torch.finfo(torch.float32).eps * max(float(block.abs().max()) for block in blocks)


def _float16_product(weight: Tensor, bias: Tensor | None) -> Product:
    packed, multiply = torch.ops.quantized.linear_prepack_fp16(weight, bias), torch.ops.quantized.linear_dynamic_fp16
    return lambda x: multiply(x, packed)
