"""How relevant each passage is to a question, by a cross-encoder."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ensembles.backends.calls import Backend, Call, Completion, Results
from ensembles.errors import InvalidInputError
from ensembles.members.tokens.pretrained import announce_download, loading
from ensembles.reply import Usage
from ensembles.runtime.forks import Lock

MS_MARCO = "cross-encoder/ms-marco-MiniLM-L6-v2"
RerankerLike = str | Callable[[str, list[str]], Sequence[float]]
"""The name of a cross-encoder, or a function from a question and texts to the log-odds that each is relevant."""

_lock = Lock()  # a tokenizer takes one thread at a time


class Reranker(Backend):
    """A call's prompt is the question and its continuations are the passages. The result's `numbers` are log-odds."""

    def __init__(self, source: RerankerLike, *, reads_all: bool = True) -> None:
        """Unless it `reads_all`, a cross-encoder drops whatever does not fit its window."""
        self.source, self.reads_all = source, reads_all
        self.name = source if isinstance(source, str) else getattr(source, "__name__", type(source).__name__)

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
        """A passage is relevant if any of its parts is, so their odds add up."""
        with _lock:
            model = _load(self.name)
            parts = [_parts(model, question, text) if self.reads_all else [text] for text in texts]
            pairs = [(question, part) for own in parts for part in own]
            # One at a time, since on a CPU padding costs more than a batch gains.
            scores = iter(model.predict(pairs, batch_size=1, show_progress_bar=False))
        return [np.logaddexp.reduce([next(scores) for _ in own]) for own in parts]


def _parts(model: Any, question: str, text: str) -> list[str]:
    """Each fits the window beside the question. They overlap, so that a sentence is whole in one of them."""
    tokenize = functools.partial(model.tokenizer, add_special_tokens=False, verbose=False)
    window = model.max_seq_length - model.tokenizer.num_special_tokens_to_add(pair=True)
    room = max(window - len(tokenize(question)["input_ids"]), window // 2)
    spans, overlap = tokenize(text, return_offsets_mapping=True)["offset_mapping"], room // 8
    if len(spans) <= room:
        return [text]
    windows = (spans[start : start + room] for start in range(0, len(spans) - overlap, room - overlap))
    return [text[tokens[0][0] : tokens[-1][1]] for tokens in windows]


@functools.lru_cache(maxsize=2)
def _load(name: str) -> Any:
    import torch
    from sentence_transformers import CrossEncoder

    announce_download(name, "a reranker for the passages (reranker=False does without)")
    with loading(name):
        return CrossEncoder(name, activation_fn=torch.nn.Identity())
