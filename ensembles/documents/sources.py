"""The passages that support an answer, and the sentence in each that holds it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ensembles.documents.passages import Passages
from ensembles.documents.words import claim, sentences, share, words

NEARLY_ALL = 0.8
"""A passage supports an answer if it holds this much of what the best passage holds of it."""
A_PART = 0.15
"""Or if it holds this much of the answer that the others lack, as each passage of a summary does."""


@dataclass(frozen=True)
class Source:
    """A passage that supports an answer.

    Attributes:
        index: Its place among the passages that were given or retrieved, from 0.
        id: The id of its Document or node, or None.
        metadata: Its metadata, such as a file's name.
        quote: Its sentence that holds the answer.
    """

    index: int
    id: str | None
    metadata: Mapping[str, Any]
    quote: str


def find_sources(answer: str, question: str, passages: Passages, backing: Sequence[float]) -> list[Source]:
    """Best first. `backing` says how strongly each passage stood behind the answer in the vote, from 0."""
    claimed = claim(answer, question)
    quotes = [quote(passage.text, answer, question) for passage in passages]
    held = [share(claimed, words(passage.text)) for passage in passages]

    def support(place: int) -> float:
        return 2 * held[place] + backing[place] + share(words(question), words(quotes[place]))

    enough = max(NEARLY_ALL * max(held, default=0.0), 0.5)
    sources, missing = [], claimed
    for place in sorted(range(len(passages)), key=support, reverse=True):
        passage = passages[place]
        added = missing & words(passage.text)
        if held[place] >= enough or share(claimed, added) >= A_PART:
            sources.append(Source(place, passage.id, dict(passage.metadata), quotes[place]))
            missing -= added
    return sources


def quote(text: str, answer: str, question: str) -> str:
    """The sentence that holds most of the answer, and of those the nearest to the question."""
    claimed, asked = claim(answer, question), words(question)

    def closeness(sentence: str) -> tuple[float, float]:
        return share(claimed, words(sentence)), share(asked, words(sentence))

    return max(sentences(text), key=closeness, default="")
