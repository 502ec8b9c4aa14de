import logging
import os
import random
import shutil
import subprocess
import sys
import threading
from collections import Counter

import pytest

from ensembles import Deferred, InvalidInputError, Learning, Pedal
from ensembles.fitting.thresholds import threshold_for
from ensembles.learning import watch
from ensembles.learning.store import Store
from ensembles.members import FakeMember
from tests.learning.traffic import TOPICS, Teacher, ask_all, learning, questions, topic_of
from tests.pedal.tasks import bag_of_words
from tests.support.pages import ROOT


@pytest.fixture(autouse=True)
def few_checks(monkeypatch):
    monkeypatch.setattr(watch, "WANTED_CHECKS", 100)


@pytest.fixture
def folder(trained, tmp_path):
    return shutil.copytree(trained, tmp_path / "learned")


def rows_in(folder):
    return Store.existing(folder).rows()


def test_at_first_the_teacher_gets_every_turn_unchanged(tmp_path):
    teacher, asked = Teacher(), questions(20)
    with learning(tmp_path, teacher, system="Route it.") as pedal:
        decisions = ask_all(pedal, asked)
    system = {"role": "system", "content": "Route it."}
    assert teacher.seen == [[system, {"role": "user", "content": question}] for question in asked]
    assert {decision.decided_by for decision in decisions} == {"escalation"}
    assert [(row["question"], row["answer"]) for row in rows_in(tmp_path)] == [(q, topic_of(q)) for q in asked]


def test_a_new_process_answers_locally_at_once_and_embeds_no_row_again(folder):
    embedded, teacher, asked = [], Teacher(), questions(100, seed=1)
    with learning(folder, teacher, log=embedded) as pedal:
        decisions = ask_all(pedal, asked)
        report = pedal.learner.report()
    local = [decision for decision in decisions if decision.decided_by == "fitted"]
    assert decisions[0] in local
    assert [decision.text for decision in decisions] == list(map(topic_of, asked))
    assert 70 <= len(local) == 100 - len(teacher.seen) == report["all"]["local"] < 100
    assert all(decision.calibrated for decision in local)
    assert embedded == asked
    assert report["all"]["dollars_saved"] is None


def test_the_report_prices_what_was_saved_less_what_the_student_cost(tmp_path):
    def student(messages):
        return topic_of(messages[-1]["content"])

    prices = {"Teacher": {"input": 0, "output": 1e6}, "student": {"input": 0, "output": 1e5}}  # a label is one token
    with learning(tmp_path, Teacher(), student, prices=prices) as pedal:
        decisions = ask_all(pedal, questions(150))
        figures = pedal.learner.report()["all"]
    assert figures["local"] > 30
    assert figures["dollars_saved"] == pytest.approx(150 - sum(decision.cost for decision in decisions))


def test_a_checked_question_gets_the_teacher_s_answer_and_is_not_local(folder):
    with learning(folder, Teacher(lambda _: "loan"), check_share=1) as pedal:
        decision = pedal.ask("my card pin chip plastic")
        figures = pedal.learner.report()["all"]
    assert (decision.text, decision.decided_by, decision.candidates) == ("loan", "escalation", ["card", "loan"])
    assert (figures["local"], figures["checked"], figures["agreed"]) == (0, 1, 0)


def test_only_random_questions_are_held_out_and_a_refit_embeds_only_new_rows(folder):
    embedded, strange = [], [f"zebra{n} quartz{n} onyx{n}" for n in range(100)]
    rng = random.Random(0)
    with learning(folder, Teacher(lambda _: rng.choice(["card", "loan", "app"])), log=embedded) as pedal:
        ask_all(pedal, [*strange, "my card pin chip plastic"])
    sources = Counter(row["source"] for row in rows_in(folder) if row["question"] in strange)
    assert sources["escalation"] > 80 and sources["check"] > 0
    ((task, _, status),) = Store(folder).tasks()
    assert status.fit.answers > 100
    assert {row.source for row in Store(folder).lessons(task, 1000)[1]} == {"check"}
    assert set(embedded) - {"my card pin chip plastic"} == set(strange)


def test_when_the_right_answers_change_the_checks_notice_and_it_learns_them(folder):
    swapped = {"card": "loan", "loan": "app", "app": "card"}
    with learning(folder, Teacher(lambda question: swapped[topic_of(question)]), check_share=0.2) as pedal:
        decisions = ask_all(pedal, questions(120, seed=1))
        (task,) = pedal.learner.report()["tasks"]
    assert {decision.decided_by for decision in decisions[60:]} == {"escalation"}
    assert (task["promised"], task["shifts"]) == (False, 1)
    assert "has shifted" in task["state"]


def test_a_new_label_sends_questions_back_to_the_teacher_until_it_is_learned(folder):
    with learning(folder, Teacher()) as pedal:
        ask_all(pedal, [f"zebra{n} card" for n in range(60)])
        assert pedal.learner.report()["tasks"][0]["shifts"] == 0
        asked = questions(200, seed=1, topics=list(TOPICS))
        decisions = ask_all(pedal, asked)
    assert {decision.decided_by for decision in decisions[60:110]} == {"escalation"}
    assert "fees" in {decision.text for decision in decisions[150:] if decision.decided_by == "fitted"}
    assert [decision.text for decision in decisions[60:]] == list(map(topic_of, asked[60:]))


def test_nothing_is_promised_of_a_teacher_that_disagrees_with_itself(tmp_path):
    rng = random.Random(0)
    with learning(tmp_path, Teacher(lambda _: rng.choice(["card", "loan"]))) as pedal:
        decisions = ask_all(pedal, questions(120))
        assert (
            "50 random checks are too few, or too often wrong, for 0.9" in pedal.learner.report()["tasks"][0]["state"]
        )
    assert {decision.decided_by for decision in decisions} == {"escalation"}


@pytest.mark.parametrize("models", [None, [lambda messages: pytest.fail("The student was asked.")]])
def test_free_form_chat_goes_on_reaching_the_teacher_and_nothing_is_embedded(tmp_path, models):
    embedded, teacher = [], Teacher(lambda question: f"About {question}. " * 20)
    with learning(tmp_path, teacher, models=models, log=embedded) as pedal:
        ask_all(pedal, questions(110))
        assert "Nothing is promised. The teacher's answers" in pedal.learner.report()["tasks"][0]["state"]
    assert (len(teacher.seen), embedded) == (110, [])


def test_errors_and_replies_that_are_deferred_empty_cut_off_or_declined_are_no_rows(tmp_path):
    def teacher(messages):
        return {"later": Deferred("A person will look into this."), "empty": " ", "fine": "card"}[
            messages[-1]["content"]
        ]

    with learning(tmp_path, teacher) as pedal:
        assert pedal.ask("later").text == "A person will look into this."
        ask_all(pedal, ["empty", "fine"])
        with pytest.raises(KeyError):
            pedal.ask("error")
    with learning(tmp_path, FakeMember("a long reply"), max_tokens=2) as pedal:
        assert pedal.ask("cut off").finish_reason == "length"
    unsure = Pedal([lambda _: "a", lambda _: "b"], min_confidence=1, decline_with="No idea.")
    with learning(tmp_path, unsure) as pedal:
        assert pedal.ask("declined").text == "No idea."
    assert [row["question"] for row in rows_in(tmp_path)] == ["fine"]


def test_later_turns_and_very_long_questions_go_to_the_teacher_and_are_not_kept(folder):
    turns = [{"role": role, "content": "my card pin chip"} for role in ("user", "assistant", "user")]
    with learning(folder, Teacher()) as pedal:
        decisions = ask_all(pedal, [turns, "my card pin chip " * 2000])
    assert {decision.decided_by for decision in decisions} == {"escalation"}
    assert len(rows_in(folder)) == 100


@pytest.mark.parametrize(
    "changed",
    [{"system": "Another."}, {"json_schema": {"enum": ["card", "loan", "app"]}}, {"teacher": lambda _: "card"}],
)
def test_a_changed_system_prompt_schema_or_teacher_is_learned_afresh(folder, changed):
    with learning(folder, **{"teacher": Teacher(), **changed}) as pedal:
        assert {decision.decided_by for decision in ask_all(pedal, questions(10, seed=1))} == {"escalation"}
        assert [task["rows"] for task in pedal.learner.report()["tasks"]] == [10, 100]


def test_a_stricter_target_is_tested_anew_on_the_same_rows(folder):
    with learning(folder, Teacher(), min_accuracy=0.999) as pedal:
        assert {decision.decided_by for decision in ask_all(pedal, questions(10, seed=1))} == {"escalation"}
        assert "too often wrong, for 0.999" in pedal.learner.report()["tasks"][0]["state"]


def test_a_correction_is_given_at_once_by_every_worker(folder):
    teacher = Teacher()
    with learning(folder, teacher) as one, learning(folder, teacher, check_share=1) as other:
        one.correct("My card pin chip", "fraud")
        decision = other.ask("my card  pin chip")
    assert (decision.text, decision.decided_by, teacher.seen) == ("fraud", "correction", [])


def test_a_correction_finds_the_system_prompt_and_schema_that_a_chain_added(tmp_path):
    schema = {"type": "object", "properties": {"team": {"enum": ["card", "loan"]}}, "required": ["team"]}
    turns = [{"role": "system", "content": "Route it."}, {"role": "user", "content": "Help"}]
    with learning(tmp_path, lambda _: {"team": "card"}) as pedal:
        pedal.ask(turns, json_schema=schema)
        with pytest.raises(InvalidInputError, match="breaks the schema"):
            pedal.correct("Help", "fraud")
        pedal.correct("Help", "loan")
        assert pedal.ask(turns, json_schema=schema).value == {"team": "loan"}
        pedal.ask("Help", json_schema=schema)
        with pytest.raises(InvalidInputError, match="several system prompts"):
            pedal.correct("Help", "loan")


def test_retrieved_passages_are_kept_with_a_row_and_found_again_for_a_correction(tmp_path):
    with learning(tmp_path, lambda _: "Berg", retriever=lambda _: ["Lindqvist built it.", "It is red."]) as pedal:
        pedal.ask("Who built it?")
        assert rows_in(tmp_path)[0]["columns"] == {"context": ["Lindqvist built it.", "It is red."]}
        pedal.correct("Who built it?", "Lindqvist")
        assert pedal.ask("Who built it?").text == "Lindqvist"


def test_a_forced_tool_is_learned_as_its_object(tmp_path):
    parameters = {"type": "object", "properties": {"team": {"enum": list(TOPICS)}}, "required": ["team"]}
    asking = {"tools": [{"name": "route", "parameters": parameters}], "tool_choice": "route"}
    teacher = Teacher(lambda question: {"name": "route", "arguments": {"team": topic_of(question)}})
    with learning(tmp_path, teacher, **asking) as pedal:
        ask_all(pedal, questions(101))
        decision = pedal.ask("my card pin chip plastic")
    (call,) = decision.tool_calls
    assert (decision.decided_by, call.name, call.arguments) == ("fitted", "route", {"team": "card"})


def test_a_model_learns_to_extract_and_one_that_is_down_leaves_it_to_the_teacher(tmp_path):
    def extract(question):
        return {"order": question.split()[-1]}

    student = Teacher(extract)
    with learning(tmp_path, Teacher(extract), models=[student], min_accuracy=0.8, max_attempts=1) as pedal:
        ask_all(pedal, questions(101))
        decisions = ask_all(pedal, questions(10, seed=1))
        assert [decision.value for decision in decisions] == [{"order": f"n1x{number}"} for number in range(10)]
        assert Counter(decision.decided_by for decision in decisions)["fitted"] >= 5
        student.answer = lambda _: 1 / 0
        decision = pedal.ask("my card pin chip plastic n778")
        assert (decision.decided_by, decision.value) == ("escalation", {"order": "n778"})


def test_a_fitted_pedal_brings_its_rows(tmp_path):
    rows = [{"question": question, "answer": topic_of(question)} for question in questions(60, 1, list(TOPICS))]
    fitted = Pedal(None).fit(rows, embedder=bag_of_words)
    with fitted.replace(escalate_to=Teacher(), min_accuracy=0.9, learn=Learning(tmp_path, seed=0)) as pedal:
        ask_all(pedal, questions(101))
        decisions = ask_all(pedal, questions(5, seed=2, topics=["fees"]))
    assert ("fitted", "fees") in [(decision.decided_by, decision.text) for decision in decisions]


def test_a_deleted_row_withdraws_the_student_from_a_running_worker_until_it_is_fitted_again(folder):
    with learning(folder, Teacher()) as pedal:
        assert pedal.ask("my card pin chip plastic").decided_by == "fitted"
        Store(folder).delete([rows_in(folder)[0]["id"]])
        decisions = ask_all(pedal, ["my card pin chip plastic"] * 2)
    assert [decision.decided_by for decision in decisions] == ["escalation", "fitted"]


def test_questions_are_answered_while_a_fit_is_under_way(tmp_path):
    began, may_end = threading.Event(), threading.Event()

    def slow(texts):
        began.set()
        may_end.wait()
        return bag_of_words(texts)

    learn = Learning(tmp_path, embedder=slow, seed=0)
    with Pedal(None, escalate_to=Teacher(), min_accuracy=0.9, learn=learn) as pedal:
        pedal.ask_many(questions(100))
        pedal.ask("my card")
        assert began.wait(60)
        assert pedal.ask("my loan").text == "loan"
        may_end.set()
        pedal.learner.wait()
        assert pedal.ask("my card pin chip plastic").decided_by == "fitted"


def test_an_embedder_that_cannot_work_is_logged_and_the_teacher_goes_on_answering(tmp_path, caplog):
    learn = Learning(tmp_path, embedder=lambda texts: [0] * len(texts))
    with Pedal(None, escalate_to=Teacher(), min_accuracy=0.9, learn=learn) as pedal:
        assert {decision.decided_by for decision in ask_all(pedal, questions(105))} == {"escalation"}
    assert ["one vector of numbers" in message for message in caplog.messages] == [True]


def test_a_full_disk_costs_no_answer_and_no_row(folder, caplog):
    asked = [f"zebra{n} card " + "x" * 5000 for n in range(5)]
    with learning(folder, Teacher()) as pedal:
        with pedal.learner._store.database.writing() as sql:
            sql.execute("PRAGMA max_page_count = 1")
        with caplog.at_level(logging.WARNING):
            decisions = ask_all(pedal, [*asked, "my card pin chip plastic"])
        assert {(decision.text, decision.decided_by) for decision in decisions} == {("card", "escalation")}
        assert ["disk is full" in message for message in caplog.messages] == [True]
        assert len(rows_in(folder)) < 105
        with pedal.learner._store.database.writing() as sql:
            sql.execute("PRAGMA max_page_count = 1000000")
    assert [row["question"] for row in rows_in(folder)[100:]] == [*asked, "my card pin chip plastic"]


async def test_it_works_inside_a_running_event_loop_as_in_a_notebook(folder):
    with learning(folder, Teacher()) as pedal:
        decisions = [pedal.ask("my card pin chip plastic"), await pedal.aask("my loan borrow repay rate")]
    assert [(one.decided_by, one.text) for one in decisions] == [("fitted", "card"), ("fitted", "loan")]


SCRIPT = """
import sys
from ensembles.fitting.thresholds import threshold_for
from tests.learning.traffic import Teacher, ask_all, learning, questions

pedal = learning(sys.argv[1], Teacher())
ask_all(pedal, questions(101))
print(pedal.learner.report()["tasks"][0]["promised"])
another = learning(sys.argv[1], Teacher(), min_accuracy=0.8)
another.ask("my card")  # begins a fit
"""


def test_a_script_with_no_main_guard_runs_once_and_ends_quietly_during_a_fit(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    command, environment = [sys.executable, tmp_path / "script.py", tmp_path], {**os.environ, "PYTHONPATH": str(ROOT)}
    run = subprocess.run(command, capture_output=True, text=True, env=environment)
    assert (run.returncode, run.stdout, run.stderr) == (0, "True\n", "")


def test_a_file_keeps_the_folder_s_name(tmp_path):
    Pedal(None, escalate_to=topic_of, min_accuracy=0.9, learn=tmp_path / "rows").save_config(tmp_path / "pedal.json")
    with Pedal.from_config(tmp_path / "pedal.json", escalate_to=Teacher()) as pedal:
        assert pedal.ask("my card").text == "card"
    assert len(rows_in(tmp_path / "rows")) == 1


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Pedal(None, min_accuracy=0.9, learn="a"), "learn needs escalate_to"),
        (lambda: Pedal(None, escalate_to=topic_of, min_confidence=0.9, learn="a"), "and min_accuracy"),
        (lambda: Pedal(None, escalate_to=topic_of, min_accuracy=0.9, learn=True), "name of a folder"),
        (lambda: Learning("a", check_share=0), "above 0"),
        (lambda: Learning("a", max_rows=5), "at least 200"),
        (lambda: Pedal(topic_of).correct("Help", "card"), "correct needs learn"),
        (lambda: learning(__file__, Teacher()).ask("Help"), "Cannot learn in"),
    ],
)
def test_what_cannot_work_is_refused(make, message):
    with pytest.raises(InvalidInputError, match=message):
        make()


def test_a_question_is_answered_locally_while_anothers_outcome_is_being_written(folder, monkeypatch):
    writing, read = threading.Event(), threading.Event()
    record = Store.record

    def slow(store, outcome):
        writing.set()
        assert read.wait(30)
        record(store, outcome)

    monkeypatch.setattr(watch.Watch, "check_share", lambda *_: 0)
    with learning(folder, Teacher()) as pedal:
        first_question, second_question = questions(2)
        pedal.ask(first_question)
        monkeypatch.setattr(Store, "record", slow)
        first = threading.Thread(target=pedal.ask, args=[first_question])
        first.start()
        assert writing.wait(30)
        dispatch = pedal.dispatch
        pedal.dispatch = lambda calls, context: read.set() or dispatch(calls, context)
        second = pedal.ask(second_question)
        first.join()
    assert second.decided_by == "fitted"


def test_after_a_shift_a_promise_needs_more_checks_than_the_first_did(folder, monkeypatch):
    risks = []

    def spy(confidences, right, target, risk):
        risks.append(risk)
        return threshold_for(confidences, right, target, risk)

    monkeypatch.setattr("ensembles.learning.student.threshold_for", spy)
    with learning(folder, Teacher()) as pedal:
        ask_all(pedal, [f"zebra{n} card" for n in range(60)])
        before = set(risks)
        ask_all(pedal, questions(200, seed=1, topics=list(TOPICS)))
    assert (before, risks[-1]) == ({0.1}, 0.01)
