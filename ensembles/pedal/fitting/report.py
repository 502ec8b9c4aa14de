"""How a fit did on the rows that it never saw, as plain data. Scores and shares run from 0 to 1."""

from collections.abc import Sequence
from statistics import fmean
from typing import Any

import numpy as np

from ensembles.pedal import answers
from ensembles.pedal.fitting.fitted import Fitted
from ensembles.pedal.fitting.search import Outcome
from ensembles.pedal.fitting.tryout import Tryout
from ensembles.pedal.fitting.voters import NEIGHBOURS, Case, Voter
from ensembles.rows.files import Row
from ensembles.scoring import intervals

BINS = 5
WANTED = (0.8, 0.9, 0.95, 0.99)
FEWEST_ANSWERED = 10  # a threshold that fewer rows pass is luck
Line = dict[str, Any]


def report(
    tryout: Tryout, fitted: Fitted, chosen: Outcome, cheaper: Outcome | None, rows: Sequence[Row], cases: Sequence[Case]
) -> dict[str, Any]:
    lines = [_line(tryout, fitted, row, case) for row, case in zip(rows, cases, strict=True)]
    scores, theirs = ([line[key] for line in lines] for key in ("score", "baseline_score"))
    confidences, right = ([line[key] for line in lines] for key in ("confidence", "right"))
    policy, name, gain = fitted.policy, tryout.panel.name, intervals.difference(scores, theirs)
    if policy.follows:
        verdict = f"Nothing clearly beat {name(fitted.baseline)}, so its answers are kept, with a confidence added."
    else:
        verdict = f"Points gained over {name(fitted.baseline)}, on {len(rows)} rows set aside: {gain.show('+')}."
    return {
        "verdict": verdict,
        "scorer": tryout.scorer.name,
        "rows": {"fitted": len(tryout.panel.labelled.rows), "tried": len(tryout.rows), "reported": len(rows)},
        "kept_baseline": bool(policy.follows),
        "baseline": {
            "name": name(fitted.baseline),
            "score": fmean(theirs),
            "seconds": tryout.seconds([fitted.baseline]),
        },
        "fitted": {**_voters(tryout, policy.voters), "by_field": policy.by_field, "score": fmean(scores)},
        "gain": {"value": gain.value / 100, "low": gain.low / 100, "high": gain.high / 100},
        "voters": [_voter(tryout, voter, voter in policy.voters) for voter in (*tryout.voters, *tryout.dropped)],
        "cheaper": cheaper
        and {**_voters(tryout, cheaper.policy.voters), "loses": fmean(chosen.scores) - fmean(cheaper.scores)},
        **confidence_figures(confidences, right),
        "thresholds": [_threshold(wanted, chosen, confidences, right) for wanted in WANTED],
        "reported": lines,
    }


def confidence_figures(confidences: Sequence[float], right: Sequence[bool]) -> dict[str, Any]:
    order = np.argsort(-np.array(confidences), kind="stable")
    sure, hit = np.array(confidences)[order], np.array(right, dtype=bool)[order]
    bins = [
        {"confidence": float(sure[part].mean()), "accuracy": float(hit[part].mean()), "rows": len(part)}
        for part in reversed(np.array_split(np.arange(len(sure)), BINS))
    ]
    misses = np.sort(sure[~hit])
    below = (np.searchsorted(misses, sure[hit], "left") + np.searchsorted(misses, sure[hit], "right")) / 2
    return {
        "auroc": float(below.mean() / len(misses)) if hit.any() and len(misses) else None,
        "calibration_error": sum(abs(one["confidence"] - one["accuracy"]) * one["rows"] for one in bins) / len(sure),
        "confident_half": float(hit[: (len(hit) + 1) // 2].mean()),
        "calibration": bins,
        "coverage": _coverage(confidences, right),
    }


def _coverage(confidences: Sequence[float], right: Sequence[bool]) -> list[Line]:
    """From the highest threshold down."""
    points, hits = {}, 0
    for count, (confidence, hit) in enumerate(sorted(zip(confidences, right, strict=True), reverse=True), 1):
        hits += hit
        points[confidence] = {"threshold": confidence, "answered": count / len(right), "accuracy": hits / count}
    return list(points.values())


def _threshold(wanted: float, chosen: Outcome, confidences: Sequence[float], right: Sequence[bool]) -> Line:
    """Chosen on the fitted rows, and measured on the reported ones."""
    points = _coverage(chosen.confidences, chosen.right)
    enough = [p for p in points if p["accuracy"] >= wanted and p["answered"] * len(chosen.right) >= FEWEST_ANSWERED]
    threshold = int(1000 * enough[-1]["threshold"]) / 1000 if enough else None
    hits = [hit for c, hit in zip(confidences, right, strict=True) if threshold is not None and c >= threshold]
    answered, accuracy = len(hits) / len(right), fmean(hits) if hits else None
    return {"wanted": wanted, "threshold": threshold, "answered": answered, "accuracy": accuracy}


def _line(tryout: Tryout, fitted: Fitted, row: Row, case: Case) -> Line:
    decision, theirs = fitted.conclude(case), next(iter(case.written[fitted.baseline]), None)
    score = tryout.score(row, decision.answer if decision else None)
    return {
        "question": row.question,
        "expected": row.answer,
        "text": answers.spell(decision.answer) if decision else "",
        "confidence": decision.confidence if decision else 0.0,
        "score": score,
        "right": tryout.scorer.is_right(score),
        "baseline_text": answers.spell(theirs) if theirs else "",
        "baseline_score": tryout.score(row, theirs),
    }


def _voters(tryout: Tryout, voters: Sequence[Voter]) -> Line:
    return {"voters": list(map(tryout.panel.name, voters)), "seconds": tryout.seconds(voters)}


def _voter(tryout: Tryout, voter: Voter, kept: bool) -> Line:
    """A voter that only weighs the others' answers has no score of its own."""
    answers_itself = voter.kind != "likelihood" and (voter != NEIGHBOURS or tryout.panel.labelled.labels)
    scores = tryout.scores(voter) if answers_itself else []
    return {
        "name": tryout.panel.name(voter),
        "rows": len(scores or tryout.rows),
        "score": fmean(scores) if scores else None,
        "seconds": tryout.seconds([voter]),
        "kept": kept,
        "why": "earns its time" if kept else tryout.dropped.get(voter, "adds too little for its time"),
    }
