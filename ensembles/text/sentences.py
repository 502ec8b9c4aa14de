"""Where the sentences of a text are, in prose, Markdown and the wrapped lines of a PDF."""

import itertools
import re
from collections.abc import Iterator

import sentencex

from ensembles.text.language import FUNCTION_WORDS

Span = tuple[int, int]
WRAPPED = 40  # characters, below which a line was ended on purpose
MARKER = re.compile(r"[ \t]*(?:>[ \t]*)*(?:[-*+•][ \t]+|•|\(?\d{1,2}[.)][ \t]+|#{1,6}[ \t]+)")
"""What opens a list item or a heading."""
_OWN_LINE = re.compile(r"\s*(?:[|#]|```|\*\*.*\*\*:?\s*$)")
_FIELD = re.compile(r"\s*[A-Z*][^.:\n]{0,30}:\**\s")
_NOT_PROSE = re.compile(r"\*+|\[\^?\d+(?:[,\s-]+\d+)*\]")
_ABBREVIATION = re.compile(r"(?i:\b(?:approx|ca|nos?|art|sec|vol|pp?|max|min|est|incl|excl|tel|ext|nr|rs))\.\s*$")
_ORDINAL = re.compile(r"(?<![\d.,:])\d{1,2}\.\s*$")


def sentence_spans(text: str, language: str = "en") -> list[Span]:
    """Each sentence, list item, heading or row, without its list marker and with the citations that follow it."""
    spans = []
    for start, end in _blocks(text, language):
        if marker := MARKER.match(text, start, end):
            start = marker.end()
        cuts = [start, *(start + cut for cut in _cuts(text[start:end], language)), end]
        for left, right in itertools.pairwise(cuts):
            part = text[left:right]
            if any(map(str.isalnum, part)):
                spans.append((right - len(part.lstrip()), left + len(part.rstrip())))
    return spans


def sentences(text: str, language: str = "en") -> list[str]:
    return [text[start:end] for start, end in sentence_spans(text, language)]


def _blocks(text: str, language: str) -> Iterator[Span]:
    """Lines, with those that were only wrapped joined again."""
    start = end = 0
    last = ""
    for line in text.splitlines(keepends=True):
        if not _continues(last.rstrip(), line, language):
            yield start, end
            start = end
        end, last = end + len(line), line
    yield start, end


def _continues(last: str, line: str, language: str) -> bool:
    if not last or not line.strip() or MARKER.match(line) or _OWN_LINE.match(last) or _OWN_LINE.match(line):
        return False
    if last.endswith(":") or _FIELD.match(line):
        return False
    if last.endswith(",") or last.rpartition(" ")[2] in FUNCTION_WORDS.get(language, ()):
        return True
    is_full = len(last) >= WRAPPED and not (MARKER.match(last) and not line[0].isspace())
    return is_full or line.lstrip()[0].islower()


def _cuts(block: str, language: str) -> Iterator[int]:
    """Where the second and later sentences start."""
    prose = _NOT_PROSE.sub(lambda found: " " * len(found[0]), block).replace("\n", " ").replace("\r", " ")
    prose = prose.encode(errors="replace").decode()  # JSON can spell half of a surrogate pair
    for before, after in itertools.pairwise(sentencex.get_sentence_boundaries(language, prose)):
        ending, opening = before["text"].rstrip()[-12:], after["text"].lstrip()
        is_cut_short = _ABBREVIATION.search(ending) and not opening[:1].isupper()
        if opening and not is_cut_short and not (language == "de" and _ORDINAL.search(ending)):
            cut = after["start_index"] + len(after["text"]) - len(opening)
            while block[cut - 1] == "*":  # emphasis that opens the sentence
                cut -= 1
            yield cut
