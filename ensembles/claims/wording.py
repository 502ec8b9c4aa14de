"""Whether two texts are one statement, as far as their words alone can show."""

import itertools
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from ensembles.claims.values import values_in
from ensembles.text.language import NEGATIONS, language_of, stems
from ensembles.text.words import tokens

LONGEST = 2000  # characters; longer replies hardly agree word for word, and a question is read only this far
ALIKE = 0.6  # the overlap below which two texts plainly differ

_TOKEN = re.compile(r"(?<![\w)])-?\d+(?:[.,:/-]\d+)*|\w+|[^\w\s.,;:!\"'`\u201c\u201d]")
_CASED = re.compile(r"(?<!\S)-[A-Za-z]+\b|\b(?=[a-zA-Z]*\d)(?=\w*[a-z])(?=\w*[A-Z])[a-zA-Z]\w{3,}")
_PRESENT, _PAST = {"is", "are", "am", "s", "re", "m", "do", "does"}, {"was", "were", "had", "did"}
_PREPOSITIONS = {"of", "in", "on", "at", "for", "to", "as"}
_FILLER = re.compile(
    "a|an|the|be|been|has|have|ve|it|its|this|that|there|so|now|answer|sure|certainly|indeed|located|situated|called|"
    "named|please"
)
_PERSONS = {"i": "i", "me": "i", "my": "i", "you": "you", "your": "you"}
_NEGATIONS = frozenset().union(*NEGATIONS.values()) - {"t", "false"}


@dataclass(frozen=True)
class _Word:
    text: str
    is_fixed: bool
    """A name or a number."""
    link: str | None
    """The preposition or the "is" that leads to it."""


def same_words(first: str, second: str, question: str) -> bool:
    """They may differ in filler words, and in how much of the question they repeat and where."""
    if max(len(first), len(second)) > LONGEST:
        return first.split() == second.split()
    if {_tense(first), _tense(second)} == {"past", "present"} or _differ_in_case(first, second):
        return False
    short, long = sorted((_words(first), _words(second)), key=lambda words: len(_content(words)))
    asked = _content(_words(question[-LONGEST:]))
    shared, extra = _content(short), _content(long) - _content(short)
    if not shared:
        return first.casefold().split() == second.casefold().split()
    if not shared <= _content(long) or not extra <= asked - _NEGATIONS - {"?", "or", "being", "will"}:
        return False
    if extra and not _only_restates(short, long, extra, asked):
        return False
    persons = [{word.text for word in words} & _PERSONS.keys() for words in (short, long)]
    in_both = {word.text for word in short} & {word.text for word in long}
    one, other = ([word for word in words if word.text in in_both] for words in (short, long))
    is_in_order = _same_order(one, other, asked) and _denied(short) == _denied(long)
    return is_in_order and _same_links(one, other) and not (persons[0] - persons[1] and persons[1] - persons[0])


def may_be_reworded(first: str, second: str, question: str) -> bool:
    """Whether only a model could tell: they share their values, names, negations, tense and most other words."""
    if (
        max(len(first), len(second)) > min(LONGEST, 2 * len(first), 2 * len(second))
        or overlap(first, second, question) < ALIKE
        or _differ_in_case(first, second)
    ):
        return False
    language, asked = language_of(first), set(tokens(question[-LONGEST:].casefold()))
    given = {value.keys[0] for value in values_in(question[-LONGEST:], language)}
    marks, said = [], []
    for text in (first, second):
        words = [word.text for word in _words(text)]
        values = [value.keys[0] for value in values_in(text, language) if value.keys[0] not in given]
        names = {name.casefold() for name in re.findall(r"(?<=[\w,] )[A-Z]\w+", f"{first}\n{second}")} - asked
        held = [word for word in words if word in names]
        marks.append((values, held, sum(word in _NEGATIONS for word in words), {"being", "will"}.intersection(words)))
        said.append(sorted(words))
    return marks[0] == marks[1] and said[0] != said[1] and {_tense(first), _tense(second)} != {"past", "present"}


def overlap(first: str, second: str, question: str) -> float:
    """Of the words that the terser text adds to the question, the share that the other has too."""
    language = language_of(first)

    def terms(text: str) -> set[str]:
        words = tokens(text[-LONGEST:].casefold())
        return {*stems(words, language), *(word for word in words if word[0].isdigit())}

    asked = terms(question)
    one, other = (own - asked or own for own in map(terms, (first, second)))
    return len(one & other) / max(1, min(len(one), len(other)))


def _differ_in_case(first: str, second: str) -> bool:
    """In a command's flag or an id, where it counts: -d is not -D, and aB3x is not Ab3X."""
    one, other = set(_CASED.findall(first)), set(_CASED.findall(second))
    return not {word.casefold() for word in one - other}.isdisjoint(word.casefold() for word in other - one)


def _only_restates(short: Sequence[_Word], long: Sequence[_Word], extra: Collection[str], asked: set[str]) -> bool:
    """Words of the question add nothing, unless the answer is a choice among them."""
    names_some = any(word.is_fixed and word.text in asked for word in short)
    names_more = any(word.is_fixed and word.text in extra for word in long)
    return bool(_content(short) - asked) and not (names_some and names_more)


def _same_order(first: Sequence[_Word], second: Sequence[_Word], asked: Collection[str]) -> bool:
    """The answer may stand before the question's words or after them, but not among them in another way."""
    one, other = ([word.text for word in words] for words in (first, second))
    turned = (one[place:] + one[:place] for place in range(1, len(one)) if (one[place] in asked) != (one[0] in asked))
    is_equation = any(word.link == "is" for word in first) and any(word.link == "is" for word in second)
    return one == other or (is_equation and other in turned)


def _same_links(first: Sequence[_Word], second: Sequence[_Word]) -> bool:
    """What is in the box is not on the box, and the mother of Anna is not Anna."""
    one, other = (sorted(words, key=lambda word: word.text) for words in (first, second))
    links = ({word.link, twin.link} for word, twin in zip(one, other, strict=False))
    return not any(len(both) == 2 and (both <= _PREPOSITIONS or both == {"is", "of"}) for both in links)


def _denied(words: Sequence[_Word]) -> list[str]:
    """What each negation stands before."""
    return [after.text for word, after in itertools.pairwise(words) if word.text in _NEGATIONS - {"no"}]


def _tense(text: str) -> str | None:
    found = set(re.findall(r"\w+", re.sub(r"(?i)answer is|n't", "", text).casefold()))
    return "past" if found & _PAST else "present" if found & (_PRESENT - {"s", "m"}) else None


def _content(words: Sequence[_Word]) -> set[str]:
    return {word.text for word in words} - _PERSONS.keys()


def _words(text: str) -> list[_Word]:
    text = re.sub(r"(?:n['\u2019]t|(?<=\bcan)not)\b", " not", text.replace("**", "")).replace("\u2019", "'")
    # "Court 4 is booked" reads as "booked court 4".
    text = re.sub(r"^([\w ]{1,60}?) (?:is|are|was|were|ha(?:s|ve) been) (\w+ed)\b(?! by)", r"\2 \1", text)
    words: list[_Word] = []
    link, previous = None, "."
    for match in _TOKEN.finditer(text):
        token, opens_sentence = match[0], text[: match.start()].rstrip()[-1:] in ("", ".", "!", "?")
        is_symbol = len(token) <= 3 and previous[-1].isdigit() and token[1:] != token[1:].lower()  # mW is not MW
        word, previous = token if is_symbol else token.casefold(), token
        is_letter = token.isupper() and token != "I" and not opens_sentence  # as in "vitamin A"
        if not is_letter and word in _PREPOSITIONS | _PRESENT | _PAST:
            link = word if word in _PREPOSITIONS else "is"
        elif is_letter or not _FILLER.fullmatch(word):
            is_fixed = token[-1].isdigit() or (token[0].isupper() and word not in _PERSONS)
            words.append(_Word(_PERSONS.get(word, word), is_fixed, link))
            link = None
    return [*words, _Word(link, False, None)] if link in _PREPOSITIONS and link else words  # as in "It is on."
