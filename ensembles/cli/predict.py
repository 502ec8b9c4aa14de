"""`ensembles predict`."""

from collections import Counter
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import Option

from ensembles import atomic
from ensembles.cli import terminal
from ensembles.cli.flags import Asking, Column, Force, make_way_for
from ensembles.cli.models import Voting
from ensembles.errors import EnsembleError, InvalidInputError
from ensembles.evaluation.predictions import predict_records
from ensembles.rows.files import Layout, fields_of, read_records
from ensembles.rows.writing import joined, writer_for


def predict(
    models: Voting,
    data: Annotated[Path, Option(help="Your questions: CSV, Excel, JSON or JSON Lines.")],
    out: Annotated[Path, Option(help="The file to write: .csv, .xlsx, .jsonl or .json.")],
    question_column: Column = "question",
    system: Annotated[str | None, Option(help="Without a Pedal's file: your system prompt.")] = None,
    prompt: Annotated[str | None, Option(help="Likewise: the user's turn, over any columns.")] = None,
    json_schema: Annotated[Path | None, Option(help="Likewise: a file with an answer's JSON schema.")] = None,
    max_tokens: Annotated[int | None, Option(help="For one answer.")] = None,
    force: Force = False,
) -> None:
    """Answer every row of a file, and write it again with the answers and their confidence."""
    write = writer_for(out)
    journal = out.with_name(f"{out.stem}.resume.jsonl")
    make_way_for(out, force, inputs=[data, models.config])
    wording = Asking(system, prompt, json_schema).options()
    if wording and models.in_file:
        raise InvalidInputError("A Pedal's file has its own --system, --prompt and --json-schema. Leave them out.")
    pedal = models.pedal(**wording, **({} if max_tokens is None else {"max_tokens": max_tokens}))

    fields, passages = fields_of(pedal.options.prompt), pedal.options.passages
    layout = Layout(question_column, None, fields, needs_answer=False, passages=passages)
    records = read_records(data, layout)
    if not records:
        raise InvalidInputError(f"{data} has no rows.")
    with pedal, terminal.progress_bars() as progress:
        predictions = predict_records(pedal, records, layout, journal, progress)
    atomic.write_bytes(out, write(joined(records, list(map(asdict, predictions)), "predicted_")), private=True)

    counts = Counter(prediction.status for prediction in predictions)
    terminal.say(f"Wrote {out}: {', '.join(f'{count} {status}' for status, count in counts.items())}.", stderr=True)
    if counts["failed"]:
        first = next(prediction.error for prediction in predictions if prediction.error)
        raise EnsembleError(
            f"{counts['failed']} of {len(records)} rows failed. The first says: {first} "
            "Run the command again with --force to retry only those."
        )
    journal.unlink()
    journal.with_suffix(".lock").unlink(missing_ok=True)
