"""A model that is shown only the few tools that suit this step, and may call none.

It answers under the shortest list first. It is asked again with a longer one if its call lacks a value, if it declines,
or if it is unsure and the ranking was close. It is asked with no tools at all if its calls are less believable than
that no tool fits.
"""

import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

from ensembles.backends.calls import Call, Completion, Steps
from ensembles.deciding import forms
from ensembles.deciding.combiners import logit
from ensembles.deciding.examples import within_window
from ensembles.deciding.panel import Panel
from ensembles.deciding.poll import Features, Part, Poll, Vote
from ensembles.deciding.tools.lists import FEW, MANY, fitting, may_shortlist
from ensembles.deciding.tools.ranking import Ranking, rank
from ensembles.deciding.tools.step import Step, requests_of, tools_in
from ensembles.deciding.tools.subject import rank_step
from ensembles.deciding.voters.base import Standings, Voter
from ensembles.deciding.voters.generate import Generate
from ensembles.errors import InvalidToolCallError
from ensembles.rows.files import Row

PLAUSIBLE, CLOSE, SURE = 0.35, 0.08, 0.8
"""A plausible second tool is shown if the first was declined, or if it is close behind and the call was not sure."""
FAR = 0.4
"""Only a call of a less similar tool can give way to text. Any other is kept, and may be doubted."""
EXEMPLARS = 3

# `python -m benchmarks.agents weights` fits these. A voter's own features have its key in front.
SHARED_WEIGHTS = {
    "call": -0.1,
    "call: far": -4.63,
    "call: left out": -1.92,
    "call: made up": -0.5,
    "call: made up, optional": -1.23,
    "no call": -0.4,
    "no call: far": 7.68,
    "none": 0.5,
}
OWN_WEIGHTS = {"sure": 3.84, "declined": 2.29}


@dataclass(frozen=True)
class Shortlist(Generate):
    kind: ClassVar[str] = "tools"

    def name(self, panel: Panel) -> str:
        return f"{super().name(panel)}, shown a shortlist of tools"

    def ask(self, poll: Poll, proposed: Sequence[Completion]) -> Steps[None]:
        step, model = Step.of(poll), poll.panel.backend(self.models)
        if not may_shortlist(poll.panel, poll.question, model):
            yield from self._answer(poll, self.key, None)
            return
        ranking, first = yield from self._first_list(poll)
        yield from self._answer(poll, self.key, first)
        if stuck := self._stuck(poll, ranking):
            lookups = yield from step.lookups(stuck)
            others = step.tools if len(step.tools) <= MANY else ranking.nearest(FEW)
            if len(wider := fitting(poll, model, [*first, *lookups, *others])) > len(first):
                yield from self._answer(poll, self._longer_key, wider)
        elif len(first) <= len(ranking.needed) and self._needs_more(poll, ranking):
            yield from self._answer(poll, self._longer_key, ranking.nearest(FEW))
        if not forms.requires_call(poll.question) and self._is_unconvincing(poll, ranking):
            yield from self._answer(poll, self._toolless_key, [])

    def replies(self, poll: Poll) -> list[Completion]:
        return self._replies(poll, self.key, self._longer_key, self._toolless_key)

    def proposals(self, poll: Poll) -> Sequence[Completion]:
        """All of its texts say the same, which is that no tool fits."""
        calls = [reply for reply in self.replies(poll) if reply.tool_calls]
        texts = [reply for reply in self.replies(poll) if not reply.tool_calls]
        if len(calls) > 1 and self._lacks_a_value(poll, calls[0]) and not self._lacks_a_value(poll, calls[1]):
            del calls[0]  # it was a guess, for want of the tool that the longer list had
        return calls + texts[:1]

    def features(self, poll: Poll, part: Part, proposed: Sequence[Completion]) -> Mapping[Hashable, Features]:
        return {part.key(poll, answer): self._features(poll, answer) for answer in proposed}

    def answer(self, poll: Poll) -> Completion | None:
        proposals = self.proposals(poll)
        return proposals[self._likeliest(poll, proposals)] if proposals else None

    @classmethod
    def entrants(cls, trial: Standings) -> Sequence[Voter]:
        panel = trial.panel
        return [
            cls((index,), exemplars)
            for exemplars in trial.exemplars
            for index, model in enumerate(panel.models)
            if exemplars != "fixed" and any(may_shortlist(panel, poll.question, model) for poll in trial.polls)
        ]

    @property
    def prior(self) -> Features:
        return shipped_weights([self])

    @property
    def needs(self) -> frozenset[Voter]:
        return frozenset([self])

    def tolerates(self, error: Exception) -> bool:
        return isinstance(error, InvalidToolCallError) or super().tolerates(error)

    @property
    def _longer_key(self) -> str:
        return f"{self.key}, longer list"

    @property
    def _toolless_key(self) -> str:
        return f"{self.key}, no tools"

    def _first_list(self, poll: Poll) -> Steps[tuple[Ranking, list[str]]]:
        """A model that gains nothing from a short list is shown all that its window holds."""
        ranking = yield from Step.of(poll).rank(rank_step, requests_of(poll.panel, poll.question))
        model = poll.panel.backend(self.models)
        if not (model.is_local or poll.panel.options.shortlist):
            return ranking, fitting(poll, model, [*ranking.needed, *ranking.similarities])
        kept = fitting(poll, model, [name for name in ranking.similarities if name in ranking.needed])
        return ranking, [name for name in ranking.needed if name in kept]

    def _lacks_a_value(self, poll: Poll, reply: Completion) -> bool:
        return bool(Step.of(poll).lacking(reply))

    def _stuck(self, poll: Poll, ranking: Ranking) -> Completion | None:
        """Its first reply, if that calls a tool that suits the step and lacks a value for it."""
        for reply in self._replies(poll, self.key):
            suits = any(ranking.similarities.get(call.name, 0.0) > PLAUSIBLE for call in reply.tool_calls)
            if suits and len(ranking.needed) < len(ranking.similarities) and self._lacks_a_value(poll, reply):
                return reply
        return None

    def _answer(self, poll: Poll, key: str, names: Sequence[str] | None) -> Steps[None]:
        """Ask the model with these tools, or for None with all, unless the poll holds its reply."""
        if key in poll.votes:
            return
        options = Step.of(poll).offer(names)
        if names and Step.of(poll).is_one_call and poll.panel.backend(self.models).is_local:
            options["parallel_tool_calls"] = False  # a small model would guess the result, and go on

        def calls_with(exemplars: Sequence[Any]) -> list[Call]:
            call = replace(self.call(poll, exemplars), temperature=self.temperature, seed=self.seed)
            return [call.with_options(options)]

        vote = poll.votes[key] = Vote()
        results = yield from within_window(calls_with, self._exemplars(poll, names))
        poll.record_replies(results, poll.question.schema, poll.panel.layout.prompts.stop, vote)

    def _exemplars(self, poll: Poll, names: Sequence[str] | None) -> Sequence[Any]:
        """Only those whose tools are on the list, or the model would be taught to call what it cannot."""

        def fits(exemplar: Any) -> bool:
            return names is None or not isinstance(exemplar, Row) or tools_in(exemplar) <= set(names)

        if self.exemplars != "nearest":
            return list(filter(fits, self.shown(poll)))
        nearest = [row for row, _, _ in Step.of(poll).precedents if fits(row)]
        return nearest[: min(EXEMPLARS, poll.panel.labelled.shots)][::-1]

    def _needs_more(self, poll: Poll, ranking: Ranking) -> bool:
        others = [name for name in ranking.nearest(FEW) if name not in ranking.needed]
        if not others:
            return False
        first, second = ranking.similarities[ranking.needed[0]], ranking.similarities[others[0]]
        for reply in self._replies(poll, self.key):
            if reply.tool_calls:
                is_sure = bool(reply.logprobs) and _least_probability(reply) >= SURE
                return second > PLAUSIBLE and first - second < CLOSE and not is_sure
        if poll.votes[self.key].errors:
            return all(map(self.tolerates, poll.votes[self.key].errors))
        return second > PLAUSIBLE and not poll.question.after  # after a result, text is the usual reply

    def _is_unconvincing(self, poll: Poll, ranking: Ranking) -> bool:
        replies = self.replies(poll)
        if not replies or not all(reply.tool_calls for reply in replies):
            return False
        nearest = max(ranking.similarities.get(call.name, 0.0) for reply in replies for call in reply.tool_calls)
        return nearest < FAR and self._likeliest(poll, [*replies, None]) == len(replies)

    def _likeliest(self, poll: Poll, answers: Sequence[Completion | None]) -> int:
        odds = logit.probabilities(self.prior, [self._features(poll, answer) for answer in answers])
        return odds.index(max(odds))

    def _features(self, poll: Poll, answer: Completion | None) -> Features:
        """None stands for any reply without a call. The reply that was shown no tools is no evidence for that."""
        listed = self._replies(poll, self.key, self._longer_key)
        if answer is None or not answer.tool_calls:
            declined = [reply for reply in listed if not reply.tool_calls]
            return {**Step.of(poll).without_call(), f"{self.key}: declined": len(declined) / max(1, len(listed))}
        same = [reply for reply in listed if poll.key(reply) == poll.key(answer)]
        sure = max(map(_least_probability, same), default=0.0)
        return {**Step.of(poll).with_calls(answer), f"{self.key}: sure": sure}

    def _replies(self, poll: Poll, *keys: str) -> list[Completion]:
        return [reply for key in keys if key in poll.votes for reply in poll.votes[key].replies]


@dataclass(frozen=True)
class StoredShortlist(Shortlist):
    """As older files were fitted: tools are ranked on the user's words alone, and no list widens for a value."""

    kind: ClassVar[str] = "shortlist"

    @classmethod
    def entrants(cls, trial: Standings) -> Sequence[Voter]:
        return []

    def _first_list(self, poll: Poll) -> Steps[tuple[Ranking, list[str]]]:
        ranking = yield from Step.of(poll).rank(rank, Step.of(poll).messages)
        return ranking, ranking.needed

    def _lacks_a_value(self, poll: Poll, reply: Completion) -> bool:
        return False


def _least_probability(reply: Completion) -> float:
    return math.exp(min(reply.logprobs, default=0.0))


def shipped_weights(voters: Sequence[Voter]) -> dict[str, float]:
    """They were fitted for one voter, so several share its say."""
    own = {f"{voter.key}: {name}": weight / len(voters) for voter in voters for name, weight in OWN_WEIGHTS.items()}
    return SHARED_WEIGHTS | own
