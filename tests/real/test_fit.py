"""`fit` with a real model and the real embedder, through the saved file."""

import itertools

import pytest

from ensembles import Pedal
from ensembles.members import HuggingFaceMember
from tests.support.models import SMALL

pytestmark = pytest.mark.slow

TROUBLES = {
    "amber": ["I was charged twice", "My invoice is wrong", "Refund my payment", "The bill is too high"],
    "birch": ["My parcel is late", "The courier lost my package", "Track my delivery", "The shipment never came"],
}


def test_labels_that_only_the_rows_explain_are_learnt_and_another_subject_is_doubted(tmp_path):
    rows = [
        {"question": f"{opening} {trouble}.", "answer": queue}
        for queue, troubles in TROUBLES.items()
        for opening, trouble in itertools.product(["Hello.", "Help!", "Good morning.", "Urgent:"], troubles)
    ]
    with Pedal(HuggingFaceMember(SMALL), system="Name the queue.", json_schema={"enum": list(TROUBLES)}) as pedal:
        pedal.fit(rows, nearest=False).save_config(tmp_path / "queues.json")
    with Pedal.from_config(tmp_path / "queues.json") as fitted:
        usual, strange = fitted.ask_many(["Hi. My package is late.", "Which planet has the most moons?"])
    assert (usual.value, usual.calibrated) == ("birch", True)
    assert fitted.report["fitted"]["score"] >= 0.9
    assert strange.confidence < 0.1
