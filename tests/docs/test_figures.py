"""The README's table repeats figures of other pages, which is where they are recorded."""

import re

import pytest

from tests.support.pages import README, ROOT

TABLE = README.read_text(encoding="utf-8").partition("## Will it help?")[2].partition("\n## ")[0]
ROWS = [line for line in TABLE.splitlines() if line.startswith("| [")]


def figures(text):
    return set(re.findall(r"\d+(?:[.,]\d+)?", text))


def test_every_row_names_its_page():
    assert len(ROWS) == TABLE.count("\n|") - 2 > 0


@pytest.mark.parametrize("row", ROWS)
def test_a_rows_figures_are_on_its_page(row):
    page = re.search(r"\]\(([^#)]+)", row)[1]
    shown = figures(re.sub(r"\]\(.*?\)", "", row))
    assert shown and shown <= figures((ROOT / page).read_text(encoding="utf-8"))
