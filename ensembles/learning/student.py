"""The student: an ordinary fit on a task's rows, with the threshold that the random checks support."""

import contextlib
import logging
import statistics
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ensembles.backends import retries
from ensembles.backends.calls import Completion
from ensembles.backends.dispatch import dispatch
from ensembles.backends.embedding import ENGLISH, MULTILINGUAL, Embedder
from ensembles.deciding import answers
from ensembles.deciding.decision import Decision
from ensembles.deciding.labelled import Labelled
from ensembles.deciding.layouts import Turns
from ensembles.deciding.panel import Panel
from ensembles.deciding.plan import Stage
from ensembles.deciding.question import Question
from ensembles.deciding.threshold import Threshold
from ensembles.errors import InvalidInputError
from ensembles.fitting import stored
from ensembles.fitting.fit import FitOptions, fit
from ensembles.fitting.fitted import Fitted
from ensembles.fitting.labels import Labels, earned_by
from ensembles.fitting.thresholds import RISK, threshold_for
from ensembles.learning.options import Learning
from ensembles.learning.records import Answered, Content, Fit, Status, Task, digest, has_passages, id_of
from ensembles.learning.store import Store
from ensembles.rows.files import Row
from ensembles.scoring.scorers import scorer_for
from ensembles.scoring.values import canonical

MOST_CHECKS = 1000  # that a promise rests on
RISK_AFTER_SHIFT = 0.01  # fits then come in quick succession on few checks, and each could be the one that misses
FREE_FORM_SHARE = 0.9  # of answers that differ from all the others before them
LONG_ANSWER = 300  # characters
FEWEST_LEFT = 0.8  # of the rows of a saved student, for its promise to hold
SAVED_AT_ONCE = 500  # vectors, few enough that other workers do not wait long to write
_HOW_TO_OFFER = "If such an answer is for everyone, name it in the system prompt or the schema."
logger = logging.getLogger("ensembles.learning")
Pause = Callable[[], None]
"""Called often during long work. It may wait, or raise to end the work."""


class _NoPromise(Exception):
    """The usual outcome of an early fit, and no fault."""


@dataclass(frozen=True)
class Promise(Threshold):
    """No answer is exempt from it, or the random checks would not be a fair sample."""

    is_outranked: Callable[[Completion], bool] = lambda _: False

    def objection(self, decision: Decision) -> str | None:
        if self.is_outranked(decision.answer):
            return "is not what the teacher last said to this very question"
        return super().objection(replace(decision, finding=replace(decision.finding, is_exempt=False)))


@dataclass(frozen=True)
class Student:
    fitted: Fitted
    threshold: Promise
    status: Status
    """The task's, with the fit that this student is."""
    known: frozenset[Hashable]
    """The answers that it has seen."""

    def covers(self, row: Row) -> bool:
        return has_passages(row) == has_passages(self.fitted.panel.labelled.rows[0])

    def stage_for(self, row: Row, asked: Question) -> Stage:
        """The question is worded from its row, as were those that the threshold was tested on."""
        question = self.fitted.panel.layout.wording.of_row(row)
        return self.fitted.stage_on(replace(question, options=asked.options, passages=asked.passages))

    def promise_after(self, taught: Answered | None) -> Promise:
        """For a question that the teacher may have answered before."""
        return replace(self.threshold, is_outranked=lambda own: bool(taught and not self.agrees(own, taught.answer)))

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
        self._embedder, self._shares_examples = settings.embedder, settings.share_examples
        if self._embedder == "auto" and seed and seed.panel.labelled.embedder:
            self._embedder = seed.panel.labelled.embedder.source
        backends = [*panel.models, Embedder(self._embedder)]
        own_rows = [*panel.layout.examples, *(seed.panel.labelled.rows if seed else ())]
        self.student_id = digest(
            [
                [[backend.name, backend.signature] for backend in backends],
                list(map(stored.row_entry, own_rows)),
                [self._target, 2],  # saved students are found by this digest, so it must not change
                *(["shares examples"] if settings.share_examples else []),
            ]
        )
        """Equal for Pedals that can share their fits."""

    def fit(self, task: Task, status: Status) -> Student | None:
        """Fit the task's rows and save the outcome. None if nothing can be promised."""
        rows, checks = ([one.row for one in part] for part in self._store.lessons(task, MOST_CHECKS))
        try:
            fitted, earned = self._fit(task, rows, checks)
            threshold = self._threshold(fitted, status)
        except (_NoPromise, InvalidInputError) as error:
            reason = str(error)
            if isinstance(error, InvalidInputError):  # it may quote a row, and the note would outlive that
                logger.warning("The student in %s could not be fitted. %s", self._store.database.folder, error)
                reason = "The fit failed, and the logger ensembles.learning was told why."
            made = Fit(status.watch.answers, self._target, False, f"Nothing is promised. {reason}")
            self._store.save_fit(task, self.student_id, made, None, status.deletions)
            return None
        tested, labelled = fitted.record.tested or (), fitted.panel.labelled
        share = statistics.fmean(confidence >= threshold for confidence, _ in tested)
        note = f"On {len(tested):,} random checks, {self._target} can be promised for {share:.0%} of the questions."
        embedder = labelled.embedder.name if labelled.embedder else None
        content = Content.of(stored.entry_of(fitted), embedder, labelled.rows, labelled.fixed, earned)
        made = Fit(status.watch.answers, self._target, True, note + _no_labels(labelled))
        saved = self._store.save_fit(task, self.student_id, made, content.text, status.deletions)
        return self._student(fitted, replace(status, fit=saved)) if saved else None

    def load(self, task: Task, status: Status) -> Student | None:
        """The fit that another worker or an earlier run has saved. None if it has been replaced, or its rows have."""
        text = self._store.content_of(status.fit) if status.fit else None
        if not (content := Content.read(text) if text else None):
            return None
        panel, taught = self._panel_for(task), [one.row for one in self._store.lessons(task, 0)[0]]
        kept = {id_of(row): row for row in (*self._seed_rows(panel, []), *taught)}
        rows = [kept[row_id] for row_id in content.rows if row_id in kept]
        if len(rows) < FEWEST_LEFT * len(content.rows):
            return None
        source = content.embedder and (content.embedder if self._embedder == "auto" else self._embedder)
        fitted = stored.fitted_of(content.fit, panel, source)
        labelled = fitted.panel.labelled
        labelled.rows, labelled.questions = rows, list(map(panel.layout.wording.of_row, rows))
        labelled.fixed = panel.layout.examples or [kept[row_id] for row_id in content.fixed if row_id in kept]
        labelled.public = self._labels(task, content.earned)
        with self._recalling(labelled.embedder, rows, panel):
            retries.run(labelled.embed(), dispatch, self._panel.options.max_attempts)
        return self._student(fitted, status)

    def _fit(self, task: Task, rows: list[Row], checks: list[Row]) -> tuple[Fitted, list[str]]:
        """With the labels that the rows have earned. An answer that rests on passages is lent to no question."""
        panel = self._panel_for(task)
        reads_passages = 2 * sum(map(has_passages, (*rows, *checks))) > len(rows) + len(checks)
        if reads_passages and not panel.models:
            raise _NoPromise("The answers rest on passages, which only a model can read. Pass one as the student.")
        rows, checks = ([row for row in part if has_passages(row) == reads_passages] for part in (rows, checks))
        _refuse_free_form([row.answer for row in (*rows, *checks)], has_models=bool(panel.models))
        seeded = [row for row in self._seed_rows(panel, [*rows, *checks]) if has_passages(row) == reads_passages]
        rows = list({row.key: row for row in (*seeded, *rows)}.values())  # of two spellings, the newer
        earned = [] if reads_passages else earned_by([*rows, *checks])
        labels = self._labels(task, earned)
        if not (panel.models or any(row.answer in labels for row in rows)):
            raise _NoPromise(f"None of the teacher's answers is a label yet. {_HOW_TO_OFFER}")
        embedder = None if reads_passages else self._embedder_for(task)
        given = {"holdout": checks, "embedder": embedder, "warns": False, "public": labels}
        how = FitOptions.of({**given, "shows_rows": self._shares_examples, "progress": lambda *_: self._pause()})
        with self._recalling(embedder, [*rows, *checks], panel) as known:
            fitted = fit(panel, rows, None, how)
        self._remember(fitted.panel.labelled, known)
        return fitted, earned

    def _labels(self, task: Task, earned: Sequence[str]) -> Labels:
        examples = [row.answer for row in self._panel.layout.examples]
        return Labels([task.asking, examples, self._seed.listed_labels if self._seed else []], earned)

    def _threshold(self, fitted: Fitted, status: Status) -> float:
        tested, risk = fitted.record.tested or (), RISK_AFTER_SHIFT if status.watch.shifts else RISK
        threshold = threshold_for([one for one, _ in tested], [right for _, right in tested], self._target, risk)
        if threshold is None:
            raise _NoPromise(f"{len(tested):,} random checks are too few, or too often wrong, for {self._target}.")
        return threshold

    def _student(self, fitted: Fitted, status: Status) -> Student:
        known = frozenset(canonical(row.answer) for row in fitted.panel.labelled.rows)
        return Student(fitted, Promise(self._threshold(fitted, status), self._target), status, known)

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

    def _embedder_for(self, task: Task) -> Embedder | str:
        """A task's first fit chooses the embedder, and later ones keep it."""
        if self._embedder != "auto":
            return Embedder(self._embedder)
        chosen = self._store.embedder_of(task, among=(ENGLISH, MULTILINGUAL))
        return Embedder(chosen) if chosen else "auto"

    @contextlib.contextmanager
    def _recalling(self, embedder: Embedder | str | None, rows: Sequence[Row], panel: Panel) -> Iterator[set[str]]:
        """Lend the embedder the saved vectors of these rows, and give the ids of the rows that have one."""
        if not isinstance(embedder, Embedder):
            yield set()
            return
        queries = {id_of(row): panel.layout.wording.of_row(row).query for row in rows}
        saved = self._store.vectors(embedder.signature, queries)
        embedder.vectors = {queries[row_id]: np.frombuffer(vector, "<f4") for row_id, vector in saved.items()}
        embedder.pause = self._pause
        yield set(saved)
        embedder.vectors, embedder.pause = {}, None

    def _remember(self, labelled: Labelled, known: set[str]) -> None:
        """A saved vector is that of its question's own `query`."""
        if labelled.embedder is None or labelled.vectors is None:
            return
        new = [
            (row_id, vector.astype("<f4").tobytes())
            for row_id, question, vector in zip(
                map(id_of, labelled.rows), labelled.questions, labelled.vectors, strict=True
            )
            if row_id not in known and labelled.query(question) == question.query
        ]
        for start in range(0, len(new), SAVED_AT_ONCE):
            self._store.save_vectors(labelled.embedder.signature, dict(new[start : start + SAVED_AT_ONCE]))


def _no_labels(labelled: Labelled) -> str:
    """A remark on the answers that a classifier may not give. It quotes none of them."""
    share = statistics.fmean(not labelled.lends(row.answer) for row in labelled.rows)
    return f" Of the answers, {share:.0%} are no labels. {_HOW_TO_OFFER}" if labelled.labels and share >= 0.01 else ""


def _refuse_free_form(said: Sequence[Any], *, has_models: bool) -> None:
    """Fitting on them would only take processor time from the questions."""
    if len(set(map(canonical, said))) <= FREE_FORM_SHARE * len(said):
        return
    if not has_models:
        raise _NoPromise("The teacher's answers hardly ever repeat, and only a model can write new ones.")
    if statistics.median(len(text) if isinstance(text, str) else 0 for text in said) > LONG_ANSWER:
        raise _NoPromise("The teacher's answers are long free-form texts, on which no two models agree.")
