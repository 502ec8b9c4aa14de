"""The flags that commands share. A parameter whose type is a dataclass stands for all of its fields."""

import dataclasses
import functools
import inspect
import warnings
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Option

from ensembles.backends.retries import is_transient, status_of
from ensembles.cli import terminal
from ensembles.cli.functions import load_function
from ensembles.errors import EnsembleError, InvalidInputError
from ensembles.evaluation.fitted import asking_of
from ensembles.evaluation.tasks import TASK_NAMES, Task, load_task
from ensembles.pedal.ensemble import Pedal
from ensembles.ptoco import config
from ensembles.scoring.scorers import SCORERS, ScorerLike

Weights = Annotated[list[float] | None, Option("--weight", "-w", help="Repeat for each member.")]
Column = Annotated[str, Option(help="Its name in your files.")]
Force = Annotated[bool, Option("--force", help="Replace that file if it exists.")]
AsJson = Annotated[bool, Option("--json", help="Print JSON instead of tables.")]


def command(function: Callable[..., None]) -> Callable[..., None]:
    """`function` as typer needs it. An error that the user can mend is one line rather than a traceback."""
    own = inspect.signature(function).parameters
    groups: dict[str, Any] = {name: p.annotation for name, p in own.items() if dataclasses.is_dataclass(p.annotation)}
    fields = {name: inspect.signature(group).parameters for name, group in groups.items()}

    @functools.wraps(function)
    def run(**given: Any) -> None:
        grouped = {name: group(**{key: given.pop(key) for key in fields[name]}) for name, group in groups.items()}
        try:
            with warnings.catch_warnings():
                warnings.showwarning = lambda message, *_, **__: terminal.warn([str(message)])
                function(**grouped, **given)
        except Exception as error:
            is_ours = isinstance(error, EnsembleError | OSError)
            if not (is_ours or status_of(error) or is_transient(error)):
                raise
            terminal.say(f"Error: {'' if is_ours else 'A call to a model failed. '}{error}", "red", stderr=True)
            raise typer.Exit(1) from None

    flat = [p.replace(kind=p.KEYWORD_ONLY) for name in own for p in fields.get(name, {name: own[name]}).values()]
    run.__signature__ = inspect.Signature(flat)  # type: ignore[attr-defined]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in flat}
    return run


@dataclass
class Asking:
    """What the user deploys, and how its replies are scored."""

    system: Annotated[str | None, Option(help="Your system prompt.")] = None
    prompt: Annotated[
        str | None, Option(help='The user\'s turn, over any columns: "{context}\\n\\n{question}". \\n is a new line.')
    ] = None
    json_schema: Annotated[Path | None, Option(help="A file with the JSON schema of an answer.")] = None
    tools: Annotated[Path | None, Option(help="A JSON file with a list of tools.")] = None
    tool_choice: Annotated[str | None, Option(help="auto, required, or a tool's name.")] = None
    scorer: Annotated[
        str | None, Option(help=f"{', '.join(SCORERS)}, or MODULE:FUNCTION. The default follows the answers.")
    ] = None
    max_tokens: Annotated[int | None, Option(help="For one answer.")] = None
    question_column: Column = "question"
    answer_column: Column = "answer"

    def options(self, like: Pedal | None = None) -> dict[str, Any]:
        """Arguments for a Pedal. Those not given are as `like` has them."""
        schema, tools = read_json(self.json_schema), read_tools(self.tools)
        prompt = self.prompt and self.prompt.replace("\\n", "\n")  # a shell passes the two characters
        given = {"system": self.system, "prompt": prompt, "json_schema": schema}
        given |= {"tools": tools, "tool_choice": self.tool_choice}
        return (asking_of(like) if like else {}) | {name: value for name, value in given.items() if value is not None}

    def scoring(self) -> ScorerLike:
        if not self.scorer or ":" not in self.scorer:
            return self.scorer
        scorer: ScorerLike = load_function("scorer", self.scorer)
        return scorer


@dataclass
class Data:
    """The rows of an experiment, and its exemplars."""

    task: Annotated[str | None, Option(help=f"One of {', '.join(TASK_NAMES)}. N is a digit count.")] = None
    data: Annotated[Path | None, Option(help="Your CSV, JSON or JSON Lines file; with --task, its upstream file.")] = (
        None
    )
    exemplars: Annotated[Path | None, Option(help="A file like --data. Without it, some rows are set aside.")] = None
    data_seed: Annotated[int, Option(help="Decides which rows are drawn or generated.")] = 0
    shots: Annotated[int, Option(help="Exemplars in a prompt; 0 for none.")] = 3
    chat: Annotated[bool, Option("--chat", help="Send the default Q:/A: prompt through chat templates.")] = False

    def load(self, rows: int, asking: Asking, like: Pedal | None = None) -> Task:
        return load_task(
            self.task,
            data=self.data,
            exemplars=self.exemplars,
            rows=rows,
            seed=self.data_seed,
            question_column=asking.question_column,
            answer_column=asking.answer_column,
            scorer=asking.scoring(),
            **asking.options(like),
        )


def make_way_for(out: Path, force: bool, inputs: Iterable[Path | None]) -> None:
    if out.resolve() in [path.resolve() for path in inputs if path]:
        raise InvalidInputError(f"{out} holds your rows. Choose another --out.")
    if out.exists() and not (force and out.is_file()):
        raise InvalidInputError(f"{out} exists. Choose another --out, or replace a file with --force.")
    out.parent.mkdir(parents=True, exist_ok=True)


def read_tools(path: Path | None) -> Any:
    tools = read_json(path)
    return tools.get("tools", [tools]) if isinstance(tools, dict) else tools  # one tool, or a request's body


def read_json(path: Path | None) -> Any:
    return path and config.read_json(path, "JSON file")
