"""The fits on passages that release 49bc4ea stored. The files were written by it, and never change."""

import shutil
from pathlib import Path

import pytest
from llama_index.core.schema import TextNode

from ensembles import Pedal
from langchain_ensembles import ChatPedal
from tests.released.checks import read
from tests.released.passages_49bc4ea import ASKED, ROWS, Hosted, live, row

STORED = Path(__file__).parent / "49bc4ea"
pytestmark = pytest.mark.filterwarnings("ignore:The rows are only")


@pytest.mark.parametrize("name", ["each_passage", "all_passages"])
def test_its_fit_decides_as_it_did_also_once_saved_again(name, tmp_path):
    opened = Pedal.from_config(STORED / f"{name}.json", **live(name))
    opened.save_config(tmp_path / "again.json")
    for pedal in (opened, Pedal.from_config(tmp_path / "again.json", **live(name))):
        then = read(STORED / "passages_decisions.json")[name]
        for decision, (text, confidence) in zip(pedal.ask_many(ASKED), then, strict=True):
            assert (decision.text, decision.calibrated) == (text, True)
            if any(claim.verdict == "contradicted" for claim in decision.claims):
                assert decision.confidence <= confidence + 1e-5
            else:
                assert decision.confidence == pytest.approx(confidence, abs=1e-5)


def test_its_fit_reads_a_node_without_its_metadata_as_it_did():
    opened = Pedal.from_config(STORED / "all_passages.json", **live("all_passages"))
    nodes = [TextNode(text=text, metadata={"ticket office": "pier 1"}) for text in ASKED[5]["context"]]
    text, _ = read(STORED / "passages_decisions.json")["all_passages"][5]
    assert opened.ask(ASKED[5]["question"], context=nodes).text == text


def test_its_fit_takes_more_rows():
    updated = Pedal.from_config(STORED / "each_passage.json", **live("each_passage")).update([row(41), row(43)])
    assert updated.ask(**ASKED[2]).text == "pier 602"


def test_its_journal_spares_the_model(tmp_path):
    Hosted.asked.clear()
    journal = shutil.copy(STORED / "passages_fit.jsonl", tmp_path)
    fitted = ChatPedal(models=[Hosted()], n_shots=2).pedal.fit(ROWS, journal=journal)
    assert (Hosted.asked, fitted.report["baseline"]["score"] > 0.5) == ([], True)
