"""What a server said, made fit for an error message: short, on one line, and without the API key."""

import html
import re
from urllib.parse import unquote

LONGEST = 400
_READ = 4096
_TELLING = 8  # so many characters of a key in a row are hidden, wherever they stand


def quote(text: str, key: str) -> str:
    text = _plain(text[:_READ])
    hidden = {index for spelling in (key, _plain(key)) if spelling for index in _places(spelling, text)}
    marked = "".join("\0" if index in hidden else character for index, character in enumerate(text))
    return re.sub("\0+", "[API key]", marked)[:LONGEST]


def _plain(text: str) -> str:
    """Without the escapes of JSON, HTML and URLs, which proxies nest."""
    for _ in range(3):
        text = re.sub(r"\\+(u[0-9a-fA-F]{4}|x[0-9a-fA-F]{2})", lambda found: chr(int(found[1][1:], 16)), text)
        text = html.unescape(unquote(text))
    words = re.sub(r"\\+[nrt]", " ", text).replace("\\", "").split()
    return "".join(filter(str.isprintable, " ".join(words)))


def _places(key: str, text: str) -> set[int]:
    if len(key) < _TELLING:  # a stand-in such as "x" must not blot out the words that hold it
        pattern = rf"(?<![^\W_])(?=({re.escape(key)})(?![^\W_]))"
    else:
        stretches = (re.escape(key[start : start + _TELLING]) for start in range(len(key) - _TELLING + 1))
        pattern = f"(?=({'|'.join(stretches)}))"
    return {index for found in re.finditer(pattern, text) for index in range(*found.span(1))}
