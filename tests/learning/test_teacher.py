import json
from collections import Counter

import pytest

from ensembles import Deferred, InvalidInputError, Pedal
from tests.learning.traffic import TOPICS, Teacher, questions, topic_of
from tests.pedal.tasks import bag_of_words


def fit(rows, teacher, pedal=None, **options):
    return (pedal or Pedal(None)).fit(rows, teacher=teacher, embedder=bag_of_words, **options)


def asked_of(teacher):
    return [messages[-1]["content"] for messages in teacher.seen]


def test_the_teacher_labels_only_what_has_no_answer_and_the_report_says_what_it_measures():
    teacher, own = Teacher(), {"question": "my card is a loan", "answer": "loan"}
    fitted = fit([own, own["question"], *questions(40), *questions(5)], teacher)
    assert sorted(asked_of(teacher)) == sorted(questions(40))
    assert {row.question: row.answer for row in fitted.labelled}[own["question"]] == "loan"
    assert fitted.ask("my app crash").text == "app"
    assert fitted.report["teacher"] == {"calls": 40, "unusable": 0}
    assert "agreement with the teacher, not truth" in fitted.report["verdict"]


def test_rows_that_people_labelled_for_the_report_measure_truth():
    holdout = [{"question": question, "answer": topic_of(question)} for question in questions(12, seed=1)]
    fitted = fit(questions(60), Teacher(), holdout=holdout, max_teacher_calls=30)
    assert fitted.report["rows"] == {"fitted": 30, "tried": 30, "reported": 12}
    assert "teacher" not in fitted.report["verdict"]


def test_the_teacher_is_not_asked_about_a_near_duplicate_of_a_row_for_the_report():
    holdout = [{"question": question, "answer": topic_of(question)} for question in questions(12, seed=1)]
    teacher, twin = Teacher(), holdout[0]["question"].replace("n1x0", "n7x7")
    fitted = fit([twin, *questions(40)], teacher, holdout=holdout)
    assert twin not in asked_of(teacher)
    assert fitted.report["rows"]["reported"] == 12


def test_the_budget_goes_to_what_the_labelled_rows_do_not_cover_and_the_report_to_a_random_sample():
    labelled = [{"question": question, "answer": "card"} for question in questions(150, 1, ["card"])]
    teacher = Teacher()
    fit([*labelled, *questions(300, 2, ["card"] * 4 + ["loan"])], teacher, max_teacher_calls=40)
    drawn, chosen = (Counter(map(topic_of, part)) for part in (asked_of(teacher)[:12], asked_of(teacher)[12:]))
    assert len(teacher.seen) == 40
    assert drawn["card"] > drawn["loan"]
    assert chosen["loan"] >= 0.4 * chosen.total()  # of questions that are a fifth of all


def test_an_outage_or_a_larger_budget_pays_for_no_answer_twice(tmp_path):
    teacher = Teacher(lambda question: topic_of(question) if len(teacher.seen) <= 28 else 1 / 0)
    with pytest.raises(ZeroDivisionError):
        fit(questions(200), teacher, max_teacher_calls=40, journal=tmp_path / "journal")
    teacher = Teacher()
    fit(questions(200), teacher, max_teacher_calls=60, journal=tmp_path / "journal")
    assert len(teacher.seen) == 60 - 28


def test_invalid_and_deferred_replies_are_left_out_also_when_replayed(tmp_path):
    asked = questions(40)
    odd = {asked[0]: Deferred("card"), asked[1]: "No such team."}
    pedal = Pedal(None, json_schema={"enum": list(TOPICS)})
    for calls in (41, 0):  # the invalid reply is asked for again, with the schema
        teacher = Teacher(lambda question: odd.get(question) or topic_of(question))
        fitted = fit(asked, teacher, pedal, journal=tmp_path / "journal")
        assert len(teacher.seen) == calls
        assert {row.question for row in fitted.labelled} == set(asked[2:])
        assert fitted.report["teacher"] == {"calls": 40, "unusable": 2}


def test_the_teacher_may_be_a_pedal_and_may_answer_with_calls():
    def call(messages):
        return {"name": "route", "arguments": {"team": topic_of(messages[-1]["content"])}}

    tools = [{"name": "route", "parameters": {"type": "object", "properties": {"team": {"type": "string"}}}}]
    fitted = fit(questions(30), Pedal(call), Pedal(call, tools=tools))
    answers = {json.dumps(row.answer) for row in fitted.labelled}
    assert answers == {json.dumps({"name": "route", "arguments": {"team": team}}) for team in ("card", "loan", "app")}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"max_teacher_calls": 10}, "10 answers from the teacher are too few"),
        ({"max_teacher_calls": 0}, "Invalid max_teacher_calls"),
        ({"holdout": 1.5}, "holdout is a share"),
        ({"scorer": "nearly"}, "nearly"),
        ({"embedder": None}, "needs an embedder"),
        ({"teacher": None, "max_teacher_calls": 50}, "Pass teacher too"),
    ],
)
def test_a_fit_that_cannot_work_is_refused_before_the_teacher_is_paid(options, message):
    teacher = Teacher()
    with pytest.raises(InvalidInputError, match=message):
        Pedal(None).fit(questions(60), **{"teacher": teacher, "embedder": bag_of_words, **options})
    assert teacher.seen == []
