"""A reply's claims: its sentences and list items, or an object's fields."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from ensembles.claims.silence import is_silent, without_silence
from ensembles.claims.values import values_in
from ensembles.text.language import FUNCTION_WORDS
from ensembles.text.leaves import Path, dotted, leaves
from ensembles.text.sentences import Span, sentence_spans
from ensembles.text.words import tokens

LONGEST_PHRASE = 8  # words
_YES = frozenset(["yes", "true", "correct", "ja", "oui", "sí", "sì", "sim", "да", "是"])
_NO = frozenset(["no", "false", "incorrect", "nein", "non", "não", "nee", "нет", "否"])
_PASSAGE = r"(?:passage|source|document|doc|context|text|article|excerpt|quelle)s?"
_NUMBERS = r"\d{1,2}(?:(?:,? and |,? & |, ?|-)(?:passage )?\d{1,2})*(?!\d)"
_CITATION = re.compile(rf"\s?(?:\[\^?(?:{_PASSAGE} ?)?({_NUMBERS})\]|\((?:\w+ ){{0,3}}{_PASSAGE}:? {_NUMBERS}\))", re.I)
_GIVEN = r"(?:provided|given|above|retrieved|available|first|second|third)"
_THE_PASSAGES = (
    rf"(?:the |this |these )?(?:{_GIVEN} )?(?:information (?:{_GIVEN} )?in (?:the )?(?:{_GIVEN} )?)?"
    rf"(?:{_PASSAGE}|information|(?:structured )?data)\b(?: (?:id )?{_NUMBERS})?(?: {_GIVEN})?"
)
_REPORTS = r"(?:state|say|mention|note|explain|indicate|suggest|discusse?|describe|report|highlight|recommend)s?"
_FRAME = re.compile(
    r"^(?:(?:sure|certainly|of course|in (?:summary|conclusion|short|addition)|overall|therefore|however|additionally"
    r"|furthermore|moreover|finally|on the other hand|no|nein)[,!] )?"
    rf"(?:{_THE_PASSAGES} (?:also )?{_REPORTS}(?: that)? |step \d+[:.]|(?:the )?answer(?: is:?|:) )?"
    rf"|(?:, )?\b(?:based on|according to|as (?:\w+ed in|per)) {_THE_PASSAGES}(?:[,:]|(?=\.|$))"
    r"|(?:, not|,? rather than|,? instead of) [$€£]?\d[\d.,]*(?<![.,])(?: \w+)?(?=[.,;!]|$)"  # denied, and not claimed
    rf"|\b(?:in )?passages? (?:id )?{_NUMBERS}:?",
    re.IGNORECASE,
)
_COURTESY = re.compile(
    r"""(?:hello|hi|hey|dear|hallo|bonjour|hola|good\ (?:morning|afternoon|evening))\b[^,]{0,25}(?:,\ \w+\W*)?$
    |(?:sure|certainly|of\ course|absolutely|okay|ok|enjoy|good\ luck|gerne?|(?:best|kind)\ regards)\W*$
    |(?:thanks|thank\ you|danke|merci|gracias|you're\ welcome|(?:that's\ a\ )?(?:great|good)\ question)\b\D{0,50}$
    |(?:i\ )?hope\ (?:this|that)|ich\ hoffe|(?:i(?:'m|\ am)\ )?(?:sorry|i\ apologi[sz]e)\b[^,]*$
    |(?:i(?:'d\ be|'m|\ am|\ would\ be)\ )?(?:happy|glad)\ to|.{0,80}\b(?:let\ me\ know|feel\ free\ to\ ask)\b
    |here(?:'s|\ is|\ are)\b.{0,30}\b(?:summary|overview|answer)\b[^:]*$""",
    re.VERBOSE | re.IGNORECASE,
)
_MARKUP = re.compile(
    r"\s?\([Ss]ources?:[^()$€£%]{0,60}\)|【[^】]{0,30}†[^】]{0,60}】|\*+|`+|(?<!\w)__|__(?!\w)|\]\([^)\s]*\)|\[(?=[^\[\]]*\]\()"
)
_CODE = re.compile(r"^[ \t]*```[^\n]*\n(.*?)(?:^[ \t]*```|\Z)", re.MULTILINE | re.DOTALL)
_INLINE_CODE = re.compile(r"`[^`]*`")
_ASKS_FOR_SUBJECT = re.compile(
    r"(?:who|what|which \w+|wer) (?=(?:is|are|was|were|has|have|may|can|darf|hat|ist|\w+ed) )", re.I
)
_NAME_PART = re.compile(r"(?<=[a-z])(?=[A-Z][a-z]{2})|_")


@dataclass(frozen=True)
class Statement:
    """A claim that has not been checked yet."""

    text: str
    said: str
    """Without markup, citations and "according to the passages"."""
    span: Span | None = None
    path: str | None = None
    about: str = ""
    """The question or the field's name, for a phrase that says nothing without it."""
    polarity: bool | None = None
    """For a bare yes or no."""
    cited: tuple[int, ...] = ()

    @property
    def hypothesis(self) -> str:
        """As a whole sentence, as far as one can be made. For a yes or a no, that is what a yes would mean."""
        about, said = self.about.rstrip("?\uff1f "), self.said.rstrip(".")
        if self.polarity is not None and about:
            return f"{_as_statement(about)}."
        if not about:
            return self.said
        if about == self.about and self.path:
            return f"The {about} is {said}."
        if subject := _ASKS_FOR_SUBJECT.match(about):
            return f"{said} {about[subject.end() :]}." if not _opens_with_pronoun(said) else f"{self.about} {self.said}"
        return f"{self.about} {self.said}"


def split(reply: Any, question: str = "", language: str = "en") -> list[Statement]:
    """Questions and remarks on what the passages lack claim nothing. Nor do greetings and headings with no amount."""
    if not isinstance(reply, str):
        return [one for path, value in leaves(reply) for one in _field(path, value, question, language)]
    found = list(_sentences(reply, language))
    if (
        len(found) > 1 and found[0].polarity is not None
    ):  # what follows a yes or a no says it in full, or gives its reason
        return [replace(found[0], about=question), *found[1:]] if question else found[1:]
    if len(found) == 1 and _is_phrase(found[0].said, language):
        return [replace(found[0], about=question)]
    return [replace(one, polarity=None) for one in found]


def in_words(path: Path) -> str:
    """The names that lead to a field, as in "business parking valet"."""
    return " ".join(_NAME_PART.sub(" ", key).lower() for key in path if isinstance(key, str))


def _field(path: Path, value: Any, question: str, language: str) -> Iterator[Statement]:
    name, text = in_words(path[-3:]), str(value).lower() if isinstance(value, bool) else str(value)
    about = question if name in ("", "answer", "result", "response", "value") else name
    if value is None or not text.strip():
        return
    for one in split(text, about, language) if isinstance(value, str) else [Statement(text, text, about=about)]:
        yield replace(one, span=None, path=dotted(path), polarity=value if isinstance(value, bool) else one.polarity)


def _sentences(reply: str, language: str) -> Iterator[Statement]:
    code = [block.span(1) for block in _CODE.finditer(reply)]
    prose = _CODE.sub(lambda block: "\n" * len(block[0]), reply).replace("\u2019", "'")
    spans = sentence_spans(prose, language)
    for start, end in sorted(spans + code):
        text = reply[start:end]
        if (start, end) in code:
            yield from [Statement(text, text, (start, end))] if tokens(text) else []
            continue
        cited = [int(n) for found in _CITATION.findall(_INLINE_CODE.sub("", text)) for n in re.findall(r"\d+", found)]
        said = " ".join(_MARKUP.sub("", _CITATION.sub("", prose[start:end])).split())
        said = without_silence(" ".join(_FRAME.sub(" ", said).split()).strip("|, "))
        if not tokens(said) or is_silent(said) or (len(spans) > 1 and said.endswith(("?", "\uff1f"))):
            continue
        is_framing = _COURTESY.match(said) or (len(spans) > 1 and _is_heading(prose, start, end, said))
        if is_framing and not any(value.unit for value in values_in(said, language)):
            continue
        verdict = " ".join(tokens(said.casefold()))
        polarity = verdict in _YES if verdict in _YES | _NO else None
        yield Statement(text, said, (start, end), polarity=polarity, cited=tuple(cited))


def _is_heading(reply: str, start: int, end: int, said: str) -> bool:
    before, after = reply[max(start - 8, 0) : start].rpartition("\n")[2], reply[end : end + 200]
    if "#" in before or re.match(r"\s*\n\s*(?:\|? ?:?-{3,}:? ?\||===)", after):
        return True
    is_bold = re.fullmatch(r"\*\*[^*.]+\*\*", reply[start:end]) and after.startswith("\n") and not before.strip()
    is_short = len(tokens(said)) <= LONGEST_PHRASE
    introduces = said.endswith(":") and (
        is_short or re.search(r"\b(?:[Hh]ere|follow\w*|steps|include|folgende\w*)\b", said)
    )
    return bool(after.strip() and (introduces or (is_bold and is_short)))


def _is_phrase(said: str, language: str) -> bool:
    """Whether it is too short to be a sentence, or opens with a pronoun, as "It opened in 1998" does."""
    words = tokens(said.casefold())
    if len(words) <= 3 or _opens_with_pronoun(said):
        return len(words) <= LONGEST_PHRASE
    is_sentence = said.endswith((".", "!", "。")) and said[0].isupper() and language in FUNCTION_WORDS
    return len(words) <= LONGEST_PHRASE and (
        not is_sentence or words[0] in ("in", "on", "at", "by", "for", "from", "to")
    )


def _opens_with_pronoun(said: str) -> bool:
    return said.partition(" ")[0].lower() in ("it", "he", "she", "they")


def _as_statement(question: str) -> str:
    """An entailment model takes a question for true whenever its subject is spoken of, so its opening verb goes."""
    verb, _, rest = question.partition(" ")
    subject, _, predicate = rest.partition(" ")
    if subject.lower() in ("there", "i", "you", "we"):
        return f"{subject.capitalize()} {verb.lower()} {predicate}"
    opens_with_verb = rest and any(verb.lower() in listed for listed in FUNCTION_WORDS.values())
    return rest[0].upper() + rest[1:] if opens_with_verb else question
