"""The HTML reports: one file each, with no script and nothing to fetch. Jinja escapes every piece of text."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import jinja2

from ensembles.evaluation import fits
from ensembles.evaluation.journal import Record
from ensembles.evaluation.plots import axes
from ensembles.evaluation.results import Results, Summary
from ensembles.scoring.values import as_text

MOST_ROWS_SHOWN = 200
LABEL_HEIGHT, LABEL_WIDTH = 15, 200


@dataclass
class Point:
    summary: Summary | Mapping[str, Any]
    x: float
    y: float
    label_y: float


def render_html(results: Results) -> str:
    summaries = results.summaries
    x, y = axes(
        (0, max(summary.seconds for summary in summaries) * 1.05 or 1),
        (min(s.accuracy.low for s in summaries), max(s.accuracy.high for s in summaries)),
        right=700,
    )
    ranked = sorted(summaries, key=lambda summary: -summary.accuracy.value)
    points = _labelled([(summary, x(summary.seconds), y(summary.accuracy.value)) for summary in ranked])
    return render("eval.html", results=results, points=points, x=x, y=y, differing=_differing_rows(results))


def render_fit(name: str, report: Mapping[str, Any]) -> str:
    """The page for a fitted Pedal's `report`."""
    if report.get("kind") == "cascade":
        return _render_cascade(name, report)
    lowest = min(report["baseline"]["score"], *(point["accuracy"] for point in report["coverage"]))
    return render(
        "fit.html",
        name=name,
        report=report,
        tables=fits.tables(report),
        remarks=fits.remarks(report),
        coverage_axes=axes((0, 100), (min(90, 100 * lowest), 100), right=410),
        calibration_axes=axes((0, 100), (0, 100), right=410),
        wrong=sorted((row for row in report["reported"] if not row["right"]), key=lambda row: -row["confidence"]),
    )


def _render_cascade(name: str, report: Mapping[str, Any]) -> str:
    entries = sorted([report["fitted"], *report["models"]], key=lambda entry: -entry["score"])
    scores, dearest = [100 * entry["score"] for entry in entries], max(entry["cost"] for entry in entries)
    x, y = axes((0, 1000 * dearest or 1), (max(0, min(scores) - 2), min(100, max(scores) + 2)), right=680)
    points = _labelled([(entry, x(1000 * entry["cost"]), y(100 * entry["score"])) for entry in entries])
    words = {"tables": fits.tables(report), "remarks": fits.remarks(report), "across": fits.cost_heading(report)}
    return render("cascade.html", name=name, report=report, points=points, x=x, y=y, **words)


def _labelled(places: list[tuple[Any, float, float]]) -> list[Point]:
    """From the highest down, each label goes below those that are near it."""
    points: list[Point] = []
    for summary, left, top in places:
        below_others = [point.label_y + LABEL_HEIGHT for point in points if abs(point.x - left) < LABEL_WIDTH]
        points.append(Point(summary, left, top, max([top, *below_others])))
    return points


def render(page: str, **variables: Any) -> str:
    loader = jinja2.PackageLoader(__name__.rpartition(".")[0], "pages")
    pages = jinja2.Environment(loader=loader, autoescape=True, undefined=jinja2.StrictUndefined)
    pages.filters["text"] = as_text
    html = pages.get_template(page).render(most_rows=MOST_ROWS_SHOWN, **variables)
    return html.encode(errors="backslashreplace").decode()  # JSON can spell half of a surrogate pair


def _differing_rows(results: Results) -> list[tuple[Record, ...]]:
    """For each row and seed on which the methods differ, or a reply has a fault, every method's record."""
    cells = zip(*results.records.values(), strict=True)
    return [row for row in cells if len({record.correct for record in row}) > 1 or any(map(results.faults.of, row))]
