"""Texts as vectors, for finding the labelled rows nearest to a question."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ensembles.errors import InvalidInputError
from ensembles.members.tokens.pretrained import loading
from ensembles.pedal.calls import Backend, Call, Completion, Results
from ensembles.reply import Usage
from ensembles.runtime.forks import Lock

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
MOST_TOKENS = 256
BATCH = 32
EmbedderLike = str | Callable[[list[str]], Any]
"""The name of an encoder, whose token vectors are averaged, or a function from texts to their vectors."""


class Embedder(Backend):
    def __init__(self, source: EmbedderLike) -> None:
        if not (isinstance(source, str) or callable(source)):
            raise InvalidInputError(f"embedder is a model's name or a function of texts; got {source!r:.60}.")
        self.source = source
        self.name = source if isinstance(source, str) else getattr(source, "__name__", type(source).__name__)
        self._lock = Lock()
        self._loaded: tuple[Any, Any] | None = None

    def ask(self, calls: list[Call], context: Any) -> Results:
        texts = [str(call.prompt) for call in calls]
        embed = self._encode if isinstance(self.source, str) else self.source
        try:
            vectors = np.array([v for at in range(0, len(texts), BATCH) for v in embed(texts[at : at + BATCH])], float)
            if vectors.ndim != 2 or len(vectors) != len(texts) or not np.isfinite(vectors).all():
                raise InvalidInputError(f"The embedder {self.name} must return one vector of numbers for each text.")
        except Exception as error:
            return [error] * len(calls)
        vectors /= np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12)
        return [Completion("", Usage(), numbers=vector) for vector in vectors]

    def _encode(self, texts: Sequence[str]) -> Any:
        import torch
        from transformers import AutoModel, AutoTokenizer

        with self._lock, torch.inference_mode():
            if self._loaded is None:
                with loading(self.name):
                    self._loaded = AutoTokenizer.from_pretrained(self.name), AutoModel.from_pretrained(self.name)
            tokenizer, model = self._loaded
            inputs = tokenizer(texts, padding=True, truncation=True, max_length=MOST_TOKENS, return_tensors="pt")
            return (model(**inputs).last_hidden_state.float() * inputs["attention_mask"][..., None]).sum(1).numpy()

    def close(self) -> None:
        self._loaded = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Embedder, (self.source,)
