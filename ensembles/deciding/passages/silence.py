"""A model's "the text does not say", as stored fits know it. Anything new asks `claims.silence`."""

import re

from ensembles.text.words import sentences

_TEXT = r"(?:text|context|passage|document|information|article|excerpt|source|paragraph|snippet)s?"
_TELL = r"(?:say|state|mention|specify|provide|contain|include|give|indicate|answer|discuss|address|tell|offer|name)"
_TOLD = r"(?:stated|mentioned|specified|provided|given|found|available|included|indicated|addressed)"
_NOT = r"(?: not|n't)"
_SILENCE = re.compile(
    rf"""\b{_TEXT}(?: (?:provided|given|above|below|here))? do(?:es)?{_NOT} (?:\w+ly )?{_TELL}
|\bnot (?:\w+ly )?{_TOLD} (?:in|by|within) (?:\w+ ){{0,2}}{_TEXT}
|\b(?:no|not enough|insufficient) (?:\w+ )?(?:information|mention)\b
|\b(?:cannot|can't|unable to|not possible to) (?:be )?(?:determine|answer)
|\bi (?:do{_NOT} (?:know|have)|(?:cannot|can't|could{_NOT}) (?:find|say|tell|provide))
|^(?:it(?: is|'s) )?not {_TOLD}\W*$
|^no specific\b
|^(?:none|unknown|unanswerable|no answer|n/a)\W*$""".replace("\n", "")
)


def is_silence(reply: str, text: str) -> bool:
    """Whether `reply` is empty, or opens by saying that there is no answer, in English words that are not `text`'s."""
    opening = next(iter(sentences(reply)), "")
    said = _SILENCE.search(opening.casefold().replace("\N{RIGHT SINGLE QUOTATION MARK}", "'"))
    if said is None:
        return not opening
    return said[0].rstrip(".") not in text.casefold()
