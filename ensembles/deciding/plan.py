"""The one way to decide: ask the voters, stage by stage, and let the combiner choose."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import fmean

from ensembles.backends.calls import Steps, together
from ensembles.deciding import answers
from ensembles.deciding.combiners.base import Combiner
from ensembles.deciding.decision import Decision
from ensembles.deciding.poll import Poll
from ensembles.deciding.voters.base import Voter, proposals_of, replies_of

Schedule = Callable[[Poll, Sequence[Voter], Sequence[Voter]], Sequence[Voter]]
"""From a poll, the voters that were asked and those that wait, to the ones to ask next. None ends the vote."""


def all_at_once(poll: Poll, asked: Sequence[Voter], waiting: Sequence[Voter]) -> Sequence[Voter]:
    """Every voter of the earliest stage that still waits."""
    stage = min(voter.stage for voter in waiting)
    return [voter for voter in waiting if voter.stage == stage]


@dataclass(frozen=True)
class Plan:
    voters: tuple[Voter, ...]
    combiner: Combiner
    schedule: Schedule = all_at_once

    def decide(self, poll: Poll) -> Steps[Decision]:
        """It fails only if no voter has anything to say, and then with the first one's error."""
        asked = yield from self._ask(poll)
        verdict = yield from self.combiner.combine(poll, asked)
        replies = replies_of(poll, asked)
        candidates = list(map(answers.spell, replies))
        selected = next((place for place, reply in enumerate(replies) if reply is verdict.answer), None)
        if selected is None:
            text = answers.spell(verdict.answer)
            candidates += [] if text in candidates else [text]
            selected = candidates.index(text)
        longest = max(replies, key=lambda reply: reply.usage.total_tokens, default=None)
        backings = filter(None, (voter.backing(poll, verdict.answer) for voter in asked))
        return Decision(
            **vars(verdict),
            candidates=candidates,
            selected=selected,
            sources=poll.question.sources(verdict.answer, list(map(fmean, zip(*backings, strict=True)))),
            errors=poll.errors,
            usage=poll.usage,
            longest_reply=longest,
        )

    def _ask(self, poll: Poll) -> Steps[list[Voter]]:
        asked: list[Voter] = []
        waiting = list(self.voters)
        while waiting and (batch := self.schedule(poll, asked, waiting)):
            proposed = proposals_of(poll, asked)
            yield from together([voter.ask(poll, proposed) for voter in batch])
            waiting = [voter for voter in waiting if voter not in batch]
            asked = [voter for voter in self.voters if voter not in waiting]
        return asked
