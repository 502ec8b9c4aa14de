"""`second_opinions`: models that are asked beside the one that answers, and only weigh on its confidence."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

from ensembles.backends.calls import Backend, Steps
from ensembles.deciding import agreement
from ensembles.deciding.combiners.base import UNINFORMED, Combiner
from ensembles.deciding.decision import Verdict
from ensembles.deciding.plan import Stage
from ensembles.deciding.poll import Poll
from ensembles.deciding.voters.base import Standings, Voter, replies_of
from ensembles.deciding.voters.generate import Generate

OUTVOTED = 0.5  # what is left of the confidence if the opinions agree with each other on another answer


def with_opinions(stage: Stage, models: Sequence[Backend]) -> Stage:
    opinions = tuple(Opinion(model=model, place=place) for place, model in enumerate(models))

    def schedule(poll: Poll, asked: Sequence[Voter], waiting: Sequence[Voter]) -> Sequence[Voter]:
        own, rest = ([voter for voter in voters if voter not in opinions] for voters in (asked, waiting))
        return [*(stage.schedule(poll, own, rest) if rest else ()), *(() if asked else opinions)]

    seconded = Seconded(stage.combiner, opinions)
    return replace(stage, voters=(*stage.voters, *opinions), combiner=seconded, schedule=schedule)


@dataclass(frozen=True, kw_only=True)
class Opinion(Generate):
    kind: ClassVar[str] = "second opinion"

    model: Backend
    place: int
    exemplars: str | int = 0

    @property
    def key(self) -> str:
        return f"{self.kind} {self.place + 1}"

    def backend(self, poll: Poll) -> Backend:
        return self.model

    @classmethod
    def entrants(cls, trial: Standings) -> Sequence[Voter]:
        return []


@dataclass(frozen=True)
class Seconded(Combiner):
    first: Combiner
    opinions: tuple[Voter, ...]

    def vote(self, poll: Poll, voters: Sequence[Voter]) -> Steps[Verdict]:
        """An opinion that is missing, or that gives up, speaks neither for the answer nor against it."""
        verdict = yield from self.first.vote(poll, [voter for voter in voters if voter not in self.opinions])
        said = [reply for reply in replies_of(poll, self.opinions) if agreement.has_answer(poll, reply)]
        if not said:
            return replace(verdict, unanimous=False)
        yield from agreement.settle(poll, [(verdict.answer, reply) for reply in said])
        backing = [agreement.closeness(poll, verdict.answer, reply) for reply in said]
        share = (1 + sum(backing) + UNINFORMED * (len(self.opinions) - len(said))) / (1 + len(self.opinions))
        if max(backing) < 1 and any(agreement.agree(poll, *pair) for pair in itertools.combinations(said, 2)):
            share *= OUTVOTED
        share *= verdict.share
        return replace(verdict, confidence=share, share=share, unanimous=share == 1, informed=True)
