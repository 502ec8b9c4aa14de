"""`ensembles check`."""

import contextlib
from collections import Counter
from pathlib import Path
from typing import Annotated

from typer import Option

from ensembles import atomic
from ensembles.claims.checkers import Checker
from ensembles.cli import terminal
from ensembles.cli.flags import Force, make_way_for, read_tools
from ensembles.cli.functions import checker_named
from ensembles.errors import EnsembleError
from ensembles.evaluation.review import Columns, page, review_records
from ensembles.rows.writing import joined, writer_for

Column = Annotated[str | None, Option(help="Its name in your file, if it is not a usual one.")]


def check(
    data: Annotated[Path, Option(help="Logged replies with passages, or conversations: JSON Lines, JSON, CSV, Excel.")],
    out: Annotated[Path, Option(help="A page to write, .html, or a table: .csv, .xlsx, .jsonl or .json.")],
    checker: Annotated[
        str | None, Option(help="An entailment model, a language model, FILE.py:FUNCTION, or none for no model.")
    ] = None,
    tools: Annotated[Path | None, Option(help="A JSON file with the tools of conversations that list none.")] = None,
    reply_column: Column = None,
    context_column: Column = None,
    question_column: Column = None,
    force: Force = False,
) -> None:
    """Check each claim of logged replies against their passages, and each call against its conversation."""
    write = None if out.suffix.lower() in (".html", ".htm") else writer_for(out)
    journal = out.with_name(f"{out.stem}.resume.jsonl")
    make_way_for(out, force, inputs=[data])
    columns = Columns(reply_column, context_column, question_column, read_tools(tools))
    records = columns.read(data)
    how = Checker(checker_named(checker))
    with contextlib.closing(how), terminal.progress_bars() as progress:
        reviews = review_records(records, columns, how, journal, progress)
    content = (
        write(joined(records, [one.columns for one in reviews], "checked_"))
        if write
        else page(data.name, reviews).encode()
    )
    atomic.write_bytes(out, content, private=True)

    counts = Counter(review.verdict for review in reviews)
    terminal.say(f"Wrote {out}: {', '.join(f'{n} {verdict}' for verdict, n in counts.most_common())}.", stderr=True)
    if first := next((review for review in reviews if review.error), None):
        raise EnsembleError(
            f"{counts['failed']} of {len(records)} rows failed. The first, at {first.place}, says: {first.error} "
            "Run the command again with --force to retry only those."
        )
    journal.unlink()
    journal.with_suffix(".lock").unlink(missing_ok=True)
