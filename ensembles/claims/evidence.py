"""Passages as sentences, and the few of them that are nearest to a claim."""

import itertools
import math
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from ensembles.claims.split import in_words
from ensembles.claims.values import Value, Values, values_in
from ensembles.text.language import NEGATIONS, stems
from ensembles.text.leaves import Path, as_json, leaves
from ensembles.text.passages import Passage
from ensembles.text.sentences import sentences
from ensembles.text.words import tokens

LONGEST_SENTENCE = 70  # words. Text without stops is read in overlapping pieces.
NEAREST, FEWEST_WORDS, MOST_WORDS = 3, 40, 100
"""A claim is compared with three sentences, or with more if they are so short, and with fewer if they are so long."""
COMMON = 200  # sentences. A word that more of them have leads to the first few only, so that time stays linear.
_PARTICLES = frozenset(["out", "up", "off", "down", "fi"])
_PRONOUNS = frozenset(["it", "its", "he", "his", "she", "her", "they", "their", "this", "these", "er", "sie", "es"])


@dataclass(frozen=True, eq=False)
class Reading:
    """A sentence of a passage or of a reply, taken apart."""

    text: str
    words: list[str]
    stems: list[str]
    values: Sequence[Value]
    denied: frozenset[str]
    """The stem that each negation bears on."""
    passage: int = -1

    @classmethod
    def of(cls, text: str, language: str, passage: int = -1) -> "Reading":
        plain = unicodedata.normalize("NFKC", text)
        words = tokens(plain.casefold().replace("_", " "))
        values = values_in(plain, language, ones=passage >= 0)
        # One text's "take out" is another's "takeout".
        joined = [a + b for a, b in itertools.pairwise(words) if b in _PARTICLES and passage >= 0]
        return cls(text, words, stems(words + joined, language), values, _denied(words, language), passage)


class Evidence:
    def __init__(self, passages: Sequence[Passage], language: str) -> None:
        self.passages, self.language = passages, language
        first = {passage.text: place for place, passage in reversed(list(enumerate(passages)))}
        self.sentences = [
            Reading.of(text, language, place)
            for place in sorted(first.values())
            for text in _statements(passages[place].text, language)
        ]
        data = [as_json(passage.text) for passage in passages]
        self.is_data = all(data)
        unknown = (in_words(path[-1:]).split()[-1:] for path, leaf in leaves(data) if leaf is None)
        self.nulls = set(stems(itertools.chain(*unknown), language))
        """What the JSON has a field for, and no value."""
        self.values = Values([one.text for one in self.sentences], language)
        self.places: dict[str, list[int]] = defaultdict(list)
        """The sentences that have each stem or value."""
        for place, sentence in enumerate(self.sentences):
            for term in {*sentence.stems, *(key for value in sentence.values for key in value.offers)}:
                self.places[term].append(place)

    def nearest(self, claim: Reading, about: Reading, among: Sequence[int] = ()) -> list[int]:
        """Sentences' places, best first. Each next one has the most of what those before it lack."""
        keys = [next((key for key in value.keys if key in self.places), "") for value in claim.values]
        terms = dict.fromkeys(about.stems, 0.7) | dict.fromkeys([*claim.stems, *filter(None, keys)], 1.0)
        weights = {
            term: weight * math.log(1 + len(self.sentences) / len(self.places[term])) ** 0.5
            for term, weight in terms.items()
            if term in self.places
        }
        held: dict[int, list[str]] = defaultdict(list)
        for term in weights:
            for place in self.places[term][:COMMON]:
                if not among or self.sentences[place].passage in among:
                    held[place].append(term)
        chosen: list[int] = []
        covered: Counter[str] = Counter()
        length = 0

        def gain(place: int) -> float:
            new = sum(weights[term] * (0.1 if covered[term] else 1) for term in held[place])
            follows = any(abs(place - other) == 1 for other in chosen)
            return new * (1.3 if follows else 1) - len(self.sentences[place].words) / 1000

        while held and (len(chosen) < NEAREST or length < FEWEST_WORDS):
            best = max(held, key=gain)
            length += len(self.sentences[best].words)
            adds = not all(covered[term] for term in held[best])
            may_reword = len(chosen) < 2 and len(terms) > len(weights) + 1
            if chosen and (length > MOST_WORDS or not (adds or may_reword)):
                break
            chosen.append(best)
            covered.update(held.pop(best))
        if chosen or among:
            return chosen
        return list(range(min(NEAREST, len(self.sentences))))  # it may be a paraphrase, or in another language

    def has_form_of(self, name: str) -> bool:
        """Whether it has "Europe" for "European", or "CA" for "California"."""
        name = name.casefold()
        return any(name.startswith(form) for form in self._forms if form[0] == name[0])

    @cached_property
    def _forms(self) -> set[str]:
        capitals = {word for one in self.sentences for word in tokens(one.text) if word[0].isupper()}
        return {
            word.casefold()[: max(len(word) - 2, 4)]
            for word in capitals
            if len(word) > 3 or (word.isupper() and word[1:])
        }

    def premise(self, places: Sequence[int]) -> str:
        return " ".join(" ".join(self.sentences[place].text.split()) for place in self.with_antecedent(places))

    def with_antecedent(self, places: Sequence[int]) -> list[int]:
        """In the passages' order. If the best sentence opens with a pronoun, the one before it comes too."""
        if places and (best := places[0]) and _PRONOUNS.intersection(self.sentences[best].words[:1]):
            is_same_passage = self.sentences[best - 1].passage == self.sentences[best].passage
            places = [*places, best - 1] if is_same_passage else places
        return sorted(set(places))


def _denied(words: list[str], language: str) -> frozenset[str]:
    denied = []
    for place, word in enumerate(words):
        if word in NEGATIONS[language] and words[place + 1 : place + 2] not in (["only"], ["just"], ["nur"]):
            after, before = (
                stems(words[place + 1 : place + 6], language),
                stems(words[max(place - 5, 0) : place], language),
            )
            denied += after[:1] or before[-1:] or [""]
    return frozenset(denied)


def _statements(text: str, language: str) -> Iterator[str]:
    value = as_json(text)
    for sentence in sentences(text, language) if value is None else _facts(value, language):
        words = sentence.split(" ")
        if len(words) <= LONGEST_SENTENCE:
            yield sentence
        else:
            step = LONGEST_SENTENCE // 2
            yield from (" ".join(words[start : start + 50]) for start in range(0, len(words) - 15, step))


def _facts(value: Any, language: str) -> Iterator[str]:
    """Fields as sentences. A record in a list stays together, and a null says nothing."""
    groups: dict[tuple[Path, str], list[tuple[str, str]]] = defaultdict(list)
    for path, leaf in leaves(value):
        text = ("yes" if leaf else "no") if isinstance(leaf, bool) else str(leaf)
        if isinstance(leaf, str) and leaf.count(" ") > 12:
            yield from sentences(leaf, language)
        elif leaf is not None:
            is_record = any(isinstance(key, int) for key in path)
            groups[path[:-1], "" if is_record else text].append((in_words(path[-1:]), text))
    for (parent, shared), fields in groups.items():
        owner = in_words(parent[-1:])
        names = [name for name, _ in fields]
        if shared in ("yes", "no") and all(names):
            listed = " and ".join(names) if shared == "yes" else "no " + " and no ".join(names)
            fact = f"it has {listed}"
        elif shared:
            fact = f"{', '.join(names)}: {shared}"
        else:
            fact = ", ".join(f"{name}: {text}" if name else text for name, text in fields)
        yield f"{owner.capitalize()}: {fact}." if owner else f"{fact[:1].upper()}{fact[1:]}."
