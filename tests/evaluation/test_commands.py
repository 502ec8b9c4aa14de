"""The commands over scripted members, which a stand-in for `PToco` hands them."""

import json
import re

import pytest
from typer.testing import CliRunner

from ensembles import Pedal, PToco
from ensembles.cli import app, terminal
from ensembles.members import FakeMember
from ensembles.ptoco import config

LABELS = ("refund", "late", "broken")


class Savable(FakeMember):
    """Knows the tickets whose number leaves this remainder, and hesitates over the others."""

    asked, fails_after = 0, None

    def __init__(self, model):
        super().__init__(self.reply, name=model, tokens=LABELS)

    def reply(self, prompt):
        Savable.asked += 1
        if self.fails_after and self.asked > self.fails_after:
            raise RuntimeError("killed")
        number = int(re.findall(r"ticket (\d+)", prompt)[-1])
        right, wrong = LABELS[number % 3], LABELS[(number + 1) % 3]
        return {right: 0.95, wrong: 0.05} if number % 2 == int(self.name) else {right: 0.4, wrong: 0.6}

    def config(self):
        return {"kind": "savable", "model": self.name}


@pytest.fixture(autouse=True)
def tickets(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(config._KINDS, "savable", Savable)
    monkeypatch.setattr(Savable, "asked", 0)
    lines = [f"<i>{n % 5}</i>,ticket {n},{LABELS[n % 3]}\n" for n in range(90)]
    (tmp_path / "tickets.csv").write_text("Shop,Text,Intent\n" + "".join(lines))


def run(line, *more, members=Savable):
    return CliRunner().invoke(app, [*line.split(), *more], obj=lambda names, _: PToco(list(map(members, names))))


DATA = "--data tickets.csv --answer-column intent"
FIT = rf"fit -m 0 -m 1 {DATA} --prompt {{shop}}\n{{text}} --system Classify. --embedder none --out t.json"


def test_fit_then_ask_and_eval(tmp_path):
    fitted = run(FIT)
    report = Pedal.from_config("t.json").report
    assert report["fitted"]["score"] == 1 > 0.7 > report["baseline"]["score"]
    page = (tmp_path / "t.report.html").read_text()
    for shown in (" ".join(fitted.stdout.split()), page):
        assert all(words in shown for words in (report["verdict"], "holds your labelled rows", "min_accuracy"))
    assert page.count("<polyline") == 2
    assert "--force" in run(FIT).stderr

    asked = run("ask --config t.json --var shop=1", "ticket 1000")
    assert (asked.stdout, asked.stderr[:11]) == ("late\n", "Confidence:")
    assert "as it was fitted" in run("ask Q --config t.json --temperature 1").stderr

    scored = run(f"eval --config t.json {DATA} --json")
    summary = json.loads(scored.stdout)
    assert [method["method"] for method in summary["methods"]] == ["greedy:1", "greedy:2", "fitted:t"]
    assert summary["methods"][-1]["accuracy"]["value"] == 100
    assert 0 < summary["rows"] <= report["rows"]["reported"]
    assert "Warning: fitted:t holds" in scored.stderr


def test_a_fit_that_was_stopped_resumes(tmp_path, monkeypatch):
    run(FIT, "--out", "whole.json")
    whole, Savable.asked = Savable.asked, 0
    with monkeypatch.context() as patch:
        patch.setattr(Savable, "fails_after", whole // 2)
        assert "killed" in run(FIT).stderr
    assert not (tmp_path / "t.json").exists()
    Savable.asked = 0
    assert run(FIT).exit_code == 0
    assert 0 < Savable.asked < 0.7 * whole
    assert Pedal.from_config("t.json").report["verdict"] == Pedal.from_config("whole.json").report["verdict"]


def test_a_scorer_from_a_file_and_a_warning(tmp_path):
    (tmp_path / "my_scorer.py").write_text("def shorter(text, expected):\n    return len(text) < 3\n")
    line = f"eval -m 0 {DATA} --question-column text --shots 0 --json"
    silent = run(line, members=lambda _: FakeMember(""))
    assert "Warning: Empty replies" in silent.stderr
    summary = json.loads(run(f"{line} --out b --scorer my_scorer.py:shorter", members=lambda _: FakeMember("")).stdout)
    assert (summary["scorer"], summary["methods"][0]["accuracy"]["value"]) == ("shorter", 100)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (f"{FIT} --out tickets.csv --force", "holds your rows"),
        (f"{FIT} --scorer exakt", "Did you mean 'exact'"),
        (f"{FIT} --scorer nowhere:f", "Cannot load the scorer"),
        (f"{FIT} --json-schema tickets.csv", "Cannot read the JSON file tickets.csv"),
        (f"{FIT} --prompt {{body}}", "'body'"),
        (f"eval -m 0 {DATA} --question-column text --scorer exakt", "Did you mean 'exact'"),
        (f"eval -m 0 {DATA} --question-column text --methods pedal --shots 0", "needs --shots"),
    ],
)
def test_errors_name_the_cause(line, message):
    result = run(line)
    assert (result.exit_code, message in result.stderr, Savable.asked) == (1, True, 0)


def test_a_pipe_gets_the_text_and_a_terminal_no_escapes(monkeypatch, capsys):
    text = "all:\r\n\tcc [bold]é\x1b[2J  "
    assert run("ask Q -m 0", members=lambda _: FakeMember(text)).stdout_bytes == f"{text}\n".encode()
    monkeypatch.setattr("sys.stdout.isatty", lambda: True)
    terminal.write(text)
    assert capsys.readouterr().out == "all:\\r\n\tcc [bold]é\\x1b[2J  "
