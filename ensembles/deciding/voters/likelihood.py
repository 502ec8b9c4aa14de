"""A local model that scores the answers of the other voters."""

import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar

from ensembles.backends.calls import Completion, Steps
from ensembles.deciding.panel import Panel
from ensembles.deciding.poll import Features, Part, Poll
from ensembles.deciding.voters.base import UNLIKELY, Standings, Voter
from ensembles.deciding.voters.generate import Generate, greedy_voters


@dataclass(frozen=True)
class Likelihood(Voter):
    kind: ClassVar[str] = "likelihood"
    phase: ClassVar[int] = 1

    def name(self, panel: Panel) -> str:
        return f"{super().name(panel)}, scoring answers"

    def ask(self, poll: Poll, proposed: Sequence[Completion]) -> Steps[None]:
        return self.score(poll, proposed)

    def features(self, poll: Poll, part: Part, proposed: Sequence[Completion]) -> Mapping[Hashable, Features]:
        """A candidate counts as the likeliest of the answers that hold it."""
        ranked = sorted(proposed, key=lambda answer: self.likelihood(poll, answer))
        likeliest = {part.key(poll, answer): self.likelihood(poll, answer) for answer in ranked}
        if part.is_whole:
            return {key: self._of_answer(total, tokens) for key, (total, tokens) in likeliest.items()}
        highest, _ = max(likeliest.values(), default=(0.0, 0))
        name = f"{self.key}: against the likeliest"
        return {key: {name: max(total - highest, UNLIKELY) - UNLIKELY} for key, (total, _) in likeliest.items()}

    @classmethod
    def entrants(cls, trial: Standings) -> Sequence[Voter]:
        """Each model under its best exemplars, which may turn out at the end to be others than at first."""
        if trial.panel.labels or trial.rounds == 0:
            return []
        entrants = []
        for index, model in enumerate(trial.panel.models):
            own = [voter for voter in trial.voters if voter.models == (index,)]
            is_due = trial.is_over or not any(isinstance(voter, cls) for voter in own)
            if model.can_score and greedy_voters(own) and is_due:
                entrants.append(cls((index,), trial.best(greedy_voters(own)).exemplars))
        return entrants

    def can_answer(self, panel: Panel) -> bool:
        return False

    @property
    def needs(self) -> frozenset[Voter]:
        return frozenset([self, Generate(self.models, self.exemplars)])

    def _of_answer(self, total: float, tokens: int) -> Features:
        return {
            f"{self.key}: log": max(total, UNLIKELY),
            f"{self.key}: log per token": max(total / max(tokens, 1), UNLIKELY / 3),
            f"{self.key}: probability": math.exp(total),
        }
