"""Running methods over a task's rows."""

import contextlib
import itertools
import json
import os
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from ensembles import atomic
from ensembles.backends.kinds import ModelLike
from ensembles.backends.prices import Prices
from ensembles.errors import InvalidInputError
from ensembles.evaluation import fitted
from ensembles.evaluation.journal import VERSION, Record, as_saved, describe, upgrade
from ensembles.evaluation.lineup import Lineup
from ensembles.evaluation.methods import parse_methods
from ensembles.evaluation.report import render_html
from ensembles.evaluation.results import Results
from ensembles.evaluation.solving import Setup, Solver, check_task
from ensembles.evaluation.tasks import Task
from ensembles.pedal.ensemble import Pedal
from ensembles.rows.journal import Line, Progress, open_journal

ROWS_AT_ONCE = 16
HOSTED_ROWS_AT_ONCE = 32  # these only wait


def evaluate(
    ensemble: Pedal | ModelLike | Sequence[ModelLike] | None,
    task: Task,
    methods: Sequence[fitted.MethodLike] | None = None,
    *,
    seeds: int = 1,
    n_shots: int = 3,
    n_prompts: int = 3,
    chat: bool = False,
    max_tokens: int | None = None,
    prices: Prices | None = None,
    out: str | os.PathLike[str] | None = None,
    progress: Progress = lambda *_: None,
) -> Results:
    """Compare methods on a task, with each model alone as the baseline.

    Args:
        ensemble: The models to compare: a `PToco`, or whatever a `Pedal` takes as its models. A `Pedal` is compared
            with its own models. With None, only the Pedals among `methods` are run.
        task: The rows and their scorer, from `load_task`.
        methods: Names such as "ptoco", "majority" or "pedal", which may pick members as in "ptoco:1+3". A `Pedal`
            or its file is a method too. The default is "ptoco" for local models, and "vote" for others.
        seeds: How many draws of exemplars to run.
        n_prompts: How many candidates PEDAL and its baselines vote on.
        n_shots: How many exemplars a prompt shows.
        chat: Apply each model's chat template, instead of continuing a few-shot prompt as plain text.
        max_tokens: The longest reply. By default it suits the task.
        prices: Dollars for a million tokens, as a `Pedal` takes them. By default, those of the Pedals given.
        out: A folder for the replies and the report. A run that was interrupted resumes from it.
        progress: Called with the name of a stage, how much of it is done, and its total.
    """
    check_task(task)
    if seeds < 1:
        raise InvalidInputError(f"seeds is how many exemplar draws to run, at least 1; got {seeds}.")
    lineup = Lineup(ensemble)
    if methods is None:
        methods = [] if isinstance(ensemble, Pedal) or not lineup.models else ["ptoco" if lineup.is_local else "vote"]
    listed = [methods] if isinstance(methods, str | Pedal) else list(methods)
    named, pedals = fitted.split_methods([*listed, (fitted.OWN, ensemble)] if isinstance(ensemble, Pedal) else listed)
    if not (lineup.models or pedals):
        raise InvalidInputError("There is nothing to score. Pass models, or a Pedal.")
    folder = None if out is None else Path(out)
    task, notes = fitted.fair_to(task, pedals)
    task = as_saved(task, folder / "rows.jsonl") if folder else task
    if max_tokens is None:
        max_tokens = next((pedal.options.max_tokens for pedal in pedals.values()), None)
    setup = Setup(task, n_shots, chat, max_tokens, as_turns=bool(pedals) or not lineup.is_local)
    prices = prices or {name: price for p in pedals.values() for name, price in p.prices.items()} or None
    solvers = []
    for method, seed in itertools.product(parse_methods(named, len(lineup.models)), range(seeds)):
        reader = task.scorer.name if method.name == "majority" and task.scoring else ""
        pedal = setup.pedal(method.name, lineup.team(method), n_prompts=n_prompts, seed=seed, prices=prices)
        solvers.append(Solver(str(method), seed, pedal, task, reader))
    solvers += [Solver(label, seed, p, task, p.fingerprint) for label, p in pedals.items() for seed in range(seeds)]

    run = {**describe(lineup, task), "n_shots": n_shots, "n_prompts": n_prompts, "prices": prices, **setup.call}
    if not lineup.is_local:
        run["max_tokens"] = max_tokens
    upgraded = partial(upgrade, members=lineup.ensemble.members if lineup.ensemble and lineup.is_local else [])
    path = folder and folder / "rows.jsonl"
    with contextlib.closing(lineup), open_journal(path, VERSION, run, Record, upgraded, private=True) as (saved, save):
        records = _complete(solvers, saved, save, progress)
    results = Results(task, [model.name for model in lineup.models], seeds, records, setup.raw, notes)
    if folder:
        atomic.write_text(folder / "summary.json", json.dumps(results.to_json(), indent=2) + "\n", private=True)
        atomic.write_text(folder / "report.html", render_html(results), private=True)
    return results


def _complete(
    solvers: Sequence[Solver], saved: Sequence[Record], save: Callable[[Line], None], progress: Progress
) -> dict[str, list[Record]]:
    """Every method's records, of which the `saved` are only scored again."""
    known = {(record.method, record.seed, record.stamp, record.row): record for record in saved}
    task = solvers[0].task
    rows = range(len(task.rows))
    unsolved = [[row for row in rows if (*solver.key, row) not in known] for solver in solvers]
    for solver, left in zip(solvers, unsolved, strict=True):
        solver.check(left)
    records: dict[str, list[Record]] = {solver.method: [] for solver in solvers}
    for solver, left in zip(solvers, unsolved, strict=True):
        for member in (member for ensemble in solver.pedal.ensembles if left for member in ensemble.members):
            member.load()
            member.clear_cache()  # or a method would be credited with prompts that an earlier one read
        with contextlib.closing(
            solver.solve(left, ROWS_AT_ONCE if solver.pedal.ensembles else HOSTED_ROWS_AT_ONCE)
        ) as solved:
            for done, record in enumerate(solved, len(rows) - len(left) + 1):
                save(vars(record))
                known[*solver.key, record.row] = record
                progress(f"{solver.method}, seed {solver.seed}", done, len(rows))
        records[solver.method] += [known[*solver.key, row].scored(task) for row in rows]
    return records
