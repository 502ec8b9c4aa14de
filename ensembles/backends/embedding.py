"""Texts as vectors of length 1, for finding what is nearest to a question."""

import itertools
import weakref
from collections.abc import Callable, Sequence
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from ensembles.backends.calls import Backend, Call, Completion, Results, Steps, completed
from ensembles.backends.identity import signature_of
from ensembles.errors import InvalidInputError
from ensembles.members.tokens.pretrained import announce_download, loading
from ensembles.reply import Usage
from ensembles.runtime.forks import Lock

ENGLISH = "sentence-transformers/all-MiniLM-L6-v2"
MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
BATCH, SMALL_BATCH = 32, 4
REMEMBERED = 10_000  # texts
MEAN_POOLED_TOKENS = 256
WINDOWS = {ENGLISH: 256, MULTILINGUAL: 128}  # tokens
MOST_TOKENS = 32_768  # a static model has no window
CHARACTERS_PER_TOKEN = 32  # at most. Text beyond the encoder's window is not worth tokenizing.
EmbedderLike = str | Callable[[list[str]], Any]
"""A sentence-transformers model's hub id or folder, or a function from texts to their vectors."""


class Embedder(Backend):
    """With `pooling="mean"`, a model's token vectors are averaged, whatever its own files say.

    It does not embed a text that is among its `vectors`, and adds the last `remembers` texts to those.
    """

    def __init__(self, source: EmbedderLike, pooling: Literal["own", "mean"] = "own", remembers: int = 0) -> None:
        if not (isinstance(source, str) or callable(source)):
            raise InvalidInputError(f"embedder is a model's name or a function of texts; got {source!r:.60}.")
        self.source, self.pooling = source, pooling
        self.name = source if isinstance(source, str) else getattr(source, "__name__", type(source).__name__)
        self.remembers, self.vectors = remembers, dict[str, Any]()
        self.saved: dict[str, Any] = {}
        """Vectors from a file. They join `vectors` if the model still gives the first of them."""
        self.pause: Callable[[], None] | None = None
        """Called between the small batches of a long list, so that work in the background can wait or end."""
        self._encoder: _Encoder | None = None
        self._lock = Lock()

    @property
    def signature(self) -> str:
        return self.source if isinstance(self.source, str) else signature_of(self.source)

    def embed(self, texts: Sequence[str]) -> Steps[NDArray[np.floating[Any]]]:
        results = yield [Call(text, to=self) for text in texts]
        return np.array([completed(result).numbers for result in results])

    def ask(self, calls: list[Call], context: Any) -> Results:
        texts = [str(call.prompt) for call in calls]
        self._check_saved()
        with self._lock:
            results: dict[str, Completion | Exception] = {
                t: _vector(self.vectors[t]) for t in texts if t in self.vectors
            }
        new = sorted(dict.fromkeys(text for text in texts if text not in results), key=len)  # a batch is padded
        try:
            if new and isinstance(self.source, str):
                self._load()
        except Exception as error:
            return [error] * len(calls)
        size = SMALL_BATCH if self.pause else BATCH
        for start in range(0, len(new), size):
            if start and self.pause:
                self.pause()
            results.update(zip(new[start : start + size], self._each(new[start : start + size]), strict=True))
        if self.remembers:
            self._remember(results)
        return [results[text] for text in texts]

    def _check_saved(self) -> None:
        for text, vector in itertools.islice((saved := self.saved).items(), 1):
            if isinstance(now := self._each([text])[0], Completion):
                if len(now.numbers) == len(vector) and np.allclose(now.numbers, vector, atol=1e-4):
                    with self._lock:
                        self.vectors.update(saved)
                self.saved = {}

    def _remember(self, results: dict[str, Completion | Exception]) -> None:
        with self._lock:
            for text, result in results.items():
                if isinstance(result, Completion):
                    self.vectors[text] = self.vectors.pop(text, result.numbers)  # the most recent come last
            for text in list(itertools.islice(self.vectors, max(0, len(self.vectors) - self.remembers))):
                del self.vectors[text]

    def pieces(self, words: Sequence[str]) -> list[int]:
        """How many tokens a named model needs for each word."""
        encoder = self._load()
        with encoder.lock:
            return list(map(len, encoder.model.tokenizer(list(words), add_special_tokens=False)["input_ids"]))

    def _each(self, texts: list[str]) -> Results:
        """A text that cannot be embedded fails alone."""
        try:
            return list(map(_vector, self._vectors(texts)))
        except Exception as error:
            if len(texts) == 1:
                return [error]
        half = len(texts) // 2
        return [*self._each(texts[:half]), *self._each(texts[half:])]

    def _vectors(self, texts: list[str]) -> Any:
        vectors = np.asarray(self._encode(texts) if isinstance(self.source, str) else self.source(texts))
        if vectors.ndim != 2 or len(vectors) != len(texts) or not np.isfinite(vectors).all():
            raise InvalidInputError(f"The embedder {self.name} must return one vector of numbers for each text.")
        vectors = vectors.astype(np.promote_types(vectors.dtype, np.float32))
        return vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12)

    def _encode(self, texts: list[str]) -> Any:
        encoder = self._load()
        limit = CHARACTERS_PER_TOKEN * int(min(encoder.model.max_seq_length or MEAN_POOLED_TOKENS, MOST_TOKENS))
        with encoder.lock:
            return encoder.model.encode([text[:limit] for text in texts], batch_size=BATCH, show_progress_bar=False)

    def _load(self) -> "_Encoder":
        """Embedders that name the same model share it."""
        if encoder := self._encoder:
            return encoder
        with _loading:
            encoder = _encoders.get((self.name, self.pooling)) or _Encoder(self.name, self.pooling)
            self._encoder = _encoders[self.name, self.pooling] = encoder
        return encoder

    def close(self) -> None:
        self._encoder = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Embedder, (self.source, self.pooling, self.remembers)


def embedders_for(source: EmbedderLike | Embedder | None) -> list[Embedder]:
    """For tools, which every step brings again: the given one, or else one for English and one for the rest."""
    if isinstance(source, Embedder):
        return [Embedder(source.source, source.pooling, REMEMBERED)]
    return [Embedder(one, remembers=REMEMBERED) for one in ([source] if source else [ENGLISH, MULTILINGUAL])]


def _vector(numbers: Any) -> Completion:
    return Completion("", Usage(), numbers=numbers)


class _Encoder:
    def __init__(self, name: str, pooling: str) -> None:
        from ensembles.backends import minilm

        announce_download(name, "to find the nearest texts; embedder= names another")
        self.lock = Lock()
        with loading(name):
            if name in WINDOWS and (folder := minilm.downloaded(name)):
                self.model: Any = minilm.MiniLM(folder, WINDOWS[name] if pooling == "own" else MEAN_POOLED_TOKENS)
            else:
                self.model = _sentence_transformer(name, pooling)


def _sentence_transformer(name: str, pooling: str) -> Any:
    from sentence_transformers import SentenceTransformer
    from sentence_transformers.sentence_transformer.modules import Pooling, Transformer

    if pooling == "own":
        return SentenceTransformer(name)
    tokens = Transformer(name, max_seq_length=MEAN_POOLED_TOKENS)
    return SentenceTransformer(modules=[tokens, Pooling(tokens.get_embedding_dimension(), "mean")])


_encoders: weakref.WeakValueDictionary[tuple[str, str], _Encoder] = weakref.WeakValueDictionary()
_loading = Lock()
