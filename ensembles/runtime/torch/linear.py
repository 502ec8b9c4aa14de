"""Replacing a model's linear layers with packed ones."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

from ensembles.runtime.memory import return_freed_memory
from ensembles.runtime.torch.kernels import Kernel, Product, bfloat16_product, fault_of, fits_float16, float16_product
from ensembles.runtime.torch.narrow import LINEAR, NarrowLinear

# Layers that read the same input. One product for them all saves calls, which cost about as much as the arithmetic.
SIBLINGS = [("q_proj", "k_proj", "v_proj"), ("gate_proj", "up_proj")]
LORA = ("peft.tuners.lora.layer", "Linear")


class PackedLinear(nn.Module):
    def __init__(self, product: Callable[[Tensor], Tensor]) -> None:
        super().__init__()
        self.product = product
        self.weight = torch.empty(0)  # models read its dtype and device

    def forward(self, x: Tensor) -> Tensor:
        return self.product(x)


class SharedProduct:
    """The first sibling to be called with an input computes the outputs of all, and the others collect theirs."""

    def __init__(self, product: Product, widths: list[int]) -> None:
        self._product = product
        self._widths = widths
        self._waiting: dict[int, tuple[Tensor, Tensor]] = {}

    def part(self, index: int, x: Tensor) -> Tensor:
        if index not in self._waiting or self._waiting[index][0] is not x:
            outputs = self._product(x).split_with_sizes(self._widths, dim=-1)
            if len(outputs) > 2:  # attention may view these in any shape; a gate only multiplies its two
                outputs = tuple(output.contiguous() for output in outputs)
            self._waiting = {sibling: (x, output) for sibling, output in enumerate(outputs)}
        return self._waiting.pop(index)[1]


def can_pack(model: nn.Module) -> bool:
    return all(p.dtype == torch.float32 and p.device.type == "cpu" for p in model.parameters())


def widen_all_but_linear_layers(model: nn.Module) -> None:
    """After `narrow_linear_layers`, this makes a model that runs, and that `can_pack`."""
    for name, layer in _packable(model).items():
        weight, bias = _parameters(layer)
        if weight.dtype != torch.float32:
            model.set_submodule(name, NarrowLinear(weight, bias))
    for parameter in model.parameters():
        parameter.data = parameter.data.float()


def pack_linear_layers(model: Any, rounding: Kernel | None = None) -> list[Product]:
    """For a model that `can_pack`. Without a kernel that rounds, a layer is packed only if that loses nothing."""
    has_float16, products = not fault_of(float16_product), []
    head = [name for name, module in model.named_children() if module is model.get_output_embeddings()]
    # Names, not modules: each float32 weight must be free to go as soon as it is packed.
    # The head is the largest, so it goes while there is most room.
    for names in sorted(_groups(model), key=lambda names: names != head):
        return_freed_memory()  # or the float32 copies that lay between packed weights would add up
        weights, biases = zip(*(_parameters(_widen(model, name)) for name in names), strict=True)
        # In bfloat16, logits near 20 would be an eighth apart. The head sees few tokens, so it has little to gain.
        exact = rounding is None or (rounding is bfloat16_product and names == head)
        kernel = float16_product if exact and has_float16 and all(map(fits_float16, weights)) else rounding
        if kernel is None:
            continue
        if len(names) == 1:
            products.append(kernel(weights[0], biases[0]))
            model.set_submodule(names[0], PackedLinear(products[-1]))
            continue
        products.append(kernel(torch.cat(weights), None if biases[0] is None else torch.cat(biases)))
        shared = SharedProduct(products[-1], [len(weight) for weight in weights])
        for index, name in enumerate(names):
            model.set_submodule(name, PackedLinear(functools.partial(shared.part, index)))
    return products


def _widen(model: nn.Module, name: str) -> nn.Module:
    if isinstance(layer := model.get_submodule(name), NarrowLinear):
        model.set_submodule(name, layer.widened())
    return model.get_submodule(name)


def _groups(model: nn.Module) -> Iterator[list[str]]:
    """The names of the layers to pack: siblings together, any other alone."""
    layers = _packable(model)
    for parent, _ in model.named_modules():
        for siblings in SIBLINGS:
            names = [f"{parent}.{sibling}" for sibling in siblings]
            if all(name in layers for name in names) and _alike([layers[name] for name in names]):
                yield names
                for name in names:
                    del layers[name]
    yield from ([name] for name in layers)


def _packable(model: nn.Module) -> dict[str, nn.Module]:
    modules = dict(model.named_modules())
    adapted = {name: module for name, module in modules.items() if hasattr(module, "base_layer")}
    within_adapters = tuple(f"{name}." for name in adapted)
    called = {f"{name}.base_layer" for name, module in adapted.items() if _is_plain_lora(module)}
    return {
        name: module
        for name, module in modules.items()
        if type(module) in (*LINEAR, NarrowLinear)
        and _is_called(name)
        and (name in called or not name.startswith(within_adapters))
    }


def _is_plain_lora(module: Any) -> bool:
    """DoRA and other adapters read the weights of the layer that they wrap."""
    return (type(module).__module__, type(module).__name__) == LORA and not module.lora_variant


def _is_called(name: str) -> bool:
    """Routers often multiply by a layer's weight themselves, and so do recurrent mixers between their two ends."""
    return name.endswith((".in_proj", ".out_proj")) or not {"gate", "router", "mixer", "mamba"} & set(name.split("."))


def _alike(layers: list[nn.Module]) -> bool:
    return len({(weight.shape[1], bias is None) for weight, bias in map(_parameters, layers)}) == 1


def _parameters(layer: Any) -> tuple[Tensor, Tensor | None]:
    """The weight as [outputs, inputs], and the bias."""
    if isinstance(layer, NarrowLinear):
        return layer.stored, layer.bias
    weight, bias = layer.weight.detach(), None if layer.bias is None else layer.bias.detach()
    return weight.T if isinstance(layer, Conv1D) else weight, bias
