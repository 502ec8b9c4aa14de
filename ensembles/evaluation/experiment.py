"""Running methods over a task's rows."""

import hashlib
import itertools
import json
import os
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path

from ensembles.errors import InvalidInputError
from ensembles.evaluation.journal import Record
from ensembles.evaluation.methods import Solver, parse_methods
from ensembles.evaluation.report import render_html
from ensembles.evaluation.results import Results
from ensembles.evaluation.tasks import Task
from ensembles.options import CallKeywords, CallOptions
from ensembles.pedal.calls import Completion
from ensembles.ptoco.ensemble import PToco
from ensembles.rows.journal import open_journal
from ensembles.scoring.text import is_correct

Progress = Callable[[str, int, int], None]
"""Called with what is running, how much of it is done, and how much there is."""
ROWS_AT_ONCE = 16


def call_options(task: Task, chat: bool, max_tokens: int | None) -> CallKeywords:
    options: CallKeywords = {"raw": not chat, "max_tokens": task.max_tokens if max_tokens is None else max_tokens}
    CallOptions.of(options)
    return options


def evaluate(
    ensemble: PToco,
    task: Task,
    methods: Sequence[str] = ("ptoco",),
    *,
    seeds: int = 1,
    n_shots: int = 3,
    n_prompts: int = 3,
    chat: bool = False,
    max_tokens: int | None = None,
    out: str | os.PathLike[str] | None = None,
    progress: Progress = lambda *_: None,
) -> Results:
    """Compare `methods` over the ensemble's members. With `out`, save into that folder, and resume from it."""
    if seeds < 1:
        raise InvalidInputError(f"seeds is how many exemplar draws to run, at least 1; got {seeds}.")
    chosen = parse_methods([methods] if isinstance(methods, str) else methods, len(ensemble.members))
    call = call_options(task, chat, max_tokens)
    shots = {"n_shots": n_shots, "n_prompts": n_prompts}
    teams = {method.members: ensemble.subset([number - 1 for number in method.members]) for method in chosen}
    solvers = {
        (str(method), seed): Solver(method.name, teams[method.members], task, {**shots, "seed": seed}, call)
        for method, seed in itertools.product(chosen, range(seeds))
    }
    for solver in solvers.values():
        solver.prepare(task.rows[0])  # too few exemplars should fail now, not an hour in

    rows = hashlib.sha256(
        json.dumps(
            [
                {"question": row.question, "answer": row.answer, "solution": row.solution}
                for row in (*task.rows, *task.exemplars)
            ]
        ).encode()
    ).hexdigest()
    run = {"models": [member.identity for member in ensemble.members], "rule": ensemble.vote_options, "rows": rows}
    folder = None if out is None else Path(out)
    with open_journal(folder and folder / "rows.jsonl", {**run, **shots, **call}, Record) as (saved, save):
        records = {(record.method, record.seed, record.row): record for record in saved}
        for (method, seed), solver in solvers.items():
            unsolved = [row for row in range(len(task.rows)) if (method, seed, row) not in records]
            resumed = len(task.rows) - len(unsolved)
            for done, (row, completion, seconds) in enumerate(_solve(solver, unsolved), resumed + 1):
                text, usage = completion.text, completion.usage
                correct = is_correct(text, task.rows[row].answer)
                record = Record(method, seed, row, text, correct, usage.input_tokens, usage.output_tokens, seconds)
                save(vars(record))
                records[method, seed, row] = record
                progress(f"{method}, seed {seed}", done, len(task.rows))

    cells = list(itertools.product(range(seeds), range(len(task.rows))))
    by_method = {str(method): [records[str(method), seed, row] for seed, row in cells] for method in chosen}
    results = Results(task, [member.name for member in ensemble.members], seeds, by_method)
    if folder:
        (folder / "summary.json").write_text(json.dumps(results.to_json(), indent=2) + "\n", encoding="utf-8")
        (folder / "report.html").write_text(render_html(results), encoding="utf-8")
    return results


def _solve(solver: Solver, rows: Sequence[int]) -> Iterator[tuple[int, Completion, float]]:
    """Each row as it finishes, with the time since the one before."""
    if not rows:
        return
    for member in solver.ensemble.members:
        member.load()
        member.clear_cache()  # or a method would be credited with prompts that an earlier one read
    with ThreadPoolExecutor(ROWS_AT_ONCE) as pool:
        last = time.perf_counter()
        futures = {pool.submit(solver.solve, solver.task.rows[row]): row for row in rows}
        try:
            for future in as_completed(futures):
                previous, last = last, time.perf_counter()
                yield futures[future], future.result(), last - previous
        except BaseException:
            pool.shutdown(wait=False, cancel_futures=True)
            solver.ensemble.close()  # ends the rows under way, so that Ctrl-C is prompt
            raise
