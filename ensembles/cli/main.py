"""The `ensembles` command."""

import contextlib
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import typer

from ensembles import evaluation
from ensembles.cli import terminal
from ensembles.errors import EnsembleError, InvalidInputError
from ensembles.evaluation.tasks import TASK_NAMES
from ensembles.ptoco.ensemble import PToco

app = typer.Typer(
    help="Ask an ensemble of language models, find out whether it helps on your task, and tune it.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)

Models = Annotated[
    list[str] | None, typer.Option("--model", "-m", help="A hub id or a folder. Repeat for each member.")
]
Config = Annotated[Path | None, typer.Option(help="An ensemble file instead of -m. It can also name servers.")]
Weights = Annotated[list[float] | None, typer.Option("--weight", "-w", help="Repeat for each member.")]
TaskName = Annotated[str | None, typer.Option("--task", help=f"One of {', '.join(TASK_NAMES)}. N is a digit count.")]
Data = Annotated[Path | None, typer.Option(help="Your CSV, JSON or JSON Lines file; with --task, its upstream file.")]
Exemplars = Annotated[Path | None, typer.Option(help="A file like --data. Without it, some rows are set aside.")]
Column = Annotated[str, typer.Option(help="Its name in your files.")]
DataSeed = Annotated[int, typer.Option(help="Decides which rows are drawn or generated.")]
Shots = Annotated[int, typer.Option(help="Exemplars in a prompt.")]
Chat = Annotated[bool, typer.Option("--chat", help="Send prompts through chat templates instead of continuing them.")]
AnswerTokens = Annotated[int | None, typer.Option(help="For one answer. The default follows the exemplars' length.")]


@app.command()
def ask(
    prompt: str,
    models: Models = None,
    config: Config = None,
    weights: Weights = None,
    max_tokens: int = 256,
    temperature: float = 0.0,
    seed: int | None = None,
    stop: Annotated[list[str] | None, typer.Option(help="End at this text. Repeatable.")] = None,
    raw: Annotated[bool, typer.Option("--raw", help="Continue the prompt as it is, with no chat template.")] = False,
    trace: Annotated[bool, typer.Option("--trace", help="Then show each round's ballots and winner.")] = False,
) -> None:
    """Stream the ensemble's answer."""
    with _ensemble(models, config, weights) as ensemble:
        for chunk in ensemble.stream(
            prompt, max_tokens=max_tokens, temperature=temperature, seed=seed, stop=stop, raw=raw, trace=trace
        ):
            terminal.say(chunk.reasoning, "dim", end="", stderr=True)
            terminal.say(chunk.text, end="\n" if chunk.reply else "")
            if chunk.reply and chunk.reply.trace:
                terminal.show_trace([member.name for member in ensemble.members], chunk.reply.trace)


@app.command("eval")
def evaluate(
    models: Models = None,
    config: Config = None,
    weights: Weights = None,
    task: TaskName = None,
    data: Data = None,
    exemplars: Exemplars = None,
    methods: Annotated[
        str,
        typer.Option(
            help="Separated by commas: ptoco, subsets, greedy, majority, usc, ude, pedal, pedal-ptoco, pedal-rotated. "
            "Pick members as in ptoco:1+3 or pedal:2. Each model also runs alone."
        ),
    ] = "ptoco",
    rows: Annotated[int, typer.Option(help="The most rows to score.")] = 100,
    seeds: Annotated[int, typer.Option(help="How many draws of exemplars to run.")] = 1,
    shots: Shots = 3,
    prompts: Annotated[int, typer.Option(help="Candidates for PEDAL and its baselines.")] = 3,
    chat: Chat = False,
    max_tokens: AnswerTokens = None,
    data_seed: DataSeed = 0,
    question_column: Column = "question",
    answer_column: Column = "answer",
    out: Annotated[Path | None, typer.Option(help="The folder to save in and resume from. Default: runs/TASK.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON instead of the table.")] = False,
) -> None:
    """Compare methods on a task or on your own file."""
    with _ensemble(models, config, weights) as ensemble:
        loaded = evaluation.load_task(
            task,
            data=data,
            exemplars=exemplars,
            rows=rows,
            seed=data_seed,
            question_column=question_column,
            answer_column=answer_column,
        )
        folder = out or Path("runs", loaded.name)
        with terminal.progress_bars() as progress:
            results = evaluation.evaluate(
                ensemble,
                loaded,
                methods.split(","),
                seeds=seeds,
                n_shots=shots,
                n_prompts=prompts,
                chat=chat,
                max_tokens=max_tokens,
                out=folder,
                progress=progress,
            )
    if as_json:
        typer.echo(json.dumps(results.to_json(), indent=2))
    else:
        terminal.show_results(results)
    terminal.say(f"Report: {folder / 'report.html'}", stderr=True)


@app.command()
def tune(
    models: Models = None,
    config: Config = None,
    task: TaskName = None,
    data: Data = None,
    exemplars: Exemplars = None,
    rows: Annotated[int, typer.Option(help="The most rows to use: half to choose on, half to report on.")] = 400,
    shots: Shots = 3,
    chat: Chat = False,
    max_tokens: AnswerTokens = None,
    data_seed: DataSeed = 0,
    question_column: Column = "question",
    answer_column: Column = "answer",
    out: Annotated[Path, typer.Option(help="The ensemble file to write.")] = Path("ensemble.json"),
    force: Annotated[bool, typer.Option("--force", help="Replace that file if it exists.")] = False,
) -> None:
    """Pick members, weights and rule on labelled rows, and write them to an ensemble file."""
    with _ensemble(models, config, None) as ensemble:
        if out.exists() and not (force and out.is_file()):
            raise InvalidInputError(f"{out} exists. Choose another --out, or replace a file with --force.")
        loaded = evaluation.load_task(
            task,
            data=data,
            exemplars=exemplars,
            rows=rows,
            seed=data_seed,
            question_column=question_column,
            answer_column=answer_column,
        )
        out.parent.mkdir(parents=True, exist_ok=True)
        with terminal.progress_bars() as progress:
            tuning = evaluation.tune(
                ensemble, loaded, n_shots=shots, chat=chat, max_tokens=max_tokens, progress=progress
            )
        terminal.show_tuning(tuning, [member.name for member in ensemble.members])
        tuning.ensemble.save_config(out)
        terminal.say(f"Wrote {out}. Load it with PToco.from_config, or pass it to an adapter as config_file.")


@contextlib.contextmanager
def _ensemble(models: list[str] | None, config: Path | None, weights: list[float] | None) -> Iterator[PToco]:
    """The ensemble for a command. Within it, an error that the user can mend is one line rather than a traceback."""
    try:
        if bool(models) == bool(config):
            raise InvalidInputError("Name the members with -m MODEL, once for each, or with --config FILE; not both.")
        overrides = {"weights": weights} if weights else {}
        ensemble = (
            PToco.from_config(config, trust_remote_code=False, **overrides) if config else PToco(models or [], weights)
        )
        with ensemble:
            yield ensemble
    except (EnsembleError, OSError) as error:
        terminal.say(f"Error: {error}", "red", stderr=True)
        raise typer.Exit(1) from None
