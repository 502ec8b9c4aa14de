"""The words and sentences of a text, for finding an answer in a passage."""

import functools

import regex

# Scripts that put no spaces between words are compared by the character.
_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}"
_WORD = regex.compile(rf"[{_UNSPACED}]|\d+(?:[.,]\d+)+|[^\W{_UNSPACED}]+")
# The stop after an initial or a title, as in "Dr. J. Reed", ends no sentence.
_BREAK = regex.compile(r"""(?<=[.!?]["')]?)(?<!\b(?:\p{Lu}|Mrs?|Ms|Dr|St|No|vs)\.)\s+(?!\p{Ll})|(?<=。)|\n""")
_FILLERS = frozenset(
    _WORD.findall(
        "a an the of in on at to by for with from as and or that it its s is are was were do does did "
        "what which who when where how"
    )
)
VERDICTS = frozenset(["yes", "no", "true", "false"])


def tokens(text: str) -> list[str]:
    """Every word and number, in order and as written."""
    return list(_WORD.findall(text))


@functools.lru_cache(maxsize=256)
def words(text: str) -> frozenset[str]:
    """Those that carry meaning, in lower case."""
    found = frozenset(tokens(text.casefold()))
    return found - _FILLERS or found


def sentences(text: str) -> list[str]:
    return [sentence.strip() for sentence in _BREAK.split(text) if sentence.strip()]


def claim(answer: str, question: str) -> frozenset[str]:
    """The words that an answer adds to its question. If it only picks some of the question's, those."""
    return words(answer) - words(question) or words(answer)


def share(wanted: frozenset[str], found: frozenset[str]) -> float:
    """How much of `wanted` is among `found`, from 0 to 1."""
    return len(wanted & found) / len(wanted) if wanted else 0.0
