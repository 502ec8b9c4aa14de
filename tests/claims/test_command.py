import csv
import json

import pytest
from typer.testing import CliRunner

from ensembles.backends.entailment import Entailment
from ensembles.cli import app
from tests.support.entailment import by_words

CONTEXT = ["Refunds are issued within 14 days of a return.", "Our office is in Lyon."]
ROWS = [
    {"question": "Where?", "context": CONTEXT, "reply": "The office is in Lyon now."},
    {"question": "<script>x</script>", "context": CONTEXT, "reply": "Hello! Refunds are issued within 60 days. <b>"},
    {"question": "Who?", "context": CONTEXT, "reply": "I do not know."},
]


@pytest.fixture
def logs(tmp_path):
    path = tmp_path / "logs.jsonl"
    path.write_text("".join(json.dumps(row) + "\n" for row in ROWS))
    return path


def run(data, out, *flags):
    return CliRunner().invoke(app, ["check", "--data", str(data), "--out", str(out), *flags])


def test_the_page_has_the_worst_first_and_marks_it_beside_its_evidence(logs, tmp_path):
    assert run(logs, tmp_path / "review.html").exit_code == 0
    worst, good, silent = (tmp_path / "review.html").read_text().split("<article>")[1:]
    assert "Refunds are issued within 60 days.</mark>" in worst and f"{CONTEXT[0]}</blockquote>" in worst
    assert "&lt;script&gt;" in worst and "<script>" not in worst and "&lt;b&gt;" in worst
    assert "<mark" not in good and "no claims" in silent
    assert sorted(path.name for path in tmp_path.iterdir()) == ["logs.jsonl", "review.html"]


def test_a_spreadsheet_with_other_names_keeps_its_columns(tmp_path):
    with (tmp_path / "logs.csv").open("w", newline="", encoding="utf-8-sig") as file:
        rows = [[json.dumps(row["context"]), row["reply"], "mine"] for row in ROWS]
        csv.writer(file, delimiter=";").writerows([["Found", "Answer", "verdict"], *rows])
    assert "--context-column" in run(tmp_path / "logs.csv", tmp_path / "out.json").output
    assert (
        run(tmp_path / "logs.csv", tmp_path / "out.json", "--context-column", "found", "--checker", "none").exit_code
        == 0
    )
    found = [(row["verdict"], row["checked_verdict"]) for row in json.loads((tmp_path / "out.json").read_text())]
    assert found == [("mine", "supported"), ("mine", "contradicted"), ("mine", "no claims")]


def test_a_stopped_run_goes_on_where_it_was(logs, tmp_path, monkeypatch):
    asked = []

    def stopping(self, pairs):
        asked.append(pairs[0][1])
        if len(asked) == 2:
            raise KeyboardInterrupt
        return by_words(pairs)

    monkeypatch.setattr(Entailment, "_predict", stopping)
    logs.write_text("".join(json.dumps({"context": CONTEXT, "reply": f"It is in {town}."}) + "\n" for town in "XY"))
    assert run(logs, tmp_path / "out.csv").exit_code != 0
    assert json.loads((tmp_path / "out.resume.jsonl").read_text().splitlines()[0])["version"] == 1
    assert run(logs, tmp_path / "out.csv").exit_code == 0
    assert asked == ["It is in X.", "It is in Y.", "It is in Y."]


def test_a_bad_row_is_named_and_the_others_are_written(logs, tmp_path):
    logs.write_text(logs.read_text() + json.dumps({"reply": "Yes", "context": [3]}))
    result = run(logs, tmp_path / "out.json")
    assert result.exit_code == 1 and "line 4" in result.output
    assert [row["verdict"] for row in json.loads((tmp_path / "out.json").read_text())][::3] == ["supported", "failed"]


def test_every_step_of_a_logged_conversation(tmp_path):
    def logged(to, left):
        made = {"id": "1", "name": "pay", "arguments": {"to": to}}
        turns = [{"role": "user", "content": "Pay ACC-12345."}, {"role": "assistant", "tool_calls": [made]}]
        turns += [{"role": "tool", "content": "35 left"}, {"role": "assistant", "content": f"You have {left} left."}]
        return json.dumps({"messages": [*turns, {"role": "user", "content": "Thanks."}]})

    (tmp_path / "logs.jsonl").write_text("\n".join([logged("ACC-12345", 35), logged("ACC-99999", 45)]))
    assert run(tmp_path / "logs.jsonl", tmp_path / "review.html").exit_code == 0
    worst, good = (tmp_path / "review.html").read_text().split("<article>")[1:]
    assert "The evidence has ACC-12345." in worst and "You have 45 left.</mark>" in worst and "<mark" not in good

    (tmp_path / "tools.json").write_text(json.dumps([{"name": "pay", "parameters": {"required": ["amount"]}}]))
    assert run(tmp_path / "logs.jsonl", tmp_path / "out.json", "--tools", tmp_path / "tools.json").exit_code == 0
    assert json.loads((tmp_path / "out.json").read_text())[0]["doubtful"] == "pay: amount"
