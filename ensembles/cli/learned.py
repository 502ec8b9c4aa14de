"""`ensembles learned`."""

import contextlib
import json
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from ensembles import atomic
from ensembles.cli import terminal
from ensembles.cli.flags import AsJson, Force, make_way_for
from ensembles.errors import InvalidInputError
from ensembles.evaluation.learned import remarks, render_page, table, verdict
from ensembles.learning.report import report_on
from ensembles.learning.store import Store
from ensembles.scoring.values import as_text


def learned(
    folder: Annotated[Path, Argument(help="The folder that was passed as learn.")],
    list_rows: Annotated[bool, Option("--list", help="Show the rows with their ids, instead of the report.")] = False,
    export: Annotated[Path | None, Option(help="Write the rows to this .jsonl file, which fit can read.")] = None,
    delete: Annotated[list[str] | None, Option(help="Erase the row with this id. Repeat for more.")] = None,
    force: Force = False,
    as_json: AsJson = False,
) -> None:
    """Report on what a Pedal has learned in use, or list, export or delete its rows."""
    if export and export.suffix.lower() != ".jsonl":
        raise InvalidInputError(f"--export writes JSON Lines, so name a file that ends in .jsonl; got {export}.")
    with contextlib.closing(Store.existing(folder)) as store:
        if export:
            make_way_for(export, force, inputs=[])
        if delete:
            store.delete(delete)
            terminal.say("Deleted. Questions go to the teacher until the student has been fitted again.", stderr=True)
        if export:
            _export(store.rows(), export)
        if list_rows:
            _list(store.rows(), as_json)
        if not (delete or export or list_rows):
            _report(store, folder, as_json)


def _export(rows: list[dict[str, Any]], path: Path) -> None:
    lines = []
    for row in rows:
        columns = row.pop("columns")
        lines.append(json.dumps(row | columns) + "\n")
    atomic.write_text(path, "".join(lines), private=True)
    terminal.say(f"Wrote {len(rows):,} rows to {path}.", stderr=True)


def _list(rows: list[dict[str, Any]], as_json: bool) -> None:
    if as_json:
        terminal.write(json.dumps(rows, indent=2) + "\n")
        return
    lines = []
    for row in rows:
        cells = [row["id"], row["source"], row["question"], *row["columns"].values(), row["answer"]]
        cells += [f"{name}: {as_text(part)}" for name, part in row["asking"].items() if part is not None]
        lines.append("\t".join(" ".join(as_text(cell).split()) for cell in cells) + "\n")
    terminal.write("".join(lines))


def _report(store: Store, folder: Path, as_json: bool) -> None:
    found, page = report_on(store), folder / "report.html"
    if as_json:
        terminal.write(json.dumps(found, indent=2) + "\n")
    else:
        terminal.show_table("Over time", *table(found))
        terminal.say(verdict(found), "bold")
        terminal.say("\n".join(remarks(found)))
    atomic.write_text(page, render_page(folder.resolve().name, found), private=True)
    terminal.say(f"Report: {page}", stderr=True)
