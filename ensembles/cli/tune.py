"""`ensembles tune`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from ensembles import evaluation
from ensembles.cli import terminal
from ensembles.cli.flags import Asking, Data, Force, make_way_for
from ensembles.cli.models import Models
from ensembles.evaluation.tuning import Tuning


def tune(
    models: Models,
    data: Data,
    asking: Asking,
    rows: Annotated[int, Option(help="The most rows to use: half to choose on, half to report on.")] = 400,
    out: Annotated[Path, Option(help="The ensemble file to write.")] = Path("ensemble.json"),
    force: Force = False,
) -> None:
    """Pick members, weights and rule on labelled rows, and write them to an ensemble file."""
    with models.ensemble() as ensemble:
        task = data.load(rows, asking, like=models.like)
        make_way_for(out, force, inputs=[data.data, data.exemplars])
        with terminal.progress_bars() as progress:
            tuning = evaluation.tune(
                ensemble, task, n_shots=data.shots, chat=data.chat, max_tokens=asking.max_tokens, progress=progress
            )
        terminal.show_models([member.name for member in ensemble.members])
        _show(tuning)
        tuning.ensemble.save_config(out)
        terminal.say(f"Wrote {out}. Load it with PToco.from_config, or pass it to an adapter as config_file.")


def _show(tuning: Tuning) -> None:
    rows = [
        [
            f"{finalist.trial}{' (chosen)' * (finalist is tuning.chosen)}",
            f"{finalist.fitted:.1f}",
            finalist.held_out.show(),
            finalist.difference.show("+") if finalist.difference else "best single",
        ]
        for finalist in tuning.finalists
    ]
    title = f"{tuning.trials} trials on {tuning.fitted_rows} rows, {tuning.held_out_rows} rows held out"
    terminal.show_table(title, ["Best of each kind", "Fitted %", "Held out %", "Against best single"], rows)
    terminal.say(f"The search took {tuning.cost:.1f} times the predictions of running each model alone.")
    terminal.say(tuning.verdict, "bold")
    terminal.warn(tuning.warnings)
