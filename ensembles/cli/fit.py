"""`ensembles fit`."""

import json
from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Option

from ensembles import atomic
from ensembles.cli import terminal
from ensembles.cli.flags import AsJson, Asking, Force, make_way_for
from ensembles.cli.functions import load_function, names_function
from ensembles.cli.models import MODEL_HELP, Voting
from ensembles.evaluation import fits
from ensembles.evaluation.report import render_fit
from ensembles.pedal.ensemble import Pedal
from ensembles.rows.files import fields_of, rows_of


def fit(
    models: Voting,
    data: Annotated[Path, Option(help="Your labelled rows: CSV, Excel, JSON or JSON Lines.")],
    asking: Asking,
    max_loss: Annotated[
        float | None,
        Option(help="Fit the cheapest cascade that loses at most this share, such as 0.01, against --escalate-to."),
    ] = None,
    exemplars: Annotated[Path | None, Option(help="A file like --data, of rows to show with every question.")] = None,
    shots: Annotated[int | None, Option(help="Exemplars in a prompt. Default: 6, or one for each label.")] = None,
    holdout: Annotated[float | None, Option(help="The share to report on. Default: 0.3, up to 2,000 rows.")] = None,
    max_tried: Annotated[int | None, Option(help="The most rows to try each voter on. Default: 200.")] = None,
    embedder: Annotated[str, Option(help="The model that finds the nearest rows, auto, or none.")] = "auto",
    nearest: Annotated[bool, Option(help="Try the nearest rows as exemplars, which cannot be cached.")] = True,
    teacher: Annotated[str | None, Option(help=f"It answers the rows that have no answer. {MODEL_HELP}")] = None,
    max_teacher_calls: Annotated[int | None, Option(help="The most questions to ask it. Default: all.")] = None,
    seed: Annotated[int, Option(help="Decides the split and the exemplars.")] = 0,
    out: Annotated[Path, Option(help="The file to write. The report and the progress go beside it.")] = Path(
        "fitted.json"
    ),
    force: Force = False,
    as_json: AsJson = False,
) -> None:
    """Choose voters and their weights on labelled rows, report on others, and write the file to deploy.

    With no -m, it fits a classifier on the rows alone.
    """
    voters = models.voters() if models.models or models.config else None
    options = asking.options(models.like) | models.options()
    nearness = options.pop("embedder", None) or (
        load_function("embedder", embedder) if names_function(embedder) else embedder
    )
    if shots is not None:
        options["n_shots"] = shots
    read = partial(
        rows_of,
        question_column=asking.question_column,
        answer_column=asking.answer_column,
        fields=fields_of(options.get("prompt")),
    )
    page, journal = (out.parent / f"{out.stem}{suffix}" for suffix in (".report.html", ".progress.jsonl"))
    make_way_for(out, force, inputs=[data, exemplars])
    examples = exemplars and read(exemplars)
    pedal = Pedal(voters or None, examples, max_tokens=asking.max_tokens, seed=seed, **options)
    with pedal, terminal.progress_bars() as progress:
        fitted = pedal.fit(
            read(data, needs_answer=teacher is None and max_loss is None, progress=progress),
            asking.scoring(),
            max_loss=max_loss,
            holdout=holdout,
            embedder=None if nearness == "none" else nearness,
            nearest=nearest,
            max_tried=max_tried,
            teacher=None if teacher is None else models.model(teacher),
            max_teacher_calls=max_teacher_calls,
            journal=journal,
            progress=progress,
        )
    report = fitted.report
    assert report
    fitted.save_config(out)
    atomic.write_text(page, render_fit(out.stem, report), private=True)
    if as_json:
        terminal.write(json.dumps(report, indent=2) + "\n")
    else:
        for table in fits.tables(report):
            terminal.show_table(table.title, table.columns, table.rows)
        terminal.say(report["verdict"], "bold")
        terminal.say("\n".join(fits.remarks(report)))
    terminal.say(f"Wrote {out}, for Pedal.from_config or an adapter's config_file. Report: {page}", stderr=True)
