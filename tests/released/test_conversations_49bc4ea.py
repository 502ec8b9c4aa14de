"""Its Pedal file, version 2, gave each row its own copy of the turns, and embedded no long variable."""

from pathlib import Path

import pytest

from ensembles import Pedal
from ensembles.rows.files import rows_of
from tests.pedal.tasks import bag_of_words
from tests.released.checks import read
from tests.released.conversations_49bc4ea import ASKED, LOGS

STORED = Path(__file__).parent / "49bc4ea"


def test_it_has_its_rows_and_decides_as_it_did_also_once_saved_as_version_3(tmp_path):
    opened = Pedal.from_config(STORED / "conversations.json", embedder=bag_of_words)
    opened.save_config(tmp_path / "again.json")
    assert [read(path)["version"] for path in (STORED / "conversations.json", tmp_path / "again.json")] == [2, 3]
    logged = {row.question: row for row in rows_of(LOGS, ["question", "body"])}
    for pedal in (opened, Pedal.from_config(tmp_path / "again.json", embedder=bag_of_words)):
        assert {row.question: row for row in pedal.labelled} == logged
        decided = [[one.text, pytest.approx(one.confidence, abs=1e-6)] for one in pedal.ask_many(ASKED)]
        assert decided == read(STORED / "conversations_decisions.json")
