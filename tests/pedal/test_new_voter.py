"""A new kind of voter is one file, such as this one: it is tried, weighed, reported and saved with no other change."""

from dataclasses import dataclass

import pytest

from ensembles import Pedal
from ensembles.deciding.voters.base import KINDS, Voter
from tests.pedal.tasks import varied


@pytest.fixture
def keyword_voter():
    @dataclass(frozen=True)
    class Keyword(Voter):
        """Votes for each label that the question names."""

        kind = "keyword"
        strength: float = 1.0

        @classmethod
        def entrants(cls, trial):
            return [cls(strength=2.0)]

        def proposals(self, poll):
            return [label for label in poll.labels.values() if label.text in poll.question.text]

        def features(self, poll, part, proposed):
            return {part.key(poll, label): {self.key: self.strength} for label in self.proposals(poll)}

    yield
    del KINDS["keyword"]


def guess(messages):
    return "card"


@pytest.mark.usefixtures("keyword_voter")
def test_a_new_voter(tmp_path):
    rows = [{**row, "question": f"{row['answer']} {row['question']}"} for row in varied(60)]
    Pedal(guess).fit(rows, embedder=None).save_config(tmp_path / "f.json")
    loaded = Pedal.from_config(tmp_path / "f.json", models=guess)
    assert (loaded.report["fitted"]["voters"], loaded.ask("about my loan").text) == (["keyword"], "loan")
