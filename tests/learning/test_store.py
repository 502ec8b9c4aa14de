import json
import os
import sqlite3
import stat
import subprocess
import sys

import pytest

from ensembles import InvalidInputError
from ensembles.learning import store as store_module
from ensembles.learning.records import Answered, Fit, Outcome, Task
from ensembles.learning.store import Store

TASK = Task({"system": "Route it."}, "large")
FIT = Fit(answers=3, target=0.9, promised=True, note="")


@pytest.fixture
def store(tmp_path):
    opened = Store(tmp_path / "learned")
    yield opened
    opened.close()


def teach(store, question, answer="card", source="escalation", task=TASK):
    row = Answered(question, answer, source=source)
    store.record(Outcome(task, 0.9, row=row))
    return row


def said(rows):
    return [(row.question, row.answer) for row in rows]


def test_the_folder_and_its_files_are_private(store):
    before = os.umask(0)
    try:
        teach(store, "Where is my card?")
    finally:
        os.umask(before)
    folder = store.database.folder
    assert len(list(folder.iterdir())) >= 3
    assert [path for path in (folder, *folder.iterdir()) if stat.S_IMODE(path.stat().st_mode) & 0o077] == []


def test_a_repeated_question_is_one_row_with_the_latest_answer_and_stays_a_check(store):
    teach(store, "Where is my card?", "card", "check")
    teach(store, "where is  my card?", "delivery")
    assert [(row["answer"], row["source"]) for row in store.rows()] == [("delivery", "check")]


@pytest.mark.parametrize("answer", ["007", "3.10", {"people": None, "time": "7 pm"}, ["a", "b"], "\ud83d \x00 \u00e9"])
def test_an_answer_comes_back_as_it_was(store, answer):
    teach(store, "Half an emoji: \ud83d", answer)
    assert store.rows()[0]["answer"] == answer


def test_a_correction_outranks_the_teacher_before_and_after_and_outlasts_it(store):
    teach(store, "one", "wrong")
    store.correct(TASK, Answered("one ", "right", source="correction"))
    teach(store, "one", "wrong again")
    assert said(store.lessons(TASK, 10)[0]) == [("one ", "right")]
    assert said(store.lessons(Task(TASK.asking, "larger"), 10)[0]) == [("one ", "right")]
    assert store.lessons(Task({"system": "Another."}, "large"), 10) == ([], [])
    assert [row["answer"] for row in store.rows()] == ["right"]


def test_only_the_latest_checks_are_held_out_and_at_most_half_of_the_rows(store):
    for number in range(10):
        teach(store, f"q{number}", source="escalation" if number in (7, 9) else "check")
    rows, held_out = store.lessons(TASK, 3)
    assert [row.question for row in held_out] == ["q8", "q6", "q5"]
    assert len(rows) == 7
    assert len(store.lessons(TASK, 100)[1]) == 5


def test_past_the_bound_the_oldest_rows_go_with_their_vectors_and_tasks_but_corrections_stay(store):
    store.max_rows = 3
    store.correct(TASK, Answered("kept", "card", source="correction"))
    old = teach(store, "old", task=Task({"system": "Before."}, "large"))
    store.save_vectors("embedder", {old.id: b"1234"})
    assert store.vectors("embedder", [old.id]) == {old.id: b"1234"}
    for question in "abc":
        teach(store, question)
    assert [row["question"] for row in store.rows()] == ["kept", "b", "c"]
    assert store.vectors("embedder", [old.id]) == {}
    assert store.askings() == [TASK.asking]


def test_the_history_is_bounded_and_keeps_its_totals(store, monkeypatch):
    monkeypatch.setattr(store_module, "PERIOD", 2)
    monkeypatch.setattr(store_module, "MOST_PERIODS", 3)
    for _ in range(11):
        store.record(Outcome(TASK, 0.9, local=True))
    assert [period["local"] for period in store.periods()] == [8, 2, 1]


def test_a_deleted_row_leaves_no_byte_behind_while_a_worker_has_the_folder_open(store):
    secret = teach(store, "My password is swordfish")
    teach(store, "another")
    store.save_vectors("embedder", {secret.id: b"vector of swordfish"})
    store.save_fit(TASK, "student", FIT, json.dumps([secret.question]), store.status(TASK, "student").deletions)
    Store.existing(store.database.folder).delete([secret.id])
    assert [row["question"] for row in store.rows()] == ["another"]
    assert store.status(TASK, "student").fit is None
    assert not any(b"swordfish" in path.read_bytes() for path in store.database.folder.iterdir())


def test_a_fit_that_began_before_a_deletion_is_not_saved(store):
    secret = teach(store, "secret")
    teach(store, "another")
    deletions = store.status(TASK, "student").deletions
    store.delete([secret.id])
    store.save_fit(TASK, "student", FIT, "secret", deletions)
    assert store.status(TASK, "student").fit is None
    store.save_fit(TASK, "student", FIT, "another", store.status(TASK, "student").deletions)
    assert store.content_of(store.status(TASK, "student").fit) == "another"


def test_an_unknown_id_deletes_nothing(store):
    row = teach(store, "one")
    with pytest.raises(InvalidInputError, match="No row has the id 'nope'"):
        store.delete([row.id, "nope"])
    assert len(store.rows()) == 1


@pytest.mark.parametrize(
    ("change", "message"), [("user_version = 3", "version 3.*Upgrade"), ("application_id = 0", "another program's")]
)
def test_a_database_that_is_not_this_release_s_is_refused_and_left_alone(store, change, message):
    teach(store, "one")
    store.close()
    connection = sqlite3.connect(store.database.path)
    connection.execute(f"PRAGMA {change}")
    connection.close()
    before = store.database.path.read_bytes()
    with pytest.raises(InvalidInputError, match=message):
        store.rows()
    assert store.database.path.read_bytes() == before


def test_a_damaged_file_is_named(tmp_path):
    (tmp_path / "learned.sqlite").write_text("question,answer\n" * 100)
    with pytest.raises(InvalidInputError, match=r"learned\.sqlite is damaged"):
        Store(tmp_path).rows()


WORKERS = """
import os, signal, sys, time
from ensembles.learning.records import Answered, Outcome, Task
from ensembles.learning.store import Store

store, task = Store(sys.argv[1]), Task({}, "large")
store.rows()  # as a server that forks its workers after it has loaded

def start(name, count):
    if pid := os.fork():
        return pid
    for number in range(count):
        store.record(Outcome(task, 0.9, row=Answered(f"{name} {number}", "card")))
        os.write(1, f"{name} {number}\\n".encode())
        time.sleep(0.001 if name.startswith("steady") else 0)
    os._exit(0)

steady = [start(f"steady{worker}", 100) for worker in range(3)]
for life in range(12):
    pid = start(f"killed{life}", 10_000)
    while life % 2 and not any(row["question"] == f"killed{life} 1" for row in store.rows()):
        time.sleep(0.005)
    time.sleep(0.001 * life)
    os.kill(pid, signal.SIGKILL)
    os.waitpid(pid, 0)
sys.exit(any(os.waitpid(pid, 0)[1] for pid in steady))
"""


def test_four_workers_lose_and_double_no_row_while_one_is_killed_again_and_again(store):
    run = subprocess.run([sys.executable, "-c", WORKERS, store.database.folder], capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    confirmed, kept = set(run.stdout.splitlines()), [row["question"] for row in store.rows()]
    assert len(confirmed) >= 306
    assert confirmed <= set(kept)
    assert len(kept) == len(set(kept)) <= len(confirmed) + 12
    assert sum(period["questions"] for period in store.periods()) == len(kept)
