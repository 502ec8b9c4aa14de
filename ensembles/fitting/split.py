"""Dividing labelled rows into those that are fitted and those that are held out, so that none tells of another."""

import random
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from ensembles.errors import InvalidInputError
from ensembles.fitting.duplicates import groups_of, passage_column
from ensembles.rows.files import Row
from ensembles.rows.journal import Progress
from ensembles.scoring.values import canonical

FEWEST_FITTED, FEWEST_HELD_OUT = 20, 8
USUAL_SHARE, MOST_HELD_OUT = 0.3, 2000
Holdout = float | list[Row] | None


@dataclass(frozen=True)
class Split:
    fitted: list[Row] = field(default_factory=list)
    held_out: list[Row] = field(default_factory=list)
    groups: list[int] = field(default_factory=list)
    """For each of `rows`. The rows of one group are never shown to each other."""
    notes: list[str] = field(default_factory=list)

    @property
    def rows(self) -> list[Row]:
        return [*self.fitted, *self.held_out]

    def members(self, count: int) -> dict[int, set[int]]:
        """For each group, its places among the first `count` rows."""
        members = defaultdict(set)
        for index, group in enumerate(self.groups[:count]):
            members[group].add(index)
        return members


def split(
    rows: list[Row],
    holdout: Holdout,
    examples: Sequence[Row],
    seed: int,
    earlier: Split,
    progress: Progress | None = None,
) -> Split:
    """The `earlier` rows stay on their sides, and take the answer of any new row that asks the same."""
    if not (holdout is None or isinstance(holdout, list) or (isinstance(holdout, float) and 0 < holdout < 1)):
        raise InvalidInputError(f"holdout is a share between 0 and 1, or the rows to report on; got {holdout!r:.60}.")
    notes: list[str] = []
    given = _distinct(holdout, notes) if isinstance(holdout, list) else {}
    new = _distinct(rows, notes)
    latest = given | new
    fitted, held_out = ([latest.get(row.key, row) for row in side] for side in (earlier.fitted, earlier.held_out))
    for row in earlier.rows:
        new.pop(row.key, None)
        given.pop(row.key, None)
    everything = [*examples, *fitted, *held_out, *given.values(), *new.values()]
    if column := passage_column(everything):
        notes.append(f"Rows that share their {column} are kept on one side, and are not shown to each other.")
    group_of = dict(zip((row.key for row in everything), _groups(everything, notes, progress), strict=True))

    # A row that is all but an example would be graded on an answer that the model is shown.
    shown = {group_of[row.key] for row in examples}
    held_out += [row for key, row in given.items() if group_of[key] not in shown]
    held_groups, fitted_groups = ({group_of[row.key] for row in side} for side in (held_out, fitted))
    free: dict[int, list[Row]] = defaultdict(list)
    repeats = 0
    for key, row in new.items():
        if key in given or any(key == example.key for example in examples):
            repeats += 1
        elif group_of[key] in fitted_groups or group_of[key] in shown:
            fitted.append(row)
        elif group_of[key] in held_groups:
            held_out.append(row)
        else:
            free[group_of[key]].append(row)
    if repeats:
        notes.append(f"{repeats} rows repeat an example or a held-out row, and are left out.")

    groups = list(free.values())
    random.Random(seed).shuffle(groups)
    total = len(fitted) + len(held_out) + sum(map(len, groups))
    wanted = _wanted(holdout, total)
    for group in groups:
        (held_out if len(held_out) < wanted and len(group) <= total / 2 else fitted).extend(group)
    if len(fitted) < FEWEST_FITTED or len(held_out) < FEWEST_HELD_OUT:
        raise InvalidInputError(
            f"Too few rows: {len(fitted)} to fit and {len(held_out)} to report, where at least {FEWEST_FITTED} and "
            f"{FEWEST_HELD_OUT} different ones are needed. Label more; a few hundred is a good number."
        )
    return Split(fitted, held_out, [group_of[row.key] for row in (*fitted, *held_out)], notes)


def unrelated_to(held_out: Sequence[Row], rows: Sequence[Row]) -> list[Row]:
    """The unanswered `rows` that share no group with a held-out question."""
    questions = [replace(row, answer=None) for row in held_out]
    groups = _groups([*questions, *rows], notes=[])
    taken = set(groups[: len(held_out)])
    return [row for row, group in zip(rows, groups[len(held_out) :], strict=True) if group not in taken]


def some(items: Sequence[object]) -> str:
    return ", ".join(map(str, items[:3])) + (f" and {len(items) - 3} more" if len(items) > 3 else "")


def _wanted(holdout: Holdout, total: int) -> float:
    if isinstance(holdout, list):
        return 0
    return min(USUAL_SHARE * total, MOST_HELD_OUT) if holdout is None else holdout * total


def _groups(rows: Sequence[Row], notes: list[str], progress: Progress | None = None) -> list[int]:
    groups = groups_of(rows, progress=progress)
    if len(set(groups)) >= FEWEST_FITTED + FEWEST_HELD_OUT:
        return groups
    loose = groups_of(rows, near_duplicates=False, progress=progress)
    if len(set(loose)) > len(set(groups)):
        notes.append(
            f"The rows are only {len(set(groups))} different messages, with other ids, names or dates. That is too "
            "few to keep copies on one side, so the report holds only for more copies of the same messages."
        )
    return loose


def _distinct(rows: Sequence[Row], notes: list[str]) -> dict[str, Row]:
    copies: dict[str, list[Row]] = defaultdict(list)
    for row in rows:
        copies[row.key].append(row)
    said = {key: Counter(canonical(row.answer) for row in same) for key, same in copies.items() if len(same) > 1}
    if repeated := [copies[key][1] for key in said]:
        notes.append(f"{len(rows) - len(copies)} duplicate questions are left out: {some(repeated)}.")
    if torn := [copies[key][0] for key in said if len(said[key]) > 1]:
        notes.append(f"Copies of a question have different answers, and the commonest is kept: {some(torn)}.")
    commonest = {key: max(copies[key], key=lambda row: said[key][canonical(row.answer)]) for key in said}
    return {key: commonest.get(key, same[0]) for key, same in copies.items()}
