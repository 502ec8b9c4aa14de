"""Running each RMS norm as one call into torch, where transformers makes eight."""

import functools
import inspect
from typing import Any

import torch


def shorten_norms(model: Any) -> None:
    """For float32 models: in narrower types the two ways round differently."""
    for norm in filter(_is_plain_norm, model.modules()):
        weight, eps = norm.weight, norm.variance_epsilon
        short = functools.partial(torch.rms_norm, normalized_shape=weight.shape, weight=weight, eps=eps)
        probe = torch.linspace(-0.01, 0.03, weight.numel()).to(weight).view(1, 1, *weight.shape)
        if torch.equal(norm(probe), short(probe)):  # some add one to the weight, or work on groups of channels
            norm.forward = short


def _is_plain_norm(module: Any) -> bool:
    return (
        type(module).__name__.endswith("RMSNorm")
        and isinstance(getattr(module, "weight", None), torch.nn.Parameter)  # a norm without one may keep a dummy
        and hasattr(module, "variance_epsilon")
        and len(inspect.signature(module.forward).parameters) == 1
    )
