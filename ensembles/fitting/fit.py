"""The steps of a fit: set rows aside, try the voters, choose among them, and measure the choice."""

import os
import random
import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import Field

from ensembles.backends import retries
from ensembles.backends.calls import Call, Completion, Results, Steps, is_lasting, together
from ensembles.backends.dispatch import dispatch
from ensembles.backends.embedding import ENGLISH, Embedder
from ensembles.deciding.decision import Decision
from ensembles.deciding.labelled import Labelled, varying
from ensembles.deciding.panel import Panel
from ensembles.deciding.plan import Stage
from ensembles.deciding.poll import Poll, Vote
from ensembles.errors import InvalidInputError
from ensembles.fitting import rows as from_rows
from ensembles.fitting.fitted import Fitted, Record
from ensembles.fitting.journal import Journal, journal_at
from ensembles.fitting.report import report, row_lines
from ensembles.fitting.search import FOLDS, Outcome, Search
from ensembles.fitting.split import FEWEST_FITTED, Split, split
from ensembles.fitting.trial import SLICE, Trial
from ensembles.options import Options
from ensembles.rows.files import Row
from ensembles.rows.journal import Progress, tracked
from ensembles.scoring.scorers import Scorer, ScorerLike, keeping_apart, scorer_for

Rows = str | os.PathLike[str] | Iterable[Mapping[str, Any] | Row]
SHOTS = 6
TRIED, TRIED_WITHOUT_MODELS = 200, 1000  # rows
STRANGEST = 2  # percent of the labelled rows count as unlike the rest
USUAL_CUT_OFFS = 0.05  # the share of rows with a cut-off reply that is enough for the weights to learn from
FEW_REPORTED = 100
EMBEDDED_AT_ONCE = 256  # rows, between reports of progress
NEEDS_EMBEDDER = "A Pedal without a model answers from the nearest rows, so it needs an embedder."


class FitOptions(Options):
    holdout: Any = None
    embedder: Any = "auto"
    nearest: bool = True
    max_tried: int | None = Field(default=None, ge=FEWEST_FITTED)
    max_teacher_calls: int | None = Field(default=None, ge=1)
    warns: bool = True
    public: Any = None
    """As in `Labelled`."""
    shows_rows: bool = True
    """Whether the rows may be exemplars, beside the app's own examples."""
    journal: Path | None = None
    progress: Progress | None = None
    is_cascade: bool = False

    @property
    def holds_rows(self) -> bool:
        return isinstance(self.holdout, Iterable | os.PathLike)


def fit(panel: Panel, rows: Rows, scorer: ScorerLike, how: FitOptions, earlier: Fitted | None = None) -> Fitted:
    """With an `earlier` fit, its rows, exemplars, embedder and voters are kept, and `rows` are added."""
    wording, options, schema = panel.layout.wording, panel.options, panel.options.json_schema
    holdout = from_rows.read(how.holdout, panel) if how.holds_rows else how.holdout
    given = from_rows.read(rows, panel, how.progress)
    from_rows.check_answers([*given, *(holdout if isinstance(holdout, list) else ())], schema)
    sides = earlier.split if earlier else Split()
    parts = split(given, holdout, panel.layout.examples, options.seed, sides, how.progress)
    answered = [row for row in parts.rows if row.answer != ""]
    grader = scorer_for(scorer, [row.answer for row in answered], schema)
    labels = from_rows.labels_of(answered, schema, grader.name, has_models=bool(panel.models), public=how.public)
    if earlier or not isinstance(scorer, str):
        grader = keeping_apart(grader, labels)
    if labels and grader.name != "set":
        parts.notes.extend(from_rows.rare_labels(parts.rows))
    for note in parts.notes if how.warns else ():
        warnings.warn(note, stacklevel=4)

    with journal_at(how.journal) as journal:
        questions = list(map(wording.of_row, tracked(parts.rows, "Preparing rows", how.progress)))
        labelled = Labelled(parts.rows, questions, labels=labels, public=how.public)
        labelled.embeds = varying(labelled.questions, with_passages=not panel.models)
        steps = _extended(labelled, earlier) if earlier else _prepared(labelled, panel, parts, grader, how)
        labelled = retries.run(steps, partial(_embed, progress=how.progress), options.max_attempts)
        fitting = _Fitting(panel.with_rows(labelled, grader.name), parts, how, earlier)
        return replace(fitting.run(grader, journal), own_scorer=scorer if callable(scorer) else None)


def _prepared(labelled: Labelled, panel: Panel, parts: Split, scorer: Scorer, how: FitOptions) -> Steps[Labelled]:
    """With exemplars, an embedder and vectors."""
    options, source = panel.options, how.embedder
    if source == "auto":  # where the answers are in passages, the nearest rows have none to lend
        source = None if panel.models and parts.rows[0].has_passages else ENGLISH
    if source is None and not panel.models:
        raise InvalidInputError(NEEDS_EMBEDDER)
    labelled.embedder = source if source is None or isinstance(source, Embedder) else Embedder(source)
    labelled.shots = options.n_shots if "n_shots" in options.model_fields_set else SHOTS
    if panel.models:
        count = 0 if scorer.name == "set" else len(labelled.labels)
        drawn = from_rows.fixed_exemplars(parts, count, labelled.shots, options.seed) if how.shows_rows else []
        labelled.fixed = panel.layout.examples or drawn
    if how.embedder == "auto" and source:
        labelled = yield from from_rows.with_better_embedder(labelled, parts)
    yield from labelled.embed()
    return labelled


def _embed(calls: list[Call], context: Any = None, *, progress: Progress | None) -> Results:
    """Texts of like length go together, since a batch is padded."""
    order = sorted(range(len(calls)), key=lambda index: len(calls[index].prompt))
    results: dict[int, Completion | Exception] = {}
    report = partial(progress or (lambda *_: None), "Embedding rows")
    for start in range(0, len(calls), EMBEDDED_AT_ONCE):
        report(start, len(calls))
        batch = order[start : start + EMBEDDED_AT_ONCE]
        results.update(zip(batch, dispatch([calls[index] for index in batch], context), strict=True))
    report(len(calls), len(calls))
    return [results[index] for index in range(len(calls))]


def _extended(labelled: Labelled, earlier: Fitted) -> Steps[Labelled]:
    old, latest = earlier.panel.labelled, {row.key: row for row in labelled.rows}
    fixed = [latest.get(row.key, row) for row in old.fixed]
    embeds = old.embeds if isinstance(old.embeds, str) else labelled.embeds
    labelled = replace(labelled, fixed=fixed, shots=old.shots, embedder=old.embedder, embeds=embeds)
    yield from labelled.embed(known=old)
    return labelled


@dataclass
class _Fitting:
    deployed: Panel
    """With all the rows. Voters are chosen and reported on without the held-out ones."""
    parts: Split
    how: FitOptions
    earlier: Fitted | None

    def __post_init__(self) -> None:
        self._panel = self.deployed.with_rows(
            self.deployed.labelled.first(len(self.parts.fitted)), self.deployed.scorer
        )
        self._progress = self.how.progress or (lambda *_: None)
        self._held_out = range(len(self.parts.fitted), len(self.parts.groups))
        known = self.earlier.record.votes if self.earlier else {}
        self._votes = [{key: vote.copy() for key, vote in known.get(row.key, {}).items()} for row in self.parts.rows]

    def run(self, scorer: Scorer, journal: Journal) -> Fitted:
        tried = self._tried()
        trial = self._try_voters(tried, scorer, journal)
        self._progress("Choosing voters", 0, 1)
        search = Search(trial, [self.parts.groups[index] for index in tried])
        chosen, cheaper = search.best(trial.voters), None
        if any(voter.exemplars == "nearest" for voter in chosen.voters):
            cheaper = search.best([voter for voter in trial.voters if voter.exemplars != "nearest"])
        stage = _stage(chosen, trial.polls)
        self._progress("Choosing voters", 1, 1)

        polls = self._polls(self._panel, self._held_out, self._progress)
        lines = row_lines(trial, self.parts.held_out, polls, self._measure(trial, stage, polls))
        tested = self._test(trial, stage)
        notes = [*self.parts.notes, "A saved file holds your labelled rows. Share it only as you would share them."]
        threshold = self.deployed.options.min_confidence if self.how.is_cascade else None
        if threshold and not chosen.combiner.witnesses and all(line["confidence"] >= threshold for line in lines):
            notes.append(f"No held-out row is below min_confidence={threshold}, so none would be escalated. Raise it.")
        if len(polls) < FEW_REPORTED:
            notes.append(f"Figures from {len(polls)} rows are rough. More labelled rows would narrow them.")
        figures = {**report(trial, chosen, cheaper, lines, tested), "notes": notes}
        return Fitted.of(self.deployed, stage, trial.baseline, self._record(trial, stage, tested), figures)

    def _tried(self) -> list[int]:
        """The rows that the models were asked about before, and up to `max_tried` of the new ones."""
        fitted, groups = self.parts.fitted, self.parts.groups
        shown = {row.key for row in self.deployed.labelled.fixed}
        shown_groups = {group for row, group in zip(fitted, groups, strict=False) if row.key in shown}
        usable = [index for index in range(len(fitted)) if groups[index] not in shown_groups]
        asked = [index for index in usable if self._votes[index]]
        if asked and self.earlier:
            old = {row.key for row in self.earlier.panel.labelled.rows}
            usable = [index for index in usable if fitted[index].key not in old]
        elif self.earlier:
            random.Random(self.deployed.options.seed).shuffle(usable)
        most = self.how.max_tried or (TRIED if self.deployed.models else TRIED_WITHOUT_MODELS)
        if len(usable) > most and len({groups[index] for index in usable[:most]}) < FOLDS:
            random.Random(self.deployed.options.seed).shuffle(usable)  # or one long conversation would be all of them
        tried = asked + usable[:most]
        if len({groups[index] for index in tried}) < 2:
            raise InvalidInputError("Too few rows are left once the exemplars are drawn. Label more, or lower n_shots.")
        return tried

    def _try_voters(self, tried: Sequence[int], scorer: Scorer, journal: Journal) -> Trial:
        has_nearest = self.how.nearest and self.deployed.labelled.embedder and not self.parts.rows[0].has_passages
        exemplars = ["no", "fixed", "nearest"] if has_nearest else ["no", "fixed"]
        if not self.how.shows_rows:
            exemplars = ["no", "fixed"] if self.deployed.labelled.fixed else ["no"]
        rows = [self.parts.fitted[index] for index in tried]
        trial = Trial(self._panel, scorer, journal, rows, self._polls(self._panel, tried, self._progress), exemplars)
        trial.is_cascade = self.how.is_cascade
        if self.earlier:
            trial.try_again(self.earlier.model_voters, self.earlier.record.seconds, self._progress)
        else:
            trial.try_all(self._progress)
        return trial

    def _polls(self, panel: Panel, indices: Sequence[int], progress: Progress | None = None) -> list[Poll]:
        """No row is its own neighbour, nor is any of its group. Polls of one row share what the models have said."""
        everything, members = self.deployed.labelled, self.parts.members(len(panel.labelled.rows))
        polls = []
        for index in tracked(indices, "Finding neighbours", progress, SLICE):
            vector = None if everything.vectors is None else everything.vectors[index]
            near = panel.labelled.nearest(vector, members[self.parts.groups[index]])
            polls.append(Poll(everything.questions[index], panel, near, votes=self._votes[index]))
        return polls

    def _measure(self, trial: Trial, stage: Stage, polls: Sequence[Poll]) -> list[Decision | None]:
        voters = sorted({*stage.voters, *filter(None, [trial.baseline])}, key=lambda voter: (voter.phase, voter.key))
        for start in range(0, len(polls), SLICE):
            self._progress("Measuring", start, len(polls))
            for voter in voters:
                trial.hear(polls[start : start + SLICE], voter, stage.voters)
        self._progress("Measuring", len(polls), len(polls))
        return _decide(trial, stage, polls)

    def _test(self, trial: Trial, stage: Stage) -> list[tuple[float, bool]]:
        """The deployed file's answers, with the other held-out rows among the neighbours. A group counts once."""
        independent = {self.parts.groups[index]: index for index in reversed(self._held_out)}
        indices, rows = sorted(independent.values()), self.deployed.labelled.rows
        decisions = _decide(trial, stage, self._polls(self.deployed, indices))
        return [
            (decision.confidence, trial.scorer.is_right(trial.score(rows[index], decision.answer)))
            for index, decision in zip(indices, decisions, strict=True)
            if decision
        ]

    def _record(self, trial: Trial, stage: Stage, tested: list[tuple[float, bool]]) -> Record:
        kept = [voter for voter in (*stage.voters, trial.baseline) if voter and voter.models]
        votes = {
            row.key: {voter.key: own[voter.key] for voter in kept if voter.key in own}
            for row, own in zip(self.parts.rows, self._votes, strict=True)
            if own
        }
        return Record(len(self.parts.held_out), tested, votes, {voter.key: trial.seconds([voter]) for voter in kept})


def _stage(chosen: Outcome, polls: Sequence[Poll]) -> Stage:
    """With what the tried rows say of usual questions and usual replies."""
    nearest = [poll.near.similarities[0] if poll.near.rows else 0.0 for poll in polls]
    cut_off = [any(poll.votes.get(voter.key, Vote()).is_cut_off for voter in chosen.voters) for poll in polls]
    familiar, knows_cut_offs = float(np.percentile(nearest, STRANGEST)), sum(cut_off) >= USUAL_CUT_OFFS * len(polls)
    if polls[0].question.passages is not None:  # new documents bring new questions, and the passages vouch for them
        familiar = 0.0
    return Stage(chosen.voters, replace(chosen.combiner, familiar=familiar, knows_cut_offs=knows_cut_offs))


def _decide(trial: Trial, stage: Stage, polls: Sequence[Poll]) -> list[Decision | None]:
    """None where no voter could answer."""
    outcomes = trial.run(together(list(map(stage.decide, polls)), return_exceptions=True))
    for outcome in outcomes:
        if isinstance(outcome, Exception) and not is_lasting(outcome):
            raise outcome
    return [None if isinstance(outcome, Exception) else outcome for outcome in outcomes]
