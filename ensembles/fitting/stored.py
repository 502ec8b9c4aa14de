"""A fit as the plain data that a Pedal's file holds, and back."""

import base64
import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from itertools import chain
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np

from ensembles.backends.embedding import Embedder
from ensembles.backends.names import without_provider
from ensembles.deciding.combiners.weighted import Weighted
from ensembles.deciding.labelled import Labelled
from ensembles.deciding.panel import Panel
from ensembles.deciding.plan import Stage
from ensembles.deciding.poll import Vote
from ensembles.deciding.voters.base import voter_of
from ensembles.errors import InvalidInputError
from ensembles.fitting.fitted import Fitted, Record
from ensembles.fitting.journal import completion_entry, completion_of, error_entry, error_of
from ensembles.rows.files import Row
from ensembles.rows.turns import Turn

NOTE = "This file holds the labelled rows that it was fitted on. Share it only as you would share them."


def entry_of(fitted: Fitted) -> dict[str, Any]:
    labelled, record = fitted.panel.labelled, fitted.record
    assert isinstance(fitted.stage.combiner, Weighted)
    toolboxes: dict[str, int] = {}  # rows from one log repeat theirs
    rows, threads = [], _Threads()
    for row in labelled.rows:
        entry = row_entry(row) | threads.places_of(row)
        if row.tools:
            entry["tools"] = toolboxes.setdefault(json.dumps(row.tools), len(toolboxes))
        if votes := record.votes and record.votes.get(row.key):
            entry["votes"] = {key: _vote_entry(vote) for key, vote in votes.items()}
        rows.append(entry)
    return {
        "note": NOTE,
        "models": [model.name for model in fitted.panel.models],
        "signatures": fitted.signatures,
        "scorer": fitted.panel.scorer,
        "own_scorer": bool(fitted.own_scorer),
        "voters": [voter.entry() for voter in fitted.stage.voters],
        "combiner": asdict(fitted.stage.combiner),
        "baseline": fitted.baseline and fitted.baseline.entry(),
        "embedding": {"of": labelled.embeds, "pooling": labelled.embedder.pooling if labelled.embedder else "own"},
        "any_tools": fitted.any_tools,
        "shots": labelled.shots,
        "labels": labelled.labels,
        "fixed": list(map(row_entry, labelled.fixed)),
        "toolboxes": list(map(json.loads, toolboxes)),
        "threads": threads.turns,
        "rows": rows,
        "held_out": record.held_out,
        "tested": record.tested,
        "seconds": record.seconds,
        "unused": list(map(row_entry, record.unused)),
        "report": fitted.report,
    }


def fitted_of(entry: Mapping[str, Any], panel: Panel, embedder: Any) -> Fitted:
    """`panel` has the models and the layout. `embedder` is a name, a function, an `Embedder` or None."""
    _check_models(entry["models"], [model.name for model in panel.models])
    rows, votes = [], {}
    threads = [list(map(Turn, turns)) for turns in entry.get("threads", ())]
    for stored in entry["rows"]:
        fields = {name: value for name, value in stored.items() if name not in ("tools", "votes")}
        for side in ("before", "after"):
            if isinstance(place := stored.get(side), dict):  # before version 3, each row held its own turns
                fields[side] = threads[place["thread"]][: place["turns"]]
        rows.append(row := Row(**fields, tools=entry["toolboxes"][stored["tools"]] if "tools" in stored else None))
        if "votes" in stored:
            votes[row.key] = {key: _vote_of(vote) for key, vote in stored["votes"].items()}
    if not (embedder is None or isinstance(embedder, Embedder)):
        embedder = Embedder(embedder, entry["embedding"]["pooling"])
    questions, fixed = list(map(panel.layout.wording.of_row, rows)), [Row(**row) for row in entry["fixed"]]
    labelled = Labelled(rows, questions, fixed, entry["shots"], entry["labels"], embedder, entry["embedding"]["of"])
    if "vectors" in entry and embedder and isinstance(embedder.source, str):
        texts, digest = _embedded(labelled)
        if digest == entry["vectors"]["texts"]:  # the rows may have been edited by hand
            vectors = np.frombuffer(base64.b64decode(entry["vectors"]["float32"]), "<f4").reshape(len(texts), -1)
            embedder.saved = dict(zip(texts, vectors, strict=True))
    return Fitted(
        panel.with_rows(labelled, entry["scorer"]),
        Stage(tuple(map(voter_of, entry["voters"])), Weighted(**entry["combiner"])),
        entry["baseline"] and voter_of(entry["baseline"]),
        Record(entry["held_out"], entry["tested"], votes, entry["seconds"], [Row(**row) for row in entry["unused"]]),
        entry["report"],
        entry["signatures"],
        entry["any_tools"],
        entry["own_scorer"],
    )


def with_vectors(fitted: Fitted) -> dict[str, Any]:
    """The entry, and a named embedder's vectors, so that loading need not embed the rows again."""
    labelled, entry = fitted.panel.labelled, entry_of(fitted)
    if labelled.embedder and isinstance(labelled.embedder.source, str):
        (texts, digest), saved = _embedded(labelled), labelled.embedder.saved
        if labelled.vectors is not None or saved:
            vectors = np.asarray(
                [saved[text] for text in texts] if labelled.vectors is None else labelled.vectors, "<f4"
            )
            entry["vectors"] = {"texts": digest, "float32": base64.b64encode(vectors.tobytes()).decode()}
    return entry


def _embedded(labelled: Labelled) -> tuple[list[str], str]:
    """The rows' texts, and their digest."""
    texts = list(map(labelled.query, labelled.questions))
    return texts, hashlib.sha256(json.dumps(texts).encode()).hexdigest()


class _Threads:
    """Runs of turns, each stored once. The steps of a conversation hold ever longer beginnings of the same run."""

    def __init__(self) -> None:
        self.turns: list[list[dict[str, Any]]] = []
        self._latest: dict[tuple[str, int], int] = {}  # by the conversation, and where in it the run begins

    def places_of(self, row: Row) -> dict[str, dict[str, int]]:
        runs = [("before", row.before, 0), ("after", row.after, len(row.before) + 1)]
        return {
            side: {"thread": self._thread((row.conversation, start), turns), "turns": len(turns)}
            for side, turns, start in runs
            if turns
        }

    def _thread(self, key: tuple[str, int], turns: list[dict[str, Any]]) -> int:
        known = self.turns[self._latest[key]] if key in self._latest else None
        if known is None or known[: len(turns)] != turns[: len(known)]:
            self._latest[key] = len(self.turns)
            self.turns.append(known := [])
        known += turns[len(known) :]
        return self._latest[key]


def row_entry(row: Row) -> dict[str, Any]:
    """An exemplar's tools are never shown, so they are not kept."""
    turns = {name: getattr(row, name) for name in ("before", "after", "conversation") if getattr(row, name)}
    return {"question": row.question, "answer": row.answer, "solution": row.solution, "columns": row.columns, **turns}


def _check_models(fitted: Sequence[str], given: Sequence[str]) -> None:
    old, new = ([name.split(" + ") for name in names] for names in (fitted, given))
    is_alike = list(map(len, old)) == list(map(len, new))
    if not (is_alike and all(map(_is_same_model, chain(*old), chain(*new)))):
        raise InvalidInputError(f"The fit was made with the models {list(fitted)}, in that order; got {list(given)}.")


def _is_same_model(fitted: str, given: str) -> bool:
    """A model may have moved to another folder or server, and then only what is left of its name can tell."""
    if " at " in fitted and " at " in given:  # a server's tokenizer and its address
        fitted, given = fitted.rpartition(" at ")[0], given.rpartition(" at ")[0]
    is_path = any(PureWindowsPath(one).anchor or one.startswith((".", "~")) for one in (fitted, given))
    if is_path or Path(given).exists():
        return PureWindowsPath(fitted).name == PureWindowsPath(given).name
    return without_provider(fitted) == without_provider(given)


def _vote_entry(vote: Vote) -> dict[str, Any]:
    replies, errors = list(map(completion_entry, vote.replies)), list(map(error_entry, vote.errors))
    return {
        "replies": replies,
        "scores": vote.scores,
        "errors": errors,
        **({"notes": vote.notes} if vote.notes else {}),
    }


def _vote_of(entry: Mapping[str, Any]) -> Vote:
    scores = {text: (total, tokens) for text, (total, tokens) in entry["scores"].items()}
    errors = list(filter(None, map(error_of, entry["errors"])))
    return Vote(list(map(completion_of, entry["replies"])), scores, errors, entry.get("notes", {}))
