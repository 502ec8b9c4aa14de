"""A task: rows to score, other rows to show as exemplars, and how to ask and score."""

import os
import random
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from ensembles.errors import InvalidInputError
from ensembles.evaluation.generated import generator_for
from ensembles.evaluation.published import DATA_SETS
from ensembles.rows.files import Row, fields_of, rows_of
from ensembles.scoring.scorers import Scorer, ScorerLike, scorer_for

TASK_NAMES = ["add-N", "mul-N", "add-mul", "last-letter", *DATA_SETS]
EXEMPLAR_POOL = 24
SMALLEST_POOL = 4  # enough for three distinct sets of three


@dataclass(frozen=True)
class Task:
    name: str
    rows: list[Row]
    exemplars: list[Row]
    asking: Mapping[str, Any] = field(default_factory=dict)
    """The `system`, `prompt`, `json_schema`, `tools` and `tool_choice` that the user deploys, where given."""
    scoring: ScorerLike = None

    @cached_property
    def scorer(self) -> Scorer:
        return scorer_for(self.scoring, (row.answer for row in self.rows), self.asking.get("json_schema"))

    @property
    def scorer_name(self) -> str:
        return str(getattr(self.scoring, "__name__", self.scorer.name))

    @property
    def max_tokens(self) -> int:
        """Room for an answer well beyond the longest exemplar's."""
        return min(512, 32 + max(len(row.solution) for row in self.exemplars))


def load_task(
    name: str | None = None,
    *,
    data: str | os.PathLike[str] | None = None,
    exemplars: str | os.PathLike[str] | None = None,
    rows: int = 100,
    seed: int = 0,
    question_column: str = "question",
    answer_column: str = "answer",
    system: str | None = None,
    prompt: str | None = None,
    json_schema: Mapping[str, Any] | None = None,
    tools: Sequence[Mapping[str, Any]] | None = None,
    tool_choice: str | None = None,
    scorer: ScorerLike = None,
) -> Task:
    """Load a built-in task or your own labelled rows, for `evaluate` and `tune`.

    Args:
        name: A built-in task, such as "add-4" or "svamp". Leave it out for your own rows.
        data: Your file of rows, or with a `name`, a copy of that data set's published file.
        exemplars: A file of rows to show in prompts. Without it, some rows of the data are set aside for that.
        rows: The most rows to score.
        seed: Decides which rows are drawn.
        question_column: The column of your file that holds the question.
        answer_column: The column that holds the right answer.
        system: The system prompt.
        prompt: A template for the question, whose variables are columns.
        json_schema: A schema that replies follow.
        tools: Tools that replies may call, in OpenAI's shape.
        tool_choice: "auto", "none", "any", or the name of the tool to call.
        scorer: How a reply is judged, as for `Pedal.fit`. By default it is chosen from the answers.
    """
    if rows < 1:
        raise InvalidInputError(f"rows must be at least 1; got {rows}.")
    if name and (question_column, answer_column) != ("question", "answer"):
        raise InvalidInputError("A built-in task has its own columns. For a file of your own, leave out --task.")
    scorer_for(scorer, [])  # a misspelt name should fail before a model loads
    fields, rng = fields_of(prompt), random.Random(seed)
    if name and set(fields) - {"question"}:
        raise InvalidInputError(f"A built-in task has only {{question}} for a prompt to use; got {fields}.")
    pool: list[Row] | None = None
    if name is None:
        if data is None:
            raise InvalidInputError(f"Pass a file with --data, or a task with --task: {', '.join(TASK_NAMES)}.")
        found = rows_of(data, fields, question_column, answer_column)
        pool = rows_of(exemplars, fields, question_column, answer_column) if exemplars else None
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
        pool = _one_of_each_conversation(_distinct(found))
        pool = pool[: min(EXEMPLAR_POOL, max(SMALLEST_POOL, len(_one_of_each_conversation(found)) // 4))]
        scored = _apart_from(pool, found)[:rows]
    else:
        scored = found[:rows]
        rng.shuffle(pool)
        pool = _apart_from(scored, _distinct(pool))[:EXEMPLAR_POOL]
    if not scored or not pool:
        raise InvalidInputError(
            f"{data or name} has {len(found)} rows, which leaves {len(scored)} to score and {len(pool)} others as "
            "exemplars. Add rows, or pass different ones with --exemplars."
        )
    asking = {
        "system": system,
        "prompt": prompt,
        "json_schema": json_schema,
        "tools": tools,
        "tool_choice": tool_choice,
    }
    given = {option: value for option, value in asking.items() if value is not None}
    return Task(name or Path(data or "").stem, scored, pool, given, scorer)


def _apart_from(others: Sequence[Row], rows: Iterable[Row]) -> list[Row]:
    """A later turn of a conversation gives away the answers before it."""
    keys = {row.key for row in others}
    conversations = {row.conversation for row in others if row.conversation}
    return [row for row in rows if row.key not in keys and row.conversation not in conversations]


def _one_of_each_conversation(rows: Iterable[Row]) -> list[Row]:
    return list({row.conversation or index: row for index, row in enumerate(rows)}.values())


def _distinct(rows: Iterable[Row]) -> list[Row]:
    return list({row.key: row for row in rows}.values())
