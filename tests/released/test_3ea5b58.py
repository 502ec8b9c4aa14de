"""What release 3ea5b58 stored. The files in the folder of that name were written by it, and never change."""

import json
import shutil
from pathlib import Path

import pytest

from ensembles import InvalidInputError, Pedal
from langchain_ensembles import ChatPedal
from tests.released import evaluated_3ea5b58 as evaluated
from tests.released import scripted
from tests.released.checks import read
from tests.released.stored_3ea5b58 import QUESTIONS, ROWS, Hosted, save_encoder

STORED = Path(__file__).parent / "3ea5b58"
NEAREST = Path(__file__).parent / "cfb3767/nearest.json"


def test_its_fit_embeds_and_decides_as_it_did_also_once_saved_again(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_encoder("encoder")
    opened = Pedal.from_config(STORED / "embedded.json", models=scripted.polite)
    opened.save_config("again.json")
    for pedal in (opened, Pedal.from_config("again.json", models=scripted.polite)):
        decisions = pedal.ask_many(QUESTIONS)
        assert [[d.text, pytest.approx(d.confidence, abs=1e-3)] for d in decisions] == [
            *read(STORED / "decisions.json").values()
        ]
        assert all(decision.calibrated for decision in decisions)


def test_its_fit_supports_min_accuracy_only_after_an_update_that_moves_no_row():
    opened = Pedal.from_config(NEAREST, models=scripted.polite, embedder=scripted.embed)
    with pytest.raises(InvalidInputError, match="too old"):
        opened.replace(min_accuracy=0.5)
    updated = opened.update([])
    held_out = [[line["question"] for line in pedal.report["reported"]] for pedal in (opened, updated)]
    assert held_out[0] == held_out[1]
    assert len(updated.labelled) == len(opened.labelled) + len(held_out[0])
    assert updated.replace(min_accuracy=0.3).ask("my rate #103").text == "loan"


def test_its_journal_replays_a_frameworks_model_but_no_outage(tmp_path):
    def asked_again(journal):
        Hosted.asked.clear()
        fitted = ChatPedal(models=[Hosted()]).pedal.fit(ROWS[:30], embedder=None, journal=journal)
        assert fitted.report["baseline"]["score"] == 1
        return len(Hosted.asked)

    journal = Path(shutil.copy(STORED / "fit.jsonl", tmp_path))
    assert asked_again(journal) == 0
    header, first, *rest = journal.read_text().splitlines()
    outage = {"call": json.loads(first)["call"], "seconds": 1, "error": "OSError('the gateway took too long')"}
    journal.write_text("\n".join([header, json.dumps(outage), *rest, ""]))
    assert asked_again(journal) == 1


@pytest.mark.parametrize("kind", evaluated.CELLS)
def test_its_eval_folder_resumes_with_the_prompts_that_it_began_with(kind, tmp_path):
    header, *lines, last = (STORED / f"eval/{kind}.jsonl").read_text().splitlines()
    (tmp_path / "run").mkdir()
    (tmp_path / "run/rows.jsonl").write_text("\n".join([header, *lines, ""]))
    results, prompts = evaluated.run(kind, tmp_path / "run")
    assert len(prompts) == 1
    saved = sorted(map(json.loads, [*lines, last]), key=lambda line: line["row"])
    found = [(record.correct, record.input_tokens) for record in results.records["greedy:1"]]
    assert found == [(line["correct"], line["input_tokens"]) for line in saved]
    with pytest.raises(InvalidInputError, match="different rows"):
        evaluated.run(kind, tmp_path / "run", rows=8)
