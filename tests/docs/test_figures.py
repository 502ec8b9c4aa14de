"""The README's table repeats figures from the sections of the measurements that it links to."""

import re

import pytest

from tests.support.pages import README, ROOT

TABLE = README.read_text(encoding="utf-8").partition("## Will it help?")[2].partition("\n## ")[0]
ROWS = [line for line in TABLE.splitlines() if line.startswith("| [")]
MEASUREMENTS = (ROOT / "docs" / "measurements.md").read_text(encoding="utf-8").split("\n## ")
SECTIONS = {section.partition("\n")[0].lower().replace(" ", "-"): section for section in MEASUREMENTS}


def figures(text):
    return set(re.findall(r"\d+(?:[.,]\d+)?", text))


def test_every_row_names_its_section():
    assert len(ROWS) == TABLE.count("\n|") - 2 > 0


@pytest.mark.parametrize("row", ROWS)
def test_a_rows_figures_are_in_its_section(row):
    section = SECTIONS[re.search(r"\]\(docs/measurements\.md#(.*?)\)", row)[1]]
    shown = figures(re.sub(r"\]\(.*?\)", "", row))
    assert shown and shown <= figures(section)
