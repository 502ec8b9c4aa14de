"""Answering every record of a file, with each answer saved as it comes so that a run can resume."""

import hashlib
import itertools
import json
from collections.abc import Iterator, Mapping
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Literal

from ensembles.backends.retries import is_transient, status_of
from ensembles.deciding.decision import Decision
from ensembles.errors import InvalidInputError, LowConfidenceError, MemberUnavailableError
from ensembles.pedal.ensemble import Pedal
from ensembles.rows.files import Layout, Row
from ensembles.rows.journal import Progress, open_journal
from ensembles.rows.records import Records
from ensembles.scoring.values import as_value

VERSION = 1  # of the journal
ROWS_AT_ONCE = 32
_NO_ACCESS = (401, 402, 403, 404)  # a provider would say the same of every row
Status = Literal["answered", "escalated", "declined", "doubtful", "cut off", "failed"]


@dataclass(frozen=True)
class Prediction:
    """Its fields are the columns that a record gains."""

    answer: Any = None
    confidence: float | None = None
    status: Status = "failed"
    error: str | None = None


def predict_records(
    pedal: Pedal, records: Records, layout: Layout, journal: Path, progress: Progress
) -> list[Prediction]:
    """A prediction for each record. Those in the `journal` are not asked again, and failures are not kept there."""
    fingerprint = pedal.fingerprint
    keys: list[str] = []
    questions: dict[str, dict[str, Any]] = {}
    known: dict[str, Prediction] = {}
    for place, record in records:
        try:
            (row,) = layout.rows(place, record)
        except InvalidInputError as error:
            key = place
            known[key] = Prediction(error=str(error))
        else:
            question = _keywords(row, layout)
            key = hashlib.sha256(json.dumps([fingerprint, question]).encode()).hexdigest()[:32]
            questions[key] = question
        keys.append(key)

    with open_journal(journal, VERSION, {"command": "predict"}, _read_line, private=True) as (saved, save):
        known.update(saved)
        left = [key for key in questions if key not in known]
        if left:
            pedal.load(progress)
        done = len(questions) - len(left)
        progress("Answering", done, len(questions))
        for key, result in _results(pedal, {key: questions[key] for key in left}):
            known[key], done = _prediction(result), done + 1
            if known[key].status != "failed" and not _outage(result):
                save({"question": key, **asdict(known[key])})
            progress("Answering", done, len(questions))
    return [known[key] for key in keys]


def _results(pedal: Pedal, questions: Mapping[str, dict[str, Any]]) -> Iterator[tuple[str, Decision | Exception]]:
    """Models here share batches. A provider's replies take unequal times, so there no row waits for another.

    After an outage nothing more is asked, but what is under way is paid for, and is awaited.
    """
    is_remote = any(model and not model.is_local for model in (*pedal.models, pedal.escalate_to))
    size, at_once = (1, ROWS_AT_ONCE) if is_remote else (ROWS_AT_ONCE, 1)

    def ask(batch: list[str]) -> list[tuple[str, Decision | Exception]]:
        return list(zip(batch, pedal.ask_many([questions[key] for key in batch], return_exceptions=True), strict=True))

    keys, pool, outage = iter(questions), ThreadPoolExecutor(at_once), None
    running: set[Future[list[tuple[str, Decision | Exception]]]] = set()
    try:
        while True:
            while not outage and len(running) < at_once and (batch := list(itertools.islice(keys, size))):
                running.add(pool.submit(ask, batch))
            if not running:
                break
            finished, running = wait(running, return_when=FIRST_COMPLETED)
            for key, result in (pair for future in finished for pair in future.result()):
                outage = outage or _outage(result)
                yield key, result
    finally:
        pool.shutdown(wait=False)
    if outage:
        raise MemberUnavailableError(f"{outage} Run the same command to go on from here.")


def _read_line(question: str, **fields: Any) -> tuple[str, Prediction]:
    return question, Prediction(**fields)


def _keywords(row: Row, layout: Layout) -> dict[str, Any]:
    """The row as arguments of `Pedal.ask`."""
    keywords: dict[str, Any] = {name: row.variables[name] for name in layout.inputs} | row.columns
    if row.messages:
        keywords["question"] = row.messages
    return {**keywords, "tools": row.tools} if row.tools else keywords


def _decision(result: Decision | Exception) -> Decision | None:
    if isinstance(result, LowConfidenceError):
        doubtful: Decision = result.decision
        return doubtful
    return None if isinstance(result, Exception) else result


def _outage(result: Decision | Exception) -> Exception | None:
    """An answer that was reached without one of the models is not the one that another day would give."""
    decision = _decision(result)
    errors = decision.errors if decision else [result]
    failures = (error for error in errors if isinstance(error, Exception))
    return next((error for error in failures if is_transient(error) or status_of(error) in _NO_ACCESS), None)


def _prediction(result: Decision | Exception) -> Prediction:
    decision = _decision(result)
    if decision is None:
        return Prediction(error=str(result) or repr(result))
    answer = decision.text if decision.value is None else decision.value
    if decision.tool_calls:
        answer = as_value(decision.tool_calls)
    status = "doubtful" if isinstance(result, LowConfidenceError) else _status(decision)
    return Prediction(answer, round(float(decision.confidence), 4), status)


def _status(decision: Decision) -> Status:
    if not decision.answer.is_whole and decision.decided_by != "declined":
        return "cut off"
    fallbacks: Mapping[str, Status] = {"declined": "declined", "escalation": "escalated"}
    return fallbacks.get(decision.decided_by, "answered")
