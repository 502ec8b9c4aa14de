"""A task: rows to score, and other rows to show as exemplars."""

import os
import random
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ensembles.errors import InvalidInputError
from ensembles.evaluation.generated import generator_for
from ensembles.evaluation.published import DATA_SETS
from ensembles.pedal.method import Pedal, PedalOptions
from ensembles.rows.files import Row, read_rows

TASK_NAMES = ["add-N", "mul-N", "add-mul", "last-letter", *DATA_SETS]
EXEMPLAR_POOL = 24
SMALLEST_POOL = 4  # enough for three distinct sets of three
# No blank line between exemplars: with one, SmolLM2 ends its text instead of answering a word problem.
_WORDING = {
    "prompt": "{examples}\nQ: {question}\nA:",
    "example_prompt": "Q: {question}\nA: {answer}",
    "example_separator": "\n",
}


@dataclass(frozen=True)
class Task:
    name: str
    rows: list[Row]
    exemplars: list[Row]

    @property
    def max_tokens(self) -> int:
        """Room for an answer well beyond the longest exemplar's."""
        return min(512, 32 + max(len(row.solution) for row in self.exemplars))

    def pedal(self, **options: Any) -> tuple[Pedal, list[list[str]]]:
        """Every method's prompts are made here, so that all of them see the same exemplars in the same words."""
        one_line = not any("\n" in row.solution for row in self.exemplars)
        pedal = Pedal(PedalOptions.of({**_WORDING, "stop": ["\n"] if one_line else None, **options}))
        return pedal, pedal.exemplar_sets([{"question": r.question, "answer": r.solution} for r in self.exemplars])


def load_task(
    name: str | None = None,
    *,
    data: str | os.PathLike[str] | None = None,
    exemplars: str | os.PathLike[str] | None = None,
    rows: int = 100,
    seed: int = 0,
    question_column: str = "question",
    answer_column: str = "answer",
) -> Task:
    """A built-in task by `name`, with `data` as its upstream file; or, without a name, the user's own `data`.

    At most `rows` rows are drawn by `seed`. Without a file of `exemplars`, some others are set aside for that.
    """
    if rows < 1:
        raise InvalidInputError(f"rows must be at least 1; got {rows}.")
    if name and (question_column, answer_column) != ("question", "answer"):
        raise InvalidInputError("A built-in task has its own columns. For a file of your own, leave out --task.")
    rng = random.Random(seed)
    pool: list[Row] | None = None
    if name is None:
        if data is None:
            raise InvalidInputError(f"Pass a file with --data, or a task with --task: {', '.join(TASK_NAMES)}.")
        found = read_rows(Path(data), question_column, answer_column)
        pool = read_rows(Path(exemplars), question_column, answer_column) if exemplars else None
    elif generate := generator_for(name):
        if data or exemplars:
            raise InvalidInputError(f"{name} is generated from the seed, so it takes no file.")
        found = _distinct(generate(rng) for _ in range(4 * (EXEMPLAR_POOL + rows)))
    elif data_set := DATA_SETS.get(name):
        found = data_set.from_file(Path(data)) if data else data_set.from_hub(data_set.split)
        if exemplars:
            pool = data_set.from_file(Path(exemplars))
        elif not data and data_set.exemplar_split:
            pool = data_set.from_hub(data_set.exemplar_split)
    else:
        raise InvalidInputError(f"Unknown task {name!r}. Choose from: {', '.join(TASK_NAMES)} (N is a digit count).")

    if name is None or name in DATA_SETS:
        rng.shuffle(found)
    if pool is None:
        pool = _distinct(found)[: min(EXEMPLAR_POOL, max(SMALLEST_POOL, len(found) // 4))]
        shown = {_key(row) for row in pool}
        scored = [row for row in found if _key(row) not in shown][:rows]
    else:
        scored = found[:rows]
        asked = {_key(row) for row in scored}
        rng.shuffle(pool)
        pool = [row for row in _distinct(pool) if _key(row) not in asked][:EXEMPLAR_POOL]
    if not scored or not pool:
        raise InvalidInputError(
            f"{data or name} has {len(found)} rows, which leaves {len(scored)} to score and {len(pool)} others as "
            "exemplars. Add rows, or pass different ones with --exemplars."
        )
    return Task(name or Path(data or "").stem, scored, pool)


def _key(row: Row) -> str:
    return " ".join(row.question.casefold().split())


def _distinct(rows: Iterable[Row]) -> list[Row]:
    return list({_key(row): row for row in rows}.values())
