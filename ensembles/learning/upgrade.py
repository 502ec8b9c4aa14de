"""Bringing a folder of version 1 up to date, with every row."""

import json
import sqlite3
from typing import Any

from ensembles.fitting.labels import Labels, earned_by
from ensembles.learning.records import Answered, Content, Task, has_passages

REPLACE_CORRECTED = """
UPDATE rows SET answer = newer.answer
FROM rows AS newer, tasks AS own, tasks AS people
WHERE newer.id = rows.id AND newer.corrected AND NOT rows.corrected
AND own.id = rows.task AND people.id = newer.task AND own.asking = people.asking
"""


def upgrade(sql: sqlite3.Connection) -> None:
    """Within one transaction, with foreign keys not enforced."""
    for column in ("priced INTEGER", "teacher_dollars REAL", "student_dollars REAL"):
        sql.execute(f"ALTER TABLE periods ADD COLUMN {column} NOT NULL DEFAULT 0")
    fits = sql.execute("SELECT fits.id, asking, content FROM fits JOIN tasks ON tasks.id = task WHERE promised")
    for fit_id, asking, text in fits.fetchall():
        if content := _content(json.loads(text), json.loads(asking)):
            sql.execute("UPDATE fits SET content = ? WHERE id = ?", [content.text, fit_id])
        else:
            sql.execute("DELETE FROM fits WHERE id = ?", [fit_id])
    sql.execute("DELETE FROM fits WHERE NOT promised")  # its note may quote a row
    _cut_long_prompts(sql)
    _tell_cases_apart(sql)
    sql.execute(REPLACE_CORRECTED)


def _content(old: dict[str, Any], asking: dict[str, Any]) -> Content | None:
    """None for a student that could give one user what another had said. It is fitted again."""
    entry = old["fit"]
    rows = [Answered(row["question"], row["answer"], row["columns"]).row for row in entry["rows"]]
    labels = Labels(asking, earned_by(rows))
    shows_rows = any(voter["exemplars"] != "no" for voter in entry["voters"])
    if shows_rows or any(has_passages(row) or row.answer not in labels for row in rows):
        return None
    return Content.of(entry, old["embedder"], rows, [], labels.earned)


def _cut_long_prompts(sql: sqlite3.Connection) -> None:
    for (old,) in sql.execute("SELECT id FROM tasks").fetchall():
        asking, teacher = sql.execute("SELECT asking, teacher FROM tasks WHERE id = ?", [old]).fetchone()
        task = Task(json.loads(asking), teacher)
        if task.kept != task.asking:
            sql.execute("UPDATE tasks SET id = ?, asking = ? WHERE id = ?", [task.id, task.kept_text, old])
            sql.execute("UPDATE rows SET task = ? WHERE task = ?", [task.id, old])
            sql.execute("UPDATE fits SET task = ? WHERE task = ?", [task.id, old])


def _tell_cases_apart(sql: sqlite3.Connection) -> None:
    for place, old, question, columns in sql.execute("SELECT rowid, id, question, columns FROM rows").fetchall():
        if (new := Answered(question, "", json.loads(columns)).id) != old:
            sql.execute("UPDATE OR IGNORE rows SET id = ? WHERE rowid = ?", [new, place])
            sql.execute("REPLACE INTO vectors SELECT ?, embedder, vector FROM vectors WHERE row = ?", [new, old])
    sql.execute("DELETE FROM vectors WHERE row NOT IN (SELECT id FROM rows)")
