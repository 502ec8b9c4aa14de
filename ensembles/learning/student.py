"""The student: an ordinary fit on a task's rows, with the threshold that the random checks support."""

import json
import logging
import statistics
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ensembles.backends import retries
from ensembles.backends.calls import Completion, Steps
from ensembles.backends.dispatch import dispatch
from ensembles.backends.embedding import ENGLISH, MULTILINGUAL, Embedder, EmbedderLike
from ensembles.deciding import answers
from ensembles.deciding.labelled import Labelled, Vectors
from ensembles.deciding.layouts import Turns
from ensembles.deciding.panel import Panel
from ensembles.deciding.plan import Stage
from ensembles.deciding.question import Question
from ensembles.deciding.threshold import Threshold
from ensembles.errors import InvalidInputError
from ensembles.fitting import stored
from ensembles.fitting.fit import FitOptions, fit
from ensembles.fitting.fitted import Fitted
from ensembles.fitting.thresholds import RISK, threshold_for
from ensembles.learning.options import Learning
from ensembles.learning.records import Answered, Fit, Status, Task, digest
from ensembles.learning.store import Store
from ensembles.rows.files import Row
from ensembles.scoring.scorers import scorer_for
from ensembles.scoring.values import as_text, canonical

MOST_CHECKS = 1000  # that a promise rests on
RISK_AFTER_SHIFT = 0.01  # fits then come in quick succession on few checks, and each could be the one that misses
MOST_TRIED = 200  # rows, on which the weights are fitted
FREE_FORM_SHARE = 0.9  # of answers that differ from all the others before them
LONG_ANSWER = 300  # characters
BATCH = 4  # texts, few enough that a question does not wait long for the embedder
SAVED_AT_ONCE = 500  # vectors, few enough that other workers do not wait long to write
logger = logging.getLogger("ensembles.learning")
Pause = Callable[[], None]
"""Called often during long work. It may wait, or raise to end the work."""


class _NoPromise(Exception):
    """The usual outcome of an early fit, and no fault."""


@dataclass(frozen=True)
class Student:
    fitted: Fitted
    threshold: Threshold
    status: Status
    """The task's, with the fit that this student is."""
    known: frozenset[Hashable]
    """The answers that it has seen."""

    def stage_for(self, row: Answered, asked: Question) -> Stage:
        """The question is worded from its row, as were those that the threshold was tested on."""
        question = self.fitted.panel.layout.wording.of_row(row_of(row))
        return self.fitted.stage_on(replace(question, options=asked.options, passages=asked.passages))

    def agrees(self, own: Completion, answer: Any) -> bool:
        scorer = scorer_for(self.fitted.panel.scorer, [answer], self.fitted.panel.options.json_schema)
        return scorer.is_right(scorer.score(answers.output(own), answer))

    def is_valid(self, now: Status) -> bool:
        """An older student serves while a newer one is being loaded, unless what it rested on is gone."""
        predates_no_shift = replace(now, fit=self.status.fit).holds_promise
        return now.holds_promise and predates_no_shift and now.deletions == self.status.deletions


class School:
    """Fits and loads students. `panel` has the Pedal's models and options, and `seed` is the Pedal's own fit."""

    def __init__(self, panel: Panel, seed: Fitted | None, settings: Learning, store: Store, pause: Pause) -> None:
        assert panel.options.min_accuracy
        self._panel, self._seed, self._store, self._pause = panel, seed, store, pause
        self._target = panel.options.min_accuracy
        self._embedder = settings.embedder
        if self._embedder == "auto" and seed and seed.panel.labelled.embedder:
            self._embedder = seed.panel.labelled.embedder.source
        backends = [*panel.models, Embedder(self._embedder)]
        own_rows = [*panel.layout.examples, *(seed.panel.labelled.rows if seed else ())]
        self.student_id = digest(
            [
                [[backend.name, backend.signature] for backend in backends],
                list(map(stored.row_entry, own_rows)),
                [self._target, 2],  # saved students are found by this digest, so it must not change
            ]
        )
        """Equal for Pedals that can share their fits."""

    def fit(self, task: Task, status: Status) -> Student | None:
        """Fit the task's rows and save the outcome. None if nothing can be promised."""
        rows, checks = self._store.lessons(task, MOST_CHECKS)
        try:
            fitted = self._fit(task, rows, checks)
            threshold = self._threshold(fitted, status)
        except (_NoPromise, InvalidInputError) as error:
            if isinstance(error, InvalidInputError):
                logger.warning("The student in %s could not be fitted. %s", self._store.database.folder, error)
            made = Fit(status.watch.answers, self._target, False, f"Nothing is promised. {error}")
            self._store.save_fit(task, self.student_id, made, None, status.deletions)
            return None
        tested = fitted.record.tested or ()
        share = statistics.fmean(confidence >= threshold for confidence, _ in tested)
        note = f"On {len(tested):,} random checks, {self._target} can be promised for {share:.0%} of the questions."
        embedder = fitted.panel.labelled.embedder
        content = json.dumps({"embedder": embedder and embedder.name, "fit": stored.entry_of(fitted)})
        made = Fit(status.watch.answers, self._target, True, note)
        saved = self._store.save_fit(task, self.student_id, made, content, status.deletions)
        return self._student(fitted, replace(status, fit=saved)) if saved else None

    def load(self, task: Task, status: Status) -> Student | None:
        """The fit that another worker, or an earlier run, has saved. None if it has just been replaced."""
        text = self._store.content_of(status.fit) if status.fit else None
        if text is None:
            return None
        content = json.loads(text)
        embedder = _Remembering(content["embedder"] if self._embedder == "auto" else self._embedder, self._pause)
        fitted = stored.fitted_of(content["fit"], self._panel_for(task), embedder)
        labelled = fitted.panel.labelled
        self._recall(embedder, labelled.rows, labelled.questions)
        retries.run(labelled.embed(), dispatch, self._panel.options.max_attempts)
        return self._student(fitted, status)

    def _fit(self, task: Task, taught: list[Answered], checks: list[Answered]) -> Fitted:
        panel = self._panel_for(task)
        _refuse_free_form([row.answer for row in (*taught, *checks)], has_models=bool(panel.models))
        rows, held_out = list(map(row_of, taught)), list(map(row_of, checks))
        embedder, known = self._embedder_for(task), set[str]()
        if isinstance(embedder, _Remembering):
            everything = [*rows, *held_out]
            known = self._recall(embedder, everything, list(map(panel.layout.wording.of_row, everything)))
        given = {"holdout": held_out, "embedder": embedder, "max_tried": MOST_TRIED, "warns": False}
        how = FitOptions.of({**given, "progress": lambda *_: self._pause()})
        fitted = fit(panel, [*self._seed_rows(panel, [*rows, *held_out]), *rows], None, how)
        self._remember(fitted.panel.labelled, known)
        return fitted

    def _threshold(self, fitted: Fitted, status: Status) -> float:
        tested, risk = fitted.record.tested or (), RISK_AFTER_SHIFT if status.watch.shifts else RISK
        threshold = threshold_for([one for one, _ in tested], [right for _, right in tested], self._target, risk)
        if threshold is None:
            raise _NoPromise(f"{len(tested):,} random checks are too few, or too often wrong, for {self._target}.")
        return threshold

    def _student(self, fitted: Fitted, status: Status) -> Student:
        known = frozenset(canonical(row.answer) for row in fitted.panel.labelled.rows)
        return Student(fitted, Threshold(self._threshold(fitted, status), self._target), status, known)

    def _panel_for(self, task: Task) -> Panel:
        options = self._panel.options.model_copy(update=task.asking)
        return Panel(self._panel.models, Turns(options, self._panel.layout.examples), options)

    def _seed_rows(self, panel: Panel, newer: Sequence[Row]) -> list[Row]:
        """The rows that the Pedal was fitted on, if the task asks for their kind of answer."""
        if not (self._seed and self._seed.covers(Question({}, "", panel.options.for_models))):
            return []
        asked_again = {row.key for row in newer}
        rows = [row for row in self._seed.panel.labelled.rows if row.key not in asked_again]
        schema = panel.options.json_schema
        return [row for row in rows if not answers.violation(schema, panel.written(row.answer).value)]

    def _embedder_for(self, task: Task) -> "_Remembering | str":
        """A task's first fit chooses the embedder, and later ones keep it."""
        if self._embedder != "auto":
            return _Remembering(self._embedder, self._pause)
        chosen = self._store.embedder_of(task, among=(ENGLISH, MULTILINGUAL))
        return _Remembering(chosen, self._pause) if chosen else "auto"

    def _recall(self, embedder: "_Remembering", rows: Sequence[Row], questions: Sequence[Question]) -> set[str]:
        """Give the embedder the saved vectors of these rows, and return the ids of the rows that have one."""
        queries = {_id_of(row): question.query for row, question in zip(rows, questions, strict=True)}
        saved = self._store.vectors(embedder.signature, queries)
        embedder.known = {queries[row_id]: np.frombuffer(vector, "<f4") for row_id, vector in saved.items()}
        return set(saved)

    def _remember(self, labelled: Labelled, known: set[str]) -> None:
        assert labelled.embedder and labelled.vectors is not None
        pairs = zip(map(_id_of, labelled.rows), labelled.vectors, strict=True)
        new = [(row_id, vector.astype("<f4").tobytes()) for row_id, vector in pairs if row_id not in known]
        for start in range(0, len(new), SAVED_AT_ONCE):
            self._store.save_vectors(labelled.embedder.signature, dict(new[start : start + SAVED_AT_ONCE]))


class _Remembering(Embedder):
    """Its first call, which is for the labelled rows, embeds only the texts whose vectors are not `known`."""

    def __init__(self, source: EmbedderLike, pause: Pause) -> None:
        super().__init__(source)
        self.known: dict[str, Vectors] | None = None
        self._pause = pause

    def embed(self, texts: Sequence[str]) -> Steps[Vectors]:
        known, self.known = self.known, None
        if known is None:
            return (yield from super().embed(texts))
        new = sorted({text for text in texts if text not in known}, key=len)
        for start in range(0, len(new), BATCH):
            self._pause()
            batch = new[start : start + BATCH]
            known.update(zip(batch, (yield from super().embed(batch)), strict=True))
        return np.array([known[text] for text in texts], dtype=np.float32)


def row_of(answered: Answered) -> Row:
    return Row(answered.question, answered.answer, as_text(answered.answer), answered.columns)


def _id_of(row: Row) -> str:
    return Answered(row.question, row.answer, row.columns).id


def _refuse_free_form(said: Sequence[Any], *, has_models: bool) -> None:
    """Fitting on them would only take processor time from the questions."""
    if len(set(map(canonical, said))) <= FREE_FORM_SHARE * len(said):
        return
    if not has_models:
        raise _NoPromise("The teacher's answers hardly ever repeat, and only a model can write new ones.")
    if statistics.median(len(text) if isinstance(text, str) else 0 for text in said) > LONG_ANSWER:
        raise _NoPromise("The teacher's answers are long free-form texts, on which no two models agree.")
