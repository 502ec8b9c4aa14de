"""`ensembles eval`."""

import contextlib
import json
from pathlib import Path
from typing import Annotated

from typer import Option

from ensembles import evaluation
from ensembles.cli import terminal
from ensembles.cli.flags import AsJson, Asking, Data, Weights
from ensembles.cli.models import Voting
from ensembles.evaluation.fitted import OWN, MethodLike, split_methods


def evaluate(
    models: Voting,
    data: Data,
    asking: Asking,
    weights: Weights = None,
    methods: Annotated[
        str | None,
        Option(
            help="Separated by commas: ptoco (the default for local models), vote (for others), subsets, greedy, "
            "majority, usc, ude, pedal, pedal-ptoco, pedal-rotated, or a fitted file. Pick members as in ptoco:1+3 or "
            "pedal:2. Each model also runs alone."
        ),
    ] = None,
    rows: Annotated[int, Option(help="The most rows to score.")] = 100,
    seeds: Annotated[int, Option(help="How many draws of exemplars to run.")] = 1,
    prompts: Annotated[int, Option(help="Candidates for PEDAL and its baselines.")] = 3,
    out: Annotated[Path | None, Option(help="The folder to save in and resume from. Default: runs/TASK.")] = None,
    as_json: AsJson = False,
) -> None:
    """Compare methods on a task or on your own file."""
    chosen: list[MethodLike] = list(methods.split(",")) if methods else []
    own = models.pedal() if models.in_file else None
    task = data.load(rows, asking, like=own or next(iter(split_methods(chosen)[1].values()), None))
    if own is None and models.options().keys() - {"prices"}:
        own = models.pedal(**task.asking, max_tokens=asking.max_tokens)
    if own:
        chosen.insert(0, (f"fitted:{models.config.stem}" if models.config and models.in_file else OWN, own))
    votes_on_tokens = weights or (models.is_ptoco and (models.config or not own))
    ensemble = models.ensemble(weights) if votes_on_tokens else None
    folder = out or Path("runs", task.name)
    with ensemble or own or contextlib.nullcontext(), terminal.progress_bars() as progress:
        results = evaluation.evaluate(
            ensemble or own or models.voters(),
            task,
            chosen or None,
            seeds=seeds,
            n_shots=data.shots,
            n_prompts=prompts,
            chat=data.chat,
            max_tokens=asking.max_tokens,
            prices=models.options().get("prices"),
            out=folder,
            progress=progress,
        )
    if as_json:
        terminal.write(json.dumps(results.to_json(), indent=2) + "\n")
    else:
        count, scorer = len(results.task.rows), results.task.scorer_name
        title = f"{task.name}: {count} rows, the {scorer} scorer, 95% intervals, costs for one row"
        terminal.show_models(results.models)
        terminal.show_table(title, results.columns, map(results.cells, results.summaries))
        terminal.say(results.verdict, "bold")
    terminal.warn(results.warnings)
    terminal.say(f"Report: {folder / 'report.html'}", stderr=True)
