"""What the labelled rows say about a question: which of them are near it, and which of its words tend to be answers."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ensembles.pedal import answers
from ensembles.pedal.calls import Call, Completion, Steps, completed
from ensembles.pedal.fitting.embedding import Embedder
from ensembles.pedal.fitting.logit import Vector
from ensembles.rows.files import Row
from ensembles.scoring.values import as_text, canonical

NEIGHBOURHOOD = 100  # rows
RIDGE = 0.3
_WORD = re.compile(r"\w+(?:[:.,'/-]\w+)*")


class Labelled:
    """`texts` are the rows as the user's turns, and `shots` is how many of the nearest are shown."""

    def __init__(
        self,
        rows: list[Row],
        texts: list[str],
        fixed: list[Row],
        shots: int,
        labels: list[Any],
        embedder: Embedder | None,
    ) -> None:
        self.rows, self.texts, self.fixed, self.shots = rows, texts, fixed, shots
        self.labels, self.embedder = labels, embedder
        self.vectors: Vector | None = None
        objects = [row.answer for row in rows if isinstance(row.answer, dict)]
        self.fields = list(dict.fromkeys(name for answer in objects for name in answer))
        self.usual = {name: value for name in self.fields for value in _usual([o.get(name) for o in objects])}
        """For a field that often has one value, such as null, that value."""
        self.has_word: dict[str, set[int]] = defaultdict(set)
        self.answers_word: dict[tuple[str, str], set[int]] = defaultdict(set)
        for index, row in enumerate(rows if objects else ()):
            own = set(words(texts[index]))
            for word in own:
                self.has_word[word].add(index)
            for name, value in row.answer.items() if isinstance(row.answer, dict) else ():
                for word in own.intersection(words(as_text(value))) if value is not None else ():
                    self.answers_word[name, word].add(index)
        self._written: tuple[answers.Schema, list[Completion]] | None = None

    def written_labels(self, schema: answers.Schema) -> list[Completion]:
        if not (written := self._written) or written[0] != schema:
            written = self._written = schema, [answers.written(label, schema) for label in self.labels]
        return written[1]

    def embed(self) -> Steps[None]:
        if self.embedder and self.vectors is None:
            results = yield [Call(text, to=self.embedder) for text in self.texts]
            self.vectors = np.array([completed(result).numbers for result in results])

    def around(self, text: str) -> Steps["Surroundings"]:
        yield from self.embed()
        if self.vectors is None:
            return self.surroundings(None, ())
        (result,) = yield [Call(text, to=self.embedder)]
        return self.surroundings(np.array(completed(result).numbers), ())

    def surroundings(self, vector: Vector | None, hidden: Collection[int]) -> "Surroundings":
        """A row that is being fitted is `hidden` from itself, and so are those that share its passage."""
        if vector is None or self.vectors is None:
            return Surroundings(self, frozenset(hidden), [], [], [])
        similarity = self.vectors @ vector
        near = [int(i) for i in np.argsort(-similarity.round(6), kind="stable") if i not in hidden][:NEIGHBOURHOOD]
        kernel = self.vectors[near] @ self.vectors[near].T + RIDGE * np.eye(len(near))
        weights = np.linalg.solve(kernel, similarity[near])
        return Surroundings(self, frozenset(hidden), near, similarity[near].tolist(), weights.tolist())


@dataclass(frozen=True)
class Surroundings:
    labelled: Labelled
    hidden: frozenset[int]
    near: list[int]
    """The nearest first."""
    similarities: list[float]
    weights: list[float]
    """Each near row's say, by ridge regression: rows that resemble each other share theirs."""

    def nearest_rows(self) -> list[Row]:
        """The nearest last, next to the question."""
        return [self.labelled.rows[index] for index in reversed(self.near[: self.labelled.shots])]

    def support(self, keys: Sequence[Hashable]) -> dict[Hashable, dict[str, float]]:
        """For each answer among the near rows, whose answers have these `keys`, how much they speak for it."""
        places = defaultdict(list)
        for place, key in enumerate(keys):
            places[key].append(place)
        return {
            key: {
                "neighbours: closeness": float(np.mean([self.similarities[place] for place in own[:3]])),
                "neighbours: regression": sum(self.weights[place] for place in own),
            }
            for key, own in places.items()
        }

    def belonging(self, field: str, word: str) -> float:
        """From -1 to 1: where other questions had this word, whether it was part of this field's value."""
        seen = len(self.labelled.has_word.get(word, set()) - self.hidden)
        return (2 * len(self.labelled.answers_word.get((field, word), set()) - self.hidden) - seen) / (seen + 1)

    def likeliest_span(self, field: str, text: str) -> str | None:
        """The run of words that belongs most to the field, if any does."""
        best, span, total, start = 0.0, None, 0.0, 0
        for match in _WORD.finditer(text):
            if total <= 0:
                total, start = 0.0, match.start()
            total += self.belonging(field, *words(match[0])[:1])
            if total > best:
                best, span = total, text[start : match.end()]
        return span


def words(text: str) -> list[str]:
    """All numbers are alike."""
    return [re.sub(r"\d+", "0", word.casefold()) for word in _WORD.findall(text)]


def _usual(values: Sequence[Any]) -> list[Any]:
    spelled: Mapping[Hashable, Any] = {canonical(value): value for value in values}
    ((key, count),) = Counter(map(canonical, values)).most_common(1)
    return [spelled[key]] if count >= len(values) / 4 else []
