"""Reading and writing a learning folder. Each method is one transaction."""

import json
import os
import sqlite3
import time
from collections.abc import Collection, Iterator, Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from ensembles.errors import InvalidInputError
from ensembles.learning.database import Database
from ensembles.learning.options import MAX_ROWS
from ensembles.learning.records import Answered, Fit, Outcome, Status, Task
from ensembles.learning.upgrade import REPLACE_CORRECTED
from ensembles.learning.watch import Watch

PERIOD = 100  # questions
MOST_PERIODS = 10_000
COUNTS = ("questions", "local", "checked", "agreed", "teacher_tokens", "priced", "teacher_dollars", "student_dollars")
_FITTED_ON = "SELECT 1 FROM fits, json_each(content, '$.rows') WHERE value = ?"


class Store:
    def __init__(self, folder: str | os.PathLike[str], max_rows: int = MAX_ROWS) -> None:
        self.database, self.max_rows = Database(Path(folder)), max_rows
        self.pushed_out = 0
        """How many rows `max_rows` has dropped through this object. Stray bytes of them last until a `scrub`."""

    @classmethod
    def existing(cls, folder: str | os.PathLike[str]) -> "Store":
        store = cls(folder)
        if not store.database.path.is_file():
            raise InvalidInputError(f"Nothing has been learned in {folder}. Name the folder that was passed as learn.")
        return store

    def status(self, task: Task, student: str) -> Status:
        with self.database.reading() as sql:
            return _status(sql, task.id, student)

    def record(self, outcome: Outcome) -> None:
        with self.database.writing() as sql:
            _count(sql, outcome)
            if row := outcome.row:
                watch = _watch(sql, outcome.task.id).after(
                    checked=row.source == "check", agreed=outcome.agreed, unknown=outcome.unknown, target=outcome.target
                )
                self._add(sql, outcome.task, row, watch)

    def correct(self, task: Task, row: Answered) -> None:
        """A correction counts as an answer for each teacher's task, so that many of them bring on a new fit."""
        with self.database.writing() as sql:
            self._add(sql, task.of_people, row, Watch())
            sql.execute(
                "UPDATE tasks SET watch = json_set(watch, '$.answers', json_extract(watch, '$.answers') + 1) "
                "WHERE asking = ? AND teacher != ''",
                [task.kept_text],
            )

    def latest(self, task: Task, row_id: str) -> Answered | None:
        """A person's answer to this very question, or else the teacher's newest."""
        query = "SELECT * FROM rows WHERE id = ? AND task IN (?, ?) ORDER BY corrected DESC"
        with self.database.reading() as sql:
            found = sql.execute(query, [row_id, task.id, task.of_people.id]).fetchone()
        return _answered(found) if found else None

    def askings(self) -> list[dict[str, Any]]:
        """Each way in which a teacher has been asked."""
        with self.database.reading() as sql:
            found = sql.execute("SELECT DISTINCT asking FROM tasks WHERE teacher != ''").fetchall()
        return [json.loads(asking) for (asking,) in found]

    def lessons(self, task: Task, most_checks: int) -> tuple[list[Answered], list[Answered]]:
        """The rows to learn from, and the latest checks since any shift. A correction replaces the teacher's answer."""
        with self.database.reading() as sql:
            shifted_at = _watch(sql, task.id).shifted_at
            taught = sql.execute("SELECT * FROM rows WHERE task = ? ORDER BY time", [task.id]).fetchall()
            corrected = sql.execute("SELECT * FROM rows WHERE task = ? ORDER BY time", [task.of_people.id]).fetchall()
        rows = {found["id"]: _answered(found) for found in (*taught, *corrected)}
        checks = sorted((found["checked"], found["id"]) for found in taught if (found["checked"] or 0) > shifted_at)
        latest = checks[::-1][: min(most_checks, len(rows) // 2)]
        held_out = [rows.pop(row_id) for _, row_id in latest]
        return list(rows.values()), held_out

    def save_fit(self, task: Task, student: str, fit: Fit, content: str | None, deletions: int) -> Fit | None:
        """The fit with its id. None if a row, which it may hold, was deleted after `deletions` was read."""
        with self.database.writing() as sql:
            saved = sql.execute(
                "REPLACE INTO fits SELECT NULL, id, ?, ?, ?, ?, ?, ? FROM tasks, counters "
                "WHERE id = ? AND deletions = ?",
                [student, fit.answers, fit.target, fit.promised, _text(fit.note), content, task.id, deletions],
            )
            # Two are kept, so that old and new workers can overlap while the student is being changed.
            sql.execute(
                "DELETE FROM fits WHERE id IN (SELECT id FROM fits WHERE task = ? ORDER BY id DESC LIMIT -1 OFFSET 2)",
                [task.id],
            )
        return replace(fit, id=saved.lastrowid) if saved.rowcount and saved.lastrowid else None

    def content_of(self, fit: Fit) -> str | None:
        with self.database.reading() as sql:
            found = sql.execute("SELECT content FROM fits WHERE id = ?", [fit.id]).fetchone()
        return found["content"] if found else None

    def vectors(self, embedder: str, row_ids: Collection[str]) -> dict[str, bytes]:
        with self.database.reading() as sql:
            query = "SELECT row, vector FROM vectors WHERE embedder = ? AND row IN (SELECT value FROM json_each(?))"
            return dict(sql.execute(query, [embedder, json.dumps(list(row_ids))]).fetchall())

    def embedder_of(self, task: Task, among: Collection[str]) -> str | None:
        """One that has embedded a row of the task."""
        query = "SELECT 1 FROM rows JOIN vectors ON row = id WHERE task = ? AND embedder = ?"
        with self.database.reading() as sql:
            return next((name for name in among if sql.execute(query, [task.id, name]).fetchone()), None)

    def save_vectors(self, embedder: str, vectors: Mapping[str, bytes]) -> None:
        with self.database.writing() as sql:
            sql.executemany(
                "REPLACE INTO vectors SELECT id, ?, ? FROM rows WHERE id = ? LIMIT 1",
                [(embedder, vector, row_id) for row_id, vector in vectors.items()],
            )

    def rows(self) -> list[dict[str, Any]]:
        """Every row as plain data, with how it was asked, the oldest first. A corrected question is given once."""
        with self.database.reading() as sql:
            query = "SELECT rows.*, asking FROM rows JOIN tasks ON tasks.id = task ORDER BY corrected, time"
            everything = sql.execute(query).fetchall()
        corrected = {(found["id"], found["asking"]) for found in everything if found["corrected"]}
        askings = {text: json.loads(text) for text in {found["asking"] for found in everything}}
        return [
            {"id": found["id"], **asdict(_answered(found)), "task": found["task"], "time": found["time"]}
            | {"asking": askings[found["asking"]]}
            for found in sorted(everything, key=lambda found: found["time"])
            if found["corrected"] or (found["id"], found["asking"]) not in corrected
        ]

    def delete(self, row_ids: Collection[str]) -> None:
        """Remove these questions from every task, with their vectors and the students that may have learned them."""
        try:
            with self.database.writing() as sql:
                for row_id in map(_text, dict.fromkeys(row_ids)):
                    is_kept = sql.execute("DELETE FROM rows WHERE id = ?", [row_id]).rowcount
                    if not (is_kept or sql.execute(_FITTED_ON, [row_id]).fetchone()):
                        raise InvalidInputError(f"No row has the id {row_id!r:.40}, so nothing was deleted.")
                sql.execute("DELETE FROM fits")
                sql.execute("UPDATE counters SET deletions = deletions + 1")
        finally:  # the log may still hold a row that max_rows has pushed out
            self.database.scrub()

    def periods(self) -> list[dict[str, Any]]:
        with self.database.reading() as sql:
            return [dict(period) for period in sql.execute("SELECT * FROM periods ORDER BY id")]

    def tasks(self) -> Iterator[tuple[Task, int, Status]]:
        """Each task, the most recently taught first, with its number of rows and its latest student's status."""
        with self.database.reading() as sql:
            found = sql.execute(
                "SELECT tasks.*, count(*) AS size, "
                "(SELECT student FROM fits WHERE task = tasks.id ORDER BY fits.id DESC) AS student "
                "FROM tasks JOIN rows ON task = tasks.id GROUP BY tasks.id ORDER BY max(time) DESC"
            ).fetchall()
            statuses = [_status(sql, task["id"], task["student"]) for task in found]
        for task, status in zip(found, statuses, strict=True):
            yield Task(json.loads(task["asking"]), task["teacher"]), task["size"], status

    def close(self) -> None:
        self.database.close()

    def _add(self, sql: sqlite3.Connection, task: Task, row: Answered, watch: Watch) -> None:
        sql.execute(
            "INSERT INTO tasks VALUES (?, ?, ?, ?) ON CONFLICT DO UPDATE SET watch = excluded.watch",
            [task.id, task.kept_text, _text(task.teacher), json.dumps(asdict(watch))],
        )
        checked = watch.answers if row.source == "check" else None
        said = [_text(row.question), json.dumps(row.columns), json.dumps(row.answer)]
        sql.execute(
            "INSERT INTO rows VALUES (?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT DO UPDATE "
            "SET answer = excluded.answer, time = excluded.time, checked = coalesce(excluded.checked, checked)",
            [task.id, row.id, *said, checked, time.time(), row.source == "correction"],
        )
        sql.execute(f"{REPLACE_CORRECTED} AND rows.id = ?", [row.id])  # or the folder would keep an unlisted answer
        self.pushed_out += sql.execute(
            "DELETE FROM rows WHERE rowid IN "
            "(SELECT rowid FROM rows ORDER BY corrected, time LIMIT max(0, (SELECT rows FROM counters) - ?))",
            [self.max_rows],
        ).rowcount


def _count(sql: sqlite3.Connection, outcome: Outcome) -> None:
    latest = sql.execute("SELECT id, questions FROM periods ORDER BY id DESC LIMIT 1").fetchone()
    period = latest["id"] if latest else 0
    if not latest or latest["questions"] >= PERIOD:
        period += 1
        sql.execute("INSERT INTO periods (id, started) VALUES (?, ?)", [period, time.time()])
        _merge_oldest(sql, period - MOST_PERIODS)
    counts = [1, outcome.local, outcome.agreed is not None, bool(outcome.agreed), outcome.teacher_tokens]
    costs = [outcome.teacher_dollars is not None, outcome.teacher_dollars or 0.0, outcome.student_dollars]
    _add_counts(sql, period, [*counts, *costs])


def _merge_oldest(sql: sqlite3.Connection, period: int) -> None:
    """The history stays bounded, and its totals stay right."""
    if oldest := sql.execute("SELECT * FROM periods WHERE id = ?", [period]).fetchone():
        _add_counts(sql, period + 1, [oldest[name] for name in COUNTS])
        sql.execute("UPDATE periods SET started = ? WHERE id = ?", [oldest["started"], period + 1])
        sql.execute("DELETE FROM periods WHERE id = ?", [period])


def _add_counts(sql: sqlite3.Connection, period: int, counts: list[float]) -> None:
    additions = ", ".join(f"{name} = {name} + ?" for name in COUNTS)
    sql.execute(f"UPDATE periods SET {additions} WHERE id = ?", [*counts, period])


def _watch(sql: sqlite3.Connection, task_id: str) -> Watch:
    found = sql.execute("SELECT watch FROM tasks WHERE id = ?", [task_id]).fetchone()
    return Watch(**json.loads(found["watch"])) if found else Watch()


def _status(sql: sqlite3.Connection, task_id: str, student: str | None) -> Status:
    query = "SELECT answers, target, promised, note, id FROM fits WHERE task = ? AND student = ?"
    found = sql.execute(query, [task_id, student]).fetchone()
    fit = replace(Fit(*found), promised=bool(found["promised"])) if found else None
    (deletions,) = sql.execute("SELECT deletions FROM counters").fetchone()
    return Status(_watch(sql, task_id), fit, deletions)


def _answered(found: sqlite3.Row) -> Answered:
    row = Answered(found["question"], json.loads(found["answer"]), json.loads(found["columns"]))
    if found["corrected"]:
        return replace(row, source="correction")
    return replace(row, source="check") if found["checked"] else row


def _text(text: str) -> str:
    """JSON can spell half of a surrogate pair, which SQLite cannot hold."""
    return text.encode(errors="backslashreplace").decode()
