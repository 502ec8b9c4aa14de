"""A local model that scores every label of a closed set."""

import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean
from typing import ClassVar, Self

from ensembles.backends.calls import Completion, Steps
from ensembles.deciding.panel import Panel
from ensembles.deciding.poll import Features, Part, Poll
from ensembles.deciding.voters.base import UNLIKELY, Standings, Voter
from ensembles.deciding.voters.generate import scores_labels


@dataclass(frozen=True)
class Choices(Voter):
    kind: ClassVar[str] = "labels"

    biases: tuple[float, ...] = field(default=(), compare=False)
    """Its mean log-probability of each label, whatever the question. That is taken off."""

    def name(self, panel: Panel) -> str:
        return f"{super().name(panel)}, scoring labels"

    def ask(self, poll: Poll, proposed: Sequence[Completion]) -> Steps[None]:
        return self.score(poll, poll.panel.labels.values())

    def proposals(self, poll: Poll) -> Sequence[Completion]:
        return list(poll.panel.labels.values())

    def features(self, poll: Poll, part: Part, proposed: Sequence[Completion]) -> Mapping[Hashable, Features]:
        return {key: {self.key: lead} for key, lead in self._leads(poll).items()}

    def answer(self, poll: Poll) -> Completion | None:
        leads = self._leads(poll)
        return poll.panel.labels[max(leads, key=leads.__getitem__)]

    @classmethod
    def entrants(cls, trial: Standings) -> Sequence[Voter]:
        models = [index for index in range(len(trial.panel.models)) if scores_labels(trial.panel, index)]
        return [cls((index,), exemplars) for exemplars in trial.exemplars for index in models]

    def fitted(self, polls: Sequence[Poll]) -> Self:
        by_label = zip(*map(self._logprobs, polls), strict=True)
        return replace(self, biases=tuple(map(fmean, by_label)))

    def _leads(self, poll: Poll) -> dict[Hashable, float]:
        labels = zip(poll.panel.labels, self._logprobs(poll), self.biases, strict=False)
        return {key: logprob - bias for key, logprob, bias in labels}

    def _logprobs(self, poll: Poll) -> list[float]:
        """Of each label, given that the answer is one of them."""
        own = [self.likelihood(poll, label)[0] for label in poll.panel.labels.values()]
        highest = max(own)
        total = highest + math.log(sum(math.exp(one - highest) for one in own))
        return [max(one - total, UNLIKELY) for one in own]
