"""A learning folder's report in words, as a table and as a page."""

from ensembles.evaluation.fits import Report
from ensembles.evaluation.plots import axes
from ensembles.evaluation.report import render
from ensembles.learning.store import PERIOD

MOST_TASKS = 20


def verdict(report: Report) -> str:
    everything, recent = report["all"], report["recent"]
    if not everything["local"]:
        return f"All {everything['questions']:,} questions so far have gone to the teacher."
    tokens = f" and about {everything['tokens_saved']:,} tokens" if everything["tokens_saved"] else ""
    saved = everything["dollars_saved"]
    dollars = "" if saved is None else f" The bill is about ${abs(saved):,.2f} {'lower' if saved >= 0 else 'higher'}."
    return (
        f"Of the last {recent['questions']:,} questions, {recent['local_share']:.0%} were answered locally. "
        f"In all, that has saved {everything['local']:,} calls{tokens}.{dollars}"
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


def _range(span: Report) -> str:
    agreement = span["agreement"]
    if agreement is None:
        return "-"
    return f"{100 * agreement['share']:.1f} ({100 * agreement['low']:.1f} to {100 * agreement['high']:.1f})"
