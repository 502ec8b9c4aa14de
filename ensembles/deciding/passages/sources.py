"""The passages that support an answer, and the sentence in each that holds it."""

from collections.abc import Sequence
from typing import Any

from ensembles.backends.calls import Completion
from ensembles.claims.claim import Source
from ensembles.deciding.passages.silence import is_silence
from ensembles.scoring.values import as_text
from ensembles.text.passages import Passages
from ensembles.text.words import VERDICTS, claim, sentences, share, words

NEARLY_ALL = 0.8
"""A passage supports an answer if it holds this much of what the best passage holds of it."""
A_PART = 0.15
"""Or if it holds this much of the answer that the others lack, as each passage of a summary does."""


def find_sources(reply: Completion, question: str, passages: Passages, backing: Sequence[float] = ()) -> list[Source]:
    """Best first. `backing` says how firmly each passage stood behind the answer in a vote."""
    answer, backing = stated(reply), backing or [0.0] * len(passages)
    if reply.tool_calls or is_silence(answer, str(passages)):
        return []
    claimed = claim(answer, question)
    quotes = [quote(passage.text, answer, question) for passage in passages]
    if claimed <= VERDICTS:  # no passage holds a yes or a no, so it rests on those that hold the question
        claimed = words(question)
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


def holds(text: str, answer: Completion) -> bool:
    """Whether the text has nearly all the answer's words. A yes or a no may follow from any text."""
    said = words(stated(answer))
    return bool(said and text) and (said <= VERDICTS or share(said, words(text)) >= NEARLY_ALL)


def quote(text: str, answer: str, question: str) -> str:
    """The sentence that holds most of the answer, and of those the nearest to the question."""
    claimed, asked = claim(answer, question), words(question)

    def closeness(sentence: str) -> tuple[float, float]:
        return share(claimed, words(sentence)), share(asked, words(sentence))

    return max(sentences(text), key=closeness, default="")


def stated(reply: Completion) -> str:
    """A reply's text, or the values of its object without their names."""
    return reply.text if reply.value is None else "\n".join(_leaves(reply.value))


def _leaves(value: Any) -> list[str]:
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list):
        return [text for part in value for text in _leaves(part)]
    return [] if value is None else [as_text(value)]
