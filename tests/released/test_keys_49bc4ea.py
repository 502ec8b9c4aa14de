"""Its predict and eval journals key each answer by the Pedal's fingerprint, so those must stay what they were."""

from pathlib import Path

import pytest

from ensembles import Pedal
from tests.pedal.tasks import bag_of_words


def test_an_unfitted_pedal_keeps_its_fingerprint_unless_a_newer_option_is_set():
    pedal = Pedal(["org/a", "org/b"], system="Hi", min_confidence=0.6, escalate_to="org/c")
    assert pedal.fingerprint[:16] == "4a37dc23a89c9165" != pedal.replace(checker=False).fingerprint[:16]


def test_a_fitted_file_keeps_its_fingerprint_also_with_another_threshold():
    pedal = Pedal.from_config(Path(__file__).parent / "49bc4ea/conversations.json", embedder=bag_of_words)
    assert pedal.fingerprint[:16] == "556c6ba8e81279a4"
    assert pedal.replace(min_confidence=0.5).fingerprint[:16] == "d2b7d37ef6bac754"


@pytest.mark.parametrize(
    ("name", "fingerprint"), [("labels", "3fff5f244bc7"), ("numbers", "703076eddcc4"), ("objects", "4b24f2fe7adf")]
)
def test_a_fitted_file_of_version_1_keeps_its_fingerprint(name, fingerprint):
    embedder = bag_of_words if name == "labels" else None
    pedal = Pedal.from_config(Path(__file__).parent / f"cfb3767/{name}.json", embedder=embedder)
    assert pedal.fingerprint[:12] == fingerprint
