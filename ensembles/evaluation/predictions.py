"""Answering every record of a file, with each answer saved as it comes so that a run can resume."""

import hashlib
import json
from collections.abc import Mapping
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
        for start in range(0, len(left), ROWS_AT_ONCE):
            progress("Answering", len(questions) - len(left) + start, len(questions))
            batch = left[start : start + ROWS_AT_ONCE]
            results = pedal.ask_many([questions[key] for key in batch], return_exceptions=True)
            for key, result in zip(batch, results, strict=True):
                known[key] = _prediction(result)
                if known[key].status != "failed" and not _outage(result):
                    save({"question": key, **asdict(known[key])})
            for outage in filter(None, map(_outage, results)):
                raise MemberUnavailableError(f"{outage} Run the same command to go on from here.")
        progress("Answering", len(questions), len(questions))
    return [known[key] for key in keys]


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
    if decision.finish_reason == "length" and decision.decided_by != "declined":
        return "cut off"
    fallbacks: Mapping[str, Status] = {"declined": "declined", "escalation": "escalated"}
    return fallbacks.get(decision.decided_by, "answered")
