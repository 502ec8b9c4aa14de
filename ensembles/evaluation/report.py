"""The HTML report: one file with no script and nothing to fetch. Jinja escapes every piece of text."""

import math
from dataclasses import dataclass
from importlib import resources

import jinja2

from ensembles.evaluation.journal import Record
from ensembles.evaluation.results import COLUMNS, Results, Summary

MOST_ROWS_SHOWN = 200
LEFT, RIGHT, TOP, BOTTOM = 56, 700, 16, 320  # the plot's frame, in SVG units
LABEL_HEIGHT, LABEL_WIDTH = 15, 120


@dataclass
class Point:
    summary: Summary
    x: float
    y: float
    low: float
    high: float
    label_y: float


def render_html(results: Results) -> str:
    source = resources.files(__package__).joinpath("report.html").read_text(encoding="utf-8")
    template = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined).from_string(source)
    summaries = results.summaries
    x_ticks = _ticks(0, max(summary.seconds for summary in summaries) * 1.05 or 1)
    y_ticks = _ticks(min(s.accuracy.low for s in summaries), max(s.accuracy.high for s in summaries))

    def x(seconds: float) -> float:
        return round(LEFT + (RIGHT - LEFT) * seconds / x_ticks[-1], 1)

    def y(percent: float) -> float:
        return round(BOTTOM - (BOTTOM - TOP) * (percent - y_ticks[0]) / (y_ticks[-1] - y_ticks[0]), 1)

    points: list[Point] = []
    for summary in sorted(summaries, key=lambda summary: -summary.accuracy.value):
        left, top = x(summary.seconds), y(summary.accuracy.value)
        below_others = [point.label_y + LABEL_HEIGHT for point in points if abs(point.x - left) < LABEL_WIDTH]
        points.append(
            Point(summary, left, top, y(summary.accuracy.low), y(summary.accuracy.high), max([top, *below_others]))
        )

    differing = _differing_rows(results)
    return template.render(
        results=results,
        columns=COLUMNS,
        points=points,
        x_ticks=[(f"{tick:g}", x(tick)) for tick in x_ticks],
        y_ticks=[(f"{tick:g}", y(tick)) for tick in y_ticks],
        frame={"left": LEFT, "right": RIGHT, "top": TOP, "bottom": BOTTOM},
        differing=differing[:MOST_ROWS_SHOWN],
        differing_count=len(differing),
    )


def _ticks(low: float, high: float) -> list[float]:
    magnitude = 10 ** math.floor(math.log10((high - low) / 6))
    step = next(factor * magnitude for factor in (1, 2, 5, 10) if factor * magnitude >= (high - low) / 6)
    return [n * step for n in range(math.floor(low / step), math.ceil(high / step) + 1)]


def _differing_rows(results: Results) -> list[tuple[Record, ...]]:
    """For each row and seed on which some methods are right and others wrong, every method's record."""
    cells = zip(*results.records.values(), strict=True)
    return [records for records in cells if len({record.correct for record in records}) > 1]
