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
    if report.get("kind") == "cascade":
        return [_models_and_cascade(report)]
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
    if report.get("kind") == "cascade":
        return [_stages(report), f"The fit's calls took {report['spent']:.2f} {report['unit']}.", *report["notes"]]
    ranking = "" if report["auroc"] is None else f" Its AUROC is {report['auroc']:.2f}, where 0.5 is chance."
    found = [
        f"The more confident half of the answers is {_percent(report['confident_half'])}% right. "
        f"Confidence is {_percent(report['calibration_error'])} points from the accuracy, on average.{ranking}"
    ]
    for who, key in (("the fitted Pedal", "text"), ("the baseline", "baseline_text")):
        if empty := sum(not line[key].strip() for line in report["reported"]):
            found.append(f"On {empty} rows {who} gave no usable reply. Check the prompt, or raise --max-tokens.")
    if (cost := report["fitted"].get("cost")) is not None and (rival := report["baseline"].get("cost")) is not None:
        found.append(f"A thousand questions cost ${1000 * cost:.3g}, against ${1000 * rival:.3g} for the baseline.")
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


def cost_heading(report: Report) -> str:
    return f"{report['unit'].capitalize()} for 1,000 questions"


def _models_and_cascade(report: Report) -> Table:
    entries = [report["fitted"], *report["models"]]
    return Table(
        f"On {report['rows']['reported']} rows, each scored by stages that were chosen without it",
        ["", f"{report['measure'].capitalize()} %", cost_heading(report)],
        [[entry["name"], _percent(entry["score"]), f"{1000 * entry['cost']:,.3f}"] for entry in entries],
    )


def _stages(report: Report) -> str:
    def worded(models: list[str], needed: int) -> str:
        if len(models) == 1:
            return f"{models[0]}, unless it fails or gives up"
        return f"{', '.join(models[:-1])} and {models[-1]}, if {'they' if needed == len(models) else needed} agree"

    stages = [*(worded(**stage) for stage in report["stages"]), report["models"][-1]["name"]]
    return f"The answer comes from {'; or else '.join(stages)}."


def _score_and_cost(entry: Report) -> list[str]:
    return [_percent(entry["score"]), f"{entry['seconds']:.2f}"]


def _threshold(entry: Report) -> str:
    return "out of reach" if entry["threshold"] is None else f"{entry['threshold']:.3f}"


def _percent(share: float | None) -> str:
    return "-" if share is None else f"{100 * share:.1f}"
