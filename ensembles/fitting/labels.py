"""Which answers may be given to anyone. Nothing says who is asking, so an answer that is in doubt is no label."""

import calendar
import math
import re
import statistics
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

from ensembles.claims.values import values_in
from ensembles.rows.files import Row
from ensembles.scoring.values import as_text, as_value
from ensembles.text.language import FUNCTION_WORDS, language_of
from ensembles.text.leaves import leaves
from ensembles.text.words import VERDICTS, tokens, words

MOST_WORDS, MOST_CHARACTERS = 6, 60
FEWEST_UNLIKE = 5  # questions, no two of which share most of their words
MANY = 21  # different questions
PHRASE = 3  # words
STEM = 4  # letters
LONG_VARIABLE = 100  # characters
_USUAL = VERDICTS | {"positive", "negative", "neutral", "high", "medium", "low", "other", "unknown", "none", "spam"}
_OF_ONE = {"you", "your", "yours", "today", "tomorrow", "yesterday", *map(str.lower, calendar.day_name)}
_CODE = re.compile(r"\d|\w[.@:\\]\w")
# A lookup asks for something about the asker, or about what an id names.
_ASKS = re.compile(r"\b(what|which|who|where|tell|show|remind|check|status)|^(is|are|am|was|do|did|has|have)\b", re.I)
_WHOSE = re.compile(r"\b(?:i|me|my|mine|we|us|our)\b|\d{3}|\w@\w", re.I)
_FENCED = re.compile(r"```[^`]*```")
_SCALE = re.compile(r"\b(10|\d) ?(?:to|and|-|\u2013) ?(10|\d)\b")


class Labels:
    """A container of answers. An object or a list is a label if each of its keys and values is.

    Args:
        offered: Whatever the app itself wrote: its prompts, schema and tools, and the answers of its own examples.
        earned: The texts that `earned_by` found.
    """

    def __init__(self, offered: Any, earned: Collection[str] = ()) -> None:
        self.earned = frozenset(earned)
        self._offered = "\n".join(map(_phrase, _offers(offered)))

    def __contains__(self, answer: object) -> bool:
        return all(text in self.earned or _phrase(text) in self._offered for text in _texts(answer))


def earned_by(rows: Sequence[Row]) -> list[str]:
    """The short texts that many unlike questions were given, and that hold nothing of one person or moment."""
    asked: dict[str, list[Row]] = defaultdict(list)
    for row in rows:
        documents = [text.casefold() for text in map(as_text, row.columns.values()) if len(text) >= LONG_VARIABLE]
        for text in set(_texts(row.answer)):
            if len(text) <= MOST_CHARACTERS and not any(text.casefold() in document for document in documents):
                asked[text].append(row)
    usage = _Usage(rows)
    impersonal = [text for text in asked if len(asked[text]) >= FEWEST_UNLIKE and not usage.is_personal(text)]
    support = {text: count for text in impersonal if (count := usage.support(text, asked[text]))}
    # Among dozens of labels each is rarer, so a third of the usual number will do.
    needed = min(MANY, statistics.median(support.values()) / 3) if len(support) > MANY else MANY
    return sorted(text for text in support if support[text] >= _needed(text, asked[text], needed))


def listable(labels: Sequence[Any], rows: Sequence[Row]) -> list[Any]:
    """Those of a fit's labels that a stranger may be told of. The app chose the rows, so fewer of them will do.

    None are, if over a tenth of the rows have other answers: the fit is then no classifier, but a store of replies.
    """
    counts = Counter(text for row in rows for text in set(_texts(row.answer)))
    usage, usual = _Usage(rows), statistics.median_low([counts[text] for text in counts.elements()] or [0])
    personal = max(FEWEST_UNLIKE, usual / 4)
    short = [text for text in counts if len(text) <= MOST_CHARACTERS and counts[text] > 1]
    public = Labels((), [text for text in short if counts[text] >= personal or not usage.is_personal(text)])
    is_classifier = sum(row.answer not in public for row in rows) <= len(rows) / 10
    return [label for label in labels if label in public] if is_classifier else []


class _Usage:
    """How a task's questions use words, which tells a name from a word and a question from the form around it."""

    def __init__(self, rows: Sequence[Row]) -> None:
        self._written = Counter(word for row in rows for word in set(tokens(row.question)[1:]))
        is_varied = len({as_text(row.answer) for row in rows}) > 1
        self._varying = _varying(rows)
        self._form = _in_nearly_all([row.question for row in rows]) if is_varied else set()

    def is_personal(self, text: str) -> bool:
        said = tokens(text)
        if len(said) > MOST_WORDS or _CODE.search(text) or values_in(text, language_of(text)):
            return True
        return any(word.lower() in _OF_ONE or self._may_be_name(word) for word in said)

    def support(self, text: str, rows: Sequence[Row]) -> int:
        """How many differ in more than a number. None do if all are alike, or share an id, a phrase or a variable."""
        questions, fewest = [row.question for row in rows], 2 if _is_identifier(text) else FEWEST_UNLIKE
        if len(_in_nearly_all(questions) - self._form) >= PHRASE or self._varying - _varying(rows):
            return 0
        plain, unlike = set(), list[frozenset[str]]()
        for question in questions:
            own = words(question) - self._form
            plain.add(frozenset(filter(str.isalpha, own)))
            if own and len(unlike) < fewest and not any(_are_alike(own, other) for other in unlike):
                unlike.append(own)
        return len(plain) if len(unlike) == fewest else 0

    def _may_be_name(self, word: str) -> bool:
        """A word with a capital is one, unless the questions often write it without."""
        lower = word.lower()
        if "_" in word or lower in _USUAL or lower in FUNCTION_WORDS["en"]:
            return False
        plainly = self._written[lower]
        return self._written[word.title()] > plainly or (not word[0].islower() and plainly < FEWEST_UNLIKE)


def _needed(text: str, rows: Sequence[Row], for_a_topic: float) -> float:
    """A topic's name, such as balance, echoes its questions. Any other word may be a fact about the asker."""
    stems = tuple(word[:STEM] for word in words(text.replace("_", " ")))
    if sum(any(word.startswith(stems) for word in words(row.question)) for row in rows) >= len(rows) / 5:
        return for_a_topic
    lookups = sum(bool(_ASKS.search(row.question) and _WHOSE.search(row.question)) for row in rows)
    return math.inf if lookups >= len(rows) / 2 else for_a_topic if _is_identifier(text) else MANY


def _varying(rows: Sequence[Row]) -> set[str]:
    first = rows[0].columns if rows else {}
    return {name for row in rows for name in (*first, *row.columns) if row.columns.get(name) != first.get(name)}


def _is_identifier(text: str) -> bool:
    """A name such as flip_coin is a program's own, and all its questions may be much alike."""
    return "_" in text and " " not in text


def _in_nearly_all(questions: Sequence[str]) -> set[str]:
    counts = Counter(word for question in questions for word in set(tokens(question.casefold())))
    return {word for word, count in counts.items() if count >= 0.95 * len(questions)}


def _are_alike(one: frozenset[str], other: frozenset[str]) -> bool:
    shared = one & other
    return 2 * len(shared) > min(len(one), len(other)) or any(len(word) > 3 and _CODE.search(word) for word in shared)


def _texts(answer: object) -> Iterator[str]:
    """The keys, texts and numbers of an answer. Booleans, nulls and empty texts say nothing of anyone."""
    has_prose = isinstance(answer, str) and "```" in answer and not _FENCED.fullmatch(answer)
    value = answer if has_prose else as_value(answer)
    if isinstance(value, Mapping | list | tuple):
        for part in (*value, *value.values()) if isinstance(value, Mapping) else value:
            yield from _texts(part)
    elif not (value is None or isinstance(value, bool) or value == ""):
        yield value if isinstance(value, str) else as_text(answer)


def _offers(offered: Any) -> Iterator[str]:
    """With each step of a scale such as "1 to 5", or of a schema's bounds that are as close."""
    found = dict(leaves(offered))
    for path, value in found.items():
        yield from (key for key in path if isinstance(key, str))
        scales = _SCALE.findall(value) if isinstance(value, str) else []
        if path[-1:] == ("minimum",):
            scales = _SCALE.findall(f"{value} to {found.get((*path[:-1], 'maximum'))}")
        yield from (str(step) for low, high in scales for step in range(int(low), int(high) + 1))
        yield as_text(value)


def _phrase(text: str) -> str:
    return f" {' '.join(tokens(text.casefold())) or text} "
