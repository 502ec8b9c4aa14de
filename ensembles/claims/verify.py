"""Checking a reply against its passages, claim by claim."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from ensembles.backends.calls import Steps
from ensembles.claims import support as rules
from ensembles.claims.checkers import Checker, Score
from ensembles.claims.claim import Checked, Claim, ClaimVerdict, Source
from ensembles.claims.comparison import Comparison
from ensembles.claims.evidence import Evidence, Reading
from ensembles.claims.silence import gives_up
from ensembles.claims.split import Statement, split
from ensembles.text.language import language_of
from ensembles.text.leaves import as_json, leaves
from ensembles.text.passages import Passage
from ensembles.text.words import tokens

NOTHING_CLAIMED = 0.5
DISPUTED = 0.8
"""What is left of a claim's support if another passage disputes it, or if it cites one that has nothing of it."""
_LABEL = re.compile(r"\s*(?:\[(\d+)\]|Source (\d+):)")


def verify(
    reply: Any, passages: Sequence[Passage], question: str, checker: Checker, *, citations: bool = True
) -> Steps[Checked]:
    """`reply` is a text or a JSON value. With `citations`, a sentence that ends in [2] must rest on that passage."""
    texts = [passage.text for passage in passages]
    reply = (isinstance(reply, str) and as_json(reply)) or reply
    if gives_up(reply, "\n".join(texts)):
        return Checked(0.0)
    claims = compare(reply, passages, question, citations=citations)
    try:
        scores = [None] * len(claims) if checker.is_off or not claims else (yield from score(claims, checker))
    except Exception as error:
        if not checker.is_default:
            raise
        return replace(conclude(claims, [None] * len(claims), checker), errors=[error])
    return conclude(claims, scores, checker)


def compare(reply: Any, passages: Sequence[Passage], question: str, *, citations: bool = True) -> list[Comparison]:
    """Each claim beside its nearest evidence."""
    said = " ".join([*(str(value)[:1000] for _, value in leaves(reply)), question])
    theirs = language_of(" ".join(passage.text[:500] for passage in passages[:4]))
    own = language_of(said) if len(tokens(said[:200])) > 3 else theirs
    is_data = all(passage.text.lstrip().startswith(("{", "[{")) for passage in passages)
    language = own if is_data or theirs == "en" else theirs
    evidence, asked = Evidence(passages, language), Reading.of(question, language)
    return [
        Comparison(one, evidence, asked, _cited(one, passages) if citations else ())
        for one in split(reply, question, own)
    ]


def score(claims: Sequence[Comparison], checker: Checker) -> Steps[Sequence[Score | None]]:
    """No checker is asked about what has no evidence, and the default is not asked about what is plain anyway."""
    evidence = claims[0].evidence
    scores = {claim: rules.COPIED for claim in claims if claim.is_copied and checker.is_default}
    settled = [claim for claim in claims if rules.is_settled(claim) and checker.is_default]
    scores |= {claim: _oriented(rules.REFUTED, claim.statement) for claim in settled}
    if asked := [claim for claim in claims if claim.premise and claim not in scores]:
        texts = [passage.text for passage in evidence.passages]
        given = yield from checker.scores([claim.pair() for claim in asked], texts, evidence.language)
        scores |= {claim: _oriented(one, claim.statement) for claim, one in zip(asked, given, strict=True)}
    return [scores.get(claim, Score(0.0, 0.0)) for claim in claims]


def conclude(claims: Sequence[Comparison], scores: Sequence[Score | None], checker: Checker) -> Checked:
    """A reply is never likelier to be supported than its weakest claim."""
    if not claims:
        return Checked(NOTHING_CLAIMED)
    judged = [_judged(claim, one, checker) for claim, one in zip(claims, scores, strict=True)]
    confidence = min(claim.support for claim in judged)
    if not checker.backend and len(claims) > 1:
        whole = rules.chance(*rules.reply_features(claims, scores))
        confidence = min(confidence, whole) if confidence >= 0.5 else min(confidence, whole / 2)
    return Checked(confidence, judged, _sources(claims, judged))


def _oriented(score: Score, statement: Statement) -> Score:
    """A no is supported by what contradicts a yes."""
    if statement.polarity is not False:
        return score
    return Score(1 - score.entailment if score.contradiction is None else score.contradiction, score.entailment)


def _cited(statement: Statement, passages: Sequence[Passage]) -> list[int]:
    """The places that its marks point to, with -1 for no passage. A footnote that was copied along is no mark."""
    if not statement.cited:
        return []
    labels = [int(found[1] or found[2]) if (found := _LABEL.match(one.text)) else None for one in passages]
    numbers = labels if all(label is not None for label in labels) else range(1, len(passages) + 1)
    first = {passage.text: place for place, passage in reversed(list(enumerate(passages)))}
    places = {number: first[passage.text] for number, passage in zip(numbers, passages, strict=True)}
    own = [n for n in statement.cited if numbers is labels or not any(f"[{n}]" in one.text[5:] for one in passages)]
    return [places.get(number, -1) for number in own]


def _judged(claim: Comparison, score: Score | None, checker: Checker) -> Claim:
    is_contradicted = rules.is_contradicted(claim, score)
    if checker.backend and score:  # the weights were fitted to the default models, and another knows better than they
        is_contradicted = is_contradicted or (score.contradiction or 0) > rules.SURE
        support = min(score.entailment, rules.ceiling(claim, score))
    else:
        support = rules.support(claim, score)
    backers = _backers(claim)
    if any(map(claim.disputes, claim.peers)) and claim.statement.polarity is None:
        support *= DISPUTED
    support *= DISPUTED ** len(set(claim.cited) - {sentence.passage for sentence in backers})
    verdict: ClaimVerdict = "contradicted" if is_contradicted else "supported" if support >= 0.5 else "unsupported"
    sources = []
    for sentence in backers if verdict == "supported" else ():
        passage = claim.evidence.passages[sentence.passage]
        sources.append(Source(sentence.passage, passage.id, dict(passage.metadata), sentence.text))
    said, instead = claim.statement, claim.instead if is_contradicted else None
    return Claim(said.text, verdict, support, sources, said.span, said.path, instead, claim.premise or None)


def _backers(claim: Comparison) -> list[Reading]:
    """For each passage that has a fair part of the claim and does not dispute it, the sentence that has the most."""
    is_verdict = claim.statement.polarity is not None
    terms = claim.stems | {key for value in claim.claim.values for key in value.keys}
    missing, backers = set(terms), dict[int, Reading]()
    for sentence in [*claim.nearest, *claim.peers]:
        held = terms & {*sentence.stems, *(key for value in sentence.values for key in value.offers)}
        is_enough = len(held & missing) >= 0.25 * len(terms) or (sentence in claim.peers and held >= terms - missing)
        is_cited = sentence.passage in claim.cited and held
        if (is_enough or is_cited) and (is_verdict or not claim.disputes(sentence)):
            backers.setdefault(sentence.passage, sentence)
            missing -= held
    return list(backers.values()) or claim.nearest[:1]


def _sources(claims: Sequence[Comparison], judged: Sequence[Claim]) -> list[Source]:
    """Those that support the most claims come first."""
    opposed = {
        (one.closest or one.nearest[0]).passage
        for one, claim in zip(claims, judged, strict=True)
        if claim.verdict == "contradicted" and one.nearest
    }
    found: dict[int, list[Source]] = {}
    for source in (source for claim in judged for source in claim.sources if source.index not in opposed):
        found.setdefault(source.index, []).append(source)
    return [some[0] for some in sorted(found.values(), key=len, reverse=True)]
