"""Reading a checkpoint's weights into a model: all of them, or an error."""

import contextlib
import tempfile
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open
from transformers.quantizers.auto import AutoQuantizationConfig

from ensembles.errors import InvalidInputError
from ensembles.members.huggingface.checkpoint import ADAPTER_CONFIG, Checkpoint, Source
from ensembles.members.huggingface.devices import choose_device, using
from ensembles.members.huggingface.options import LoadOptions
from ensembles.runtime.torch.linear import widen_all_but_linear_layers
from ensembles.runtime.torch.narrow import narrow_linear_layers

EXPERT_COUNTS = ("num_experts", "num_local_experts", "n_routed_experts")


def load_model(name: str, options: LoadOptions) -> Any:
    device, checkpoint = choose_device(options), Checkpoint.read(name, options)
    if options.quantization_config or _is_quantized(checkpoint):
        # Without a device_map transformers picks a GPU itself, and not all quantized layers can be moved afterwards.
        arguments: dict[str, Any] = {"device_map": {"": device}}
        arguments["dtype"] = options.dtype or ("float32" if device.type == "cpu" else "auto")
        if options.quantization_config:
            arguments["quantization_config"] = _quantization(options, checkpoint)
        with using(device):
            return _read(checkpoint, options, **arguments)
    if device.type != "cpu":
        model = _read(checkpoint, options, dtype=options.dtype or "auto")
        with using(device):
            return model.to(device)
    if not _packs(checkpoint, options):
        return _read(checkpoint, options, dtype=options.dtype or "float32")
    with narrow_linear_layers(_narrowest(checkpoint, options)):
        model = _read(checkpoint, options, dtype="float32")
    widen_all_but_linear_layers(model)
    return model


def _is_quantized(checkpoint: Checkpoint) -> bool:
    configs = (checkpoint.config, checkpoint.config.get_text_config())
    return any(getattr(config, "quantization_config", None) for config in configs)


def _packs(checkpoint: Checkpoint, options: LoadOptions) -> bool:
    """Whether the model is to compute in float32 around packed layers, which is the fast way on a CPU."""
    config = checkpoint.config.get_text_config()
    if options.dtype == "bfloat16":  # experts cannot be packed, and would take twice the memory that was asked for
        suits = not any(getattr(config, count, None) for count in EXPERT_COUNTS)
    else:
        suits = options.dtype in (None, "float32")
    return suits and options.pack_weights


def _narrowest(checkpoint: Checkpoint, options: LoadOptions) -> torch.dtype:
    """The type in which linear layers can wait to be packed. The configuration's dtype is not always the files'."""
    if checkpoint.adapter or options.trust_remote_code:  # an adapter takes its base's type, and other code may too
        return torch.float32
    if options.dtype == "bfloat16":
        return torch.bfloat16
    types = set()
    for path in checkpoint.base.safetensors():
        with safe_open(path, "pt") as file:
            tensors = map(file.get_slice, file.keys())
            types |= {tensor.get_dtype() for tensor in tensors if len(tensor.get_shape()) == 2}
    return torch.bfloat16 if types == {"BF16"} else torch.float16 if types == {"F16"} else torch.float32


def _read(checkpoint: Checkpoint, options: LoadOptions, **arguments: Any) -> Any:
    with _without_adapter(checkpoint) as name:
        model, report = checkpoint.auto_class.from_pretrained(
            name,
            revision=checkpoint.base.revision,
            trust_remote_code=options.trust_remote_code,
            output_loading_info=True,
            ignore_mismatched_sizes=True,  # so that they reach the report
            **arguments,
        )
    model.name_or_path = checkpoint.base.name
    missing, extra = report["missing_keys"], report["unexpected_keys"]
    reshaped = [key for key, *_ in report["mismatched_keys"]]
    _check(checkpoint.base.name, missing, extra if missing else _further_layers(model, extra), reshaped)
    if checkpoint.adapter:
        _adapt(model, checkpoint.adapter)
    return model


@contextlib.contextmanager
def _without_adapter(checkpoint: Checkpoint) -> Iterator[str]:
    """transformers loads an adapter that lies beside its base, and then reports none of the base's missing weights."""
    if checkpoint.adapter != checkpoint.base:
        yield checkpoint.base.name
        return
    with tempfile.TemporaryDirectory() as links:
        for path in Path(checkpoint.base.name).absolute().iterdir():
            if path.name != ADAPTER_CONFIG:
                Path(links, path.name).symlink_to(path)
        yield links


def _adapt(model: Any, adapter: Source) -> None:
    """Through peft, since transformers' own `load_adapter` loses DoRA's magnitudes."""
    import peft

    hub: dict[str, Any] = {"revision": adapter.revision}
    config = peft.PeftConfig.from_pretrained(adapter.name, **hub)
    if config.is_prompt_learning or getattr(config, "alora_invocation_tokens", None):
        raise InvalidInputError(f"{adapter.name} is an adapter that acts on the prompt. Use one that changes weights.")
    result = peft.PeftModel(model, config).load_adapter(adapter.name, "default", torch_device="cpu", **hub)
    _check(adapter.name, result.missing_keys, result.unexpected_keys)


def _quantization(options: LoadOptions, checkpoint: Checkpoint) -> Any:
    settings = dict(options.quantization_config or {})
    # BitsAndBytesConfig fills in float32 when it is given nothing.
    if settings.get("load_in_4bit") and settings.get("bnb_4bit_compute_dtype") in (None, "float32"):
        stated = options.dtype not in (None, "auto")
        settings["bnb_4bit_compute_dtype"] = options.dtype if stated else checkpoint.config.dtype
    return AutoQuantizationConfig.from_dict(settings)


def _further_layers(model: Any, unexpected: Collection[str]) -> list[str]:
    """Most extra weights are harmless, such as a value head. Layers past the configured last one are not."""
    config = model.config.get_text_config()
    if getattr(config, "num_nextn_predict_layers", None) or getattr(config, "num_mtp_layers", None):
        return []  # these only draft tokens, and are stored as further layers
    stacks = ((name, module) for name, module in model.named_modules() if isinstance(module, torch.nn.ModuleList))
    past_the_end = tuple(f"{name}.{len(stack)}." for name, stack in stacks)
    return [key for key in unexpected if key.startswith(past_the_end)]


def _check(name: str, missing: Collection[str], unused: Collection[str], reshaped: Collection[str] = ()) -> None:
    """The libraries only log these, and leave random values wherever they found none."""
    faults = {"missing": missing, "of another shape": reshaped, "matching no layer": unused}
    if found := [f"{len(keys)} {fault}, such as {min(keys)!r:.100}" for fault, keys in faults.items() if keys]:
        raise InvalidInputError(
            f"The weights of {name!r} do not fit its configuration: {'; '.join(found)}. Save or download it again."
        )
