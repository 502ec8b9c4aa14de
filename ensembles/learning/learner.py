"""One question to a Pedal that learns: who answers it, and what is kept of it."""

import math
import random
from collections import deque
from dataclasses import replace
from pathlib import Path
from typing import Any

from ensembles.backends.calls import Completion, Steps
from ensembles.backends.function import checked_calls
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

MOST_UNSAVED = 1000  # outcomes that wait in memory while the folder cannot be written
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
        self._store = Store(self.folder, self.settings.max_rows)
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
        self._save()
        self._trainer.close()
        self._store.close()
        self._is_open = False

    def steps(self, poll: Poll, teacher: Plan) -> Steps[Decision]:
        """The student is a stage before the teacher's."""
        question = poll.question
        if not self._is_open:
            self.load(question)
        task, row = self._task(question), _row_for(question)
        correction, status = self._look_up(task, row)
        if correction:
            self._save(Outcome(task, self._target, local=True))
            return _corrected(correction.answer, question)
        student = self._trainer.student_for(task, status) if row and status else None
        if not (row and status and student):
            decision = yield from teacher.decide(poll)
            self._save(self._taught(task, row and replace(row, source="check"), question, decision))
            return decision

        is_check = self._random.random() < status.watch.check_share(self.settings.check_share)
        threshold = replace(student.threshold, confidence=math.inf) if is_check else student.threshold
        own = replace(student.stage_for(row, _in_plain_form(question)), threshold=threshold)
        decision = yield from Plan((own, *teacher.stages)).decide(poll)
        if decision.decided_by == "fitted":
            self._save(Outcome(task, self._target, local=True))
            return _in_asked_form(decision, question)
        outcome = self._taught(task, replace(row, source="check" if is_check else "escalation"), question, decision)
        self._save(_compared(outcome, student, poll.doubtful or UNANSWERED))
        return decision

    def correct(self, question: Question, answer: Any) -> None:
        task, row, answer = self._task_meant(question), _row_for(question), cells.plain(answer)
        if row is None:
            raise InvalidInputError(
                f"Only a question with no earlier turns and at most {MAX_CHARACTERS:,} characters is learned."
            )
        if answer is None or answer == "":
            raise InvalidInputError("The correction's answer is empty.")
        as_learned = replace(question, options={name: task.asking[name] for name in _ASKING if task.asking[name]})
        row = replace(row, answer=answer_of(_corrected(answer, as_learned).answer, as_learned), source="correction")
        if row.is_too_long:
            raise InvalidInputError(f"The question and its answer are over the limit of {MAX_CHARACTERS:,} characters.")
        self._store.correct(task, row)

    def _task_meant(self, question: Question) -> Task:
        """A chain adds its own system prompt or schema to each question, and a correction need not repeat them."""
        task, askings = self._task(question), self._store.askings()
        if task.asking in askings:
            return task
        given = {name: value for name, value in task.asking.items() if value is not None}
        fitting = [asking for asking in askings if asking | given == asking]
        if len(fitting) > 1:
            raise InvalidInputError(
                f"Questions in {self.folder} were asked with several system prompts, schemas or tools. "
                "Pass correct the ones that this question had."
            )
        return replace(task, asking=fitting[0]) if fitting else task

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
            correction = self._store.correction(task, row.id)
            return correction, None if self._is_failing else self._store.status(task, self._trainer.student_id)
        except (OSError, InvalidInputError):
            return None, None

    def _taught(self, task: Task, row: Answered | None, question: Question, decision: Decision) -> Outcome:
        outcome = Outcome(task, self._target, teacher_tokens=decision.answer.usage.total_tokens)
        answer = None if decision.decided_by == "declined" else answer_of(decision.answer, question)
        if row is None or answer is None:
            return outcome
        row = replace(row, answer=answer)
        return outcome if row.is_too_long else replace(outcome, row=row)

    def _save(self, *outcomes: Outcome) -> None:
        """A folder that fails must not cost the user an answer that has been paid for."""
        with self._lock:
            self._unsaved.extend(outcomes)
            try:
                while self._unsaved:
                    self._store.record(self._unsaved[0])
                    self._unsaved.popleft()
            except (OSError, InvalidInputError) as error:
                if not self._is_failing:
                    logger.warning("%s Until it can be written, every question goes to the teacher.", error)
            self._is_failing = bool(self._unsaved)


def _row_for(question: Question) -> Answered | None:
    """None for a question that is not learned: a later turn of a conversation, or a very long one."""
    columns: dict[str, Any] = {name: as_text(value) for name, value in question.variables.items()}
    if question.passages is not None and question.passages_in:
        columns[question.passages_in] = [passage.text for passage in question.passages]
    row = Answered(columns.pop("question"), "", columns)
    return None if question.before or question.after or row.is_too_long else row


def _in_plain_form(question: Question) -> Question:
    """A forced call is how frameworks often ask for an object, and it is learned as that object."""
    return forms.in_plain_form(question, forms.asked_schema(question)) if forms.forced_tool(question) else question


def _in_asked_form(decision: Decision, question: Question) -> Decision:
    if not forms.forced_tool(question):
        return decision
    return replace(decision, answer=replace(forms.in_asked_form(decision.value, question), usage=decision.answer.usage))


def _compared(outcome: Outcome, student: Student, own: Decision) -> Outcome:
    if outcome.row is None:
        return outcome
    answer, would_be_local = outcome.row.answer, student.threshold.objection(own) is None
    agreed = student.agrees(own.answer, answer) if would_be_local else None
    return replace(outcome, agreed=agreed, unknown=canonical(answer) not in student.known)


def _corrected(answer: Any, question: Question) -> Decision:
    tools = question.options.get("tools")
    if tools and as_calls(answer):
        completion = Completion("", Usage(), "tool_calls", checked_calls(as_calls(answer), tools))
    else:
        completion = forms.in_asked_form(answer, question)
    return Decision(completion, 1.0, "correction", candidates=[answers.spell(completion)])
