"""What the command reads and prints. Text from models and files is never markup, and cannot steer a terminal."""

import contextlib
import io
import re
import sys
from collections.abc import Iterable, Iterator, Sequence

from rich import box
from rich.console import Console
from rich.markup import escape
from rich.progress import MofNCompleteColumn, Progress, TaskID
from rich.table import Table
from rich.text import Text

from ensembles.errors import InvalidInputError
from ensembles.ptoco.vote import END, Round, spell
from ensembles.rows import journal

MAX_PIPED_CHARACTERS = 4_000_000
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def read_prompt() -> str:
    """Standard input, less its final line breaks, as a shell's $(cat) gives it."""
    if not isinstance(sys.stdin, io.TextIOWrapper) or sys.stdin.isatty():
        raise InvalidInputError("Give the prompt as an argument, or pipe it in.")
    sys.stdin.reconfigure(encoding="utf-8-sig", errors="strict", newline=None)
    try:
        text = sys.stdin.read(MAX_PIPED_CHARACTERS + 1)
    except UnicodeDecodeError:
        raise InvalidInputError("Standard input is not UTF-8 text. Convert it first.") from None
    if len(text) > MAX_PIPED_CHARACTERS:
        raise InvalidInputError(f"Standard input is longer than the limit of {MAX_PIPED_CHARACTERS:,} characters.")
    if not text.strip():
        raise InvalidInputError("Standard input is empty. Pipe the prompt in, or give it as an argument.")
    return text.rstrip("\n")


def plain(text: str, style: str = "") -> Text:
    text = _CONTROL.sub(lambda match: match[0].encode("unicode_escape").decode(), text)
    encoding = sys.stdout.encoding or "utf-8"
    return Text(text.encode(encoding, "backslashreplace").decode(encoding), style)


def say(text: str, style: str = "", *, end: str = "\n", stderr: bool = False) -> None:
    Console(stderr=stderr).print(plain(text, style), end=end, soft_wrap=True)


def write(text: str) -> None:
    """A pipe or a file gets exactly this text, in UTF-8."""
    if sys.stdout.isatty():
        print(plain(text).plain, end="", flush=True)
    else:
        sys.stdout.flush()
        sys.stdout.buffer.write(text.encode(errors="backslashreplace"))
        sys.stdout.buffer.flush()


def warn(warnings: Iterable[str]) -> None:
    for warning in warnings:
        say(f"Warning: {warning}", "bold yellow", stderr=True)


@contextlib.contextmanager
def progress_bars() -> Iterator[journal.Progress]:
    bars: dict[str, TaskID] = {}
    console = Console(stderr=True)
    with Progress(*Progress.get_default_columns(), MofNCompleteColumn(), console=console) as display:

        def update(stage: str, done: int, total: int) -> None:
            if stage not in bars:
                bars[stage] = display.add_task(escape(plain(stage).plain))
            display.update(bars[stage], completed=done, total=total)

        yield update


def show_trace(names: Sequence[str], trace: Sequence[Round]) -> None:
    table = Table(box=box.SIMPLE_HEAD, show_lines=True)
    for heading in ("Round", *names, "Groups", "Winner"):
        table.add_column(plain(heading), overflow="fold")
    for number, round in enumerate(trace, 1):
        ballots = [
            _odds(ballot.items(), round.winner, "(rests)" if rested else "")
            for ballot, rested in zip(round.ballots, round.rested, strict=True)
        ]
        groups = _odds(((group.prefix, group.score) for group in round.groups), round.winner)
        table.add_row(str(number), *ballots, groups, plain(_quoted(round.winner), "bold green"))
    Console().print(table)


def _odds(candidates: Iterable[tuple[bytes, float]], winner: bytes, note: str = "") -> Text:
    ranked = sorted(candidates, key=lambda candidate: -candidate[1])[:8]
    lines = [plain(f"{_quoted(text)} {p:.0%}", "green" if text.startswith(winner) else "") for text, p in ranked]
    return Text("\n").join([*lines, plain(note, "dim")] if note else lines)


def _quoted(candidate: bytes) -> str:
    return "END" if candidate == END else repr(spell(candidate)).replace("\\\\x", "\\x")


def show_models(models: Sequence[str]) -> None:
    for number, model in enumerate(models, 1):
        say(f"Model {number}: {model}")


def show_table(title: str, columns: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    table = Table(title=plain(title), box=box.SIMPLE_HEAD, pad_edge=False)
    for index, column in enumerate(columns):
        table.add_column(column, justify="right" if index else "left", overflow="fold")
    for row in rows:
        table.add_row(*map(plain, row))
    console = Console()
    (console if console.is_terminal else Console(width=140)).print(table)
