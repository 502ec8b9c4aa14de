"""The steps of a fit: set rows aside, try the voters, choose among them, and measure the choice."""

import os
import random
import warnings
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import Field

from ensembles.errors import InvalidInputError
from ensembles.options import Options
from ensembles.pedal import retries
from ensembles.pedal.calls import Backend, together
from ensembles.pedal.fitting.embedding import Embedder
from ensembles.pedal.fitting.fitted import Fitted
from ensembles.pedal.fitting.journal import journal_at
from ensembles.pedal.fitting.labelled import Labelled
from ensembles.pedal.fitting.report import report
from ensembles.pedal.fitting.search import Search
from ensembles.pedal.fitting.split import FEWEST_FITTED, Split, split
from ensembles.pedal.fitting.tryout import SLICE, Tryout
from ensembles.pedal.fitting.voters import Case, Panel
from ensembles.pedal.method import PedalOptions
from ensembles.pedal.wording import Wording
from ensembles.rows.files import Row, rows_of
from ensembles.rows.journal import Progress
from ensembles.scoring.scorers import ScorerLike, scorer_for
from ensembles.scoring.values import canonical

Rows = str | os.PathLike[str] | Iterable[Mapping[str, Any] | Row]
SHOTS = 6
STRANGEST = 2  # percent of the labelled rows count as unlike the rest
FEW_REPORTED = 100


class FitOptions(Options):
    holdout: Any
    embedder: Embedder | None
    nearest: bool
    max_tried: int = Field(ge=FEWEST_FITTED)
    journal: Path | None
    progress: Progress


def fit(
    models: Sequence[Backend],
    wording: Wording,
    options: PedalOptions,
    examples: list[Row],
    rows: Rows,
    scorer: ScorerLike,
    how: FitOptions,
) -> Fitted:
    holdout = rows_of(how.holdout, wording.fields) if isinstance(how.holdout, Iterable | os.PathLike) else how.holdout
    parts = split(rows_of(rows, wording.fields), holdout, examples, wording.options.get("json_schema"), options.seed)
    for note in parts.notes:
        warnings.warn(note, stacklevel=3)
    scorer = scorer_for(scorer, [row.answer for row in parts.fitted])
    shots = options.n_shots if "n_shots" in options.model_fields_set else SHOTS
    shown = [] if examples else _fixed(parts, shots, options.seed)
    fixed, texts = examples or [parts.fitted[i] for i in shown], [wording.of_row(row).text for row in parts.fitted]
    labelled = Labelled(parts.fitted, texts, fixed, shots, parts.labels, how.embedder)
    panel = Panel(models, wording, labelled, scorer.name, options)
    shown_groups = {parts.groups[index] for index in shown}
    tried = [index for index, group in enumerate(parts.groups) if group not in shown_groups][: how.max_tried]
    if len({parts.groups[index] for index in tried}) < 2:
        raise InvalidInputError("Too few rows are left once the exemplars are drawn. Label more, or lower n_shots.")

    with journal_at(how.journal) as journal:
        run = partial(retries.run, ask=journal.ask, max_attempts=options.max_attempts)
        run(labelled.embed())
        tryout, cases = Tryout(panel, scorer, journal, run, how.progress), _cases(panel, parts, tried)
        tryout.run([parts.fitted[index] for index in tried], cases, nearest=how.nearest)

        how.progress("Choosing voters", 0, 1)
        search = Search(tryout, [parts.groups[index] for index in tried])
        chosen, cheaper = search.best(tryout.voters), None
        if any(voter.exemplars == "nearest" for voter in chosen.policy.voters):
            cheaper = search.best([voter for voter in tryout.voters if voter.exemplars != "nearest"])
        familiar = float(np.percentile([[*case.around.similarities, 0][0] for case in cases], STRANGEST))
        with_tools = any(case.question.options.get("tools") for case in cases)
        fitted = Fitted(panel, chosen.policy, tryout.baseline, familiar, with_tools, {})
        how.progress("Choosing voters", 1, 1)

        questions = [wording.of_row(row) for row in parts.reported]
        unseen = list(map(Case, questions, run(together([labelled.around(one.text) for one in questions]))))
        for start in range(0, len(unseen), SLICE):
            how.progress("Measuring", start, len(unseen))
            for voter in sorted([*chosen.policy.voters, fitted.baseline], key=lambda voter: voter.kind == "likelihood"):
                tryout.hear(unseen[start : start + SLICE], voter, chosen.policy.voters)
        how.progress("Measuring", len(unseen), len(unseen))

    notes = [*parts.notes, "A saved file holds your labelled rows. Share it only as you would share them."]
    if len(unseen) < FEW_REPORTED:
        notes.append(f"Figures from {len(unseen)} rows are rough. More labelled rows would narrow them.")
    return replace(fitted, report={**report(tryout, fitted, chosen, cheaper, parts.reported, unseen), "notes": notes})


def _fixed(parts: Split, shots: int, seed: int) -> list[int]:
    """The rows that are shown with every question: one for each label, or else `shots`, from different passages."""
    order = random.Random(seed).sample(range(len(parts.fitted)), len(parts.fitted))
    if 0 < len(parts.labels) <= len(order) / 3:
        return list({canonical(parts.fitted[index].answer): index for index in order}.values())
    return list({parts.groups[index]: index for index in order}.values())[:shots]


def _cases(panel: Panel, parts: Split, tried: Sequence[int]) -> list[Case]:
    members, vectors = defaultdict(set), panel.labelled.vectors
    for index, group in enumerate(parts.groups):
        members[group].add(index)
    return [
        Case(
            panel.wording.of_row(parts.fitted[index]),
            panel.labelled.surroundings(None if vectors is None else vectors[index], members[parts.groups[index]]),
        )
        for index in tried
    ]
