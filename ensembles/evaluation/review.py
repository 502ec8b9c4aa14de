"""Checking every logged reply of a file, with each result saved as it comes so that a run can resume."""

import hashlib
import json
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ensembles.claims.checkers import Checker
from ensembles.claims.claim import Checked
from ensembles.errors import InvalidInputError, InvalidOutputError
from ensembles.evaluation.report import render
from ensembles.evaluation.steps import check_steps, steps_in, turn_of
from ensembles.pedal.checking import check
from ensembles.rows import cells
from ensembles.rows.files import Layout, read_records
from ensembles.rows.journal import Line, Progress, open_journal
from ensembles.rows.logs import is_conversation, turns_of
from ensembles.rows.records import Records, column_key
from ensembles.scoring.values import as_text, as_value

VERSION = 1  # of the journal
USUAL_COLUMNS = {
    "reply": ("reply", "response", "output", "answer"),
    "context": ("context", "contexts", "passages", "documents", "retrieved_contexts"),
    "question": ("question", "query", "user_input", "input"),
}


@dataclass(frozen=True)
class Columns:
    """The names that the user gave. Any other column is found by its usual names."""

    reply: str | None = None
    context: str | None = None
    question: str | None = None
    tools: Any = None
    """For conversations that list none of their own."""

    def names(self, role: str) -> Sequence[str]:
        return [given] if (given := getattr(self, role)) else USUAL_COLUMNS[role]

    def read(self, path: Path) -> Records:
        errors = []
        for name in self.names("reply"):  # a table's header is known by it
            try:
                records = read_records(path, Layout(name, None, (), needs_answer=False))
                break
            except InvalidInputError as error:
                errors.append(str(error).replace("--question-column and --answer-column", "--reply-column"))
        else:
            raise InvalidInputError(errors[0])
        found = {column_key(name) for _, record in records for name in record}
        if not records:
            raise InvalidInputError(f"{path} has no rows.")
        if self._holds_conversation(found):
            return records
        if self.tools is not None:
            raise InvalidInputError(f"--tools is for logged conversations, and {path} has no column 'messages'.")
        for role in ["reply", "context", *["question"] * bool(self.question)]:
            if found.isdisjoint(map(column_key, self.names(role))):
                raise InvalidInputError(
                    f"{path} has no column {self.names(role)[0]!r}. Name yours with --{role}-column."
                )
        return records

    def arguments(self, record: Mapping[str, Any]) -> dict[str, Any]:
        """Those of `check`. A spreadsheet's cell may hold the passages' list as JSON."""
        own = {column_key(name): cells.plain(cell) for name, cell in record.items() if not cells.is_empty(cell)}
        reply, context, question = (
            next((own[key] for key in map(column_key, self.names(role)) if key in own), None) for role in USUAL_COLUMNS
        )
        if self._holds_conversation(own):
            if not is_conversation(messages := as_value(own["messages"])):
                raise InvalidInputError(f'"messages" must be a list of messages; got {messages!r:.60}.')
            opening = [{"role": "system", "content": own["system"]}] if "system" in own else []
            ending = [] if reply is None else [turn_of(reply)]
            turns, tools = turns_of([*opening, *messages, *ending]), as_value(own.get("tools")) or self.tools
            first = next((turn["content"] for turn in turns if turn["role"] == "user"), "")
            return {"reply": "\n".join(steps_in(turns).values()), "question": first, "messages": turns, "tools": tools}
        if isinstance(context, str) and context.lstrip().startswith("["):
            context = as_value(context)
        return {"reply": "" if reply is None else reply, "context": context or [], "question": as_text(question or "")}

    def _holds_conversation(self, columns: Collection[str]) -> bool:
        return "messages" in columns and not any(column_key(name) in columns for name in self.names("context"))


@dataclass(frozen=True)
class Review:
    """One row's arguments, and `Checked.metadata()` or what went wrong."""

    place: str
    arguments: dict[str, Any]
    found: Line = field(default_factory=dict)
    error: str | None = None

    @property
    def doubtful(self) -> list[Line]:
        return [claim for claim in self.found.get("claims", ()) if claim["verdict"] != "supported"]

    @property
    def verdict(self) -> str:
        if self.error or not self.found["claims"]:
            return "failed" if self.error else "no claims"
        return min((claim["verdict"] for claim in self.doubtful), default="supported")

    @property
    def columns(self) -> Line:
        """What its record gains in a table."""
        confidence = None if self.error else round(self.found["confidence"], 4)
        doubtful = "\n".join(
            f"{one['path']}: {one['text']}" if one["path"] and not one["span"] else one["text"] for one in self.doubtful
        )
        evidence = "\n".join(claim["evidence"] or "" for claim in self.doubtful)
        return {
            "confidence": confidence,
            "verdict": self.verdict,
            "doubtful": doubtful,
            "evidence": evidence,
            "error": self.error,
        }

    def pieces(self) -> Iterator[tuple[str, Line | None]]:
        """The whole reply in order, each piece with its claim if that is doubtful."""
        text, end = as_text(self.arguments["reply"]), 0
        for claim in self.doubtful:
            if claim["span"]:
                yield text[end : claim["span"][0]], None
                yield text[slice(*claim["span"])], claim
                end = claim["span"][1]
        yield text[end:], None


def review_records(
    records: Records, columns: Columns, checker: Checker, journal: Path, progress: Progress
) -> list[Review]:
    """Rows in the `journal` are not checked again. Failures, and results without the checker, are not kept there."""
    reviews = []
    with open_journal(journal, VERSION, {"command": "check"}, private=True) as (saved, save):
        known = {line["row"]: line["found"] for line in saved}
        for done, (place, record) in enumerate(records):
            progress("Checking", done, len(records))
            arguments: dict[str, Any] = {"reply": "", "question": ""}
            try:
                arguments = columns.arguments(record)
                key = hashlib.sha256(json.dumps([checker.identity, arguments]).encode()).hexdigest()[:32]
                if key not in known:
                    known[key] = _checked(arguments, checker).metadata()
                    if not known[key]["failures"]:
                        save({"row": key, "found": known[key]})
                reviews.append(Review(place, arguments, known[key]))
            except (InvalidInputError, InvalidOutputError) as error:
                reviews.append(Review(place, arguments, error=str(error)))
        progress("Checking", len(records), len(records))
    return reviews


def _checked(arguments: Mapping[str, Any], checker: Checker) -> Checked:
    if "messages" in arguments:
        return check_steps(arguments["messages"], arguments["tools"], checker)
    return check(**arguments, checker=checker)


def page(name: str, reviews: Sequence[Review]) -> str:
    """The worst first. A reply that claims nothing, such as "I do not know", misleads nobody and comes last."""
    order = sorted(reviews, key=lambda one: (one.verdict == "no claims", one.found.get("confidence", -1)))
    return render("check.html", name=name, reviews=order)
