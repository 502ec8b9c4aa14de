"""Whether two replies say the same in other words. It needs no model, and errs towards no."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass

LONGEST = 1000  # characters; longer replies hardly agree word for word, and a question is read only this far
_TOKEN = re.compile(r"(?<![\w)])-?\d+(?:[.,:/-]\d+)*|\w+|[^\w\s.,;:!?\"'`\u201c\u201d]")
_FILLER = re.compile(
    "a|an|the|is|are|was|were|be|been|being|am|has|have|had|do|does|did|it|its|this|that|there|of|in|on|at|for|to|as|"
    "so|now|answer|sure|certainly|indeed|located|situated|called|named|please|s|ve|d|re|m"
)
_PERSONS = {"i": "i", "me": "i", "my": "i", "you": "you", "your": "you"}
_NEGATIONS = {"no", "not", "never", "none", "nor", "neither", "nothing", "nobody", "without"}


@dataclass(frozen=True)
class _Word:
    text: str
    is_fixed: bool
    """A name or a number."""


def say_the_same(first: str, second: str, question: str) -> bool:
    """They may differ in filler words, in how much of the question they repeat, and in the place of one word."""
    if max(len(first), len(second)) > LONGEST:
        return False
    short, long = sorted((_words(first), _words(second)), key=lambda words: len(_content(words)))
    asked = _content(_words(question[-LONGEST:]))
    shared, extra = _content(short), _content(long) - _content(short)
    if not shared or not shared <= _content(long) or not extra <= asked - _NEGATIONS:
        return False
    if extra and not _only_restates(short, long, extra, asked):
        return False
    in_both = {word.text for word in short} & {word.text for word in long}
    return _same_order([w for w in short if w.text in in_both], [w for w in long if w.text in in_both], asked)


def _only_restates(short: Sequence[_Word], long: Sequence[_Word], extra: Collection[str], asked: set[str]) -> bool:
    """Words of the question add nothing, unless the answer is a choice among them."""
    names_some = any(word.is_fixed and word.text in asked for word in short)
    names_more = any(word.is_fixed and word.text in extra for word in long)
    return bool(_content(short) - asked) and not (names_some and names_more)


def _same_order(first: Sequence[_Word], second: Sequence[_Word], asked: Collection[str]) -> bool:
    fixed = {word.text for word in first if word.is_fixed} & {word.text for word in second if word.is_fixed}
    one, other = ([word.text for word in words] for words in (first, second))
    for names in (fixed.intersection(asked), fixed.difference(asked)):
        if [word for word in one if word in names] != [word for word in other if word in names]:
            return False
    movable = set(one) - _NEGATIONS
    return one == other or any([w for w in one if w != moved] == [w for w in other if w != moved] for moved in movable)


def _content(words: Sequence[_Word]) -> set[str]:
    return {word.text for word in words} - _PERSONS.keys()


def _words(text: str) -> list[_Word]:
    text = re.sub(r"(?:n['\u2019]t|(?<=\bcan)not)\b", " not", text.replace("**", "")).replace("\u2019", "'")
    words = []
    for match in _TOKEN.finditer(text):
        token, opens_sentence = match[0], text[: match.start()].rstrip()[-1:] in ("", ".", "!", "?")
        word = token.casefold()
        is_letter = token.isupper() and not opens_sentence  # as in "vitamin A"
        if word in _PERSONS:
            words.append(_Word(_PERSONS[word], False))
        elif is_letter or not _FILLER.fullmatch(word):
            words.append(_Word(word, token[0].isupper() or token[-1].isdigit()))
    return words
