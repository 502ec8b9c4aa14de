"""Finding a known answer in passages by its words, to shorten an exemplar or a part's answer."""

from ensembles.backends.calls import Completion
from ensembles.deciding.passages.silence import is_silence
from ensembles.scoring.values import as_text
from ensembles.text.leaves import leaves
from ensembles.text.passages import Passages
from ensembles.text.words import VERDICTS, claim, sentences, share, words

NEARLY_ALL = 0.8
"""A passage supports an answer if it holds this much of what the best passage holds of it."""
A_PART = 0.15
"""Or if it holds this much of the answer that the others lack, as each passage of a summary does."""


def places_of(reply: Completion, question: str, passages: Passages) -> list[int]:
    """Of the passages that hold it, best first. Fits and their journals depend on the exemplars that this gives."""
    answer = stated(reply)
    if reply.tool_calls or is_silence(answer, str(passages)):
        return []
    claimed = claim(answer, question)
    quotes = [quote(passage.text, answer, question) for passage in passages]
    if claimed <= VERDICTS:  # no passage holds a yes or a no, so it rests on those that hold the question
        claimed = words(question)
    held = [share(claimed, words(passage.text)) for passage in passages]

    def support(place: int) -> float:
        return 2 * held[place] + share(words(question), words(quotes[place]))

    enough = max(NEARLY_ALL * max(held, default=0.0), 0.5)
    places, missing = [], claimed
    for place in sorted(range(len(passages)), key=support, reverse=True):
        added = missing & words(passages[place].text)
        if held[place] >= enough or share(claimed, added) >= A_PART:
            places.append(place)
            missing -= added
    return places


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
    values = [as_text(value) for _, value in leaves(reply.value) if value is not None]
    return reply.text if reply.value is None else "\n".join(values)
