"""The `ensembles` command."""

from importlib import metadata
from typing import Annotated

import typer

from ensembles.cli import terminal
from ensembles.cli.ask import ask
from ensembles.cli.check import check
from ensembles.cli.evaluate import evaluate
from ensembles.cli.fit import fit
from ensembles.cli.flags import command
from ensembles.cli.learned import learned
from ensembles.cli.predict import predict
from ensembles.cli.serve import serve
from ensembles.cli.tune import tune
from ensembles.ptoco.ensemble import PToco

__all__ = ["app"]

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
app.command("ask")(command(ask))
app.command("eval")(command(evaluate))
app.command("tune")(command(tune))
app.command("fit")(command(fit))
app.command("predict")(command(predict))
app.command("check")(command(check))
app.command("learned")(command(learned))
app.command("serve")(command(serve))


def _show_version(asked: bool) -> None:
    if asked:
        terminal.say(f"llm-ensembles {metadata.version('llm-ensembles')}")
        raise typer.Exit


@app.callback()
def main(
    context: typer.Context,
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    """Ask an ensemble of language models, find out whether it helps on your task, and fit it to that task."""
    context.obj = context.obj or PToco  # makes the ensemble from -m, unless a caller has brought members of its own
