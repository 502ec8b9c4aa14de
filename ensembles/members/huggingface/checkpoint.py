"""What a hub id or a folder holds, found without reading its weights. transformers is imported on first use."""

import contextlib
import hashlib
import importlib.util
import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Self

from ensembles.errors import EnsembleError, InvalidInputError, MemberUnavailableError
from ensembles.members.huggingface.options import LoadOptions
from ensembles.members.tokens.pretrained import loading

ADAPTER_CONFIG = "adapter_config.json"
# What decides a model's predictions. Logs, results and an optimizer's state in the same folder do not.
STAMPED = [
    *("*.safetensors", "pytorch_model*.bin", "adapter_model.bin", "*.index.json", "modeling_*.py"),
    *("config.json", "generation_config.json", ADAPTER_CONFIG),
    *("tokenizer*", "vocab.*", "merges.txt", "tekken.json", "added_tokens.json", "special_tokens_map.json"),
    *("chat_template.*", "additional_chat_templates/*"),
]


class Source(NamedTuple):
    name: str
    revision: str | None = None

    def file(self, filename: str) -> str | None:
        from transformers.utils.hub import cached_file

        with contextlib.suppress(OSError):  # if the whole source is missing, reading its configuration says so
            return cached_file(self.name, filename, revision=self.revision)
        return None

    def safetensors(self) -> list[str]:
        from transformers.utils.hub import get_checkpoint_shard_files

        if whole := self.file("model.safetensors"):
            return [whole]
        index = self.file("model.safetensors.index.json")
        return get_checkpoint_shard_files(self.name, index, revision=self.revision)[0] if index else []


@dataclass(frozen=True)
class Checkpoint:
    base: Source
    adapter: Source | None
    """The same as `base` if the two share a folder."""
    config: Any
    auto_class: Any

    @classmethod
    def read(cls, name: str, options: LoadOptions) -> Self:
        from transformers import AutoConfig

        base, adapter = Source(name, options.revision), None
        with loading_errors(name):
            if adapter_config := base.file(ADAPTER_CONFIG):
                if not importlib.util.find_spec("peft"):
                    raise InvalidInputError(f"{name} is an adapter, which needs: pip install peft")
                adapter = base
                if not Path(name, "config.json").exists():
                    base = _base_of(Path(adapter_config))
            with loading(base.name):
                config = AutoConfig.from_pretrained(
                    base.name, revision=base.revision, trust_remote_code=options.trust_remote_code
                )
        return cls(base, adapter, config, _auto_class(name, config))

    def tokenizer(self) -> Source:
        return self.adapter if self.adapter and self.adapter.file("tokenizer_config.json") else self.base

    def generation_config(self) -> Any:
        from transformers import GenerationConfig

        with contextlib.suppress(OSError):  # the file is optional
            return GenerationConfig.from_pretrained(self.base.name, revision=self.base.revision or "main")
        return GenerationConfig()


def _base_of(adapter_config: Path) -> Source:
    settings = json.loads(adapter_config.read_bytes())
    if not settings.get("base_model_name_or_path"):
        raise ValueError(f"{ADAPTER_CONFIG} names no base_model_name_or_path")
    return Source(settings["base_model_name_or_path"], settings.get("revision"))


def _auto_class(name: str, config: Any) -> Any:
    import transformers

    if getattr(config, "is_encoder_decoder", False):
        raise not_causal(name, config)
    if "AutoModelForCausalLM" in getattr(config, "auto_map", {}):
        return transformers.AutoModelForCausalLM
    # Encoders and classifiers have a causal class too, into which they would load with an untrained head.
    if all(kind.endswith(("CausalLM", "LMHeadModel", "ConditionalGeneration")) for kind in config.architectures or ()):
        if type(config) in transformers.MODEL_FOR_CAUSAL_LM_MAPPING:
            return transformers.AutoModelForCausalLM
        if type(config) in transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING:
            return transformers.AutoModelForImageTextToText
    raise not_causal(name, config)


def not_causal(name: str, config: Any) -> InvalidInputError:
    return InvalidInputError(
        f"{name} is not a causal language model (its type is {config.model_type}). Choose a text-generation model."
    )


@contextlib.contextmanager
def loading_errors(name: str) -> Iterator[None]:
    """Each format has errors of its own for a damaged file, with no common root."""
    try:
        yield
    except EnsembleError:
        raise
    except Exception as error:
        from ensembles.runtime.torch.runner import is_out_of_memory

        if is_out_of_memory(error):
            raise MemberUnavailableError(
                f"Out of memory while loading {name!r}. Close other models, or quantize this one. ({error})"
            ) from error
        raise InvalidInputError(f"Cannot load {name!r}. {type(error).__name__}: {error!s:.500}") from error


def stamp(*names: Any) -> str:
    """Changes when a model's files in these folders do. Empty for hub ids, whose commit only the network knows."""
    folders = [Path(name) for name in names if isinstance(name, str)]
    files = []
    for folder in list(folders):
        with contextlib.suppress(OSError, ValueError, AttributeError, TypeError):  # loading will say what is wrong
            folders.append(Path(_base_of(folder / ADAPTER_CONFIG).name))
    for folder in folders:
        with contextlib.suppress(OSError):
            for path in sorted({path for pattern in STAMPED for path in folder.glob(pattern)}):
                status = path.stat()
                files.append((path.name, status.st_size, status.st_mtime_ns))
    return hashlib.sha256(repr(files).encode()).hexdigest()[:16] if files else ""
