import json
import re

import pytest
from typer.testing import CliRunner

from ensembles import InvalidInputError, MemberError, PToco
from ensembles.cli import app, terminal
from ensembles.evaluation import evaluate, load_task, tune
from ensembles.evaluation.methods import parse_methods
from ensembles.members import FakeMember, VLLMMember

HOSTILE = "<script>alert(1)</script> [bold]x[/] \x1b[2J"


def adder(knows, otherwise=None):
    """Sure and right on the sums that it knows; elsewhere mostly wrong."""

    def reply(prompt):
        if "Response 1:" in prompt:
            return "Response 1"
        total = sum(map(int, re.findall(r"(\d+) \+ (\d+)", prompt)[-1]))
        return f" {total}\n" if knows(total) else otherwise or {" 0\n": 0.6, f" {total}\n": 0.4}

    return FakeMember(reply)


def even(total):
    return total % 2 == 0


def odd(total):
    return total % 2 == 1


def test_method_specs():
    parsed = parse_methods(["subsets", "pedal:2", "pedal-ptoco", "ptoco:3+1", "ptoco:2"], 3)
    assert " ".join(map(str, parsed)) == (
        "greedy:1 greedy:2 greedy:3 ptoco:1+2 ptoco:1+3 ptoco:2+3 ptoco:1+2+3 pedal:2 pedal:1+2+3"
    )
    for spec, message in [("pedl", "Did you mean 'pedal'"), ("ptoco:1+4", "from 1 to 3"), ("usc:x", "from 1 to 3")]:
        with pytest.raises(InvalidInputError, match=message):
            parse_methods([spec], 3)


def test_every_method_is_scored_against_the_best_single_model():
    task = load_task("add-2", rows=20)
    methods = ["ptoco", "majority:1", "usc:1", "ude:1", "pedal:1", "pedal-ptoco", "pedal-rotated:1"]
    results = evaluate(PToco([adder(even), adder(odd)]), task, methods, seeds=2)
    found = {summary.method: summary for summary in results.summaries}
    evens = 5 * sum(even(int(row.answer)) for row in task.rows)
    assert [found[name].accuracy.value for name in ("greedy:1", "greedy:2", "pedal:1")] == [evens, 100 - evens, evens]
    assert found["ptoco:1+2"].accuracy.value == found["pedal:1+2"].accuracy.value == 100
    assert found["ptoco:1+2"].difference.value == min(evens, 100 - evens)
    assert found["pedal:1"].output_tokens == 3 * found["ude:1"].output_tokens
    assert (found["ptoco:1+2"].seed_deviation, results.verdict[:15]) == (0, "ptoco:1+2 leads")


def test_a_killed_run_resumes_without_redoing_or_mixing(tmp_path):
    task, member, path = load_task("add-2", rows=10), adder(even), tmp_path / "rows.jsonl"
    whole = evaluate(PToco([member]), task, out=tmp_path)
    lines = path.read_text().splitlines(keepends=True)
    path.write_text("".join(lines[:7]) + lines[7][:20])
    member.prompts.clear()
    resumed = evaluate(PToco([member]), task, out=tmp_path)
    assert len(member.prompts) == 4
    assert [r.text for r in resumed.records["greedy:1"]] == [r.text for r in whole.records["greedy:1"]]
    assert len([json.loads(line) for line in path.read_text().splitlines()]) == 11

    saved = path.read_bytes()
    for ensemble, other, options, cause in [
        (PToco([adder(odd)]), task, {}, "models"),
        (PToco([member], top_k=2), task, {}, "rule"),
        (PToco([member]), load_task("add-2", rows=10, seed=1), {}, "rows"),
        (PToco([member]), task, {"n_shots": 2}, "n_shots"),
    ]:
        with pytest.raises(InvalidInputError, match=f"different {cause}"):
            evaluate(ensemble, other, out=tmp_path, **options)
    assert path.read_bytes() == saved


@pytest.mark.parametrize("ending", ["", "\n"])
def test_a_file_of_the_users_own_is_not_taken_for_results(tmp_path, ending):
    ensemble, task, path = PToco([adder(even)]), load_task("add-2", rows=1), tmp_path / "rows.jsonl"
    path.write_text(own := '[{"question": "Q", "answer": "A"}]' + ending)
    with pytest.raises(InvalidInputError, match="choose another place"):
        evaluate(ensemble, task, out=tmp_path)
    assert path.read_text() == own
    path.write_text('{"version": 1, "run": {"mod')  # as a kill leaves it
    assert len(evaluate(ensemble, task, out=tmp_path).records["greedy:1"]) == 1


def test_a_version_1_results_file_resumes(tmp_path, monkeypatch):
    """Its rows are a digest of the task, so this also pins what the seeds generate."""
    rows = "79bc50baacae7d75f9d288f02779baaa97e88d54817708ae1613046ba31a7077"
    run = {"models": ["m"], "rows": rows, "n_shots": 3, "n_prompts": 3, "raw": True, "max_tokens": 35}
    rule = {"weights": None, "top_k": 5, "threshold": 0.05, "softmax_temperature": 1.0, "rule": "prefix"}
    rule |= {"on_member_error": "raise"}
    row = {"method": "greedy:1", "seed": 0, "row": 0, "text": "kept", "correct": True}
    lines = [{"version": 1, "run": {**run, "rule": rule}}, {**row, "input_tokens": 9, "output_tokens": 1, "seconds": 2}]
    (tmp_path / "rows.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))
    monkeypatch.setattr(FakeMember, "identity", "m")
    results = evaluate(PToco([FakeMember("new")]), load_task("add-2", rows=1), out=tmp_path)
    assert results.records["greedy:1"][0].text == "kept"


def test_a_failing_member_ends_the_run_rather_than_scoring_zero():
    with pytest.raises(MemberError, match="ZeroDivisionError"):
        evaluate(PToco([FakeMember(lambda _: 1 / 0)]), load_task("add-2", rows=3))


def test_model_text_stays_text(tmp_path, capsys):
    ensemble = PToco([adder(even, HOSTILE), adder(odd, HOSTILE)])
    evaluate(ensemble, load_task("add-2", rows=4), max_tokens=99, out=tmp_path)
    page = (tmp_path / "report.html").read_text()
    assert "&lt;script&gt;" in page
    assert "<script" not in page
    terminal.say(HOSTILE)
    assert capsys.readouterr().out == HOSTILE.replace("\x1b", "\\x1b") + "\n"


def test_tuning_finds_the_members_that_complement_each_other():
    members = [adder(even), adder(lambda _: False, " 0\n"), adder(odd)]
    tuning = tune(PToco(members), load_task("add-2", rows=24))
    assert tuning.ensemble.members == (members[0], members[2])
    assert (tuning.chosen.held_out.value, tuning.fitted_rows, tuning.held_out_rows) == (100, 12, 12)
    assert tuning.cost < 3 < 30 < tuning.trials


def test_tuning_says_when_no_ensemble_is_better():
    members = [adder(even), adder(lambda _: True)]
    tuning = tune(PToco(members), load_task("add-2", rows=12))
    assert tuning.ensemble.members == (members[1],)
    assert tuning.verdict.startswith("No ensemble")


def test_a_lead_that_could_be_chance_does_not_count():
    task = load_task("add-3", rows=80)
    missed = {int(row.answer) for row in task.rows[:3]}
    members = [adder(lambda total: total not in missed), adder(lambda total: total in missed)]
    tuning = tune(PToco(members), task)
    assert max(finalist.fitted for finalist in tuning.finalists) > tuning.chosen.fitted
    assert tuning.ensemble.members == (members[0],)


def run(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)))


def test_ask(folders):
    result = run("ask", "The fox", "-m", folders[0], "-m", folders[1], "--max-tokens", 5, "--trace")
    assert result.stdout_bytes.startswith(PToco(folders).generate("The fox", max_tokens=5).text.encode())
    assert "Winner" in result.stdout


def test_eval_and_tune_over_a_server_and_a_users_file(server, folders, tmp_path):
    PToco([VLLMMember(server.url, folders[0]), folders[1]]).save_config(tmp_path / "in.json")
    (tmp_path / "mine.csv").write_text("Q;A\n" + "".join(f"{n} + 1?;{n + 1}\n" for n in range(14)))
    shared = ["--config", tmp_path / "in.json", "--data", tmp_path / "mine.csv", "--max-tokens", 3]
    shared += ["--question-column", "q", "--answer-column", "a"]
    summary = json.loads(run("eval", *shared, "--out", tmp_path / "run", "--json").stdout)
    assert (summary["rows"], [m["method"] for m in summary["methods"]]) == (10, ["greedy:1", "greedy:2", "ptoco:1+2"])
    assert "best single" in run("eval", *shared, "--out", tmp_path / "run").stdout
    assert "No ensemble" in run("tune", *shared, "--out", tmp_path / "out.json").stdout
    assert len(PToco.from_config(tmp_path / "out.json").members) == 1
    assert "--force" in run("tune", *shared, "--out", tmp_path / "out.json").stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["ask", "Q"], "Name the models"),
        (["eval", "-m", "a"], "Pass a file with --data"),
        (["eval", "-m", "a", "--task", "svmp"], "Unknown task"),
        (["eval", "-m", "a", "--data", "missing.csv"], "Cannot read missing.csv"),
        (["eval", "-m", "a", "--task", "add-2", "--shots", "99"], "need at least 99"),
    ],
)
def test_errors_are_one_line(arguments, message):
    result = run(*arguments)
    assert (result.exit_code, result.stderr.strip().count("\n")) == (1, 0)
    assert message in result.stderr
