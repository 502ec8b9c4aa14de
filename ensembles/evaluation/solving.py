"""Putting rows to a method. Every method is a `Pedal`, so what is measured is what would be deployed."""

import time
from collections.abc import Generator, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass
from typing import Any

from ensembles.backends.calls import Backend, Steps
from ensembles.backends.local import Local
from ensembles.backends.prices import ModelCall, metered, total
from ensembles.deciding.decision import Decision
from ensembles.errors import (
    ContextOverflowError,
    IncompleteOutputError,
    InvalidInputError,
    InvalidOutputError,
    LowConfidenceError,
)
from ensembles.evaluation.journal import Record
from ensembles.evaluation.methods import PEDAL_OPTIONS
from ensembles.evaluation.tasks import Task
from ensembles.options import CallOptions
from ensembles.pedal.ensemble import Pedal
from ensembles.ptoco.ensemble import PToco
from ensembles.reply import Usage
from ensembles.rows.files import Row, fields_of
from ensembles.scoring.values import as_calls

JUDGE_TOKENS = 16
# No blank line between exemplars: with one, SmolLM2 ends its text instead of answering a word problem.
_Q_AND_A = {
    "layout": "text",
    "prompt": "{examples}\nQ: {question}\nA:",
    "example_prompt": "Q: {question}\nA: {answer}",
    "example_separator": "\n",
}
_BAD_REPLY = (IncompleteOutputError, InvalidOutputError)


class Setup:
    """How a task's rows are asked. Every method is made here, so all see the same exemplars in the same words."""

    def __init__(self, task: Task, n_shots: int, chat: bool, max_tokens: int | None, as_turns: bool = False) -> None:
        self.task, self.n_shots = task, n_shots
        needs_turns = any(row.tools or row.messages for row in task.rows)
        self.as_turns = as_turns or bool(task.asking) or n_shots == 0 or needs_turns
        self._max_tokens = max_tokens  # a hosted model has no limit of ours unless one is given
        if max_tokens is None:
            max_tokens = CallOptions().max_tokens if self.as_turns else task.max_tokens
        self.raw = not (chat or self.as_turns)
        self.call = {"raw": self.raw, "max_tokens": max_tokens}
        CallOptions.of(self.call)

    def pedal(self, method: str, team: Sequence[PToco | Backend], **options: Any) -> Pedal:
        options |= {**PEDAL_OPTIONS[method], **self._wording()}
        if method == "majority":
            options["extract_answer"] = self.task.scorer.read
        if not self.n_shots and options.get("method") not in ("greedy", "usc"):
            raise InvalidInputError(f"The method {method} varies its exemplars, so it needs --shots of 1 or more.")
        # A reply written after a member dropped out would be scored under the wrong method's name.
        strict = [m.subset(range(len(m.members)), on_member_error="raise") if isinstance(m, PToco) else m for m in team]
        voters = [Local(model, self.call) if isinstance(model, PToco) else model for model in strict]
        if isinstance(strict[0], PToco):
            options["judge"] = Local(strict[0], {"max_tokens": JUDGE_TOKENS})
        is_local = all(isinstance(model, PToco) for model in team)
        return Pedal(voters, **options, **({"max_attempts": 1} if is_local else {"max_tokens": self._max_tokens}))

    def _wording(self) -> dict[str, Any]:
        rows = self.task.exemplars
        if self.as_turns:
            return {**self.task.asking, **({"examples": rows, "n_shots": self.n_shots} if self.n_shots else {})}
        examples = [{"question": row.question, "answer": row.solution} for row in rows]
        one_line = not any("\n" in row.solution for row in rows)
        return {**_Q_AND_A, "examples": examples, "n_shots": self.n_shots, "stop": ["\n"] if one_line else None}


@dataclass(frozen=True)
class Solver:
    """One method with one seed."""

    method: str
    seed: int
    pedal: Pedal
    task: Task
    stamp: str = ""

    @property
    def key(self) -> tuple[str, int, str]:
        return self.method, self.seed, self.stamp

    def check(self, rows: Iterable[int]) -> None:
        """A row that cannot be asked should fail now, not an hour in."""
        for row in (self.task.rows[index] for index in rows):
            try:
                for call in next(self._steps(row), []):
                    if isinstance(call.to, Local) and not call.continuations:
                        _check_room(call.to.ensemble, call.prompt, {**call.to.defaults, **call.options})
            except InvalidInputError as error:
                raise self._about(row, error) from None

    def solve(self, rows: Sequence[int], at_once: int) -> Generator[Record, None, None]:
        """Each row as it finishes. An error ends the run, since scoring around it would misstate the method."""
        with ThreadPoolExecutor(at_once) as pool:
            last = time.perf_counter()
            futures = {pool.submit(self._answer, self.task.rows[row]): row for row in rows}
            try:
                for future in as_completed(futures):
                    previous, last = last, time.perf_counter()
                    fields: dict[str, Any] = {"seconds": last - previous, "stamp": self.stamp, **future.result()}
                    yield Record(self.method, self.seed, futures[future], correct=False, **fields).scored(self.task)
            except BaseException:
                pool.shutdown(wait=False, cancel_futures=True)
                self.pedal.close()  # ends the rows under way, so that Ctrl-C is prompt
                raise

    def _steps(self, row: Row) -> Steps[Decision]:
        variables = variables_for(self.pedal, row)
        question = variables.pop("question", None)
        return self.pedal.steps(row.messages or question, variables, {"tools": row.tools})

    def _answer(self, row: Row) -> dict[str, Any]:
        bill: list[ModelCall] = []  # kept here, since a reply that misses its schema is paid for too
        try:
            decision = self.pedal.run(metered(self._steps(row), self.pedal.prices, bill))
        except LowConfidenceError as error:
            decision = error.decision
        except _BAD_REPLY as error:
            reason = "incomplete" if isinstance(error, IncompleteOutputError) else "invalid"
            return {"text": str(error), "finish_reason": reason, **_spent(sum((c.usage for c in bill), Usage()), bill)}
        except InvalidInputError as error:
            raise self._about(row, error) from None
        for failure in decision.errors:
            # A judge is asked again with less, and a default checker that is missing would be so in use too.
            if not (isinstance(failure, (*_BAD_REPLY, ContextOverflowError)) or failure in decision.finding.errors):
                raise failure
        return {
            "text": decision.text,
            "tool_calls": as_calls(decision.tool_calls),
            "finish_reason": decision.finish_reason,
            **_spent(decision.usage, bill),
        }

    def _about(self, row: Row, error: InvalidInputError) -> InvalidInputError:
        longest = max([row, *self.task.exemplars], key=lambda one: len(one.key + one.solution))
        blames_exemplars = isinstance(error, ContextOverflowError) and longest is not row
        hint = f" Exemplars count too: lower --shots, or shorten the longest, {longest}." if blames_exemplars else ""
        return type(error)(f"{row}: {error}{hint}")


def check_task(task: Task) -> None:
    if not isinstance(task, Task):
        raise InvalidInputError(f"task is what load_task returns; got {task!r:.60}.")


def variables_for(pedal: Pedal, row: Row) -> dict[str, Any]:
    return row.inputs(fields_of(pedal.options.prompt))


def _spent(usage: Usage, bill: Sequence[ModelCall]) -> dict[str, Any]:
    return {"input_tokens": usage.input_tokens, "output_tokens": usage.output_tokens, "cost": total(bill)}


def _check_room(ensemble: PToco, prompt: Any, options: dict[str, Any]) -> None:
    for index, member in enumerate(ensemble.members):
        if (length := len(ensemble.subset([index]).tokenize(prompt, **options))) >= member.window:
            raise ContextOverflowError.of(member.name, length, member.window)
