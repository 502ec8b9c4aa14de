"""Finding the answer that a reply marks as mathematics, and dropping what is only typesetting."""

import re
import unicodedata
from collections.abc import Callable

STATED = re.compile(r"(?:answers? (?:is|are)\b|answer[\s*]{0,9}[:=-](?!\d)|####)[\s:*]*", re.I)
_BOX = re.compile(r"\\(?:boxed|fbox|framebox)\b\s*")
_BETWEEN_BOXES = re.compile(r"(?:[\s$,]|\\[()\[\]]|\\quad|\\text\{|\}|and|or){1,40}")
# A dollar sign before a digit, or after a space, is money and closes nothing.
_SPAN = re.compile(
    r"\\\((.{1,999}?)\\\)|\\\[(.{1,999}?)\\\]|\$\$(.{1,999}?)\$\$|\$((?:\\\$|[^$]){1,999})(?<! )\$(?!\d)", re.S
)
_TEXT = r"\\(?:text(?:bf|it|rm|normal)?|math(?:rm|bf|it)|mbox)\s*\{([^{}]*)\}"
_UNIT = re.compile(rf"(?<=[\w}})])\s*(?:{_TEXT}(?:\^\{{?\d\}}?)?[\s/]*){{1,3}}$")
_ARGUMENT = r"\s*(\{[^{}]*\}|\w)"
_TYPESETTING: list[tuple[str, str | Callable[[re.Match[str]], str]]] = [
    (r"\\(?:left|right|displaystyle|[bB]igg?[lr]?)(?![a-zA-Z])|\\!\s*", ""),
    (r"(\\\\)|\\[,;: ]|\\q?quad", lambda match: match[1] or " "),
    (r"(?<=\d)\{,\}(?=\d)", ","),
    (r"\^\s*(?:\\circ|\{\s*\\circ\s*\})|\\degree|°", ""),
    (r"\^\{?\\(?:text|mathrm)\{(?:st|nd|rd|th)\}\}?", ""),
    (r"\\([$%])", r"\1"),
    (r"\\[dtc]frac", r"\\frac"),
    (rf"\\frac{_ARGUMENT}{_ARGUMENT}", lambda match: rf"\frac{{{match[1].strip('{}')}}}{{{match[2].strip('{}')}}}"),
    (r"\\sqrt\s*(\w)", r"\\sqrt{\1}"),
    (r"([\^_])\{(\w)\}", r"\1\2"),
    ("[\u2212\u2013]", "-"),
    ("\u2044", "/"),
]


def marked(reply: str) -> str | None:
    """What the reply puts in its last box, or else between the delimiters that follow "the answer is"."""
    statements = STATED.split(reply)[1:]
    span = _SPAN.match(statements[-1]) if statements else None
    return boxed(reply) or (span and "".join(span.groups("")))


def boxed(reply: str) -> str | None:
    """Boxes with only "and" or a comma between them are one answer, a list."""
    found: list[str] = []
    after = ""
    for part in _BOX.split(reply)[1:]:
        inside, rest = _group(part)
        if inside.strip():
            found = [*found[-9:], inside.strip()] if _BETWEEN_BOXES.fullmatch(after) else [inside.strip()]
            after = rest
    return ", ".join(dict.fromkeys(found)) or None


def _group(text: str) -> tuple[str, str]:
    """The braced group that `text` starts with, and what follows. One that was cut off runs to the end."""
    if not text.startswith("{"):
        return re.split(r"[$\n]|\\[)\]]", text)[0], ""
    depth = 0
    for brace in re.finditer(r"\\.|[{}]", text):
        depth += {"{": 1, "}": -1}.get(brace[0], 0)
        if not depth:
            return text[1 : brace.start()], text[brace.end() :]
    return text[1:], ""


def last_span(reply: str) -> str | None:
    return next(("".join(groups) for groups in reversed(_SPAN.findall(reply[-2000:]))), None)


def plain(text: str) -> str:
    """One spelling, with the words of `\\text` laid bare."""
    text = re.sub("[\u2070\u00b9\u00b2\u00b3\u2074-\u2079]+", r"^\g<0>", text)
    text = unicodedata.normalize("NFKC", re.sub("(?<=\\d)[\u00bc-\u00be\u2150-\u215e]", r" \g<0>", text))
    for pattern, replacement in _TYPESETTING:
        text = re.sub(pattern, replacement, text)
    return re.sub(_TEXT, r"\1", text).strip()


def formula(text: str) -> str:
    """An answer without its delimiters, its unit and a final stop."""
    text = text.strip().rstrip(".")
    if span := _SPAN.fullmatch(text):
        text = "".join(span.groups(""))
    return plain(_UNIT.sub(_unless_a_constant, re.sub(r"(?<!\\)\\[,;: ]\s*(?=\\(?:text|m))", " ", text[:9999].strip())))


def _unless_a_constant(unit: re.Match[str]) -> str:
    return unit[0] if unit[1].strip() in ("i", "e") else ""
