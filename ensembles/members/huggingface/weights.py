"""Loading a model once, and choosing how to run it."""

import copy
import itertools
import warnings
import weakref
from typing import Any

import torch

from ensembles.errors import InvalidInputError
from ensembles.members.huggingface.checkpoint import loading_errors, stamp
from ensembles.members.huggingface.devices import using
from ensembles.members.huggingface.loader import load_model
from ensembles.members.huggingface.options import LoadOptions
from ensembles.runtime.forks import Gate
from ensembles.runtime.memory import on_huge_pages, return_freed_memory
from ensembles.runtime.torch.batched import BatchedRunner
from ensembles.runtime.torch.capture import capture_passes
from ensembles.runtime.torch.kernels import Kernel, bfloat16_product, fault_of, int8_product
from ensembles.runtime.torch.linear import can_pack, pack_linear_layers
from ensembles.runtime.torch.mixers import is_mixer
from ensembles.runtime.torch.norms import shorten_norms
from ensembles.runtime.torch.recurrent import RecurrentRunner
from ensembles.runtime.torch.runner import Runner, is_out_of_memory
from ensembles.runtime.torch.stepwise import StepwiseRunner

_runners: weakref.WeakValueDictionary[tuple[Any, str, str], Runner] = weakref.WeakValueDictionary()
_loading = Gate()  # one for all models: while transformers loads one, it changes torch's default dtype


def shared_runner(model: Any, options: LoadOptions) -> Runner:
    """Members with the same files and options share weights and cache for as long as one of them is open."""
    with _loading:
        key = (model, stamp(model), options.model_dump_json())
        runner = _runners.get(key)
        if runner is None:
            rounding = _rounding_kernel(options)
            with loading_errors(model if isinstance(model, str) else model.name_or_path):
                own = load_model(model, options) if isinstance(model, str) else _borrow(model)
                runner = _runners[key] = _runner_for(own, options, rounding)
        return runner


def _borrow(model: Any) -> Any:
    """New modules around the same tensors, so that nothing done to them reaches the model's owner."""
    tensors = {id(tensor): tensor for tensor in itertools.chain(model.parameters(), model.buffers())}
    return copy.deepcopy(model, tensors)


def _runner_for(model: Any, options: LoadOptions, rounding: Kernel | None) -> Runner:
    model.eval()
    if options.quantization and not can_pack(model):
        raise InvalidInputError(
            f'quantization="int8" needs float32 weights on a CPU. These are {model.dtype} on {model.device}.'
        )
    # First, because it compares two passes, which packed layers could round differently.
    with using(model.device):
        runner = _fastest_runner(model, options.cache_bytes)
    if not can_pack(model):
        return runner
    products = []
    if options.pack_weights:
        with on_huge_pages():
            products = pack_linear_layers(model, rounding)
            return_freed_memory()
        shorten_norms(model)
    if isinstance(runner, BatchedRunner):
        runner.rounds_prefill = rounding is not None and not fault_of(bfloat16_product)
    if options.capture and type(runner) is BatchedRunner:
        capture_passes(model, products)
    return runner


def _fastest_runner(model: Any, cache_bytes: int) -> Runner:
    kinds = [BatchedRunner, RecurrentRunner] if any(map(is_mixer, model.modules())) else [BatchedRunner]
    for kind in kinds:
        try:
            return kind(model, cache_bytes)
        except Exception as error:  # the probe runs the model's own code, which may fail in any way
            if is_out_of_memory(error):
                raise
            reason = str(error)
    warnings.warn(
        f"{model.name_or_path or type(model).__name__} cannot be batched: {reason}. It runs one request at a time, "
        "shares no prefixes and is not held to cache_bytes. For many requests, use it as a GGUF file or on a server.",
        stacklevel=2,
    )
    return StepwiseRunner(model)


def _rounding_kernel(options: LoadOptions) -> Kernel | None:
    if options.quantization:
        if fault := fault_of(int8_product):
            raise InvalidInputError(f'quantization="int8" cannot run with torch {torch.__version__} here: {fault}')
        return int8_product
    return bfloat16_product if options.dtype == "bfloat16" and not fault_of(bfloat16_product) else None
