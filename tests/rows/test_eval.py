"""What `eval` makes of sets, conversations and the spelling of answers."""

import json
import stat

import pytest

from ensembles import InvalidInputError, PToco
from ensembles.evaluation import evaluate, load_task
from ensembles.members import FakeMember


def task_of(tmp_path, records, **options):
    (tmp_path / "rows.json").write_text(json.dumps(records))
    return load_task(data=tmp_path / "rows.json", **options)


def test_the_schema_chooses_the_set_scorer(tmp_path):
    records = [{"question": f"q{n}", "answer": ["a", "b"]} for n in range(5)]
    task = task_of(tmp_path, records, json_schema={"type": "array", "items": {"enum": ["a", "b"]}})
    (record,) = evaluate(PToco([FakeMember('["b", "a"]')]), task).records["greedy:1"]
    assert (task.scorer.name, record.correct) == ("set", True)


def test_conversations_are_asked_as_turns_and_never_split(tmp_path):
    def log(number):
        texts = [f"q{number}", "which?", "this", "ok"]
        return {"messages": [{"role": r, "content": t} for r, t in zip(["user", "assistant"] * 2, texts, strict=True)]}

    task, member = task_of(tmp_path, [log(number) for number in range(6)]), FakeMember("ok")
    assert len(task.rows) == 4
    assert not {row.conversation for row in task.rows} & {row.conversation for row in task.exemplars}
    evaluate(PToco([member]), task)
    for row in (row for row in task.rows if row.before):
        ending = f"user:\n{row.before[0]['content']}\nassistant:\nwhich?\nuser:\nthis\nassistant:\n"
        assert any(prompt.endswith(ending) for prompt in member.prompts)


def test_a_run_whose_answers_were_respelled_is_another_run(tmp_path):
    def spelled(*answers):
        return task_of(tmp_path, [{"question": f"q{n}", "answer": answer} for n, answer in enumerate(answers * 3)])

    ensemble, out = PToco([FakeMember("1200")]), tmp_path / "run"
    evaluate(ensemble, spelled("1200", "4.5"), out=out)
    assert {stat.S_IMODE(path.stat().st_mode) for path in out.iterdir() if path.suffix != ".lock"} == {0o600}
    with pytest.raises(InvalidInputError, match="different rows"):
        evaluate(ensemble, spelled("1,200", "4.50"), out=out)
