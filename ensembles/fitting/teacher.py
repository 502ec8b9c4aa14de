"""Having a teacher answer the rows that have no answer, the most useful first."""

import contextlib
import heapq
import math
import os
import random
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from typing import Any

import numpy as np

from ensembles.backends import retries
from ensembles.backends.calls import Completion, Steps, is_lasting, together
from ensembles.backends.embedding import ENGLISH, Embedder
from ensembles.backends.kinds import ModelLike, backends_of
from ensembles.deciding import answers, escalation, forms
from ensembles.deciding.decision import Decision
from ensembles.deciding.labelled import Labelled, Vectors, varying
from ensembles.deciding.panel import Panel
from ensembles.deciding.poll import Poll
from ensembles.deciding.question import Question
from ensembles.errors import InvalidInputError
from ensembles.fitting import rows as from_rows
from ensembles.fitting.fit import NEEDS_EMBEDDER, FitOptions, Rows, fit
from ensembles.fitting.fitted import Fitted
from ensembles.fitting.journal import journal_at
from ensembles.fitting.split import FEWEST_FITTED, FEWEST_HELD_OUT, USUAL_SHARE, unrelated_to
from ensembles.rows.files import Row
from ensembles.scoring.scorers import ScorerLike, scorer_for
from ensembles.scoring.values import as_text, as_value

Teacher = Callable[[Question], Steps[Decision]]
MOST_COMPARED = 10_000  # questions, drawn at random, among which the most useful are sought
NEIGHBOURS = 20
AT_ONCE = 16  # calls, after which the journal is written


def answer_of(reply: Completion, question: Question) -> Any:
    """The reply as a row holds it. None if it is empty, cut off or deferred."""
    if reply.deferred or not reply.is_whole:
        return None
    if forms.forced_tool(question):
        return reply.tool_calls[0].arguments if len(reply.tool_calls) == 1 else None
    output = answers.output(reply)
    if reply.tool_calls:
        return as_value(output)
    return output if isinstance(output, dict | list) else as_text(output) or None


def fit_taught(panel: Panel, rows: Rows, scorer: ScorerLike, how: FitOptions, teacher: ModelLike) -> Fitted:
    """Unless rows are given to report on, those are drawn at random: the most useful ones are no fair sample."""
    scorer_for(scorer, [], panel.options.json_schema)  # a mistake is found before the teacher is paid
    if how.embedder is None and not panel.models:
        raise InvalidInputError(NEEDS_EMBEDDER)
    given = from_rows.read(rows, panel, how.progress, needs_answer=False)
    labelled = [row for row in given if row.answer is not None]
    answered = {row.key for row in labelled}
    waiting = list({row.key: row for row in given if row.key not in answered}.values())
    random.Random(panel.options.seed).shuffle(waiting)
    if isinstance(how.holdout, int | float) and not 0 < how.holdout < 1:
        raise InvalidInputError(f"holdout is a share between 0 and 1, or the rows to report on; got {how.holdout}.")
    share = USUAL_SHARE if how.holdout is None else how.holdout if isinstance(how.holdout, float) else 0.0
    holdout = how.holdout if share else from_rows.read(how.holdout, panel)
    if isinstance(holdout, list):  # a near-duplicate would join them, and bring the teacher's answer into the report
        waiting = unrelated_to(holdout, waiting)
    budget = min(how.max_teacher_calls or len(waiting), len(waiting))
    reserved, drawn = math.ceil(share * len(waiting)), math.ceil(share * budget)
    is_choosing = budget < len(waiting)
    too_few = len(labelled) + budget < FEWEST_FITTED + FEWEST_HELD_OUT
    if too_few or (is_choosing and share and drawn < FEWEST_HELD_OUT):
        raise InvalidInputError(f"{budget} answers from the teacher are too few. A few hundred is a good number.")

    with journal_at(how.journal) as journal, _asking(teacher, panel) as ask:
        run = partial(retries.run, ask=journal.ask, max_attempts=panel.options.max_attempts)
        lesson = _Lesson(panel, ask, how, run, budget)
        if is_choosing:
            chosen = run(_most_useful(panel, how, waiting[reserved:], labelled, budget - drawn))
            holdout = lesson.label(waiting[:drawn]) if share else holdout
        taught = lesson.label(chosen if is_choosing else waiting)
    fitted = fit(panel, [*labelled, *taught], scorer, how.model_copy(update={"holdout": holdout}))
    return replace(fitted, report=lesson.noted_in(fitted.report, reports_agreement=bool(share and budget)))


@contextlib.contextmanager
def _asking(teacher: ModelLike, panel: Panel) -> Iterator[Teacher]:
    """A teacher is asked as `escalate_to` is. One that was loaded by its name is freed afterwards."""
    (model,) = backends_of([teacher])
    assert model
    with contextlib.closing(model) if isinstance(teacher, str | os.PathLike) else contextlib.nullcontext():
        stage = escalation.escalating(model)
        yield lambda question: stage.decide(Poll(question, panel, given=(panel.layout.prompt(question, []), {})))


@dataclass
class _Lesson:
    panel: Panel
    teacher: Teacher
    how: FitOptions
    run: Callable[[Steps[Any]], Any]
    budget: int
    calls: int = 0
    unusable: int = 0

    def label(self, rows: Sequence[Row]) -> list[Row]:
        """An outage ends the fit, to be resumed from its journal."""
        taught = []
        for start in range(0, len(rows), AT_ONCE):
            batch = rows[start : start + AT_ONCE]
            taught += [row for row in self.run(together(list(map(self._ask, batch)))) if row]
            self.calls += len(batch)
            if self.how.progress:
                self.how.progress("Asking the teacher", self.calls, self.budget)
        self.unusable += len(rows) - len(taught)
        return taught

    def noted_in(self, report: dict[str, Any], *, reports_agreement: bool) -> dict[str, Any]:
        note = f"The teacher was asked {self.calls} questions."
        if self.unusable:
            note += f" {self.unusable} of its replies were empty, invalid, cut off or deferred, and are left out."
        caveat = " These figures measure agreement with the teacher, not truth." if reports_agreement else ""
        teacher = {"calls": self.calls, "unusable": self.unusable}
        return {**report, "verdict": report["verdict"] + caveat, "notes": [note, *report["notes"]], "teacher": teacher}

    def _ask(self, row: Row) -> Steps[Row | None]:
        question = self.panel.layout.wording.of_row(row)
        try:
            decision = yield from self.teacher(question)
        except Exception as error:
            if not is_lasting(error):
                raise
            return None
        answer = answer_of(decision.answer, forms.without_tools(question))
        if answer is None or decision.decided_by == "declined":
            return None
        return replace(row, answer=answer, solution=as_text(answer))


def _most_useful(panel: Panel, how: FitOptions, rows: list[Row], labelled: list[Row], count: int) -> Steps[list[Row]]:
    """Without an embedder, the rows stay in their random order."""
    if how.embedder is None or count >= len(rows):
        return rows[:count]
    source = ENGLISH if how.embedder == "auto" else how.embedder
    embedder = source if isinstance(source, Embedder) else Embedder(source)
    rows = rows[: max(MOST_COMPARED, count)]
    questions = list(map(panel.layout.wording.of_row, (*rows, *labelled)))
    query = Labelled(embeds=varying(questions, with_passages=not panel.models)).query
    vectors = yield from embedder.embed(list(map(query, questions)))
    return [rows[index] for index in islice(_by_coverage(vectors[: len(rows)], vectors[len(rows) :]), count)]


def _by_coverage(vectors: Vectors, labelled: Vectors) -> Iterator[int]:
    """Each next question is the one that brings its neighbours closest to an answered one (greedy facility location).

    A larger budget thus begins with the questions of a smaller one, whose answers the journal has.
    """
    from sklearn.neighbors import NearestNeighbors

    search = NearestNeighbors(n_neighbors=min(NEIGHBOURS, len(vectors)), metric="cosine").fit(vectors)
    distances, near = search.kneighbors(vectors)
    covered = np.zeros(len(vectors))  # each question's similarity to the nearest answered one
    for vector in labelled:
        covered = np.maximum(covered, vectors @ vector)
    queue = [(-math.inf, index) for index in range(len(vectors))]
    while queue:
        _, index = heapq.heappop(queue)
        gain = float(np.maximum(0, 1 - distances[index] - covered[near[index]]).sum())
        if queue and gain < -queue[0][0]:  # gains only fall, so an old one is an upper bound
            heapq.heappush(queue, (-gain, index))
        else:
            covered = np.maximum(covered, vectors @ vectors[index])
            yield index
