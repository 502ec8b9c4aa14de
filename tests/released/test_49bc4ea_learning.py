"""The fit and the learning folder that release 49bc4ea wrote. Its files never change, so the folder is copied."""

import shutil
from pathlib import Path

import pytest

from ensembles import Pedal
from ensembles.backends.embedding import Embedder
from ensembles.backends.function import Function
from ensembles.learning.store import Store
from ensembles.learning.watch import Watch
from tests.released import learned_49bc4ea as then
from tests.released.checks import read
from tests.released.scripted import embed

STORED = Path(__file__).parent / "49bc4ea"
DECISIONS = read(STORED / "learned_decisions.json")


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(Watch, "check_share", lambda *_: 0)
    return shutil.copytree(STORED / "learned", tmp_path / "learned")


def decided(decisions):
    return [[decision.text, pytest.approx(decision.confidence, abs=1e-6)] for decision in decisions]


def test_its_fit_decides_as_it_did_also_once_saved_again(tmp_path):
    assert read(STORED / "classifier.json")["version"] == 2
    opened = Pedal.from_config(STORED / "classifier.json", embedder=embed)
    opened.save_config(tmp_path / "again.json")
    for pedal in (opened, Pedal.from_config(tmp_path / "again.json", embedder=embed)):
        assert decided(pedal.ask_many([*then.tickets(6, 1), "my card rate", "hello"])) == DECISIONS["classifier"]


def test_its_folder_opens_with_every_row_and_vector(folder):
    store = Store.existing(folder)
    rows = store.rows()
    assert [row["asking"]["system"] for row in rows] == [
        *(system for system in (then.ROUTING, then.BANKING, then.READING) for _ in range(101)),
        then.ROUTING,
    ]
    personal = [row["id"] for row in rows if row["answer"] == then.BALANCE]
    assert len(personal) == len(store.vectors(Embedder(embed).signature, personal)) == 20
    store.delete(personal)
    store.close()
    assert not any(b"Anna" in path.read_bytes() for path in folder.iterdir())


def test_its_student_of_labels_answers_at_once_as_it_did(folder):
    with then.learning(folder, then.ROUTING) as pedal:
        decisions = [pedal.ask(question) for question in DECISIONS["student"]]
    assert {decision.decided_by for decision in decisions} == {"fitted"}
    assert decided(decisions) == list(DECISIONS["student"].values())


def test_its_correction_serves_only_the_same_question(folder):
    with then.learning(folder, then.ROUTING) as pedal:
        assert pedal.ask(then.CORRECTED).text == "0.005"
        assert pedal.ask(then.CORRECTED.replace("mW", "MW")).decided_by == "escalation"


def test_its_student_that_served_a_balance_never_does_again_and_is_fitted_anew(folder):
    with then.learning(folder, then.BANKING) as pedal:
        first = pedal.ask("What is My balance now?")
        pedal.learner.wait()
        later, ticket = pedal.ask("What is My balance today then?"), pedal.ask("my card pin chip plastic")
    assert [one.decided_by for one in (first, later, ticket)] == ["escalation", "escalation", "fitted"]
    assert "Anna" not in str([first.candidates[:-1], later.candidates[:-1], ticket.metadata()])


def test_its_student_that_was_shown_other_users_rows_is_not_asked(folder, monkeypatch):
    prompts, ask = [], Function.ask
    monkeypatch.setattr(Function, "ask", lambda own, calls, *rest: prompts.extend(calls) or ask(own, calls, *rest))
    with then.learning(folder, then.READING, then.reader) as pedal:
        assert pedal.ask("my loan borrow repay rate").text == "loan"
    assert {len(call.prompt) for call in prompts} == {2}
