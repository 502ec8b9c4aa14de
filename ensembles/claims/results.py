"""A text that follows a tool's result, against that result."""

import re
from itertools import takewhile

from ensembles.backends.calls import Steps
from ensembles.claims.arguments import SLIP, Doubt
from ensembles.claims.calls import Transcript, least_support
from ensembles.claims.checkers import Checker
from ensembles.claims.claim import Checked, Claim
from ensembles.claims.comparison import Comparison
from ensembles.claims.verify import compare, verify
from ensembles.text.passages import Passage

_ACKNOWLEDGES = re.compile(
    r"(?:\W*\b(?:ok(?:ay)?|all|it's|that's|it is|done|set|finished|completed?|success|erledigt|fertig|listo))+\W*",
    re.IGNORECASE,
)


def report_checked(text: str, transcript: Transcript, checker: Checker) -> Steps[Checked]:
    """Unless a checker was chosen, a sentence is supported unless one of its exact values is in doubt."""
    turn = list(takewhile(lambda message: message.role != "user", reversed(transcript.messages)))
    results = [Passage(message.content) for message in reversed(turn) if message.role == "tool"]
    request = "".join(transcript.requests[-1:])
    if _ACKNOWLEDGES.fullmatch(text):
        return Checked(1.0)
    if checker.is_chosen:
        said = [Passage(one) for one in transcript.evidence if Passage(one) not in results]
        checked = yield from verify(text, [*results, *said], request, checker, citations=False)
        return Checked(checked.confidence if checked.claims else 1.0, checked.claims, errors=checked.errors)
    compared = compare(text, results, "", citations=False)
    stated = [value for one in compared for value in one.claim.values]
    claims = [_judged(one, transcript, transcript.given.amounts_among(stated)) for one in compared]
    return Checked(least_support(claims), claims)


def _judged(one: Comparison, transcript: Transcript, terms: list[float]) -> Claim:
    """A reply may add up the `terms` that it has rightly quoted, and number its items, as in "Flight 2:"."""
    said = one.statement.said
    values = [value for value in one.claim.values if not re.search(rf"\b[A-Z]\w* {re.escape(value.text)}:", said)]
    doubts = [transcript.given.doubt_of(value, terms=terms) for value in values]
    doubts += [transcript.given.doubt_of_ids(said)]
    doubts += [Doubt(SLIP, one.instead)] if set(one.new_values) & set(values) and one.instead else []
    doubt = min(filter(None, reversed(doubts)), key=lambda doubt: doubt.support, default=None)
    text, span = one.statement.text, one.statement.span
    if doubt is None:
        return Claim(text, "supported", 1.0, span=span, evidence=one.premise or None)
    return Claim(text, doubt.verdict, doubt.support, span=span, instead=doubt.instead, evidence=one.premise or None)
