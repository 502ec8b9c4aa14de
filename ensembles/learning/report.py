"""What a learning folder has achieved, as plain data."""

import math
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any

from ensembles.learning.records import Status, Task
from ensembles.learning.store import COUNTS, PERIOD, Store
from ensembles.learning.watch import FEWEST_NEW

RECENT = 1000  # questions
MOST_POINTS = 12


def report_on(store: Store) -> dict[str, Any]:
    """The figures for all questions, for the recent ones and over time, and each task's state."""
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
    """The savings are estimates: each local answer saves what the teacher's mean call took."""
    counts = {name: sum(period[name] for period in periods) for name in COUNTS}
    teacher_calls = counts["questions"] - counts["local"]
    return {
        "started": datetime.fromtimestamp(periods[0]["started"]).isoformat(" ", "minutes") if periods else None,
        **counts,
        "teacher_calls": teacher_calls,
        "local_share": counts["local"] / max(1, counts["questions"]),
        "agreement": _agreement(counts["agreed"], counts["checked"]),
        "tokens_saved": round(counts["local"] * counts["teacher_tokens"] / max(1, teacher_calls)),
        "dollars_saved": _dollars_saved(counts),
    }


def _dollars_saved(counts: Mapping[str, float]) -> float | None:
    """Less what the student's own answers cost. None if the teacher's price is unknown."""
    if not counts["priced"]:
        return None
    return counts["local"] * counts["teacher_dollars"] / counts["priced"] - counts["student_dollars"]


def _agreement(agreed: int, checked: int) -> dict[str, float] | None:
    from scipy.stats import binomtest

    if not checked:
        return None
    low, high = binomtest(agreed, checked).proportion_ci()
    return {"share": agreed / checked, "low": float(low), "high": float(high)}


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
