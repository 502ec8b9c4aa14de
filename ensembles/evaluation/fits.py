"""A fitted Pedal's report in words and tables, for the terminal and the page alike."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

Report = Mapping[str, Any]


@dataclass(frozen=True)
class Table:
    title: str
    columns: list[str]
    rows: list[list[str]]


def tables(report: Report) -> list[Table]:
    counts, baseline, fitted = report["rows"], report["baseline"], report["fitted"]
    return [
        Table(
            f"On {counts['reported']} rows that were not used to choose",
            ["", "Score %", "Seconds a row"],
            [[f"Baseline: {baseline['name']}", *_score_and_cost(baseline)], ["Fitted", *_score_and_cost(fitted)]],
        ),
        Table(
            "The voters tried, on the fitted rows",
            ["Voter", "Rows", "Score %", "Seconds a row", "Kept?"],
            [
                [v["name"], str(v["rows"]), *_score_and_cost(v), f"{'yes' if v['kept'] else 'no'}: {v['why']}"]
                for v in report["voters"]
            ],
        ),
        Table(
            "What min_accuracy can promise, by a test on the held-out rows",
            ["Wanted %", "Threshold", "Answered %", "Right %"],
            [
                [f"{100 * t['wanted']:g}", _threshold(t), _percent(t["answered"]), _percent(t["accuracy"])]
                for t in report["thresholds"]
            ],
        ),
    ]


def remarks(report: Report) -> list[str]:
    ranking = "" if report["auroc"] is None else f" Its AUROC is {report['auroc']:.2f}, where 0.5 is chance."
    found = [
        f"The more confident half of the answers is {_percent(report['confident_half'])}% right. "
        f"Confidence is {_percent(report['calibration_error'])} points from the accuracy, on average.{ranking}"
    ]
    for who, key in (("the fitted Pedal", "text"), ("the baseline", "baseline_text")):
        if empty := sum(not line[key].strip() for line in report["reported"]):
            found.append(f"On {empty} rows {who} gave no usable reply. Check the prompt, or raise --max-tokens.")
    if retrieval := report.get("retrieval"):
        found.append(
            f"Of the wrong answers, {retrieval['missed_by_retriever']} were not in the passages, so the retriever "
            f"missed them, and {retrieval['missed_by_model']} were, so the model did. "
            f"{retrieval['unanswerable']} further rows have no answer, and count only for the confidence."
        )
    if cheaper := report["cheaper"]:
        found.append(
            f"A cheaper choice, with --no-nearest: {'; '.join(cheaper['voters'])}. It takes {cheaper['seconds']:.2f} "
            f"seconds a row instead of {report['fitted']['seconds']:.2f}, and scores {-100 * cheaper['loses']:+.1f} "
            "points on the fitted rows."
        )
    return [*found, *report["notes"]]


def _score_and_cost(entry: Report) -> list[str]:
    return [_percent(entry["score"]), f"{entry['seconds']:.2f}"]


def _threshold(entry: Report) -> str:
    return "out of reach" if entry["threshold"] is None else f"{entry['threshold']:.3f}"


def _percent(share: float | None) -> str:
    return "-" if share is None else f"{100 * share:.1f}"
