"""A fit that release 49bc4ea made with shortlists, and what it decided then."""

from pathlib import Path

import pytest

from ensembles import Pedal
from tests.released import agent_49bc4ea as agent
from tests.released.checks import read

STORED = Path(__file__).parent / "49bc4ea"


@pytest.fixture(scope="module")
def pedal():
    return Pedal.from_config(STORED / "shortlist.json", models=[agent.model()], tool_embedder=agent.embed)


@pytest.mark.parametrize("stored", read(STORED / "shortlist_decisions.json"))
def test_its_fit_with_shortlists_decides_as_it_did(pedal, stored):
    decision = pedal.ask(stored["messages"])
    calls = [[call.name, call.arguments] for call in decision.tool_calls]
    assert (decision.text, calls) == (stored["text"], stored["calls"])
    assert decision.confidence == pytest.approx(stored["confidence"])
