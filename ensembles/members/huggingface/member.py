"""A transformers model as a member."""

import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Literal

from ensembles.errors import InvalidInputError
from ensembles.members.huggingface.checkpoint import Checkpoint, loading_errors, not_causal, stamp
from ensembles.members.huggingface.options import DEFAULT_CACHE_BYTES, LoadOptions
from ensembles.members.local import LocalMember
from ensembles.members.tokens.pretrained import load_vocabulary
from ensembles.members.tokens.vocabulary import Vocabulary
from ensembles.runtime.memory import return_freed_memory

if TYPE_CHECKING:
    from ensembles.runtime.torch.runner import Runner

UNSTATED_WINDOW = 8192  # for models without positions, such as Mamba


class HuggingFaceMember(LocalMember["Runner"]):
    """A causal language model that transformers runs in this process.

    Args:
        model: A hub id, a folder, or a loaded model. It may be a LoRA or DoRA adapter.
        tokenizer: A hub id, a folder or a loaded tokenizer. Only a loaded model needs one.
        device: Such as "cpu" or "cuda:1". By default the GPU with most free memory, or else the CPU.
        dtype: By default the checkpoint's on a GPU, and float32 on a CPU.
        revision: A branch, tag or commit on the hub.
        trust_remote_code: Allow the repository's own code to run.
        quantization: "int8" is faster on x86 CPUs, and can change the text.
        quantization_config: Passed to transformers, as a dict or an object such as `BitsAndBytesConfig`.
        pack_weights: On a CPU, lay out linear layers for faster kernels.
        capture: On a CPU, record a forward pass at load and replay it without Python.
        cache_bytes: The budget for keys, values and recurrent states. It is taken as it fills.
        template_options: Variables for the chat template, such as `{"enable_thinking": False}`.
    """

    def __init__(
        self,
        model: Any,
        tokenizer: Any = None,
        *,
        device: Any = None,
        dtype: Any = None,
        revision: str | None = None,
        trust_remote_code: bool = False,
        quantization: Literal["int8"] | None = None,
        quantization_config: Any = None,
        pack_weights: bool = True,
        capture: bool = True,
        cache_bytes: int = DEFAULT_CACHE_BYTES,
        template_options: Mapping[str, Any] | None = None,
        **unknown: Any,
    ) -> None:
        self._model, self._tokenizer = (os.fspath(x) if isinstance(x, os.PathLike) else x for x in (model, tokenizer))
        self._named = isinstance(self._model, str)
        if hasattr(quantization_config, "to_dict"):
            quantization_config = quantization_config.to_dict()
        self._options = LoadOptions.of(
            {
                "device": None if device is None else f"cuda:{device}" if isinstance(device, int) else str(device),
                "dtype": dtype and str(dtype).removeprefix("torch."),
                "revision": revision,
                "trust_remote_code": trust_remote_code,
                "quantization": quantization,
                "quantization_config": quantization_config,
                "pack_weights": pack_weights,
                "capture": capture,
                "cache_bytes": cache_bytes,
                **unknown,
            }
        )
        if self._options.quantization:
            self._options.check_int8()
        if not self._named:
            self._check_loaded_model()
        super().__init__(self._model if self._named else model.name_or_path or type(model).__name__, template_options)
        self._checkpoint: Checkpoint | None = None
        self._stamp = ""

    def _check_loaded_model(self) -> None:
        if not hasattr(self._model, "name_or_path") or not hasattr(self._model, "config"):
            raise InvalidInputError(
                f"A model is a hub id, a folder, a member or a transformers model; got {type(self._model).__name__}."
            )
        if self._tokenizer is None:
            raise InvalidInputError("A loaded model needs its tokenizer: HuggingFaceMember(model, tokenizer).")
        for option in ("device", "dtype", "revision", "quantization_config"):
            if getattr(self._options, option) is not None:
                raise InvalidInputError(f"{option} cannot change a model that is already loaded. Leave it out.")

    def _notice_new_files(self) -> None:
        """Until the weights are loaded, what was read from a folder is good only while the folder stays the same."""
        if self._runner is None and (now := stamp(self._model, self._tokenizer)) != self._stamp:
            self._stamp, self._checkpoint, self._vocabulary = now, None, None

    def _read_checkpoint(self) -> Checkpoint:
        checkpoint = self._checkpoint = self._checkpoint or Checkpoint.read(self.name, self._options)
        return checkpoint

    def _load_vocabulary(self) -> Vocabulary:
        self._notice_new_files()
        revision = self._options.revision
        if self._named:
            checkpoint = self._read_checkpoint()  # "not a causal model" is the better error, so it comes first
            tokenizer, revision = checkpoint.tokenizer() if self._tokenizer is None else (self._tokenizer, revision)
            generation_config = checkpoint.generation_config()
        elif self._model.can_generate() and not getattr(self._model.config, "is_encoder_decoder", False):
            tokenizer, generation_config = self._tokenizer, self._model.generation_config
        else:
            raise not_causal(self.name, self._model.config)
        hub = {"revision": revision, "trust_remote_code": self._options.trust_remote_code}
        with loading_errors(self.name):
            return load_vocabulary(self.name, tokenizer, generation_config, **hub)

    @property
    def window(self) -> int:
        self._notice_new_files()
        config = (self._read_checkpoint() if self._named else self._model).config.get_text_config()
        names = ("max_position_embeddings", "max_seq_len", "seq_length")
        return next(filter(None, (getattr(config, name, None) for name in names)), UNSTATED_WINDOW)

    def _load_runner(self) -> tuple["Runner", str]:
        from ensembles.members.huggingface.weights import shared_runner

        self._notice_new_files()
        _ = self.vocabulary
        runner = shared_runner(self._model, self._options)
        return runner, runner.device.type

    def close(self) -> None:
        with self._lock:
            device = self._runner.device if self._runner else None
            super().close()
        if device:
            from ensembles.members.huggingface.devices import return_device_memory

            return_device_memory(device)
        return_freed_memory()

    def config(self) -> dict[str, Any] | None:
        if not self._named or not isinstance(self._tokenizer, str | None):
            return None
        extras = {"tokenizer": self._tokenizer, "template_options": self.template_options}
        return {
            "kind": "huggingface",
            "model": self._model,
            **{key: value for key, value in extras.items() if value},
            **self._options.model_dump(exclude_defaults=True),
        }

    @property
    def identity(self) -> str:
        config = self.config()
        if config is None:
            return super().identity
        config = {key: value for key, value in config.items() if key not in ("cache_bytes", "capture")}
        self._notice_new_files()
        return f"{config!r} @ {self._stamp}" if self._stamp else repr(config)
