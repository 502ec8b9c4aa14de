"""Matrix products for float32 models on x86 CPUs, where decoding waits on memory rather than arithmetic.

A kernel packs a layer's weights for FBGEMM or oneDNN, and returns what multiplies float32 inputs by them.
"""

import functools
import math
import platform
import warnings
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass
class Product:
    multiply: Callable[[Tensor], Tensor]
    packed: object

    def __call__(self, x: Tensor) -> Tensor:
        return self.multiply(x)


Kernel = Callable[[Tensor, Tensor | None], Product]

ROTATED_BLOCK = 64  # channels; the head size and widths of most models are multiples of it
INPUT_LEVELS = 63  # each side of zero. With an eighth bit, AVX2's sums of two products could overflow.
WEIGHT_LEVELS = 127
SMALLEST_SCALE = 1e-20  # stands in for that of a row of zeros


def fault_of(kernel: Kernel) -> str | None:
    """Why this processor or this torch cannot run a kernel, if so. Their operators are private or being retired."""
    weight = torch.arange(32 * 64, dtype=torch.float32, device="cpu").sin().view(32, 64)
    x, bias = weight[None, :3], weight[:, 0].clone()
    expected = x @ weight.T + bias
    try:
        error = (kernel(weight, bias)(x) - expected).norm() / expected.norm()
    except (AttributeError, RuntimeError, TypeError) as fault:
        return str(fault)
    return None if error < 0.05 else "its products are wrong"


def fits_float16(weight: Tensor) -> bool:
    """True of checkpoints published in 16 bits. Their tiniest values may move, by less than float32 rounds a sum."""
    blocks = weight.split(1024)  # keeps the temporaries small
    error = math.hypot(*((block.half().float() - block).norm() for block in blocks))
    return error <= torch.finfo(torch.float32).eps * float(weight.norm())


def float16_product(weight: Tensor, bias: Tensor | None) -> Product:
    """Reads half the bytes and multiplies in float32."""
    _need_fbgemm()
    packed, multiply = torch.ops.quantized.linear_prepack_fp16(weight, bias), torch.ops.quantized.linear_dynamic_fp16
    return Product(lambda x: multiply(x, packed), packed)


def bfloat16_product(weight: Tensor, bias: Tensor | None) -> Product:
    """Reads half the bytes and multiplies twice as fast, which rounds the input and the output."""
    if not torch.cpu._is_avx512_bf16_supported():  # oneDNN would emulate them, slowly
        raise NotImplementedError("the processor has no bfloat16 products")
    packed = torch.ops.mkldnn._reorder_linear_weight(weight.bfloat16().contiguous())

    def product(x: Tensor) -> Tensor:
        y: Tensor = _onednn_linear(x.bfloat16(), packed).float()
        return y if bias is None else y.add_(bias)

    return Product(product, packed)


# The tracer cannot record the empty list.
@torch.jit.script_if_tracing  # type: ignore[untyped-decorator]
def _onednn_linear(x: Tensor, packed: Tensor) -> Tensor:
    y: Tensor = torch.ops.mkldnn._linear_pointwise(x, packed, None, "none", [], "")
    return y


def int8_product(weight: Tensor, bias: Tensor | None) -> Product:
    """Reads a quarter of the bytes and multiplies integers, which rounds both the weights and the input.

    A few input channels are so large that rounding to their scale would erase the rest. Rotating weights and input
    alike leaves the product as it is and spreads those channels over their neighbours, as in QuaRot.
    """
    _need_fbgemm()
    rotation = _hadamard(math.gcd(weight.shape[1], ROTATED_BLOCK))
    packed = _pack_int8(_rotate(weight, rotation))
    multiply = torch.ops.quantized.linear_with_input_q_dq_qweight_dq_output_fp32

    def product(x: Tensor) -> Tensor:
        x = _rotate(x, rotation)  # [..., tokens, channels]
        # The kernel has one scale for all tokens, so a large one would cost other requests their precision.
        scales = x.abs().amax(dim=-1, keepdim=True).clamp_(min=SMALLEST_SCALE)
        y: Tensor = multiply(x.div_(scales), 1 / INPUT_LEVELS, INPUT_LEVELS, packed).mul_(scales)
        return y if bias is None else y.add_(bias)

    return Product(product, packed)


def _need_fbgemm() -> None:
    if torch.backends.quantized.engine not in ("x86", "fbgemm"):
        raise NotImplementedError(f"it takes an x86 processor, and this is {platform.machine()}")


def _pack_int8(weight: Tensor) -> object:
    scales = weight.norm(math.inf, dim=1).clamp(min=SMALLEST_SCALE).double() / WEIGHT_LEVELS
    with warnings.catch_warnings():
        # torch deprecates this dtype, but has no other way to reach the kernel.
        warnings.filterwarnings("ignore", "torch.quantize_per_tensor")
        rounded = torch.quantize_per_channel(weight, scales, torch.zeros_like(scales).long(), 0, torch.qint8)
    return torch.ops.quantized.linear_prepack(rounded, None)


# The tracer would freeze the choice.
@torch.jit.script_if_tracing  # type: ignore[untyped-decorator]
def _rotate(x: Tensor, rotation: Tensor, many_tokens: int = 32) -> Tensor:
    """By a symmetric matrix. oneDNN takes longer to start, and on AMD processors is then twice as fast."""
    blocks = x.reshape(-1, rotation.size(0))
    rotated: Tensor = blocks.mm(rotation) if x.numel() < many_tokens * x.size(-1) else _onednn_linear(blocks, rotation)
    return rotated.view_as(x)


@functools.cache
def _hadamard(size: int) -> Tensor:
    if size == 1:
        return torch.ones(1, 1, dtype=torch.float32, device="cpu")
    half = _hadamard(size // 2)
    return torch.vstack([torch.hstack([half, half]), torch.hstack([half, -half])]) / math.sqrt(2)
