"""`ensembles eval`."""

import json
from pathlib import Path
from typing import Annotated

from typer import Option

from ensembles import evaluation
from ensembles.cli import terminal
from ensembles.cli.flags import AsJson, Asking, Data, Models, Weights
from ensembles.evaluation.fitted import split_methods


def evaluate(
    models: Models,
    data: Data,
    asking: Asking,
    weights: Weights = None,
    methods: Annotated[
        str | None,
        Option(
            help="Separated by commas: ptoco (the default), subsets, greedy, majority, usc, ude, pedal, pedal-ptoco, "
            "pedal-rotated, or a fitted file. Pick members as in ptoco:1+3 or pedal:2. Each model also runs alone."
        ),
    ] = None,
    rows: Annotated[int, Option(help="The most rows to score.")] = 100,
    seeds: Annotated[int, Option(help="How many draws of exemplars to run.")] = 1,
    prompts: Annotated[int, Option(help="Candidates for PEDAL and its baselines.")] = 3,
    out: Annotated[Path | None, Option(help="The folder to save in and resume from. Default: runs/TASK.")] = None,
    as_json: AsJson = False,
) -> None:
    """Compare methods on a task or on your own file."""
    own = [str(models.config)] if models.pedal() else []
    chosen = [*own, *(methods.split(",") if methods else [] if own else ["ptoco"])]
    with models.ensemble(weights) as ensemble:
        task = data.load(rows, asking, like=next(iter(split_methods(chosen)[1].values()), None))
        folder = out or Path("runs", task.name)
        with terminal.progress_bars() as progress:
            results = evaluation.evaluate(
                ensemble,
                task,
                chosen,
                seeds=seeds,
                n_shots=data.shots,
                n_prompts=prompts,
                chat=data.chat,
                max_tokens=asking.max_tokens,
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
