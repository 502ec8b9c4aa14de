"""A transformers model as a member."""

import os
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal

from pydantic import Field

from ensembles.errors import InvalidInputError
from ensembles.members.base import Answer, Member, Query
from ensembles.members.tokens.pretrained import load_vocabulary, loading
from ensembles.members.tokens.vocabulary import Vocabulary
from ensembles.options import Options
from ensembles.runtime.planner import Planner
from ensembles.runtime.torch.memory import return_freed_memory

if TYPE_CHECKING:
    from ensembles.runtime.torch.runner import Runner

DEFAULT_CACHE_BYTES = 2**31
UNSTATED_WINDOW = 8192  # for models without positions, such as Mamba


class LoadOptions(Options):
    device: str | None = None
    dtype: Literal["auto", "float32", "float64", "bfloat16", "float16"] | None = None
    revision: str | None = None
    trust_remote_code: bool = False
    quantization: Literal["int8"] | None = None
    quantization_config: dict[str, Any] | None = None
    pack_weights: bool = True
    cache_bytes: int = Field(DEFAULT_CACHE_BYTES, ge=1)


class HuggingFaceMember(Member):
    """A causal language model in this process: a hub id, a folder, or a loaded model with its tokenizer.

    docs/reference.md describes the options.
    """

    can_score = True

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
                "cache_bytes": cache_bytes,
                **unknown,
            }
        )
        if self._options.quantization:
            self._check_int8()
        if not self._named:
            self._check_loaded_model()
        super().__init__(self._model if self._named else model.name_or_path or type(model).__name__, template_options)
        self._runner: Runner | None = None

    def _check_int8(self) -> None:
        options = self._options
        conflicts = {
            "device": not (options.device or "cpu").startswith("cpu"),
            "dtype": options.dtype not in (None, "auto", "float32"),
            "quantization_config": bool(options.quantization_config),
            "pack_weights": not options.pack_weights,
        }
        for option, conflict in conflicts.items():
            if conflict:
                raise InvalidInputError(
                    f'quantization="int8" packs float32 weights for the CPU, so it cannot go with this {option}. '
                    "Leave one of them out."
                )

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

    @cached_property
    def _model_config(self) -> Any:
        from transformers import MODEL_FOR_CAUSAL_LM_MAPPING, AutoConfig

        if self._named:
            with loading(self.name):
                config = AutoConfig.from_pretrained(self._model, **self._hub)
            remote = "AutoModelForCausalLM" in getattr(config, "auto_map", {})
            generates = remote or type(config) in MODEL_FOR_CAUSAL_LM_MAPPING
            # Encoders and classifiers have a causal class too, into which they would load with an untrained head.
            heads = ("CausalLM", "LMHeadModel", "ConditionalGeneration")
            generates &= remote or all(name.endswith(heads) for name in config.architectures or ())
        else:
            config, generates = self._model.config, self._model.can_generate()
        if not generates or getattr(config, "is_encoder_decoder", False):
            raise InvalidInputError(
                f"{self.name} is not a causal language model (its type is {config.model_type}). "
                "Choose a text-generation model."
            )
        return config

    @property
    def _hub(self) -> dict[str, Any]:
        return {"revision": self._options.revision, "trust_remote_code": self._options.trust_remote_code}

    def _load_vocabulary(self) -> Vocabulary:
        _ = self._model_config  # "not a causal model" is the better error, so it comes first
        generation_config = None if self._named else self._model.generation_config
        tokenizer = self._model if self._tokenizer is None else self._tokenizer
        return load_vocabulary(self.name, tokenizer, generation_config, **self._hub)

    @cached_property
    def window(self) -> int:
        config = self._model_config.get_text_config()
        names = ("max_position_embeddings", "max_seq_len", "seq_length")
        return next(filter(None, (getattr(config, name, None) for name in names)), UNSTATED_WINDOW)

    def load(self) -> None:
        self._loaded().check_process()

    def _loaded(self) -> "Runner":
        with self._lock:
            if self._runner is None:
                from ensembles.members.huggingface.weights import shared_runner

                _ = self.vocabulary
                with loading(self.name):
                    self._runner = shared_runner(self._model, self._options)
                self.device, self.capacity = self._runner.device.type, self._runner.planner.capacity
            return self._runner

    def predict(self, queries: Sequence[Query], core_share: float = 1.0) -> list[Answer]:
        return [*self._loaded().predict(queries, core_share)]

    @property
    def planner(self) -> Planner:
        runner = self._runner
        return runner.planner if runner else super().planner

    def next_pass(self, queries: Sequence[Query]) -> dict[int, Query]:
        return self._loaded().next_pass(queries)

    def shares_passes_with(self, other: Member) -> bool:
        return type(other) is type(self) and other.planner is self.planner

    def release(self, sequence: int) -> None:
        if runner := self._runner:
            runner.release(sequence)

    def clear_cache(self) -> None:
        if runner := self._runner:
            runner.clear_cache()

    def close(self) -> None:
        with self._lock:
            self._runner = None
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
