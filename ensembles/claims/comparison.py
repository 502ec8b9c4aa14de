"""One claim beside its nearest evidence: what its exact values and its words show."""

import itertools
import math
import re
from collections.abc import Sequence, Sized
from functools import cached_property

import regex

from ensembles.claims.evidence import Evidence, Reading
from ensembles.claims.notation import in_digits
from ensembles.claims.split import Statement
from ensembles.claims.values import Value, Values
from ensembles.text.language import stems
from ensembles.text.words import tokens

SAME_SUBJECT = 0.6
"""A sentence with this share of a claim's words speaks of the same thing, and so can contradict it."""
NEARLY_ALL = 0.75
LEAST_COPIED = 6  # words, of a claim that is only a part of a sentence
_CONVERSION = re.compile(r"\d ?[^\d(),.]{1,20} \(([\d.,-]+ ?(?:°|degrees|[kcm]?[gml]\b)[^()]{0,10})\)")
"""As in "79 °F (26 °C)"."""
_CAPITALS = regex.compile(r"\b\p{Lu}\p{L}{2,}(?: \p{Lu}\p{L}{2,})*")
_AS_IF_NEGATED = frozenset(
    tokens("avoid rather instead lack lacks unable failed except excluded prohibited forbidden banned if unless")
)


class Comparison:
    def __init__(self, statement: Statement, evidence: Evidence, question: Reading, cited: Sequence[int] = ()) -> None:
        self.statement, self.evidence, self.question, self.cited = statement, evidence, question, cited
        is_verdict = statement.polarity is not None
        self.claim = Reading.of(statement.about if is_verdict else statement.said, evidence.language)
        self.about = Reading.of("" if is_verdict else statement.about, evidence.language)
        self.places = evidence.nearest(self.claim, self.about, cited)
        self.nearest = [evidence.sentences[place] for place in self.places]
        self.premise = evidence.premise(self.places)
        self.stems = set(self.claim.stems) - _spelled(self.claim, evidence.language)
        self.subject = self.stems | set(self.about.stems)

    @cached_property
    def features(self) -> dict[str, float]:
        near = {stem for sentence in self.nearest for stem in sentence.stems}
        pairs = {pair for pair in itertools.pairwise(self.claim.stems) if self.stems.issuperset(pair)}
        near_pairs = {pair for sentence in self.nearest for pair in itertools.pairwise(sentence.stems)}
        new, far = _share(self.new_words, self.stems), _share(self.stems - near, self.stems)
        found = {
            "new words": math.log1p(len(self.new_words)),
            "share of new words": new,
            "share of far words": far,
            "share of new pairs": _share(pairs - near_pairs, pairs),
            "other polarity": float(any(map(self._reverses, self.nearest))),
        }
        if self.statement.about:
            beside = max(
                (self._share_of_question(place) for place in self.places if self._holds_phrase(place)), default=0
            )
            best = max(map(self._share_of_question, self.places), default=0)
            return found | {"question beside it": beside, "question elsewhere": best - beside}
        # A summary rewords its text, while an answer's new words are more often new content.
        is_answer = float(bool(self.question.text))
        return found | {
            "answer": is_answer,
            "share of new words in an answer": new * is_answer,
            "null field": float(not self.stems.isdisjoint(self.evidence.nulls)),
            "data": float(self.evidence.is_data),
            "values": float(bool(self.claim.values)),
        }

    @cached_property
    def absent(self) -> set[str]:
        """The stems that no passage has."""
        return {stem for stem in self.stems if not self._is_held(stem)}

    @cached_property
    def new_words(self) -> set[str]:
        """Those of them that the question lacks too, unless a phrase only picks some of the question's."""
        is_choice = self.about.text and self.stems <= set(self.question.stems)
        return self.absent if is_choice else self.absent - set(self.question.stems)

    @cached_property
    def names(self) -> list[list[str]]:
        """Runs of words in capitals. They mark no name in German, in a list item's label or at a sentence's start."""
        if self.evidence.language == "de" and not self.about.text:
            return []
        label, _, rest = self.claim.text.partition(": ")
        text = rest if rest and len(label) < 50 else self.claim.text
        runs = [found for found in _CAPITALS.finditer(text) if found.start() or " " in found[0] or self.about.text]
        return [run[0].split() for run in runs]

    @cached_property
    def has_new_name(self) -> bool:
        """Whether a name is in no passage, or is made of words that never share a sentence, as "San Shanghai" is."""
        for run in self.names:
            parts = [(word, stem) for word in run for stem in stems([word.casefold()], self.evidence.language)]
            is_opening = not self.about.text and self.claim.text.startswith(run[0])  # as in "Visit Lyon"
            if any(stem in self.new_words and not self.evidence.has_form_of(word) for word, stem in parts[is_opening:]):
                return True
            places = [set(self.evidence.places.get(stem, ())) for _, stem in parts[is_opening:]]
            if any(one and other and one.isdisjoint(other) for one, other in itertools.pairwise(places)):
                return True
        return False

    @cached_property
    def denied_nearby(self) -> set[str]:
        return {stem for sentence in self.nearest for stem in sentence.denied}

    @property
    def adds_denial(self) -> bool:
        return bool(self.claim.denied - self.denied_nearby)

    @property
    def drops_denial(self) -> bool:
        return bool((self.denied_nearby & self.stems) - self.claim.denied)

    @property
    def is_mirrored(self) -> bool:
        """Whether one sentence has nearly all its words, in their order, with its values and its polarity."""
        if not self.closest or self.statement.about or self.absent or self.adds_denial or self.drops_denial:
            return False
        has_values = all(_has(self.closest, value) for value in self.claim.values)
        return has_values and self.overlap(self.closest) >= 0.85 and self.features["share of new pairs"] <= 0.5

    @cached_property
    def new_values(self) -> list[Value]:
        """Those that no passage has. One from the question is new only if the evidence has another in its place."""
        asked = Values([self.question.text], self.evidence.language)
        converted = " ".join(_CONVERSION.findall(self.claim.text))
        new = [value for value in self.claim.values if not self._holds_value(value) and value.text not in converted]
        return [value for value in new if not asked.get(value) or self._rival(value, self.closest)]

    @cached_property
    def closest(self) -> Reading | None:
        """The sentence with most of the claim's words, if it speaks of the same thing."""
        best = max(self.nearest, key=self.overlap, default=None)
        return best if best and self.overlap(best) >= SAME_SUBJECT else None

    @cached_property
    def is_fully_read(self) -> bool:
        """Whether the nearest evidence is all that shares a word with it, so that a model missed nothing."""
        return all(place in self.places for stem in self.stems for place in self.evidence.places.get(stem, ())[:10])

    @property
    def is_close(self) -> bool:
        """Whether one sentence has nearly all its words, so that words alone can show a contradiction."""
        return bool(self.closest and self.overlap(self.closest) >= NEARLY_ALL)

    @cached_property
    def instead(self) -> str | None:
        """The value that the closest sentence has in place of one that is new, or that belongs to something else."""
        if not (closest := self.closest):
            return None
        for value in self.claim.values:
            holders = [sentence for sentence in self.nearest if _has(sentence, value)]
            own = self.subject.difference(closest.stems)
            is_misplaced = holders and all(
                self.overlap(one) < self.overlap(closest) and own.isdisjoint(one.stems) for one in holders
            )
            if (value in self.new_values or is_misplaced) and (rival := self._rival(value, closest)):
                return rival.text
        return None

    @cached_property
    def is_reversed(self) -> bool:
        return bool(self.closest and self._reverses(self.closest))

    @cached_property
    def is_copied(self) -> bool:
        """Whether a passage has it word for word, with nothing around it that could deny it or set a condition."""
        said = self.claim.words
        if self.statement.about or self.new_values or not self.nearest:
            return False
        whole = self.nearest[0]
        is_opening = (
            len(said) >= LEAST_COPIED and whole.words[: len(said)] == said and whole.denied == self.claim.denied
        )
        return not whole.text.endswith("?") and (whole.words == said or is_opening)

    @cached_property
    def peers(self) -> list[Reading]:
        """Sentences of other passages that have all the words that the closest one shares with the claim."""
        if not (closest := self.closest) or not (shared := self.subject.intersection(closest.stems)):
            return []
        rarest = min((self.evidence.places[stem] for stem in sorted(shared)), key=len)
        others = (self.evidence.sentences[place] for place in rarest[:50])
        return [one for one in others if one.passage != closest.passage and shared.issubset(one.stems)]

    def disputes(self, sentence: Reading) -> bool:
        """Whether a sentence on the same subject denies the claim, or has another value."""
        has_rival = any(self._rival(value, sentence) for value in self.claim.values)
        return self.overlap(sentence) >= SAME_SUBJECT and (has_rival or self._reverses(sentence))

    def overlap(self, sentence: Reading) -> float:
        return _share(self.subject.intersection(sentence.stems), self.subject)

    def pair(self) -> tuple[str, str]:
        """For an entailment model, with the evidence's values written as the claim writes them."""
        premise, near = self.premise, Values([one.text for one in self.nearest], self.evidence.language)
        for value in self.claim.values:
            same = near.get(value)
            if same and (same.kind, same.unit) == (value.kind, value.unit) and value.kind != "date" and not value.slack:
                premise = re.sub(
                    rf"(?<![\w.,:]){re.escape(same.text)}(?![.,:]?\w)", value.text.replace("\\", r"\\"), premise
                )
        return premise, self.statement.hypothesis

    def _holds_phrase(self, place: int) -> bool:
        sentence = self.evidence.sentences[place]
        held = len(self.stems.intersection(sentence.stems)) + sum(_has(sentence, one) for one in self.claim.values)
        return 2 * held >= len(self.stems) + len(self.claim.values) or any(
            _has(sentence, one) for one in self.claim.values
        )

    def _share_of_question(self, place: int) -> float:
        asked = set(self.about.stems)
        near = (stem for one in self.evidence.with_antecedent([place]) for stem in self.evidence.sentences[one].stems)
        return _share(asked.intersection(near), asked) if asked else 0.5

    def _reverses(self, sentence: Reading) -> bool:
        if _AS_IF_NEGATED.intersection(self.claim.words) != _AS_IF_NEGATED.intersection(sentence.words):
            return False
        if self.claim.denied:
            return not any(one.denied for one in (sentence, *self.nearest)) and not self.claim.denied.isdisjoint(
                sentence.stems
            )
        denied = sentence.denied & self.subject
        is_other_clause = all(sentence.stems.count(stem) > 1 for stem in denied) and " ".join(
            self.claim.words
        ) in " ".join(sentence.words)
        return bool(denied) and not self.about.denied and not is_other_clause

    def _rival(self, value: Value, sentence: Reading | None) -> Value | None:
        if sentence is None or _has(sentence, value):
            return None
        rivals = Values([sentence.text], self.evidence.language).rivals(value)
        stated = {key for one in (*self.claim.values, *self.about.values) for key in one.keys}
        free = [
            one for one in rivals if stated.isdisjoint(one.offers) and (one.amount != 1 or one.text in sentence.text)
        ]
        return min(free, key=lambda one: one.unit != value.unit, default=None)

    def _is_held(self, term: str) -> bool:
        places = self.evidence.places.get(term, ())
        return any(not self.cited or self.evidence.sentences[place].passage in self.cited for place in places)

    def _holds_value(self, value: Value) -> bool:
        return any(map(self._is_held, value.keys)) or bool(value.slack and self.evidence.values.get(value))


def _has(sentence: Reading, value: Value) -> bool:
    return any(not set(value.keys).isdisjoint(one.offers) for one in sentence.values)


def _spelled(claim: Reading, language: str) -> set[str]:
    """The stems that only spell a value, such as "thirty", "pm" or "kg"."""
    if not claim.values:
        return set()
    rest = in_digits(claim.text, language)
    for text in sorted({value.text for value in claim.values}, key=len, reverse=True):
        rest = rest.replace(text, " ")
    return set(claim.stems).difference(stems(tokens(rest.casefold().replace("_", " ")), language))


def _share(part: Sized, whole: Sized) -> float:
    return len(part) / len(whole) if whole else 0.0
