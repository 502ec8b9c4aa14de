"""Section 3.2 of the paper: the most consistent candidate wins. The judge is asked only where that is not plain."""

import itertools
import math
import random
from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from statistics import fmean

from ensembles.backends.calls import Completion, Steps
from ensembles.deciding import agreement, answers
from ensembles.deciding.combiners.base import CUT_OFF, Combiner, no_answer
from ensembles.deciding.combiners.judge import Judge, most_central
from ensembles.deciding.combiners.tokens import joint_confidence
from ensembles.deciding.decision import DecidedBy, Verdict
from ensembles.deciding.poll import Poll
from ensembles.deciding.voters.base import Voter, replies_of
from ensembles.deciding.voters.generate import votes_to_settle
from ensembles.scoring.labels import enum_of

WORKED = 32  # tokens


@dataclass(frozen=True)
class Majority(Combiner):
    judge: Judge
    counts_texts: bool
    """Whether texts that say the same are votes for one answer, as equal calls and values always are."""
    min_confidence: float
    """An answer that will be set aside as doubtful is not worth a judge."""

    def vote(self, poll: Poll, voters: Sequence[Voter]) -> Steps[Verdict]:
        if self.counts_texts and self.min_confidence:  # a helper model is loaded only where agreement is acted on
            yield from agreement.settle(poll, itertools.combinations(replies_of(poll, voters), 2))
        tally = _Tally(poll, voters, self.counts_texts)
        if not tally.replies:
            raise no_answer(poll, voters)
        selected, decided_by = yield from self._select(poll, tally)
        winner, is_several = tally.replies[selected], len(voters) > 1
        return Verdict(
            winner,
            tally.confidence(selected),
            decided_by,
            _probabilities(poll, tally.replies),
            unanimous=is_several and tally.share(selected) == 1,
            informed=is_several or bool(winner.logprobs),
            share=tally.share(selected),
        )

    def while_open(self, poll: Poll, asked: Sequence[Voter], waiting: Sequence[Voter]) -> Sequence[Voter]:
        """A schedule: only as many voters as could still change the vote."""
        return waiting[: votes_to_settle(_Tally(poll, asked, self.counts_texts).votes, len(waiting))]

    def _select(self, poll: Poll, tally: "_Tally") -> Steps[tuple[int, DecidedBy]]:
        texts = tally.texts
        running = [index for index, text in enumerate(texts) if text] or [0]
        if len(running) == 1:
            return running[0], "only_candidate"
        if len({tuple(texts[index].split()) for index in running}) == 1:
            return running[0], "agreement"
        seed = f"{poll.panel.options.seed} {poll.question.text}".encode(errors="replace")
        random.Random(seed).shuffle(running)  # judges favour a position, which must not mean an exemplar set
        if tally.votes:
            leaders = [answer for answer, count in tally.votes.items() if count == max(tally.votes.values())]
            running = [index for index in running if tally.answers[index] in leaders]
            if len(leaders) == 1:
                return most_central(poll, texts, running), "majority"
        chosen = []
        if self.min_confidence <= 1 and max(map(tally.confidence, running)) >= self.min_confidence:
            chosen = yield from self.judge.choose(poll, texts, running)
        if len(chosen) == 1:
            return chosen[0], "judge"
        return most_central(poll, texts, chosen or running), "centrality_fallback"


class _Tally:
    """The replies so far, and which of them agree."""

    def __init__(self, poll: Poll, voters: Sequence[Voter], counts_texts: bool) -> None:
        self._poll, self._asked = poll, len(voters)
        self.replies = replies_of(poll, voters)
        self.texts = list(map(answers.spell, self.replies))
        self._meanings: list[Hashable] = []
        for reply in self.replies:
            self._meanings.append(self._meaning(reply))
        pairs = zip(self.replies, self._meanings, strict=True)
        self.answers = [meaning if self._votes(reply, counts_texts) else None for reply, meaning in pairs]
        """What each reply votes for, or None."""
        self.votes: Counter[Hashable] = Counter(answer for answer in self.answers if answer is not None)

    def share(self, index: int) -> float:
        """Of all the voters asked, those that gave this reply's answer."""
        counts = [1 if reply.is_whole else CUT_OFF for reply in self._agreeing(index)]
        return sum(counts) / self._asked

    def confidence(self, index: int) -> float:
        """Where worked replies agree, their doubt about the wording of the steps says little of the answer."""
        agreeing = self._agreeing(index)
        if len(agreeing) > 1:
            agreeing = [
                reply for reply in agreeing if len(reply.logprobs) < WORKED or not agreement.final_in(self._poll, reply)
            ]
        return self.share(index) * joint_confidence([reply.logprobs for reply in agreeing])

    def _agreeing(self, index: int) -> list[Completion]:
        """Replies that give up are no sure answer, however many they are."""
        if not agreement.has_answer(self._poll, self.replies[index]):
            return []
        return [reply for reply, own in zip(self.replies, self._meanings, strict=True) if own == self._meanings[index]]

    def _meaning(self, reply: Completion) -> Hashable:
        """The place of the first of the earlier replies that it agrees with, all of them, or else its own."""
        for meaning in dict.fromkeys(self._meanings):
            others = [other for other, own in zip(self.replies, self._meanings, strict=False) if own == meaning]
            if all(agreement.agree(self._poll, reply, other) for other in others):
                return meaning
        return len(self._meanings)

    def _votes(self, reply: Completion, counts_texts: bool) -> bool:
        if self._poll.panel.options.extract_answer and not reply.tool_calls:
            return agreement.extracted(self._poll, reply) not in (None, "")
        return answers.is_structured(reply) or (counts_texts and bool(reply.text))


def _probabilities(poll: Poll, replies: Sequence[Completion]) -> dict[str, float] | None:
    """Under an enum, each reply gives its label the probability of its tokens, and the others the rest evenly."""
    labels = list(map(answers.label_name, enum_of(poll.question.schema) or ()))
    if not labels or any(reply.tool_calls for reply in replies):
        return None

    def probability(label: str, reply: Completion) -> float:
        own = max(math.exp(sum(reply.logprobs)), 1 / len(labels))
        return own if label == answers.label_name(reply.value) else (1 - own) / max(1, len(labels) - 1)

    return {label: fmean(probability(label, reply) for reply in replies) for label in labels}
