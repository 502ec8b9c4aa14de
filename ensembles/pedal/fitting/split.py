"""Dividing labelled rows into those that are fitted and those that are reported, so that none tells of another."""

import random
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from ensembles.errors import InvalidInputError
from ensembles.pedal import answers
from ensembles.rows.files import Row
from ensembles.scoring.values import as_calls, as_text, canonical

FEWEST_FITTED, FEWEST_REPORTED = 20, 8
SHORTEST_PASSAGE = 100  # characters; shorter shared cells are categories
MOST_LABELS = 200


@dataclass(frozen=True)
class Split:
    fitted: list[Row]
    groups: list[int]
    """For each fitted row. Rows of one group share a passage."""
    reported: list[Row]
    labels: list[object]
    """Every possible answer, if they are a closed set."""
    notes: list[str]


def split(
    rows: list[Row], holdout: float | list[Row], examples: Sequence[Row], schema: answers.Schema, seed: int
) -> Split:
    notes: list[str] = []
    given = _distinct(holdout, notes) if isinstance(holdout, list) else []
    rows = _distinct(rows, notes)
    for row in (*rows, *given):
        if not as_calls(row.answer) and (
            problem := answers.violation(schema, answers.written(row.answer, schema).value)
        ):
            raise InvalidInputError(f"{row}: the answer breaks the schema: {problem}")
    column = _passage_column([*rows, *given])

    def group(row: Row) -> str:
        return str(canonical(row.columns[column])) if column and row.columns[column] else row.key

    shown, held = set(map(group, examples)), set(map(group, given))
    usable, given = [r for r in rows if group(r) not in shown | held], [r for r in given if group(r) not in shown]
    if len(usable) < len(rows):
        notes.append(f"{len(rows) - len(usable)} rows repeat an example or a held-out row, and are left out.")
    members: dict[str, list[Row]] = defaultdict(list)
    for row in usable:
        members[group(row)].append(row)
    groups = list(members.values())
    random.Random(seed).shuffle(groups)
    if not isinstance(holdout, list):
        groups, given = _hold_out(groups, holdout, closed=bool(_labels(usable, schema)))
    fitted = [row for rows in groups for row in rows]
    if len(fitted) < FEWEST_FITTED or len(given) < FEWEST_REPORTED:
        raise InvalidInputError(
            f"Too few rows: {len(fitted)} to fit and {len(given)} to report, where at least {FEWEST_FITTED} and "
            f"{FEWEST_REPORTED} different ones are needed. Label more; a few hundred is a good number."
        )
    if column:
        notes.append(f"Rows that share their {column} are kept on one side, and are not shown to each other.")
    labels, counts = _labels(fitted, schema), Counter(as_text(row.answer) for row in fitted)
    if labels and (rare := sorted(label for label, count in counts.items() if count == 1)):
        notes.append(f"Seen only once among the fitted rows, which is too little to learn from: {_some(rare)}.")
    return Split(fitted, [number for number, rows in enumerate(groups) for _ in rows], given, labels, notes)


def _distinct(rows: Sequence[Row], notes: list[str]) -> list[Row]:
    copies: dict[str, list[Row]] = defaultdict(list)
    for row in rows:
        copies[row.key].append(row)
    if repeated := [same[1] for same in copies.values() if len(same) > 1]:
        notes.append(f"{len(rows) - len(copies)} duplicate questions are left out: {_some(repeated)}.")
    said = {key: Counter(canonical(row.answer) for row in same) for key, same in copies.items()}
    if torn := [copies[key][0] for key in copies if len(said[key]) > 1]:
        notes.append(f"Copies of a question have different answers, and the commonest is kept: {_some(torn)}.")
    return [max(same, key=lambda row: said[row.key][canonical(row.answer)]) for same in copies.values()]


def _passage_column(rows: Sequence[Row]) -> str | None:
    """A long text that several rows share. One that most rows share is background, and cannot divide them."""
    for column in rows[0].columns if rows else ():
        counts = Counter(row.columns[column] for row in rows if len(row.columns[column]) >= SHORTEST_PASSAGE)
        if 1 < max(counts.values(), default=0) <= len(rows) / 4:
            return column
    return None


def _hold_out(groups: list[list[Row]], share: float, *, closed: bool) -> tuple[list[list[Row]], list[Row]]:
    """The last row of a label stays, since the file could not otherwise give that answer."""
    if not (isinstance(share, float) and 0 < share < 1):
        raise InvalidInputError(f"holdout is a share between 0 and 1, or the rows to report on; got {share!r:.60}.")
    left = Counter(canonical(row.answer) for rows in groups for row in rows)
    wanted, kept, held = share * left.total(), [], list[Row]()
    for rows in groups:
        taken = Counter(canonical(row.answer) for row in rows)
        if len(held) >= wanted or (closed and any(left[label] <= count for label, count in taken.items())):
            kept.append(rows)
        else:
            held += rows
            left -= taken
    return kept, held


def _labels(rows: Sequence[Row], schema: answers.Schema) -> list[object]:
    """The schema's enum, or else the rows' answers if they are few and new ones have all but stopped appearing."""
    if any(as_calls(row.answer) or (isinstance(row.answer, str) and row.solution != row.answer) for row in rows):
        return []
    properties = list((schema or {}).get("properties", {}).values())
    only = properties[0] if len(properties) == 1 else schema
    if isinstance(only, dict) and 1 < len(only.get("enum", ())) <= MOST_LABELS:
        return list(only["enum"])
    counts = Counter(canonical(row.answer) for row in rows)
    if 1 < len(counts) <= min(MOST_LABELS, len(rows) / 3) and list(counts.values()).count(1) <= len(rows) / 10:
        return list({canonical(row.answer): row.answer for row in reversed(rows)}.values())
    return []


def _some(items: Sequence[object]) -> str:
    return ", ".join(map(str, items[:3])) + (f" and {len(items) - 3} more" if len(items) > 3 else "")
