"""One reply to all the passages, even if they do not fit one prompt."""

from collections.abc import Callable, Sequence
from typing import Any

from ensembles.backends.calls import Completion, Steps
from ensembles.claims.silence import gives_up
from ensembles.deciding import answers
from ensembles.deciding.passages.quotes import quote, stated
from ensembles.errors import ContextOverflowError
from ensembles.scoring.values import as_text
from ensembles.text.passages import Passage, Passages
from ensembles.text.words import share, words

SHORTEST_PART = 200  # characters
MOST_PARTS = 64
Ask = Callable[[Passages], Steps[Completion]]
"""Asks the question of these passages, and raises the model's error."""
Parts = list[tuple[Passages, Completion]]


def read_together(ask: Ask, passages: Passages, question: str, schema: answers.Schema) -> Steps[Completion]:
    """If the parts give different answers, objects are merged by field, and texts are the passages of a last prompt."""
    parts = yield from _read_parts(ask, passages, len(str(passages)))
    if len(parts) == 1:
        return parts[0][1]
    answered = [(part, reply) for part, reply in parts if not gives_up(stated(reply), str(part))]
    distinct = list({answers.spell(reply): (part, reply) for part, reply in answered}.values())
    if len(distinct) < 2:
        return (distinct or parts)[0][1]
    if all(isinstance(reply.value, dict) for _, reply in distinct):
        merged = _merged(distinct)
        if not answers.violation(schema, merged):
            return answers.written(merged, schema)
    notes = Passages(_note(part, reply, question) for part, reply in distinct)
    if len(str(notes)) >= len(str(passages)):
        raise ContextOverflowError("The answers from parts of the passages do not fit the window. Lower max_tokens.")
    return (yield from read_together(ask, notes, question, schema))


def _read_parts(ask: Ask, passages: Passages, total: int) -> Steps[Parts]:
    """`total` is the length of all the parts together."""
    try:
        return [(passages, (yield from ask(passages)))]
    except ContextOverflowError as error:
        length = len(str(passages))
        if length < SHORTEST_PART:
            raise
        if length * MOST_PARTS < total:
            raise ContextOverflowError(
                f"The passages fill the model's window more than {MOST_PARTS} times. Pass fewer or shorter ones."
            ) from error
    first, second = _halves(passages)
    return (yield from _read_parts(ask, first, total)) + (yield from _read_parts(ask, second, total))


def _halves(passages: Passages) -> tuple[Passages, Passages]:
    """Those of one passage overlap, so that a sentence in the middle is whole in one of them."""
    if len(passages) > 1:
        middle = len(passages) // 2
        return Passages(passages[:middle]), Passages(passages[middle:])
    text = passages[0].text
    middle, overlap = len(text) // 2, len(text) // 20
    first, second = (Passage(half) for half in (text[: middle + overlap], text[middle - overlap :]))
    return Passages([first]), Passages([second])


def _note(part: Passages, reply: Completion, question: str) -> Passage:
    """An answer with the sentence that it rests on, without which the model could not choose between two."""
    said = stated(reply)
    sentence = quote(str(part), said, question)[: 2 * SHORTEST_PART]
    return Passage(sentence if said in sentence else f"{sentence}\n{said}")


def _merged(parts: Parts) -> dict[str, Any]:
    names = dict.fromkeys(name for _, reply in parts for name in reply.value)
    return {name: _field([(part, reply.value[name]) for part, reply in parts if name in reply.value]) for name in names}


def _field(found: Sequence[tuple[Passages, Any]]) -> Any:
    """Lists are joined. Of other values, the first that its own part holds is kept."""
    given = [(part, value) for part, value in found if value not in (None, "")] or found
    if all(isinstance(value, list) for _, value in given):
        return list({as_text(item): item for _, value in given for item in value}.values())
    return max(given, key=lambda one: share(words(as_text(one[1])), words(str(one[0]))))[1]
