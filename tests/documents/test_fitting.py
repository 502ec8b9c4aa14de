"""Fitting and evaluating on rows whose answers are in passages."""

import csv
import json

import pytest

from ensembles import InvalidInputError, Pedal, PToco
from ensembles.evaluation import evaluate, load_task
from ensembles.evaluation.fits import remarks
from ensembles.members import FakeMember
from ensembles.rows.files import rows_of
from tests.support.documents import Counted, careful, distracted, timetable, where


def search(question):
    """It misses every fifth ferry, and there is no ferry from 80 up."""
    ferry = int(question.split()[3])
    found = [] if ferry % 5 == 0 or ferry >= 80 else [ferry]
    return timetable(*found, ferry + 200, ferry + 300)


def questions(ferries):
    return [{"question": where(ferry), "answer": f"pier {ferry + 100}" if ferry < 80 else ""} for ferry in ferries]


@pytest.fixture(scope="module")
def fitted():
    pedal = Pedal(distracted, retriever=search, passages="context")
    return pedal.fit(questions([*range(40), *range(80, 90)]), holdout=questions([*range(40, 60), 90, 91]))


def test_the_report_tells_the_retrievers_misses_from_the_models(fitted):
    report = fitted.report
    assert report["retrieval"] == {"right": 16, "missed_by_retriever": 4, "missed_by_model": 0, "unanswerable": 2}
    assert (report["fitted"]["score"], report["baseline"]["score"], report["auroc"]) == (0.8, 0, 1)
    assert any("4 were not in the passages" in remark for remark in remarks(report))


def test_confidence_carries_over_to_other_documents(fitted):
    right, silent = (fitted.ask(where(777), context=timetable(ferry, 778)) for ferry in (777, 779))
    assert (right.text, right.calibrated, right.sources[0].index) == ("pier 877", True, 0)
    assert silent.confidence < 0.2 < 0.8 < right.confidence


def test_a_saved_fit_decides_alike_and_is_updated_without_asking_again(fitted, tmp_path):
    fitted.save_config(tmp_path / "fit.json")
    with pytest.raises(InvalidInputError, match="Pass retriever="):
        Pedal.from_config(tmp_path / "fit.json", models=[distracted])
    model = Counted(distracted)
    model.__name__ = "distracted"
    loaded = Pedal.from_config(tmp_path / "fit.json", models=[model], retriever=search)
    assert loaded.ask(where(61)).confidence == fitted.ask(where(61)).confidence
    assert loaded.update(questions([61, 62])).ask(where(63)).text == "pier 163"
    assert not any(where(41) in text for text in model.asked)


def test_a_paid_model_keeps_its_one_prompt_after_a_fit():
    model = Counted(careful)
    rows = [{**row, "context": search(row["question"])} for row in questions(range(40))]
    pedal = Pedal(model).fit(rows)
    model.asked.clear()
    assert pedal.ask(where(7), context=timetable(6, 7)).sources[0].index == 1
    assert model.asked == ["Context:\n" + "\n\n".join(timetable(6, 7)) + f"\n\n{where(7)}"]


def test_a_teacher_reads_what_the_retriever_finds():
    asked = [where(ferry) for ferry in range(50) if ferry % 5]
    fitted = Pedal(careful, retriever=search).fit(asked, teacher=careful)
    assert {row.answer for row in fitted.labelled if row.question == where(7)} == {"pier 107"}


def test_a_spreadsheet_holds_passages_as_json_and_only_then_may_an_answer_be_empty(tmp_path):
    with (tmp_path / "rows.csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([["Question", "Context", "Answer"], [where(1), json.dumps(timetable(2, 3)), ""]])
    (row,) = rows_of(tmp_path / "rows.csv")
    assert (row.columns, row.answer) == ({"context": timetable(2, 3)}, "")
    with pytest.raises(InvalidInputError, match="answer is empty"):
        rows_of([{"question": where(1), "context": "One text.", "answer": ""}], ["context", "question"])


def test_every_method_of_an_evaluation_reads_what_the_retriever_finds(tmp_path):
    (tmp_path / "rows.json").write_text(json.dumps(questions(ferry for ferry in range(1, 20) if ferry % 5)))
    member = FakeMember(careful)
    pedal = Pedal(member, retriever=search, prompt="{context}\n\n{question}")
    task = load_task(data=tmp_path / "rows.json", rows=4)
    results = evaluate(PToco([member]), task, methods=["greedy", pedal], seeds=1, out=tmp_path / "run")
    assert "fitted:1" in results.records
    assert {record.correct for records in results.records.values() for record in records} == {True}


def test_a_fit_hears_all_that_a_checker_of_your_own_says_of_a_reply():
    def wordy(messages):
        return f"The café opens early. The boat goes from {careful(messages)}."

    def checker(pairs):
        return [0.9] * len(pairs)

    rows = [{**row, "context": timetable(ferry)} for ferry, row in enumerate(questions(range(32)))]
    fitted = Pedal(wordy, checker=checker).fit(rows)
    assert len(fitted.ask(where(7), context=timetable(7)).claims) == 2
