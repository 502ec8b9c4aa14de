import csv
import json
import sys
from types import SimpleNamespace

import pytest

from ensembles import InvalidInputError
from ensembles.evaluation import load_task
from ensembles.evaluation.published import DATA_SETS
from ensembles.rows import files
from ensembles.scoring.text import as_number, is_correct

CLEAN = [("Zoë, how many?", 1200), ("Why?", -3.5)]


def read(tmp_path, name, content, columns=("question", "answer")):
    (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return [(row.question, row.answer) for row in files.rows_of(tmp_path / name, (), *columns)]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", 'question,answer\n"Zoë, how many?",1200\nWhy?,-3.5'),
        ("a.csv", "\ufeffQuestion;ANSWER \r\nZoë, how many?;1,200\r\n;\r\n\r\nWhy?;-3.50\r\n"),
        ("a.CSV", 'My questions,,\n\nid,answer,question,\n1,"1,200.0","Zoë, how many?",\n2,\'-3.5, Why?,\n'),
        ("a.tsv", "question\tanswer\nZoë,\u00a0how many?\t1\u202f200\nquestion\tanswer\nWhy?\t\u22123.5"),
        ("a.json", '[{"question": "Zoë, how many?", "answer": 1200.0}, {"Question": "Why?", "Answer": "-3.5"}]'),
        ("a.json", '{"rows": [{"question": "Zoë, how many?", "answer": 1.2e3}, {"question": "Why?", "answer": -3.5}]}'),
        ("a.jsonl", '\ufeff{"question": "Zoë, how many?", "answer": 1200}\n\n{"question": "Why?", "answer": -3.5}\n'),
    ],
)
def test_files_as_people_save_them(tmp_path, name, content):
    found = read(tmp_path, name, content)
    assert [(question, as_number(answer)) for question, answer in found] == CLEAN


def test_a_cell_may_spell_a_list_of_strings(tmp_path):
    assert read(tmp_path, "a.csv", 'question,answer\nWho?,"[""Al"",""Bo""]"') == [("Who?", ["Al", "Bo"])]


def test_other_columns_can_be_named(tmp_path):
    assert read(tmp_path, "a.csv", "Frage,Lösung\nWo?,007", ("frage", "lösung")) == [("Wo?", "007")]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "", "is empty"),
        ("a.csv", "q,a\n1,2", "--question-column"),
        ("a.csv", "question,answer,Answer\n1,2,3", "two columns"),
        ("a.csv", "question,answer\nok,1\nWhy?,", "line 3: the answer is empty"),
        ("a.csv", "question,answer\nHow many?,1,200", "line 2: more cells"),
        ("a.csv", 'question,answer\n"open,1\nnext,2', "line 2: .*quotes"),
        ("a.csv", "question;answer\nWhy?;3,5", "line 2: the answer '3,5' is ambiguous"),
        ("a.csv", "question,answer\nWhy?,#REF!", "line 2: the answer must be"),
        ("a.csv", "question,answer\nZoë,1".encode("cp1252"), "line 2: not UTF-8"),
        ("a.jsonl", '{"question": "a", "answer": 1}\n{"question": "b"}', "line 2: expected one 'answer'"),
        ("a.jsonl", '{"question": "a", "answer": 1}\n{"question": ', "line 2"),
        ("a.json", '[{"question": "a", "answer": NaN}]', "row 1: the answer is empty"),
        ("a.json", "[1]", "row 1: expected an object"),
    ],
)
def test_a_bad_file_names_the_row_and_the_cause(tmp_path, name, content, message):
    with pytest.raises(InvalidInputError, match=message):
        read(tmp_path, name, content)


def test_further_columns_objects_and_tools(tmp_path):
    call, tools = {"name": "f", "arguments": {"x": 1.5}}, [{"name": "f"}]
    record = {"Question": "Q", "The context": "C", "private": "P", "answer": call, "tools": tools}
    (tmp_path / "a.jsonl").write_text(json.dumps(record))
    with (tmp_path / "a.csv").open("w", newline="") as file:
        csv.writer(file).writerows([record, ["Q", "C", "P", json.dumps(call), json.dumps(tools)]])
    for source in (tmp_path / "a.jsonl", tmp_path / "a.csv", [record]):
        (row,) = files.rows_of(source, ["the_context", "question"])
        assert (row.variables, row.answer, row.tools) == ({"question": "Q", "the_context": "C"}, call, tools)


def test_a_prompt_needs_no_question_column():
    (row,) = files.rows_of([{"subject": "S", "body": "B", "answer": "[0, 1]"}], files.fields_of("{subject}: {body}"))
    assert (row.question, row.columns, row.answer) == ("S\nB", {"subject": "S", "body": "B"}, "[0, 1]")


@pytest.mark.parametrize(
    ("record", "fields", "message"),
    [
        ({"answer": "{'a': 1}"}, [], "Row 1: the answer looks like an object"),
        ({"tools": '[{"name": '}, [], "Row 1: the tools must be"),
        ({}, ["context"], "Row 1: expected one 'context'"),
        ({}, ["question", "answer"], "give away the answer"),
    ],
)
def test_bad_rows(record, fields, message):
    with pytest.raises(InvalidInputError, match=message):
        files.rows_of([{"question": "Q", "answer": "A", **record}], fields)


def test_a_file_past_the_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "MAX_FILE_BYTES", 10)
    with pytest.raises(InvalidInputError, match="larger than the limit"):
        read(tmp_path, "a.csv", "question,answer\na,1")


@pytest.mark.parametrize("name", ["add-4", "mul-1", "add-20", "add-mul", "last-letter"])
def test_generated_tasks(name):
    task = load_task(name, rows=30)
    assert task == load_task(name, rows=30) != load_task(name, rows=30, seed=1)
    assert not {row.question for row in task.rows} & {row.question for row in task.exemplars}
    for row in task.rows:
        if name == "last-letter":
            assert row.answer == "".join(word[-1] for word in row.question.split('"')[1].split())
        else:
            a, sign, b = row.question.removeprefix("What is ").removesuffix("?").split()
            assert int(row.answer) == (int(a) + int(b) if sign == "+" else int(a) * int(b))
        assert is_correct(row.solution, row.answer)


@pytest.mark.parametrize("separate", [False, True])
def test_exemplars_never_come_from_scored_rows(tmp_path, separate):
    path = tmp_path / "a.csv"
    path.write_text("question,answer\n" + "".join(f"Q{n},{n}\nq{n} ,{n}\n" for n in range(20)))
    task = load_task(data=path, exemplars=path if separate else None, rows=10)
    assert len(task.rows) == 10
    assert not {row.answer for row in task.rows} & {row.answer for row in task.exemplars}


ARC_FILE = {"question": {"stem": "Wet?", "choices": [{"text": "no", "label": "1"}, {"text": "yes", "label": "2"}]}}
ARC_HUB = {"question": "Wet?", "choices": {"text": ["no", "yes"], "label": ["1", "2"]}}


@pytest.mark.parametrize(
    ("name", "record", "question", "solution"),
    [
        (
            "gsm8k",
            {"question": "Sum?", "answer": "It is <<1+1=2>>2.\n#### 1,200"},
            "Sum?",
            "It is 2. The answer is 1,200.",
        ),
        (
            "svamp",
            {"Body": "Al has 9", "Question": "Left?", "Equation": "( ( 9.0 - 2.0 ) * 10.0 )", "Answer": 70.0},
            "Al has 9. Left?",
            "(9 - 2) * 10 = 70",
        ),
        (
            "aqua",
            {"question": "x?", "options": ["A)1", "B)2"], "rationale": "x=2\nso", "correct": "B"},
            "x?\nOptions: (A) 1 (B) 2",
            "x=2 so. The answer is (B).",
        ),
        ("arc", {**ARC_FILE, "answerKey": "2"}, "Wet?\nOptions: (A) no (B) yes", "(B) yes"),
        ("arc", {**ARC_HUB, "answerKey": "2"}, "Wet?\nOptions: (A) no (B) yes", "(B) yes"),
        ("word-sort", {"input": "Sort: b a", "target": "a b"}, "Sort: b a", "a b"),
    ],
)
def test_published_formats(tmp_path, name, record, question, solution):
    (tmp_path / "upstream.json").write_text(f"{json.dumps(record)}\n" * 2)
    row, _ = DATA_SETS[name].from_file(tmp_path / "upstream.json")
    assert (row.question, row.solution) == (question, solution)
    assert is_correct(row.solution, row.answer)


def test_the_hub_gives_exemplars_from_another_split(monkeypatch):
    def load_dataset(hub_id, config, split):
        return [{"question": f"{hub_id} {config} {split} {n}", "answer": f"#### {n}"} for n in range(5)]

    monkeypatch.setitem(sys.modules, "datasets", SimpleNamespace(load_dataset=load_dataset))
    task = load_task("gsm8k")
    assert task.rows[0].question.startswith("openai/gsm8k main test")
    assert task.exemplars[0].question.startswith("openai/gsm8k main train")
