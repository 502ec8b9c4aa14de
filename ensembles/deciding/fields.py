"""What labelled objects say about words: which words of a question tend to be the value of which field."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence, Set
from typing import Any

from ensembles.scoring.values import as_text, canonical

LONGEST_SEARCH = 100_000  # characters
_WORD = re.compile(r"\w+(?:[:.,'/-]\w+)*")


class WordIndex:
    """`texts` are the rows as the user's turns. Rows that are `hidden` do not count.

    A field's name or usual value may end up in another question's answer, so it must be one that the rows `lend`.
    """

    def __init__(self, answers: Sequence[Any], texts: Sequence[str], lend: Callable[[Any], bool]) -> None:
        objects = [answer for answer in answers if isinstance(answer, dict)]
        self.fields = list(filter(lend, dict.fromkeys(name for answer in objects for name in answer)))
        usual = {name: _usual([answer.get(name) for answer in objects]) for name in self.fields}
        self.usual = {name: value for name in usual for value in filter(lend, usual[name])}
        """For a field that often has one value, such as null, that value."""
        self._asked: dict[str, set[int]] = defaultdict(set)
        self._answered: dict[tuple[str, str], set[int]] = defaultdict(set)
        for index, answer in enumerate(answers if objects else ()):
            own = set(words(texts[index]))
            for word in own:
                self._asked[word].add(index)
            for name, value in answer.items() if isinstance(answer, dict) else ():
                for word in own.intersection(words(as_text(value))) if value is not None else ():
                    self._answered[name, word].add(index)

    def belonging(self, field: str, word: str, hidden: Set[int]) -> float:
        """From -1 to 1: where other questions had this word, whether it was part of this field's value."""
        asked, answered = self._asked.get(word, set()), self._answered.get((field, word), set())
        seen, belonged = len(asked) - len(asked & hidden), len(answered) - len(answered & hidden)
        return (2 * belonged - seen) / (seen + 1)

    def likeliest_span(self, field: str, text: str, hidden: Set[int]) -> str | None:
        """The run of words that belongs most to the field, if any does."""
        best, span, total, start = 0.0, None, 0.0, 0
        for match in _WORD.finditer(text, 0, LONGEST_SEARCH):
            if total <= 0:
                total, start = 0.0, match.start()
            total += self.belonging(field, words(match[0])[0], hidden)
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
