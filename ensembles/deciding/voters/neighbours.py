"""The labelled rows that are nearest to the question. They call no language model."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import ClassVar

from ensembles.backends.calls import Completion
from ensembles.deciding.panel import Panel
from ensembles.deciding.poll import WHOLE, Features, Part, Poll
from ensembles.deciding.voters.base import Standings, Voter
from ensembles.scoring.values import as_calls, canonical

PROPOSED_LABELS, PROPOSED_ANSWERS = 10, 3
REGRESSION = "neighbours: regression"


@dataclass(frozen=True)
class Neighbours(Voter):
    kind: ClassVar[str] = "neighbours"

    reuses_answers: bool = False
    """Whether it proposes the near rows' answers even though they are no closed set."""

    def name(self, panel: Panel) -> str:
        return "the nearest labelled rows"

    def proposals(self, poll: Poll) -> Sequence[Completion]:
        """The best supported first."""
        if not self.can_answer(poll.panel):
            return []
        support = self.features(poll, WHOLE, ())
        ranked = sorted(support, key=lambda key: -support[key][REGRESSION])
        if poll.panel.labels:
            return [poll.panel.labels[key] for key in ranked if key in poll.panel.labels][:PROPOSED_LABELS]
        places = _places(poll, WHOLE)
        labelled = poll.panel.labelled
        rows = [labelled.rows[poll.near.rows[places[key][0]]] for key in ranked[:PROPOSED_ANSWERS]]
        return [poll.panel.written(row.answer) for row in rows if labelled.lends(row.answer)]

    def features(self, poll: Poll, part: Part, proposed: Sequence[Completion]) -> Mapping[Hashable, Features]:
        def support(places: Sequence[int]) -> Features:
            closeness = fmean([poll.near.similarities[place] for place in places[:3]])
            return {"neighbours: closeness": closeness, REGRESSION: sum(poll.near.weights[place] for place in places)}

        return poll.once((self.key, part), lambda: {key: support(own) for key, own in _places(poll, part).items()})

    @classmethod
    def entrants(cls, trial: Standings) -> Sequence[Voter]:
        labelled = trial.panel.labelled
        if not labelled.embedder or trial.rounds:
            return []
        counts = Counter(canonical(row.answer) for row in labelled.rows if not as_calls(row.answer))
        repeated = sum(count for count in counts.values() if count > 1)
        is_text = not labelled.words.fields  # objects are voted on field by field
        return [cls(reuses_answers=is_text and repeated >= len(labelled.rows) / 3)]

    def can_answer(self, panel: Panel) -> bool:
        return self.reuses_answers or bool(panel.labelled.labels)


def _places(poll: Poll, part: Part) -> Mapping[Hashable, Sequence[int]]:
    """For each answer among the near rows, the places of the rows that have it."""
    panel, places = poll.panel, defaultdict(list)
    for place, index in enumerate(poll.near.rows):
        known = part, panel.labelled.answer_texts[index]
        if known not in panel.row_keys:
            panel.row_keys[known] = part.key(poll, panel.written(panel.labelled.rows[index].answer))
        places[panel.row_keys[known]].append(place)
    return places
