"""Loading a model once, and choosing how to run it."""

import copy
import itertools
import threading
import weakref
from typing import Any

import torch
from transformers import AutoModelForCausalLM
from transformers.quantizers.auto import AutoQuantizationConfig

from ensembles.errors import InvalidInputError
from ensembles.members.huggingface.member import LoadOptions
from ensembles.runtime.torch.batched import BatchedRunner
from ensembles.runtime.torch.kernels import Kernel, bfloat16_product, fault_of, int8_product
from ensembles.runtime.torch.linear import can_pack, pack_linear_layers
from ensembles.runtime.torch.memory import return_freed_memory
from ensembles.runtime.torch.norms import shorten_norms
from ensembles.runtime.torch.runner import Runner
from ensembles.runtime.torch.stepwise import StepwiseRunner

_runners: weakref.WeakValueDictionary[tuple[Any, str], Runner] = weakref.WeakValueDictionary()
_loading = threading.Lock()


def shared_runner(model: Any, options: LoadOptions) -> Runner:
    """Members with the same model and options share weights and cache for as long as one of them is open."""
    key = (model, options.model_dump_json())
    with _loading:
        runner = _runners.get(key)
        if runner is None:
            own = _load(model, options) if isinstance(model, str) else _borrow(model)
            runner = _runners[key] = _runner_for(own, options)
        return runner


def _load(name: str, options: LoadOptions) -> Any:
    device = _device(options)
    # Half precision is several times slower than float32 on most CPUs.
    dtype = options.dtype or ("float32" if device.type == "cpu" else "auto")
    if dtype == "bfloat16" and device.type == "cpu" and options.pack_weights and not options.quantization_config:
        dtype = "float32"  # but for the products
    arguments = {"dtype": dtype, "revision": options.revision, "trust_remote_code": options.trust_remote_code}
    if options.quantization_config:
        quantization = AutoQuantizationConfig.from_dict(dict(options.quantization_config))
        return AutoModelForCausalLM.from_pretrained(
            name, quantization_config=quantization, device_map={"": device}, **arguments
        )
    model: Any = AutoModelForCausalLM.from_pretrained(name, **arguments)
    return model.to(device)


def _device(options: LoadOptions) -> torch.device:
    if options.device:
        try:
            return torch.empty(0, device=options.device).device
        except (RuntimeError, AssertionError) as error:
            raise InvalidInputError(f"Cannot use device {options.device!r}: {error}") from error
    if options.quantization:
        return torch.device("cpu")
    if torch.cuda.is_available():
        return torch.device("cuda", max(range(torch.cuda.device_count()), key=lambda i: torch.cuda.mem_get_info(i)[0]))
    return torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")


def _borrow(model: Any) -> Any:
    """New modules around the same tensors, so that nothing done to them reaches the model's owner."""
    tensors = {id(tensor): tensor for tensor in itertools.chain(model.parameters(), model.buffers())}
    return copy.deepcopy(model, tensors)


def _runner_for(model: Any, options: LoadOptions) -> Runner:
    model.eval()
    if options.quantization and not can_pack(model):
        raise InvalidInputError(
            f'quantization="int8" needs float32 weights on a CPU. These are {model.dtype} on {model.device}.'
        )
    rounding = _rounding_kernel(options)
    # First, because it compares two passes, which int8 could round differently.
    runner = BatchedRunner.fitting(model, options.cache_bytes) or StepwiseRunner(model)
    if options.pack_weights and can_pack(model):
        pack_linear_layers(model, rounding)
        shorten_norms(model)
        return_freed_memory()
    return runner


def _rounding_kernel(options: LoadOptions) -> Kernel | None:
    if options.quantization:
        if fault := fault_of(int8_product):
            raise InvalidInputError(f'quantization="int8" cannot run with torch {torch.__version__} here: {fault}')
        return int8_product
    return bfloat16_product if options.dtype == "bfloat16" and not fault_of(bfloat16_product) else None
