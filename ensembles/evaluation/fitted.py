"""A fitted Pedal among the methods of an experiment."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from ensembles.errors import InvalidInputError
from ensembles.evaluation.solving import variables_for
from ensembles.evaluation.tasks import Task
from ensembles.pedal.ensemble import Pedal
from ensembles.rows.files import Row

MethodLike = str | os.PathLike[str] | Pedal | tuple[str, Pedal]
OWN = "yours"


def split_methods(methods: Iterable[MethodLike]) -> tuple[list[str], dict[str, Pedal]]:
    """The methods that are named, and by their labels the Pedals, each given as itself or as its file."""
    named: list[str] = []
    pedals: dict[str, Pedal] = {}
    for method in methods:
        if isinstance(method, tuple):
            label, pedal = method
        elif isinstance(method, Pedal):
            label, pedal = f"fitted:{len(pedals) + 1}", method
        elif isinstance(method, str) and not is_file(method):
            named.append(method)
            continue
        else:
            path = Path(os.fspath(method).strip())
            label, pedal = f"fitted:{path.stem}", Pedal.from_config(path)
        if pedal not in pedals.values():
            pedals[f"{label}-{len(pedals) + 1}" if label in pedals else label] = pedal
    return named, pedals


def is_file(method: str) -> bool:
    """No method's name has a dot or a slash."""
    return bool({".", "/", os.sep} & set(method))


def asking_of(pedal: Pedal) -> dict[str, Any]:
    asking = pedal.options.model_dump(include={"system", "json_schema", "tools", "tool_choice"}, exclude_none=True)
    prompt = pedal.options.layout == "turns" and pedal.options.prompt  # the paper's one text has its exemplars in it
    return {**asking, "prompt": prompt} if prompt else asking


def fair_to(task: Task, pedals: Mapping[str, Pedal]) -> tuple[Task, list[str]]:
    """The task without the rows that a Pedal holds, asked as the first one asks, and notes that say so."""
    task, notes = _with_passages(task, pedals)
    for label, pedal in pedals.items():
        held = {_asked(pedal, row) for row in _held_rows(pedal)}
        unseen = [row for row in task.rows if _asked(pedal, row) not in held]
        if not unseen:
            raise InvalidInputError(f"{label} holds every one of these rows, so it has seen the answers. Pass others.")
        if left_out := len(task.rows) - len(unseen):
            notes.append(f"{label} holds {left_out} of the {len(task.rows)} rows, so no method was scored on those.")
        reported = {line["question"] for line in (pedal.report or {}).get("reported", ())}
        if again := sum(row.question in reported for row in unseen):
            notes.append(f"{again} of the rows scored are in the report of {label}, which did not fit on them.")
        task = replace(task, rows=unseen)
    if first := next(iter(pedals.values()), None):
        scoring = task.scoring or (first.report or {}).get("scorer")
        task = replace(task, asking={**asking_of(first), **task.asking}, scoring=scoring)
    for label, pedal in pedals.items():
        if differing := [name for name, value in task.asking.items() if asking_of(pedal).get(name) != value]:
            notes.append(f"{label} is asked as it was saved, with another {' and '.join(differing)} than the others.")
    return task, notes


def _with_passages(task: Task, pedals: Mapping[str, Pedal]) -> tuple[Task, list[str]]:
    """Every method reads what the first retriever finds. Only rows that have an answer can be scored."""
    rows, exemplars = ([row for row in some if row.answer != ""] for some in (task.rows, task.exemplars))
    if not rows:
        raise InvalidInputError("None of these rows has an answer to be scored against.")
    left_out = len(task.rows) - len(rows)
    notes = [f"{left_out} rows have no answer in their passages, so they were not scored."] if left_out else []
    for pedal in pedals.values():
        if pedal.retriever:
            rows, exemplars = (pedal.retriever.filled(some, pedal.options.retrieves_into) for some in (rows, exemplars))
    return replace(task, rows=rows, exemplars=exemplars), notes


def _held_rows(pedal: Pedal) -> list[Row]:
    if pedal.options.layout == "text":  # any field of an exemplar may be its question
        return [Row(str(text), "", "") for example in pedal.examples for text in example.values()]
    if pedal.fitted and pedal.fitted.panel.labelled.embedder is None:  # held-out rows serve only as neighbours
        return [*pedal.examples, *pedal.fitted.split.fitted]
    return [*pedal.examples, *pedal.labelled]


def _asked(pedal: Pedal, row: Row) -> str:
    return replace(row, question="", columns=variables_for(pedal, row)).key
