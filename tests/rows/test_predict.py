"""`ensembles predict`."""

import csv
import datetime
import json
import stat

import openpyxl
import pytest
from typer.testing import CliRunner

from ensembles import MemberUnavailableError, Pedal, PToco
from ensembles.cli import app
from ensembles.evaluation import predictions
from ensembles.members import FakeMember


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def predict(folder, monkeypatch):
    """Runs the command on `questions`, with a Pedal that no file could hold."""

    def run(pedal, questions, *flags, out="out.jsonl"):
        (folder / "pedal.json").write_text('{"kind": "pedal"}')
        monkeypatch.setattr(Pedal, "from_config", lambda _, trust_remote_code, **changes: pedal.replace(**changes))
        if isinstance(questions, list):
            (folder / "in.json").write_text(json.dumps(questions))
        data = "in.json" if isinstance(questions, list) else questions
        arguments = ["predict", "--config", "pedal.json", "--data", data, "--out", out, *flags]
        return CliRunner().invoke(app, arguments, catch_exceptions=False)

    return run


def echo(messages):
    return messages[-1]["content"]


def written(folder, *columns):
    lines = map(json.loads, (folder / "out.jsonl").read_text().splitlines())
    return [tuple(line[column] for column in columns) for line in lines]


def csv_lines(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.reader(file))


def test_other_columns_are_kept_even_with_our_names(predict, folder):
    (folder / "in.csv").write_text('Id;Text;Answer;note;note\n007;"Zoë\nsays";1,5;a;b\n')
    predict(Pedal(echo), "in.csv", "--question-column", "text", out="out.csv")
    assert csv_lines(folder / "out.csv") == [
        ["Id", "Text", "Answer", "note", "note 5", "predicted_answer", "confidence", "status", "error"],
        ["007", "Zoë\nsays", "1,5", "a", "b", "Zoë\nsays", "0.5", "answered", ""],
    ]
    assert stat.S_IMODE((folder / "out.csv").stat().st_mode) == 0o600
    assert not list(folder.glob("out.resume*"))


def test_json_keeps_its_values(predict, folder):
    record = '{"question": "Q", "section": 3.10, "more": {"tags": [1, null]}'
    (folder / "in.jsonl").write_text(record + "}")
    predict(Pedal(lambda _: '{"a": 1}', json_schema={"type": "object"}), "in.jsonl")
    assert (folder / "out.jsonl").read_text().startswith(record + ', "answer": {"a": 1}, ')


def test_text_stays_text_in_a_spreadsheet(predict, folder):
    texts = ["=1+1", "@SUM(A1)", "-2+3", "+A1", "-3.5", "007"]
    rows = [{"question": text, "=name": "\x07"} for text in texts]
    predict(Pedal(echo), rows, out="out.csv")
    header, *lines = csv_lines(folder / "out.csv")
    assert header[1] == "'=name"
    assert [(line[0], line[2]) for line in lines] == [(t, t) for t in [*(f"'{t}" for t in texts[:4]), *texts[4:]]]

    predict(Pedal(echo), rows, out="out.xlsx")
    sheet = openpyxl.load_workbook(folder / "out.xlsx").active
    assert [cell.value for cell in sheet["C"][1:]] == texts
    assert {cell.data_type for column in "ABC" for cell in sheet[column]} == {"s"}


def test_a_workbook_keeps_its_numbers_and_dates(predict, folder):
    book, cells = openpyxl.Workbook(), ["Q", 7, datetime.datetime(2026, 1, 2)]
    book.active.append(["question", "code", "day"])
    book.active.append(cells)
    book.active["B2"].number_format = "000"
    book.save(folder / "in.xlsx")
    predict(Pedal(echo, prompt="{question} {code} {day}"), "in.xlsx", out="out.xlsx")
    line = openpyxl.load_workbook(folder / "out.xlsx").active[2]
    assert [cell.value for cell in line[:5]] == [*cells, "Q 007 2026-01-02", 0.5]
    assert line[1].number_format == "000"


def test_a_conversation_is_asked_as_turns(predict, folder):
    turns = [{"role": role, "content": text} for role, text in zip(["user", "assistant"] * 2, "abcd", strict=True)]
    predict(Pedal(lambda messages: "".join(turn["content"] for turn in messages)), [{"messages": turns}])
    assert written(folder, "answer") == [("abc",)]


def test_a_bad_question_fails_alone_and_is_retried_alone(predict, folder):
    asked, refused = [], {"b"}

    def model(messages):
        asked.append(echo(messages))
        if echo(messages) in refused:
            raise ValueError("not this one")
        return "ok"

    pedal, rows = Pedal(model, max_attempts=1), ["a", "b", {"question": "", "id": 3}, "a"]
    result = predict(pedal, rows)
    assert (result.exit_code, "2 of 4 rows failed" in result.stderr) == (1, True)
    assert written(folder, "status") == [("answered",), ("failed",), ("failed",), ("answered",)]
    assert "not this one" in written(folder, "error")[1][0]

    refused.clear()
    rows[2]["question"] = "c"
    assert predict(pedal, rows, "--force").exit_code == 0
    assert sorted(asked) == ["a", "b", "b", "c"]


@pytest.mark.parametrize("system", [None, "Another prompt."])
def test_it_resumes_with_the_same_pedal_only(predict, folder, monkeypatch, system):
    monkeypatch.setattr(predictions, "ROWS_AT_ONCE", 2)
    asked, down = [], {"c"}

    def model(messages):
        if echo(messages) in down:
            raise MemberUnavailableError("It is down.")
        asked.append(echo(messages))
        return echo(messages)

    pedal = Pedal(model, max_attempts=1)
    assert "Run the same command" in predict(pedal, list("abcde")).stderr
    assert not (folder / "out.jsonl").exists()
    journal = folder / "out.resume.jsonl"
    assert stat.S_IMODE(journal.stat().st_mode) == 0o600
    assert journal.read_text().startswith('{"version": 1, ')
    journal.write_text(journal.read_text() + '{"question": "half a li')

    answered = set(asked)  # rows are asked side by side, so d and e may have come before the outage
    assert {"a", "b"} <= answered
    down.clear()
    asked.clear()
    predict(pedal.replace(system=system), list("abcde"))
    assert sorted(asked) == [letter for letter in "abcde" if system or letter not in answered]
    assert written(folder, "answer") == [(letter,) for letter in "abcde"]


@pytest.mark.parametrize(
    ("flags", "below"), [([], ("yes", "doubtful")), (["--decline-with", "Unsure"], ("Unsure", "declined"))]
)
def test_a_doubtful_answer_is_marked(predict, folder, flags, below):
    predict(Pedal([lambda _: "yes", lambda _: "yes", echo]), ["yes", "no"], "--min-confidence", "0.9", *flags)
    assert written(folder, "answer", "status") == [("yes", "answered"), below]
    assert written(folder, "confidence")[1][0] < 0.9


def test_an_ensemble_answers_too(folder):
    (folder / "in.csv").write_text("question\nHello, you\n")
    member = FakeMember("ok")
    arguments = ["predict", "-m", "m", "--data", "in.csv", "--out", "out.jsonl", "--system", "Be brief."]
    CliRunner().invoke(app, arguments, obj=lambda *_: PToco([member]), catch_exceptions=False)
    assert written(folder, "answer", "status") == [("ok", "answered")]
    assert member.prompts[0] == "system:\nBe brief.\nuser:\nHello, you\nassistant:\n"


@pytest.mark.parametrize(
    ("out", "flags", "message"),
    [
        ("in.json", ["--force"], "Choose another --out"),
        ("pedal.json", ["--force"], "Choose another --out"),
        ("out.txt", [], "must end in one of"),
        ("out.csv", ["--system", "S"], "has its own --system"),
        ("out.csv", ["--min-accuracy", "0.9"], "fit"),
    ],
)
def test_mistakes_are_refused_before_anything_is_asked(predict, out, flags, message):
    asked = []
    result = predict(Pedal(asked.append), ["Q"], *flags, out=out)
    assert (result.exit_code, message in result.stderr, asked) == (1, True, [])
