"""The regular expressions of `pattern` and `format`, as the check runs them."""

from functools import lru_cache

import regex

from ensembles.chat.schemas.effort import seconds_left

MAX_PATTERN = 20_000

_DAY = r"(0[1-9]|1\d|2[0-8])"
_FOURTH = r"(0[48]|[2468][048]|[13579][26])"
_DATE = (
    rf"(\d{{4}}-((0[1-9]|1[0-2])-{_DAY}|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31)"
    rf"|(\d\d{_FOURTH}|{_FOURTH}00)-02-29)"
)
_CLOCK = r"([01]\d|2[0-3]):[0-5]\d"
# RFC 3339 demands a zone, but a model that is made to add one to a local time changes its meaning.
_TIME = rf"{_CLOCK}:([0-5]\d|60)(\.\d{{1,12}})?([Zz]|[+-]{_CLOCK})?"
_SPAN = r"\d+(\.\d+)?"
_HOURS = rf"T({_SPAN}H({_SPAN}M)?({_SPAN}S)?|{_SPAN}M({_SPAN}S)?|{_SPAN}S)"
_LABEL = r"[A-Za-z0-9]([A-Za-z0-9-]*[A-Za-z0-9])?"
_WORD = r"[\w!#$%&'*+/=?^`{|}~-]+"
_BYTE = r"(25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)"
_IPV4 = rf"{_BYTE}(\.{_BYTE}){{3}}"
_HEX = "[0-9A-Fa-f]"
_GROUP = _HEX + "{1,4}"
_SHORTENED = "|".join(
    (rf"({_GROUP}:){{{before}}}:" if before else "::")
    + (rf"(({_GROUP}:){{0,{6 - before}}}{_GROUP})?" if before < 7 else "")
    for before in range(8)
)
FORMATS = {
    name: f"^({pattern})$"
    for name, pattern in {
        "date": _DATE,
        "time": _TIME,
        "date-time": f"{_DATE}[Tt]{_TIME}",
        "duration": rf"-?P((\d+Y(\d+M)?(\d+D)?|\d+M(\d+D)?|\d+[DW])({_HOURS})?|{_HOURS})",
        "email": rf"{_WORD}(\.{_WORD})*@([\w-]+(\.[\w-]+)*|\[{_IPV4}\])",
        "hostname": rf"{_LABEL}(\.{_LABEL})*\.?",
        "ipv4": _IPV4,
        "ipv6": rf"({_GROUP}:){{7}}{_GROUP}|{_SHORTENED}|::([Ff]{{4}}:)?{_IPV4}",
        "uuid": rf"{_HEX}{{8}}(-{_HEX}{{4}}){{3}}-{_HEX}{{12}}",
        "uri": r'[A-Za-z][A-Za-z0-9+.-]*:[^\x00-\x20"<>\\]*',
    }.items()
}

_TOKEN = regex.compile(
    r"""(?P<open>\((?:\?:|\?P?<\w+>|(?!\?)))
    |(?P<repeat>(?:[*+?]|\{(?P<least>\d+)(?:,\d*)?\})\??)
    |(?P<sign>[|)^$])
    |(?P<other>\(\?|\\[1-9bBAZzGKRXkg]|\{,)
    |(?P<atom>\[\^?\]?(?:\[:\w+:\]|\\.|[^]\\])*\]|\\[pP](?:\{[^}]*\}|.)|\\x..|\\u....|\\U.{8}|\\.|.)""",
    regex.VERBOSE | regex.DOTALL,
)
_ECMA = regex.compile(r"\\[ux]\{(\p{AHex}+)\}|\\u(?i:(d[89ab]..)\\u(d[c-f]..))|\\c([A-Za-z])|\\k<(\w+)>|\[\^\]|\\.")


def tokens(pattern: str) -> list[tuple[str, str]]:
    """Each piece's kind (open, repeat, sign, atom or other) and its text."""
    return [(found.lastgroup, found[0]) for found in _TOKEN.finditer(_ECMA.sub(_in_python, pattern))]


def matches(pattern: str, text: str) -> bool:
    """Raises TimeoutError if the pattern backtracks without end."""
    return compiled(pattern).search(text, timeout=seconds_left(), concurrent=True) is not None


@lru_cache(maxsize=1024)
def compiled(pattern: str) -> regex.Pattern:
    if len(pattern) > MAX_PATTERN or _unrolled_length(pattern) > MAX_PATTERN:
        raise ValueError(f"has a pattern of more than {MAX_PATTERN:,} characters, its repeats written out")
    try:
        return regex.compile(_ECMA.sub(_in_python, pattern))
    except (regex.error, OverflowError, RecursionError) as error:
        raise ValueError(f"has a pattern that is no regular expression, {pattern!r:.80}: {error}") from error


def _unrolled_length(pattern: str) -> int:
    """Compiling writes out a repeat's least count, and nested repeats multiply."""
    groups, last = [0], 0
    for kind, text in tokens(pattern):
        if kind == "open" or text == "(?":
            groups.append(0)
            continue
        if kind == "repeat":
            last *= max(int(regex.search(r"\d+|$", text)[0] or 1) - 1, 0)
        else:
            last = groups.pop() if text == ")" and len(groups) > 1 else 1
        groups[-1] += last
    return sum(groups)


def _in_python(found: regex.Match) -> str:
    """JavaScript's spellings that Python lacks."""
    point, high, low, control, group = found.groups()
    if high:
        return bytes.fromhex(high + low).decode("utf-16-be")
    if point or control:
        return f"\\U{int(point, 16) if point else ord(control) % 32:08x}"
    return f"(?P={group})" if group else r"[\s\S]" if found[0] == "[^]" else str(found[0])
