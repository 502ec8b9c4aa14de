"""How relevant each passage is to a question, by a cross-encoder."""

import logging
import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from ensembles.errors import InvalidInputError
from ensembles.members.tokens.pretrained import loading
from ensembles.pedal.calls import Backend, Call, Completion, Results
from ensembles.reply import Usage
from ensembles.runtime.forks import Lock

MS_MARCO = "cross-encoder/ms-marco-MiniLM-L6-v2"
RerankerLike = str | Callable[[str, list[str]], Sequence[float]]
"""The name of a cross-encoder, or a function from a question and texts to the log-odds that each is relevant."""

logger = logging.getLogger(__name__)


class Reranker(Backend):
    """A call's prompt is the question and its continuations are the passages. The result's `numbers` are log-odds."""

    def __init__(self, source: RerankerLike) -> None:
        if not (isinstance(source, str) or callable(source)):
            raise InvalidInputError(
                f"reranker is a cross-encoder's name, a function of a question and texts, or False; got {source!r:.60}."
            )
        self.source = source
        self.name = source if isinstance(source, str) else getattr(source, "__name__", type(source).__name__)
        self._lock = Lock()
        self._model: Any = None

    def ask(self, calls: list[Call], context: Any) -> Results:
        results: list[Completion | Exception] = []
        for call in calls:
            try:
                results.append(Completion("", Usage(), numbers=self.score(str(call.prompt), list(call.continuations))))
            except Exception as error:
                results.append(error)
        return results

    def score(self, question: str, texts: list[str]) -> list[float]:
        predict = self._predict if isinstance(self.source, str) else self.source
        scores = [float(score) for score in predict(question, texts)]
        if len(scores) != len(texts) or not all(map(math.isfinite, scores)):
            raise InvalidInputError(f"The reranker {self.name} must return one number for each text.")
        return scores

    def _predict(self, question: str, texts: list[str]) -> Any:
        with self._lock:
            if self._model is None:
                self._model = _load(self.name)
            return self._model.predict([(question, text) for text in texts], show_progress_bar=False)

    def close(self) -> None:
        self._model = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Reranker, (self.source,)


def _load(name: str) -> Any:
    import torch
    from huggingface_hub import try_to_load_from_cache
    from sentence_transformers import CrossEncoder

    with loading(name):
        if not Path(name).exists() and not try_to_load_from_cache(name, "config.json"):
            logger.warning("Downloading the reranker %s. Pass reranker=False to do without one.", name)
        return CrossEncoder(name, activation_fn=torch.nn.Identity())
