"""A transformers model as a member."""

import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal

from ensembles.errors import InvalidInputError
from ensembles.members.base import Answer, Member, Query
from ensembles.members.huggingface.checkpoint import Checkpoint, not_causal, reading, stamp
from ensembles.members.huggingface.options import DEFAULT_CACHE_BYTES, LoadOptions
from ensembles.members.tokens.pretrained import load_vocabulary
from ensembles.members.tokens.vocabulary import Vocabulary
from ensembles.runtime.planner import Planner
from ensembles.runtime.torch.memory import return_freed_memory

if TYPE_CHECKING:
    from ensembles.runtime.torch.runner import Runner

UNSTATED_WINDOW = 8192  # for models without positions, such as Mamba


class HuggingFaceMember(Member):
    """A causal language model in this process: a hub id, a folder, or a loaded model with its tokenizer.

    docs/models.md describes the options.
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
            self._options.check_int8()
        if not self._named:
            self._check_loaded_model()
        super().__init__(self._model if self._named else model.name_or_path or type(model).__name__, template_options)
        self._runner: Runner | None = None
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
        self._notice_new_files()
        checkpoint = self._checkpoint = self._checkpoint or Checkpoint.read(self.name, self._options)
        return checkpoint

    @property
    def vocabulary(self) -> Vocabulary:
        self._notice_new_files()
        return super().vocabulary

    def _load_vocabulary(self) -> Vocabulary:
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
        with reading(self.name):
            return load_vocabulary(self.name, tokenizer, generation_config, **hub)

    @property
    def window(self) -> int:
        config = (self._read_checkpoint() if self._named else self._model).config.get_text_config()
        names = ("max_position_embeddings", "max_seq_len", "seq_length")
        return next(filter(None, (getattr(config, name, None) for name in names)), UNSTATED_WINDOW)

    def load(self) -> None:
        self._loaded().check_process()

    def _loaded(self) -> "Runner":
        with self._lock:
            if self._runner is None:
                from ensembles.members.huggingface.weights import shared_runner

                _ = self.vocabulary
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

    @property
    def identity(self) -> str:
        config = self.config()
        if config is None:
            return super().identity
        config.pop("cache_bytes", None)
        self._notice_new_files()
        return f"{config!r} @ {self._stamp}" if self._stamp else repr(config)
