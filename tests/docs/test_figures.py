"""The README and its picture repeat figures of docs/accuracy.md, which is where they are recorded."""

import re
from xml.etree import ElementTree

import pytest

from tests.support.pages import README, ROOT

ACCURACY = (ROOT / "docs/accuracy.md").read_text(encoding="utf-8")
TASKS = ["Banking77", "Restaurant8k", "XQuAD", "BFCL", "addition", "SVAMP"]


def rows(text):
    lines = [line.strip("|").split("|") for line in text.splitlines() if line.startswith("| ")]
    return [[cell.strip(" *") for cell in line] for line in lines]


def recorded(label, task):
    """The numbers in a cell of the first table that has a row with this label."""
    for table in map(rows, ACCURACY.split("\n\n")):
        if row := next((row for row in table if row[0].startswith(label)), None):
            return numbers(next(cell for heading, cell in zip(table[0], row, strict=True) if task in heading))
    raise LookupError(label)


def numbers(text):
    return [float(number) for number in re.findall(r"-?\d+\.\d+", text)]


def rival(task):
    """What does better than the baseline without an ensemble."""
    if task == "Banking77":
        return numbers(re.search(r"Logistic regression .* has (.*)", ACCURACY)[1])
    return recorded("Model 2 alone", "6-digit")[:1] if task == "addition" else []


@pytest.mark.parametrize("task", TASKS)
def test_the_picture(task):
    group = ElementTree.parse(ROOT / "docs/gains.svg").find(f"*[@id='{task}']")
    scores = recorded("Baseline", task) + recorded("Fitted", task)
    assert numbers(" ".join(group.itertext())) == scores + rival(task)
    assert [float(bar.get("width")) / 3 for bar in group.findall("{*}rect")] == pytest.approx(scores)
    assert ("no gain" in group.itertext()) == (scores[0] == scores[1])


@pytest.mark.parametrize("task", TASKS)
def test_the_table(task):
    _, gain, time, source = next(row for row in rows(README.read_text(encoding="utf-8")) if task in row[0])
    ours, theirs = recorded("Seconds a question", task)
    assert (numbers(gain), time) == (recorded("Gain", task)[:1], f"{ours / theirs:.1f}x")
    leads = [recorded("Fitted", task)[0] - score for score in rival(task)]
    if task == "Restaurant8k":
        leads = [recorded("The baseline's model", task)[0] - recorded("Baseline", task)[0]]
    assert numbers(source) == pytest.approx(leads)


def test_what_ptoco_gains_and_loses():
    gain, loss = (abs(recorded("The paper's rule, equal", task)[0]) for task in ("4-digit", "SVAMP"))
    assert f"gains {gain} points on 4-digit addition and loses {loss} on SVAMP" in README.read_text(encoding="utf-8")
