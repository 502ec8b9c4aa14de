"""Experiments on the user's own prompt, and what they say when replies are unusable."""

import json
from dataclasses import replace

import pytest

from ensembles import ContextOverflowError, InvalidInputError, MemberError, MemberUnavailableError, Pedal, PToco
from ensembles.evaluation import evaluate, load_task, tune
from ensembles.members import FakeMember, LlamaCppMember
from tests.pedal.tasks import bag_of_words

SCHEMA = {"type": "object", "properties": {"a": {"type": "integer"}, "b": {"type": "integer"}}, "required": ["a", "b"]}


@pytest.fixture
def task_of(tmp_path):
    def load(answer="yes", count=16, more=(), options=None, **columns):
        rows = [{"question": f"q{n}", "answer": answer, **columns} for n in range(count)]
        (tmp_path / "rows.json").write_text(json.dumps([*rows, *more]))
        return load_task(data=tmp_path / "rows.json", **options or {})

    return load


@pytest.mark.parametrize("run", [evaluate, tune])
@pytest.mark.parametrize("n_shots", [0, 2])
def test_the_prompt_is_what_a_pedal_sends(task_of, run, n_shots):
    asking = {"system": "Be brief.", "prompt": "{context} | {question}"}
    task, measured, deployed = task_of(context="{c}", options=asking), FakeMember("yes"), FakeMember("yes")
    run(PToco([measured]), task, n_shots=n_shots)
    examples = {"examples": task.exemplars, "n_shots": n_shots} if n_shots else {}
    Pedal(deployed, method="greedy", **examples, **asking).ask_many([row.variables for row in task.rows])
    assert sorted(measured.prompts) == sorted(deployed.prompts)
    assert measured.prompts[0].startswith("system:\nBe brief.\nuser:\n{c} | q")
    assert measured.prompts[0].count("assistant:\nyes") == n_shots


@pytest.mark.parametrize("run", [evaluate, tune])
def test_it_takes_models_and_a_task(task_of, run):
    with pytest.raises(InvalidInputError, match=r"is a PToco|nothing to score"):
        run(None, task_of())
    with pytest.raises(InvalidInputError, match="load_task"):
        run(PToco([FakeMember("yes")]), "add-2")


def test_the_default_prompt_is_lines_of_q_and_a(task_of):
    member, task = FakeMember(" yes\nQ: more"), task_of(count=5)
    assert evaluate(PToco([member]), task).records["greedy:1"][0].text == "yes"
    *shown, asked = member.prompts[0].split("\nA: yes\n")
    assert (len(shown), asked) == (3, f"Q: {task.rows[0].question}\nA:")


def test_objects_are_scored_by_field(task_of):
    task = task_of({"a": 1, "b": 2}, count=6, options={"json_schema": SCHEMA})
    results = evaluate(PToco([FakeMember('{"a": 1, "b": 3}')]), task)
    assert (results.summaries[0].accuracy.value, results.summaries[0].right, results.warnings) == (50, 0, [])
    cut = evaluate(PToco([FakeMember('{"a": 1, "b": 2}')]), task, max_tokens=4)
    assert (cut.summaries[0].accuracy.value, cut.to_json()["methods"][0]["faults"]) == (0, {"cut_off": 2})


def test_each_row_may_bring_its_tools(task_of, tmp_path):
    call = {"name": "add", "arguments": {"a": 1, "b": 2}}
    task = task_of(call, count=6, tools=[{"name": "add", "parameters": SCHEMA}])
    ensemble = PToco([FakeMember(f"<tool_call>\n{json.dumps(call)}\n</tool_call>")])
    for _ in ("run", "resume"):
        record = evaluate(ensemble, task, out=tmp_path / "run").records["greedy:1"][0]
        assert (record.tool_calls, record.correct) == ([call], True)


@pytest.mark.parametrize(
    ("reply", "answer", "fault", "advice"),
    [
        ("", "7", "empty", "--chat"),
        ("Let me think " * 9, "7", "cut_off", "--max-tokens"),
        ("Who knows?", "7", "unreadable", "no answer"),
        ("It is a refund.", "refund", "unreadable", "no label"),
    ],
)
def test_unusable_replies_are_reported_everywhere(task_of, tmp_path, reply, answer, fault, advice):
    ensemble, task = PToco([FakeMember(reply)]), task_of(answer)
    evaluate(ensemble, task, out=tmp_path / "run")
    summary = json.loads((tmp_path / "run/summary.json").read_text())
    (warning,) = summary["warnings"]
    assert (summary["methods"][0]["faults"], "mend that first" in summary["verdict"]) == ({fault: 12}, True)
    assert "12 of 12 from greedy:1" in warning
    assert advice in warning
    assert warning in (tmp_path / "run/report.html").read_text()
    assert advice in tune(ensemble, task).warnings[0]


def test_another_label_is_merely_wrong(task_of):
    task = task_of(more=[{"question": f"other {n}", "answer": "no"} for n in range(16)])
    results = evaluate(PToco([FakeMember("no")]), task, max_tokens=2)
    assert (0 < results.summaries[0].accuracy.value < 100, results.warnings) == (True, [])


def test_saved_rows_are_scored_afresh(task_of, tmp_path):
    member, task = FakeMember("yes indeed"), task_of()
    assert evaluate(PToco([member]), task, out=tmp_path / "run").summaries[0].accuracy.value == 0
    member.prompts.clear()
    lenient = replace(task, scoring=lambda text, expected: expected in text)
    assert evaluate(PToco([member]), lenient, out=tmp_path / "run").summaries[0].accuracy.value == 100
    assert member.prompts == []
    with pytest.raises(InvalidInputError, match="different system"):
        evaluate(PToco([member]), replace(task, asking={"system": "S"}), out=tmp_path / "run")


@pytest.mark.parametrize("run", [evaluate, tune])
def test_a_row_that_is_too_long_is_named_before_anything_runs(task_of, tmp_path, run):
    members, out = [FakeMember("yes"), FakeMember("yes", window=500)], {"out": tmp_path / "run"}
    for count in (15, 16, 17):  # the shuffle makes it now a scored row, now an exemplar
        task = task_of(count=count, more=[{"question": "long " * 200, "answer": "yes"}])
        with pytest.raises(ContextOverflowError, match=rf"row {count + 1} \('long long"):
            run(PToco(members), task, n_shots=4, **(out if run is evaluate else {}))
    assert members[0].prompts == []
    assert evaluate(PToco(members), task_of(), **out).summaries[0].accuracy.value == 100


@pytest.mark.parametrize("run", [evaluate, tune])
def test_a_member_may_not_drop_out_of_a_measurement(task_of, run):
    def dies_in_company(_):
        if len(mortal.prompts) > (12 if run is evaluate else 6):
            raise MemberUnavailableError("down")
        return "yes"

    mortal = FakeMember(dies_in_company)
    with pytest.raises(MemberError, match="down"):
        run(PToco([FakeMember("no"), mortal], on_member_error="continue"), task_of())


def test_a_pedal_is_not_scored_on_rows_that_it_holds(task_of, tmp_path):
    task, single = task_of(), FakeMember("no")
    held = [{"question": row.question.upper(), "answer": "yes"} for row in task.rows[:4]]
    results = evaluate(PToco([single]), task, [Pedal(FakeMember("yes"), held, "Be brief.")], out=tmp_path / "run")
    assert (results.task.rows, results.summaries[1].accuracy.value) == (task.rows[4:], 100)
    assert "fitted:1 holds 4 of the 12 rows" in results.warnings[0]
    assert single.prompts[0].startswith("system:\nBe brief.")

    refitted = Pedal(FakeMember("no"), held, "Be brief.")
    assert evaluate(PToco([single]), task, [refitted], out=tmp_path / "run").summaries[1].accuracy.value == 0
    with pytest.raises(InvalidInputError, match="holds every one"):
        evaluate(PToco([single]), task, [Pedal(single, task.rows)])


def test_held_out_rows_are_known_again_under_a_prompt_with_no_question(tmp_path):
    (tmp_path / "a.csv").write_text("subject,body,answer\n" + "".join(f"S{n},B{n},yes\n" for n in range(60)))
    prompt, member = "{subject}: {body}", FakeMember("yes")
    fitted = Pedal(member, prompt=prompt).fit(tmp_path / "a.csv", embedder=None)
    task = load_task(data=tmp_path / "a.csv", prompt=prompt)
    results = evaluate(PToco([member]), task, [fitted])
    assert f"{len(results.task.rows)} of the rows scored are in the report" in results.warnings[1]
    with_neighbours = Pedal(member, prompt=prompt).fit(tmp_path / "a.csv", embedder=bag_of_words)
    with pytest.raises(InvalidInputError, match="holds every one of these rows"):
        evaluate(PToco([member]), task, [with_neighbours])


def test_a_folder_that_names_every_option_of_a_server_resumes(tmp_path, server, folders):
    def ensemble(**options):
        return PToco([LlamaCppMember(server.url, folders[0], **options)])

    task, path = load_task("add-2", rows=2), tmp_path / "rows.jsonl"
    evaluate(ensemble(), task, max_tokens=1, out=tmp_path)
    header, *records = map(json.loads, path.read_text().splitlines())
    header["run"]["models"] = [repr(ensemble(retry_for=5).members[0].config())]
    path.write_text("".join(json.dumps(line) + "\n" for line in [header, *({**r, "text": "kept"} for r in records)]))
    assert evaluate(ensemble(retry_for=9), task, max_tokens=1, out=tmp_path).records["greedy:1"][0].text == "kept"
    with pytest.raises(InvalidInputError, match="different models"):
        evaluate(ensemble(template_options={"a": 1}), task, max_tokens=1, out=tmp_path)
