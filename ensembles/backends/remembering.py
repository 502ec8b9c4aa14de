"""The embedders that rank tools. Every step brings the same tools again, so their vectors are remembered."""

from collections import OrderedDict
from typing import Any

from ensembles.backends.calls import Call, Completion, Results
from ensembles.backends.embedding import ENGLISH, MULTILINGUAL, Embedder, EmbedderLike
from ensembles.runtime.forks import Lock

REMEMBERED = 10_000  # texts


class Remembering(Embedder):
    """Another embedder, asked only about the texts that it has not lately seen."""

    def __init__(self, embedder: Embedder) -> None:
        super().__init__(embedder.source, embedder.pooling)
        self._embedder = embedder
        self._known: OrderedDict[str, Completion] = OrderedDict()
        self._guard = Lock()

    def ask(self, calls: list[Call], context: Any) -> Results:
        texts = [str(call.prompt) for call in calls]
        with self._guard:
            results: dict[str, Completion | Exception] = {t: self._known[t] for t in texts if t in self._known}
            new = [text for text in dict.fromkeys(texts) if text not in results]
            if new:
                results.update(zip(new, self._embedder.ask([Call(text) for text in new], context), strict=True))
            self._remember(results)
        return [results[text] for text in texts]

    def close(self) -> None:
        self._embedder.close()

    def _remember(self, results: dict[str, Completion | Exception]) -> None:
        for text, result in results.items():
            if isinstance(result, Completion):
                self._known[text] = result
                self._known.move_to_end(text)
        while len(self._known) > REMEMBERED:
            self._known.popitem(last=False)


def embedders_for(source: EmbedderLike | Embedder | None) -> list[Embedder]:
    """The given one, or else one for English and one for other languages. Each loads on its first use."""
    sources = [ENGLISH, MULTILINGUAL] if source is None else [source]
    return [Remembering(one if isinstance(one, Embedder) else Embedder(one)) for one in sources]
