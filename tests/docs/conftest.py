import pytest

from ensembles.members.huggingface import weights


@pytest.fixture(autouse=True)
def without_capture(monkeypatch):
    """The pages load many models and ask each for two passes, so capturing those would take most of their time."""
    monkeypatch.setattr(weights, "capture_passes", lambda *_: None)
