"""One question to a Pedal that learns: who answers it, and what is kept of it."""

import contextlib
import math
import random
from collections import deque
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

from ensembles.backends.calls import Completion, Steps
from ensembles.backends.function import checked_calls
from ensembles.backends.given import BUILT_IN
from ensembles.backends.prices import ModelCall, metered, prices_for, total
from ensembles.deciding import answers, forms
from ensembles.deciding.decision import Decision
from ensembles.deciding.escalation import UNANSWERED
from ensembles.deciding.panel import Panel
from ensembles.deciding.plan import Plan
from ensembles.deciding.poll import Poll
from ensembles.deciding.question import Question
from ensembles.errors import InvalidInputError
from ensembles.fitting.fitted import Fitted
from ensembles.fitting.teacher import answer_of
from ensembles.learning.database import BUSY_SECONDS
from ensembles.learning.options import Learning
from ensembles.learning.records import MAX_CHARACTERS, Answered, Outcome, Status, Task, digest
from ensembles.learning.report import report_on
from ensembles.learning.store import Store
from ensembles.learning.student import Student, logger
from ensembles.learning.trainer import Trainer
from ensembles.reply import Usage
from ensembles.rows import cells
from ensembles.runtime.forks import Lock, renew_after_fork
from ensembles.scoring.values import as_calls, as_text, canonical

T = TypeVar("T")
MOST_UNSAVED = 1000  # outcomes that wait in memory while the folder cannot be written
PATIENCE = 0.1  # seconds that an answer waits for another worker's write
_ASKING = ("json_schema", *forms.TOOL_OPTIONS)


class Learner:
    """The part of a `Pedal` that learns in use, as `pedal.learner`."""

    def __init__(self, panel: Panel, seed: Fitted | None, teacher: str, teacher_signature: str) -> None:
        learn = panel.options.learn
        assert learn and panel.options.min_accuracy
        self.settings = learn if isinstance(learn, Learning) else Learning(learn)
        self.folder = Path(self.settings.folder).expanduser().absolute()
        self._panel, self._target = panel, panel.options.min_accuracy
        self._teacher = f"{teacher} ({digest(teacher_signature)[:8]})"
        self._prices = prices_for(panel.models, panel.options.prices)
        self._store = Store(self.folder, self.settings.max_rows)
        self._store.database.patience = PATIENCE
        self._trainer = Trainer(panel, seed, self.settings, Store(self.folder))
        self._random = random.Random(self.settings.seed)
        self._is_open = False
        self._lock = Lock()
        self.renew()
        renew_after_fork(self)

    def renew(self) -> None:
        self._unsaved: deque[Outcome] = deque(maxlen=MOST_UNSAVED)
        self._is_failing = False

    def wait(self) -> None:
        """Return when the fit that is under way, if any, has ended."""
        self._trainer.wait()

    def report(self) -> dict[str, Any]:
        """The figures that `ensembles learned --json` prints."""
        return report_on(self._store)

    def load(self, question: Question | None = None) -> None:
        """Open the folder, and load any student for the question. A folder that can never work is an error."""
        self._is_open = True
        task = self._task(question or Question({}, "", self._panel.options.for_models))
        try:
            self._trainer.load(task, self._store.status(task, self._trainer.student_id))
        except (InvalidInputError, FileExistsError, NotADirectoryError, PermissionError) as error:
            self._is_open = False
            raise InvalidInputError(f"Cannot learn in {self.folder}: {error}") from error
        except OSError as error:
            logger.warning("%s Questions go to the teacher.", error)

    def close(self) -> None:
        self._save(patience=BUSY_SECONDS)
        self._trainer.close()
        if self._store.pushed_out:
            self._store.pushed_out = 0
            with contextlib.suppress(OSError):  # another worker has the folder, and will scrub it in its turn
                self._store.database.scrub()
        self._store.close()
        self._is_open = False

    def steps(self, poll: Poll, teacher: Plan) -> Steps[Decision]:
        """The student is a stage before the teacher's."""
        question = poll.question
        if not self._is_open:
            self.load(question)
        task, row = self._task(question), _row_for(question)
        latest, status = self._look_up(task, row)
        if latest and latest.source == "correction":
            self._save(Outcome(task, self._target, local=True))
            return _corrected(latest.answer, question)
        student = self._trainer.student_for(task, status) if row and status else None
        share = status.watch.check_share(self.settings.check_share) if status and student else None
        is_check = share is None or self._random.random() < share
        row = row and replace(row, source="check" if is_check else "escalation")
        asked = student if row and student and student.covers(row.row) else None
        outcome = Outcome(task, self._target)
        if row and asked:
            threshold = replace(asked.threshold, confidence=math.inf) if is_check else asked.promise_after(latest)
            stage = replace(asked.stage_for(row.row, _in_plain_form(question)), threshold=threshold)
            own, dollars = yield from self._priced(_unless_doubtful(Plan((stage,)), poll))
            outcome = replace(outcome, student_dollars=dollars or 0.0)
            if own:
                self._save(replace(outcome, local=True))
                return _in_asked_form(own, question)

        decision, dollars = yield from self._priced(teacher.decide(poll))
        outcome = replace(outcome, teacher_tokens=decision.answer.usage.total_tokens, teacher_dollars=dollars)
        outcome = replace(outcome, row=_taught(row, question, decision))
        self._save(_compared(outcome, asked, poll.doubtful or UNANSWERED, latest) if asked else outcome)
        return decision

    def correct(self, question: Question, answer: Any) -> None:
        """On a connection of its own, which may wait for a lock without holding up the questions."""
        with contextlib.closing(Store(self.folder, self.settings.max_rows)) as store:
            task = self._task_meant(question, store.askings())
            store.correct(task, _correction(task, question, cells.plain(answer)))

    def _task_meant(self, question: Question, askings: list[dict[str, Any]]) -> Task:
        """A chain adds its own system prompt or schema to each question, and a correction need not repeat them."""
        task = self._task(question)
        if task.kept in askings:
            return task
        given = {name: value for name, value in task.kept.items() if value is not None}
        fitting = [asking for asking in askings if asking | given == asking]
        if len(fitting) > 1:
            raise InvalidInputError(
                f"Questions in {self.folder} were asked with several system prompts, schemas or tools. "
                "Pass correct the ones that this question had."
            )
        added = {name: value for asking in fitting for name, value in asking.items() if name not in given}
        if any(isinstance(added.get(name), dict) and added[name].keys() == {"digest"} for name in _ASKING):
            raise InvalidInputError("The schema or tools were too long to keep. Pass correct those of this question.")
        return replace(task, asking=task.asking | added)

    def _task(self, question: Question) -> Task:
        options = _in_plain_form(question).options
        system = self._panel.layout.wording.system_text(question) or None
        asking = {"system": system, "prompt": self._panel.options.prompt}
        return Task(asking | {name: options.get(name) for name in _ASKING}, self._teacher)

    def _look_up(self, task: Task, row: Answered | None) -> tuple[Answered | None, Status | None]:
        """No status is given while the folder fails, since the checks could not then be heeded."""
        if row is None:
            return None, None
        try:
            latest = self._store.latest(task, row.id)
            return latest, None if self._is_failing else self._store.status(task, self._trainer.student_id)
        except (OSError, InvalidInputError):
            return None, None

    def _priced(self, steps: Steps[T]) -> Steps[tuple[T, float | None]]:
        bill: list[ModelCall] = []
        return (yield from metered(steps, self._prices, bill)), total(bill)

    def _save(self, *outcomes: Outcome, patience: float = 0) -> None:
        """A folder that fails must not cost the user an answer that has been paid for."""
        with self._lock:
            self._unsaved.extend(outcomes)
            self._store.database.patience = patience or (0 if self._is_failing else PATIENCE)
            try:
                while self._unsaved:
                    self._store.record(self._unsaved[0])
                    self._unsaved.popleft()
            except (OSError, InvalidInputError) as error:
                if not self._is_failing:
                    logger.warning("%s Until it can be written, every question goes to the teacher.", error)
            self._is_failing = bool(self._unsaved)


def _row_for(question: Question) -> Answered | None:
    """None for a question that is very long, or whose answer rests on more than a row can hold."""
    if question.before or question.after or question.given.has_attachments or question.options.get(BUILT_IN):
        return None
    columns: dict[str, Any] = {name: as_text(value) for name, value in question.variables.items()}
    if question.passages is not None and question.passages_in:
        columns[question.passages_in] = [passage.text for passage in question.passages]
    row = Answered(columns.pop("question"), "", columns)
    return None if row.is_too_long else row


def _correction(task: Task, question: Question, answer: Any) -> Answered:
    if (row := _row_for(question)) is None:
        raise InvalidInputError(
            f"Only a text with no earlier turns and at most {MAX_CHARACTERS:,} characters is learned."
        )
    if answer is None or answer == "":
        raise InvalidInputError("The correction's answer is empty.")
    as_learned = replace(question, options={name: task.asking[name] for name in _ASKING if task.asking[name]})
    row = replace(row, answer=answer_of(_corrected(answer, as_learned).answer, as_learned), source="correction")
    if row.is_too_long:
        raise InvalidInputError(f"The question and its answer are over the limit of {MAX_CHARACTERS:,} characters.")
    return row


def _unless_doubtful(plan: Plan, poll: Poll) -> Steps[Decision | None]:
    """The poll keeps the doubtful decision or the error, for the teacher's stage."""
    try:
        return (yield from plan.decide(poll))
    except Exception:
        return None


def _taught(row: Answered | None, question: Question, decision: Decision) -> Answered | None:
    answer = None if decision.decided_by == "declined" else answer_of(decision.answer, question)
    if row is None or answer is None or _may_be_cut_short(decision.answer, question):
        return None
    row = replace(row, answer=answer)
    return None if row.is_too_long else row


def _may_be_cut_short(reply: Completion, question: Question) -> bool:
    """A reply that a stop string ended is reported as whole, and some models report no reason at all."""
    limit = question.options.get("max_tokens") or math.inf
    return bool(question.options.get("stop")) or (reply.finish_reason is None and reply.usage.output_tokens >= limit)


def _in_plain_form(question: Question) -> Question:
    """A forced call is how frameworks often ask for an object, and it is learned as that object."""
    return forms.in_plain_form(question, forms.asked_schema(question)) if forms.forced_tool(question) else question


def _in_asked_form(decision: Decision, question: Question) -> Decision:
    if not forms.forced_tool(question):
        return decision
    return replace(decision, answer=replace(forms.in_asked_form(decision.value, question), usage=decision.answer.usage))


def _compared(outcome: Outcome, student: Student, own: Decision, latest: Answered | None) -> Outcome:
    if outcome.row is None:
        return outcome
    answer, would_be_local = outcome.row.answer, student.promise_after(latest).objection(own) is None
    agreed = student.agrees(own.answer, answer) if would_be_local else None
    return replace(outcome, agreed=agreed, unknown=canonical(answer) not in student.known)


def _corrected(answer: Any, question: Question) -> Decision:
    tools = question.options.get("tools")
    if tools and as_calls(answer):
        completion = Completion("", Usage(), "tool_calls", checked_calls(as_calls(answer), tools))
    else:
        completion = forms.in_asked_form(answer, question)
    return Decision(completion, 1.0, "correction", candidates=[answers.spell(completion)])
