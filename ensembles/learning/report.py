"""What a learning folder has achieved: as figures, as sentences and as a page."""

import math
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any

from ensembles.evaluation.plots import axes
from ensembles.evaluation.report import render
from ensembles.learning.records import Status, Task
from ensembles.learning.store import COUNTS, PERIOD, Store
from ensembles.learning.watch import FEWEST_NEW

Report = Mapping[str, Any]
RECENT = 1000  # questions
MOST_POINTS = 12
MOST_TASKS = 20


def report_on(store: Store) -> dict[str, Any]:
    """Plain data: the figures for all questions, for the recent ones and over time, and each task's state."""
    periods, tasks = store.periods(), list(store.tasks())
    size = max(1, math.ceil(len(periods) / MOST_POINTS))
    return {
        "all": figures(periods),
        "recent": figures(periods[-RECENT // PERIOD :]),
        "history": [figures(periods[start : start + size]) for start in range(0, len(periods), size)],
        "rows": sum(rows for _, rows, _ in tasks),
        "corrections": sum(rows for task, rows, _ in tasks if not task.teacher),
        "tasks": [_about(task, rows, status) for task, rows, status in tasks if task.teacher],
    }


def figures(periods: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """The tokens saved are an estimate: each local answer saves what the teacher's mean call took."""
    counts = {name: sum(period[name] for period in periods) for name in COUNTS}
    teacher_calls = counts["questions"] - counts["local"]
    return {
        "started": datetime.fromtimestamp(periods[0]["started"]).isoformat(" ", "minutes") if periods else None,
        **counts,
        "teacher_calls": teacher_calls,
        "local_share": counts["local"] / max(1, counts["questions"]),
        "agreement": _agreement(counts["agreed"], counts["checked"]),
        "tokens_saved": round(counts["local"] * counts["teacher_tokens"] / max(1, teacher_calls)),
    }


def verdict(report: Report) -> str:
    everything, recent = report["all"], report["recent"]
    if not everything["local"]:
        return f"All {everything['questions']:,} questions so far have gone to the teacher."
    tokens = f" and about {everything['tokens_saved']:,} tokens" if everything["tokens_saved"] else ""
    return (
        f"Of the last {recent['questions']:,} questions, {recent['local_share']:.0%} were answered locally. "
        f"In all, that has saved {everything['local']:,} calls{tokens}."
    )


def remarks(report: Report) -> list[str]:
    tasks = report["tasks"]
    found = [
        f"The folder holds {report['rows']:,} rows, of which {report['corrections']:,} are corrections.",
        "Agreement is with the teacher, which may itself be wrong. It is measured on the random checks that would "
        "otherwise have been answered locally, and its interval is an exact one at 95%.",
    ]
    if len(tasks) > 1:
        found.append(
            f"There are {len(tasks):,} tasks, because the system prompt, template, schema, tools or teacher differed. "
            "Each is learned apart."
        )
    for task in tasks[:MOST_TASKS]:
        found.append(f"Task {task['id']}, taught by {task['teacher']}, has {task['rows']:,} rows. {task['state']}")
    return found


def table(report: Report) -> tuple[list[str], list[list[str]]]:
    """Its columns and its lines."""
    spans = [*((span["started"], span) for span in report["history"]), ("In all", report["all"])]
    lines = [
        [name, f"{span['questions']:,}", f"{100 * span['local_share']:.1f}", f"{span['checked']:,}", _range(span)]
        for name, span in spans
    ]
    return ["From", "Questions", "Local %", "Checked", "Agreed % (interval)"], lines


def render_page(name: str, report: Report) -> str:
    spans, asked = [], 0
    for span in report["history"]:
        spans.append({**span, "middle": asked + span["questions"] / 2})
        asked += span["questions"]
    lowest = min((span["agreement"]["low"] for span in spans if span["agreement"]), default=1)
    across = (0, max(asked, PERIOD))
    return render(
        "learned.html",
        name=name,
        verdict=verdict(report),
        remarks=remarks(report),
        table=table(report),
        spans=spans,
        target=next((task["target"] for task in report["tasks"] if task["target"]), None),
        share_axes=axes(across, (0, 100), right=410),
        agreement_axes=axes(across, (min(50, 100 * lowest), 100), right=410),
    )


def _agreement(agreed: int, checked: int) -> dict[str, float] | None:
    from scipy.stats import binomtest

    if not checked:
        return None
    low, high = binomtest(agreed, checked).proportion_ci()
    return {"share": agreed / checked, "low": float(low), "high": float(high)}


def _range(span: Report) -> str:
    agreement = span["agreement"]
    if agreement is None:
        return "-"
    return f"{100 * agreement['share']:.1f} ({100 * agreement['low']:.1f} to {100 * agreement['high']:.1f})"


def _about(task: Task, rows: int, status: Status) -> dict[str, Any]:
    return {
        "id": task.id,
        "teacher": task.teacher,
        "asking": task.asking,
        "rows": rows,
        "target": status.fit.target if status.fit else None,
        "promised": status.holds_promise,
        "shifts": status.watch.shifts,
        "state": _state(status),
    }


def _state(status: Status) -> str:
    if status.fit is None:
        return f"It has not been fitted yet, which takes {FEWEST_NEW} answers and a further question."
    if status.fit.answers <= status.watch.shifted_at:
        return "The traffic has shifted, so questions go to the teacher until a new fit has been tested."
    return status.fit.note
