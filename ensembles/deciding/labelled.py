"""The labelled rows of a fit, and finding those that are nearest to a question."""

import re
from collections.abc import Container, Sequence, Set
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain, zip_longest
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from ensembles.backends.calls import Steps
from ensembles.backends.embedding import Embedder
from ensembles.deciding.fields import WordIndex
from ensembles.deciding.question import Question
from ensembles.rows.files import Row
from ensembles.scoring.labels import label_set
from ensembles.scoring.values import as_text

NEIGHBOURHOOD = 100  # rows
RIDGE = 0.3
PIECE = 200  # characters
_PIECES = re.compile(rf".{{1,{PIECE}}}(?:\s|\Z)|.{{1,{PIECE}}}", re.S)
Vectors = NDArray[np.floating[Any]]


@dataclass(frozen=True)
class Neighbourhood:
    rows: list[int] = field(default_factory=list)
    """The nearest first."""
    similarities: list[float] = field(default_factory=list)
    weights: list[float] = field(default_factory=list)
    """Each near row's say, by ridge regression: rows that resemble each other share theirs."""
    hidden: Set[int] = frozenset()
    """A labelled row that is being asked about is hidden from itself, and so are its near-duplicates."""


@dataclass
class Labelled:
    rows: list[Row] = field(default_factory=list)
    questions: list[Question] = field(default_factory=list)
    """Each row, as it is asked."""
    fixed: list[Row] = field(default_factory=list)
    """The exemplars that are the same for every question."""
    shots: int = 0
    """How many of the nearest rows are shown as exemplars."""
    labels: list[Any] = field(default_factory=list)
    """Every possible answer, or every possible member of a set. Empty unless they are a closed set."""
    embedder: Embedder | None = None
    embeds: list[str] | Literal["question", "turn"] = "question"
    """The variables that are embedded beside the question. Older fits have `Question.query`, or the whole turn."""
    vectors: Vectors | None = None
    public: Container[Any] | None = None
    """Where the rows are strangers' and not the app's own, the only answers that they may lend to a question."""

    def lends(self, answer: Any) -> bool:
        return self.public is None or answer in self.public

    @cached_property
    def words(self) -> WordIndex:
        texts = [question.text for question in self.questions]
        return WordIndex([row.answer for row in self.rows], texts, self.lends)

    @cached_property
    def answer_texts(self) -> list[str]:
        return [as_text(row.answer) for row in self.rows]

    @cached_property
    def has_empty_sets(self) -> bool:
        return not all(label_set(row.answer) for row in self.rows)

    def first(self, count: int) -> "Labelled":
        vectors = None if self.vectors is None else self.vectors[:count]
        return replace(self, rows=self.rows[:count], questions=self.questions[:count], vectors=vectors)

    def query(self, question: Question) -> str:
        """The text that is embedded."""
        if isinstance(self.embeds, str):
            return question.query if self.embeds == "question" else question.text
        values = _variables(question)
        return _interleaved([values[name] for name in ("question", *self.embeds) if name in values]) or question.text

    def embed(self, known: "Labelled | None" = None) -> Steps[None]:
        """Rows whose vectors are `known` are not embedded again."""
        if self.embedder is None or self.vectors is not None:
            return
        queries = list(map(self.query, self.questions))
        vectors: dict[str, Vectors] = {}
        if known and known.vectors is not None:
            vectors.update(zip(map(known.query, known.questions), known.vectors, strict=True))
        new = [query for query in dict.fromkeys(queries) if query not in vectors]
        vectors.update(zip(new, (yield from self.embedder.embed(new)) if new else (), strict=True))
        self.vectors = np.array([vectors[query] for query in queries])

    def around(self, question: Question) -> Steps[Neighbourhood]:
        if self.embedder is None:
            return Neighbourhood()
        yield from self.embed()
        (vector,) = yield from self.embedder.embed([self.query(question)])
        return self.nearest(vector)

    def nearest(self, vector: Vectors | None, hidden: Set[int] = frozenset()) -> Neighbourhood:
        if vector is None or self.vectors is None:
            return Neighbourhood(hidden=hidden)
        similarity = self.vectors @ vector
        rank = -similarity.round(6)  # so that rounding errors do not order rows that are equally near
        rank[list(hidden)] = np.inf
        count = min(NEIGHBOURHOOD, len(rank) - len(hidden))
        within = np.flatnonzero(rank <= np.partition(rank, count - 1)[count - 1])
        near = within[np.argsort(rank[within], kind="stable")][:count]
        vectors = self.vectors[near].astype(float)
        weights = np.linalg.solve(vectors @ vectors.T + RIDGE * np.eye(count), similarity[near])
        return Neighbourhood(near.tolist(), similarity[near].tolist(), weights.tolist(), hidden)

    def exemplars(self, near: Neighbourhood) -> list[Row]:
        """The nearest comes last, next to the question."""
        return [self.rows[index] for index in reversed(near.rows[: self.shots])]


def varying(questions: Sequence[Question], *, with_passages: bool) -> list[str]:
    """The variables, beside the question, that differ between `questions`. Any other is background."""
    first, names = _variables(questions[0]), set()
    for question in questions:
        values = _variables(question)
        names |= {name for name in (*first, *values) if values.get(name) != first.get(name)}
    return sorted(names - {"question", None if with_passages else questions[0].passages_in})


def _variables(question: Question) -> dict[str, str]:
    """Where the template has no question, that name stands for the whole turn, and is left out."""
    return {name: as_text(value) for name, value in question.variables.items() if value is not question.text}


def _interleaved(texts: list[str]) -> str:
    """Short texts first. Long ones take turns, so that an embedder's window holds the beginning of each."""
    short, long = [text for text in texts if len(text) <= PIECE], [text for text in texts if len(text) > PIECE]
    if len(long) > 1:
        long = list(filter(None, chain(*zip_longest(*map(_PIECES.findall, long)))))
    return "\n".join([*short, *long])
