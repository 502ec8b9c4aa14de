"""How a fit did on the rows that it never saw, as plain data. Scores and shares run from 0 to 1."""

from collections import Counter
from collections.abc import Sequence
from statistics import fmean
from typing import Any

import numpy as np

from ensembles.backends.calls import Completion
from ensembles.deciding import answers
from ensembles.deciding.decision import Decision
from ensembles.deciding.passages.quotes import holds
from ensembles.deciding.poll import Poll
from ensembles.deciding.voters.base import Voter
from ensembles.fitting.search import Outcome
from ensembles.fitting.thresholds import threshold_for
from ensembles.fitting.trial import Trial
from ensembles.rows.files import Row
from ensembles.scoring import intervals

BINS = 5
WANTED = (0.8, 0.9, 0.95, 0.99)
Line = dict[str, Any]
Graded = Sequence[tuple[float, bool]]
"""Each answer's confidence, and whether it was right."""


def report(trial: Trial, chosen: Outcome, cheaper: Outcome | None, lines: list[Line], tested: Graded) -> dict[str, Any]:
    """`lines` are of the held-out rows, and `tested` of the deployed file's answers to them."""
    answerable = [line for line in lines if line["expected"] != ""] or lines
    scores, theirs = ([line[key] for line in answerable] for key in ("score", "baseline_score"))
    baseline, gain = trial.baseline, intervals.difference(scores, theirs)
    rival = baseline.name(trial.panel) if baseline else "the commonest answer"
    if chosen.combiner.follows:
        verdict = f"Nothing clearly beat {rival}, so its answers are kept, with a confidence added."
    else:
        verdict = f"Points gained over {rival}, on {len(answerable)} rows set aside: {gain.show('+')}."
    return {
        "verdict": verdict,
        "scorer": trial.scorer.name,
        "rows": {"fitted": len(trial.panel.labelled.rows), "tried": len(trial.rows), "reported": len(lines)},
        "kept_baseline": bool(chosen.combiner.follows),
        "baseline": {"name": rival, "score": fmean(theirs), **_costs(trial, [baseline] if baseline else [])},
        "fitted": {**_voters(trial, chosen.voters), "by_field": chosen.combiner.by == "field", "score": fmean(scores)},
        "gain": {"value": gain.value / 100, "low": gain.low / 100, "high": gain.high / 100},
        "voters": [_voter(trial, voter, voter in chosen.voters) for voter in (*trial.voters, *trial.dropped)],
        "cheaper": cheaper
        and {**_voters(trial, cheaper.voters), "loses": fmean(chosen.scores) - fmean(cheaper.scores)},
        **confidence_figures([line["confidence"] for line in lines], [line["right"] for line in lines]),
        "thresholds": [_threshold(wanted, tested) for wanted in WANTED],
        "retrieval": retrieval_figures(lines),
        "reported": lines,
    }


def row_lines(trial: Trial, rows: Sequence[Row], polls: Sequence[Poll], made: Sequence[Decision | None]) -> list[Line]:
    labelled, baseline = trial.panel.labelled, trial.baseline
    ((commonest, _),) = Counter(labelled.answer_texts).most_common(1)
    guess = trial.panel.written(labelled.rows[labelled.answer_texts.index(commonest)].answer)
    theirs = [baseline.answer(poll) if baseline else guess for poll in polls]
    return [_line(trial, *one) for one in zip(rows, made, theirs, strict=True)]


def retrieval_figures(lines: Sequence[Line]) -> dict[str, int] | None:
    """Whose fault the wrong answers are, where the rows have passages."""
    if "retrieved" not in lines[0]:
        return None
    answerable = [line for line in lines if line["expected"] != ""]
    wrong = [line for line in answerable if not line["right"]]
    return {
        "right": len(answerable) - len(wrong),
        "missed_by_retriever": sum(not line["retrieved"] for line in wrong),
        "missed_by_model": sum(line["retrieved"] for line in wrong),
        "unanswerable": len(lines) - len(answerable),
    }


def confidence_figures(confidences: Sequence[float], right: Sequence[bool]) -> dict[str, Any]:
    from sklearn.metrics import roc_auc_score

    order = np.argsort(-np.array(confidences), kind="stable")
    sure, hit = np.array(confidences)[order], np.array(right, dtype=bool)[order]
    bins = [
        {"confidence": float(sure[part].mean()), "accuracy": float(hit[part].mean()), "rows": len(part)}
        for part in reversed(np.array_split(np.arange(len(sure)), BINS))
    ]
    return {
        "auroc": float(roc_auc_score(hit, sure)) if hit.any() and not hit.all() else None,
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


def _threshold(wanted: float, tested: Graded) -> Line:
    threshold = threshold_for([confidence for confidence, _ in tested], [hit for _, hit in tested], wanted)
    hits = [hit for confidence, hit in tested if threshold is not None and confidence >= threshold]
    accuracy = fmean(hits) if hits else None
    return {"wanted": wanted, "threshold": threshold, "answered": len(hits) / max(1, len(tested)), "accuracy": accuracy}


def _line(trial: Trial, row: Row, decision: Decision | None, theirs: Completion | None) -> Line:
    score = trial.score(row, decision.answer if decision else None)
    return {
        "question": row.question,
        "expected": row.answer,
        "text": answers.spell(decision.answer) if decision else "",
        "confidence": decision.confidence if decision else 0.0,
        "score": score,
        "right": trial.scorer.is_right(score),
        "baseline_text": answers.spell(theirs) if theirs else "",
        "baseline_score": trial.score(row, theirs),
        **({"retrieved": _is_retrieved(trial, row)} if row.has_passages else {}),
    }


def _is_retrieved(trial: Trial, row: Row) -> bool:
    passages = trial.panel.layout.wording.of_row(row).passages
    return holds(str(passages), trial.panel.written(row.answer))


def _voters(trial: Trial, voters: Sequence[Voter]) -> Line:
    return {"voters": [voter.name(trial.panel) for voter in voters], **_costs(trial, voters)}


def _voter(trial: Trial, voter: Voter, kept: bool) -> Line:
    """A voter that only weighs the others' answers has no score of its own."""
    scores = trial.scores(voter) if voter.can_answer(trial.panel) else []
    return {
        "name": voter.name(trial.panel),
        "rows": len(scores or trial.rows),
        "score": fmean(scores) if scores else None,
        **_costs(trial, [voter]),
        "kept": kept,
        "why": "earns its time" if kept else trial.dropped.get(voter, "adds too little for its time"),
    }


def _costs(trial: Trial, voters: Sequence[Voter]) -> dict[str, float | None]:
    return {"seconds": trial.seconds(voters), "cost": trial.cost(voters)}
