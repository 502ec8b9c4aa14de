"""Answers keep their spelling, whatever holds them, and a row that could be misread is named."""

import dataclasses
import datetime
import enum
import json
import os
import stat

import numpy as np
import openpyxl
import pydantic
import pytest

from ensembles import InvalidInputError, atomic
from ensembles.rows import workbooks
from ensembles.rows.files import rows_of
from ensembles.rows.journal import open_journal

CODES = ["3.1", "3.10", "4.50", "007", "7", "1,200", "+1"]


def saved(tmp_path, name, text):
    (tmp_path / name).write_text(text, encoding="utf-8")
    return tmp_path / name


def workbook(tmp_path, *sheets):
    """A cell is a value, or a value and its format."""
    book = openpyxl.Workbook()
    for lines in sheets:
        sheet = book.create_sheet()
        for row, cells in enumerate(lines, 1):
            for column, cell in enumerate(cells, 1):
                value, number_format = cell if isinstance(cell, tuple) else (cell, "General")
                sheet.cell(row, column, value).number_format = number_format
    book.save(tmp_path / "rows.xlsx")
    return tmp_path / "rows.xlsx"


def answers(source, **options):
    return [row.answer for row in rows_of(source, **options)]


def test_labels_keep_their_spelling(tmp_path):
    records = [{"question": "Q", "answer": code} for code in CODES]
    for source in (
        records,
        saved(tmp_path, "a.json", json.dumps(records)),
        saved(tmp_path, "a.csv", "question,answer\n" + "".join(f'Q,"{code}"\n' for code in CODES)),
        workbook(tmp_path, [["question", "answer"], *(["Q", code] for code in CODES)]),
    ):
        assert [(row.answer, row.solution) for row in rows_of(source)] == [(code, code) for code in CODES]
    assert answers(saved(tmp_path, "b.json", '{"question": "Q", "answer": 3.10}')) == ["3.10"]


class Team(enum.Enum):
    MONEY = "billing"


class Word(enum.StrEnum):
    POST = "delivery"


class Ticket(pydantic.BaseModel):
    team: Team
    due_on: datetime.date = pydantic.Field(alias="due")


@dataclasses.dataclass
class Route:
    team: Team


@pytest.mark.parametrize(
    ("given", "answer"),
    [
        (Team.MONEY, "billing"),
        (Word.POST, "delivery"),
        (Ticket(team="billing", due="2026-01-02"), {"team": "billing", "due": "2026-01-02"}),
        (Route(Team.MONEY), {"team": "billing"}),
        ({Word.POST, Team.MONEY}, ["billing", "delivery"]),
        (np.array(["a", "b"]), ["a", "b"]),
        (np.int64(3), "3"),
        (3.0, "3"),
        (False, "False"),
        ([], []),
        ("[]", []),
    ],
)
def test_typed_answers_are_their_json_values(given, answer):
    (row,) = rows_of([{"question": "Q", "answer": given}])
    assert row.answer == answer
    assert row.solution == (answer if isinstance(answer, str) else json.dumps(answer))


def test_a_workbook_is_read_as_it_looks(tmp_path):
    cells = [(7, "000"), (3.1, "0.00"), (3.14159, "0.00"), 0.1 + 0.2, 12, (0.25, "0%")]
    cells.append((datetime.date(2026, 1, 2), "yyyy-mm-dd"))
    lines = [["My tickets"], [], [None, "Answer", " Question "], *([None, cell, "Q", "a note"] for cell in cells), []]
    path = workbook(tmp_path, [["Read me"]], lines)
    assert answers(path) == ["007", "3.10", "3.14159", "0.3", "12", "25%", "2026-01-02"]
    assert rows_of(path)[0].place.endswith("rows.xlsx, row 4")


@pytest.mark.parametrize(
    ("sheets", "message"),
    [
        ([[["q", "a"]]], "no header .* it begins 'q, a'"),
        ([[["question", "answer"], ["Q", "#N/A"]]], "row 2: the answer must be"),
        ([[["question", "answer"], ["Q", "A"]]] * 2, "Keep one"),
    ],
)
def test_a_bad_workbook(tmp_path, sheets, message):
    with pytest.raises(InvalidInputError, match=message):
        rows_of(workbook(tmp_path, *sheets))


@pytest.mark.parametrize("limit", ["MAX_UNPACKED_BYTES", "MAX_CELLS"])
def test_a_workbook_past_a_limit(tmp_path, monkeypatch, limit):
    monkeypatch.setattr(workbooks, limit, 3)
    with pytest.raises(InvalidInputError, match="more than the limit"):
        rows_of(workbook(tmp_path, [["question", "answer"], ["Q", "A"]]))


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.xlsx", "question,answer", "cannot be read as a workbook"),
        ("a.xls", "", "Save it as .xlsx"),
        ("a.csv", "question,answer,note\nA,x,\nHello, world,y,\n", "line 3: more cells than the header"),
        ("a.csv", "question,answer,note\nA,x\nHello, world,y\n", "line 3: more cells than other rows"),
        ("a.csv", "question;answer\nHalf of 4,75?;2,375\n", "line 2: the answer '2,375' is ambiguous"),
    ],
)
def test_a_file_that_could_be_misread(tmp_path, name, text, message):
    with pytest.raises(InvalidInputError, match=message):
        rows_of(saved(tmp_path, name, text))


@pytest.mark.parametrize(
    "text",
    ["question,answer\nA,x,\nB,y,\n", "question,answer,note\nA,x\nB,y,ok\n", "question, answer, note\nA, x\nB, y, ok"],
)
def test_ragged_rows_that_are_clear(tmp_path, text):
    assert answers(saved(tmp_path, "a.csv", text)) == ["x", "y"]


def test_rows_without_answers(tmp_path):
    for source in (
        ["Hello, you", {"question": "Bye", "answer": float("nan")}],
        saved(tmp_path, "a.csv", "Question\nHello, you\n\nBye\n"),
        saved(tmp_path, "b.csv", 'question,answer\n"Hello, you",\nBye\n'),
        saved(tmp_path, "a.json", '["Hello, you", {"question": "Bye"}]'),
        workbook(tmp_path, [["question"], ["Hello, you"], ["Bye"]]),
    ):
        found = [(row.question, row.answer, row.solution) for row in rows_of(source, needs_answer=False)]
        assert found == [("Hello, you", None, ""), ("Bye", None, "")]
        with pytest.raises(InvalidInputError):
            rows_of(source)
    assert answers([{"question": "Q", "answer": "A"}], needs_answer=False) == ["A"]


def test_private_files_are_never_open_to_others(tmp_path, monkeypatch):
    def mode(file):
        return stat.S_IMODE(os.stat(file).st_mode)  # noqa: PTH116

    while_written = []
    monkeypatch.setattr(os, "fsync", lambda descriptor: while_written.append(mode(descriptor)))
    path = saved(tmp_path, "a.json", "")
    path.chmod(0o644)
    atomic.write_text(path, "public")
    atomic.write_text(path, "private", private=True)
    assert (while_written, mode(path), path.read_text()) == ([0o644, 0o600], 0o600, "private")

    saved(tmp_path, "old.jsonl", "").chmod(0o644)
    for name in ("old.jsonl", "new.jsonl"):
        with open_journal(tmp_path / name, 1, {}, private=True):
            assert mode(tmp_path / name) == 0o600
