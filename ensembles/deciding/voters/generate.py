"""A model that generates an answer: once, or as several samples."""

import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

from ensembles.backends.calls import Call, Completion, Steps
from ensembles.deciding import answers
from ensembles.deciding.combiners.tokens import token_confidence
from ensembles.deciding.examples import within_window
from ensembles.deciding.panel import Panel
from ensembles.deciding.poll import Features, Part, Poll, Vote
from ensembles.deciding.voters.base import Standings, Voter, replies_of
from ensembles.errors import InvalidInputError

USC_TEMPERATURE = 0.7
SAMPLES = 5
MOST_SCORED_LABELS = 200


@dataclass(frozen=True)
class Generate(Voter):
    kind: ClassVar[str] = "greedy"

    temperature: float | None = 0.0
    """None leaves the model at its own."""
    seed: int | None = None

    def ask(self, poll: Poll, proposed: Sequence[Completion]) -> Steps[None]:
        if self.key not in poll.votes:
            yield from self._generate(poll, [self.seed], is_final=poll.is_lone and not poll.labels)

    def features(self, poll: Poll, part: Part, proposed: Sequence[Completion]) -> Mapping[Hashable, Features]:
        """The share of its replies that give each answer, and how sure of their tokens it was."""
        replies, agreeing = self.replies(poll), defaultdict(list)
        for reply in replies:
            agreeing[part.key(poll, reply)].append(token_confidence(reply.logprobs))
        return {
            key: {self.key: len(own) / len(replies), f"{self.key}: tokens": math.log(max(*own, 0.01))}
            for key, own in agreeing.items()
        }

    @classmethod
    def entrants(cls, trial: Standings) -> Sequence[Voter]:
        """Each model under each kind of exemplars; then the PToco of the local ones, under those that look best."""
        panel = trial.panel
        if trial.rounds == 0 and trial.polls[0].question.passages is None:
            return [
                cls((index,), exemplars)
                for exemplars in trial.exemplars
                for index in range(len(panel.models))
                if not (exemplars == "nearest" and scores_labels(panel, index))  # scoring tells more, for that price
            ]
        models = enumerate(panel.models)
        local = tuple(i for i, model in models if model.is_local and len(model.ensembles[0].members) == 1)
        leader = _leader(trial)
        return [cls(local, leader.exemplars)] if leader and len(local) > 1 else []

    @property
    def is_baseline(self) -> bool:
        return len(self.models) == 1 and self.exemplars != "nearest"

    @property
    def needs(self) -> frozenset[Voter]:
        return frozenset([self, *(Generate((model,), self.exemplars) for model in self.models)])

    def _generate(self, poll: Poll, seeds: Sequence[int | None], *, is_final: bool = False) -> Steps[None]:
        def calls_with(exemplars: Sequence[Any]) -> list[Call]:
            call = replace(self.call(poll, exemplars), temperature=self.temperature, is_final=is_final)
            return [replace(call, seed=seed).with_options(call.options) for seed in seeds]

        vote = poll.votes.setdefault(self.key, Vote())
        results = yield from within_window(calls_with, self.shown(poll))
        poll.record_replies(results, poll.question.schema, poll.panel.layout.prompts.stop, vote)


@dataclass(frozen=True)
class Samples(Generate):
    kind: ClassVar[str] = "samples"

    temperature: float = USC_TEMPERATURE

    def name(self, panel: Panel) -> str:
        return f"{super().name(panel)}, sampled"

    def ask(self, poll: Poll, proposed: Sequence[Completion]) -> Steps[None]:
        """Only as many as could still change which answer leads."""
        drawn = SAMPLES if self.key in poll.votes else 0
        while count := votes_to_settle(Counter(map(poll.key, self.replies(poll))), SAMPLES - drawn):
            yield from self._generate(poll, range(drawn, drawn + count))
            drawn += count

    def answer(self, poll: Poll) -> Completion | None:
        counts = Counter(map(poll.key, self.replies(poll)))
        return max(self.replies(poll), key=lambda reply: counts[poll.key(reply)], default=None)

    @classmethod
    def entrants(cls, trial: Standings) -> Sequence[Voter]:
        """For free text, from the model and the exemplars that look best."""
        leader = _leader(trial)
        if leader is None or not trial.panel.models[leader.models[0]].can_sample:
            return []
        is_free_text = not any(map(answers.is_structured, replies_of(trial.polls[0], trial.voters)))
        return [cls(leader.models, leader.exemplars)] if is_free_text else []

    @property
    def is_baseline(self) -> bool:
        return False

    def tolerates(self, error: Exception) -> bool:
        """Some models cannot sample."""
        return isinstance(error, InvalidInputError) or super().tolerates(error)


def votes_to_settle(votes: Counter[Hashable], remaining: int) -> int:
    """The fewest further votes that could put the leader out of reach; 0 if it already is."""
    first, second, *_ = [*sorted(votes.values(), reverse=True), 0, 0]
    return max(0, min(remaining, (remaining - (first - second)) // 2 + 1))


def scores_labels(panel: Panel, model: int) -> bool:
    return panel.models[model].can_score and 0 < len(panel.labels) <= MOST_SCORED_LABELS


def greedy_voters(voters: Sequence[Voter]) -> list[Voter]:
    return [voter for voter in voters if type(voter) is Generate and len(voter.models) == 1]


def _leader(trial: Standings) -> Voter | None:
    """The best single model after the first slice, where the answers are no closed set."""
    voters = greedy_voters(trial.voters)
    return trial.best_for_its_time(voters) if voters and trial.rounds == 1 and not trial.panel.labels else None
