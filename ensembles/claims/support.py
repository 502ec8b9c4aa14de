"""How exact values, words and entailment together make a claim's support, and the claims a reply's confidence."""

import math
from collections.abc import Mapping, Sequence

from ensembles.claims.checkers import Score
from ensembles.claims.comparison import Comparison
from ensembles.claims.values import Value
from ensembles.claims.weights import WEIGHTS

COPIED, REFUTED = Score(0.995, 0.001), Score(0.001, 0.995)
SURE, SURER = 0.9, 0.97
MOSTLY_NEW, ALL_NEW = 0.7, 0.9
VETOED, DOUBTED = 0.05, 0.45
"""The most support for a claim that is contradicted, and for one whose value, name or words are in no passage."""


def features(claim: Comparison, score: Score | None) -> tuple[str, dict[str, float]]:
    """The name of the weights that suit the claim, and its features."""
    kind = "phrase" if claim.statement.about else "sentence"
    if score is None:
        return f"{kind} by words", claim.features
    words = max(logit(chance(f"{kind} by words", claim.features)), -1.0)  # a rewording can still be entailed
    return kind, {"words": words, "entailment": logit(score.entailment), "contradiction": score.contradiction or 0.0}


def is_settled(claim: Comparison) -> bool:
    """Whether the evidence has another value, or plainly denies what a question asks. No model is needed then."""
    is_exact = bool(claim.instead) and not all(map(_is_count, claim.new_values))
    is_denied = claim.statement.polarity is not None and claim.is_reversed and not claim.claim.denied
    return (is_exact or is_denied) and claim.is_close


def is_contradicted(claim: Comparison, score: Score | None) -> bool:
    is_opposed = bool(claim.instead) or claim.is_reversed
    if claim.statement.polarity is not None:
        return bool(score and (score.contradiction or 0) > SURE and claim.closest)
    if is_settled(claim):
        return True
    if score and score.contradiction is not None:
        is_sure = score.contradiction > (0.5 if is_opposed else SURE if claim.is_fully_read else SURER)
        return is_sure and claim.closest is not None and (is_opposed or not claim.is_mirrored)
    return is_opposed and claim.is_close and (score is None or score.entailment < 0.5)


def ceiling(claim: Comparison, score: Score | None) -> float:
    """Weights that were fitted on real replies see too few changed values and names to rule them out."""
    if is_contradicted(claim, score):
        return VETOED
    if claim.new_values and not _is_excused(claim, score):
        return DOUBTED
    if claim.has_new_name:  # an entailment model often overlooks one
        return DOUBTED
    most = MOSTLY_NEW if claim.question.text else ALL_NEW  # a summary rewords more than an answer does
    is_invented = len(claim.new_words) >= 2 and len(claim.absent) >= most * len(claim.stems)
    is_unknown = not claim.new_words.isdisjoint(claim.evidence.nulls)
    if score is None:
        return DOUBTED if is_invented or is_unknown else 1.0
    # Alone, the model's doubts are mostly false alarms. They count where the words give a reason for them.
    contradiction = score.contradiction or 0.0
    if claim.adds_denial and contradiction > 0.02:  # it barely notices a "not" in a long sentence
        return DOUBTED
    is_unstated = score.entailment < 0.1 and claim.is_fully_read and bool(claim.absent)
    is_opposed = contradiction > 0.3 and (claim.drops_denial or bool(claim.names))
    return DOUBTED if (is_unstated or is_opposed or is_invented or is_unknown) and score.entailment < 0.5 else 1.0


def support(claim: Comparison, score: Score | None) -> float:
    if not claim.nearest:
        return 0.0
    if claim.statement.polarity is not None:  # no passage holds a yes or a no, so words say little of it
        by_words = 0.6 if claim.closest and claim.is_reversed != claim.statement.polarity else 0.3
        return (score.entailment if score else by_words) * (ceiling(claim, score) if claim.statement.polarity else 1)
    return chance(*features(claim, score)) * ceiling(claim, score)


def reply_features(claims: Sequence[Comparison], scores: Sequence[Score | None]) -> tuple[str, dict[str, float]]:
    """Like `features`, for a whole reply. Its claims' doubts are far from independent, so their product is too low."""
    supports = list(map(support, claims, scores))
    found = {"all claims": logit(math.prod(supports)), "claims": math.log(len(claims))}
    if any(scores):
        return "reply", found | {"words": logit(chance(*reply_features(claims, [None] * len(claims))))}
    new = set().union(*(claim.new_words for claim in claims))
    said = set().union(*(claim.stems for claim in claims))
    is_answer = float(bool(claims[0].question.text))
    return "reply by words", found | {
        "weakest claim": logit(min(supports)),
        "new words": math.log1p(len(new)),
        "share of new words": len(new) / max(len(said), 1),
        "answer": is_answer,
        "new words in an answer": math.log1p(len(new)) * is_answer,
        "data": float(claims[0].evidence.is_data),
    }


def chance(kind: str, found: Mapping[str, float]) -> float:
    weights = WEIGHTS[kind]
    odds = weights["constant"] + sum(weights.get(name, 0.0) * value for name, value in found.items())
    return 1 / (1 + math.exp(-odds))


def logit(probability: float) -> float:
    return math.log((probability + 1e-3) / (1 - probability + 1e-3))


def _is_excused(claim: Comparison, score: Score | None) -> bool:
    """Whether its new values are only small counts, as in "three ways", which a reply may work out for itself."""
    if claim.statement.about:
        return False
    if score and score.entailment > SURE:
        return all(map(_is_count, claim.new_values))
    text = claim.claim.text
    are_idioms = all(
        one.amount in range(11) and (one.text not in text or f"out of {one.text}" in text) for one in claim.new_values
    )
    return are_idioms and not (score and (score.contradiction or 0) > 0.5)


def _is_count(value: Value) -> bool:
    return value.amount in range(11) and not value.unit
