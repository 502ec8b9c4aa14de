"""Section 3.2 of the paper: the most consistent candidate wins. The judge is asked only where that is not plain."""

import math
import random
from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from statistics import fmean

from ensembles.backends.calls import Completion, Steps
from ensembles.deciding import answers
from ensembles.deciding.combiners.base import CUT_OFF, Combiner, no_answer
from ensembles.deciding.combiners.judge import Judge, most_central
from ensembles.deciding.combiners.paraphrases import say_the_same
from ensembles.deciding.combiners.tokens import joint_confidence
from ensembles.deciding.decision import DecidedBy, Verdict
from ensembles.deciding.poll import Poll
from ensembles.deciding.voters.base import Voter, replies_of
from ensembles.deciding.voters.generate import votes_to_settle
from ensembles.errors import InvalidInputError
from ensembles.scoring.labels import enum_of


@dataclass(frozen=True)
class Majority(Combiner):
    judge: Judge
    counts_texts: bool
    """Whether texts that say the same are votes for one answer, as equal calls and values always are."""
    min_confidence: float
    """An answer that will be set aside as doubtful is not worth a judge."""

    def vote(self, poll: Poll, voters: Sequence[Voter]) -> Steps[Verdict]:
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
                return most_central(texts, running), "majority"
        chosen = []
        if max(map(tally.confidence, running)) >= self.min_confidence:
            chosen = yield from self.judge.choose(poll, texts, running)
        if len(chosen) == 1:
            return chosen[0], "judge"
        return most_central(texts, chosen or running), "centrality_fallback"


class _Tally:
    """The replies so far, and which of them agree."""

    def __init__(self, poll: Poll, voters: Sequence[Voter], counts_texts: bool) -> None:
        self._poll, self._asked = poll, len(voters)
        self.replies = replies_of(poll, voters)
        self.texts = list(map(answers.spell, self.replies))
        self._meanings: list[Hashable] = []
        for reply in self.replies:
            self._meanings.append(self._meaning(reply))
        self.answers: list[Hashable] = []
        """What each reply votes for, or None."""
        for reply, meaning in zip(self.replies, self._meanings, strict=True):
            if poll.panel.options.extract_answer and reply.text and not reply.tool_calls:
                self.answers.append(poll.once(("extracted", id(reply)), lambda reply=reply: self._extract(reply)))  # type: ignore[misc]
            else:
                self.answers.append(meaning if counts_texts or answers.is_structured(reply) else None)
        self.votes = Counter(answer for answer in self.answers if answer not in (None, ""))

    def share(self, index: int) -> float:
        """Of all the voters asked, those that gave this reply's answer."""
        counts = [CUT_OFF if reply.finish_reason == "length" else 1 for reply in self._agreeing(index)]
        return sum(counts) / self._asked

    def confidence(self, index: int) -> float:
        tokens = joint_confidence([reply.logprobs for reply in self._agreeing(index)])
        return self.share(index) * tokens

    def _agreeing(self, index: int) -> list[Completion]:
        if not self.texts[index]:
            return []
        keys = self.answers if self.answers[index] in self.votes else self._meanings
        return [reply for reply, key in zip(self.replies, keys, strict=True) if key == keys[index]]

    def _meaning(self, reply: Completion) -> Hashable:
        """That of the earlier texts that it paraphrases, or else its own."""
        question = self._poll.question
        if not answers.is_structured(reply):
            for meaning in dict.fromkeys(self._meanings):
                others = [other for other, own in zip(self.replies, self._meanings, strict=False) if own == meaning]
                if all(say_the_same(reply.text, other.text, str(question.variables["question"])) for other in others):
                    return meaning
        return answers.key(reply, question.schema)

    def _extract(self, reply: Completion) -> Hashable:
        extract = self._poll.panel.options.extract_answer
        assert extract
        try:
            answer = extract(reply.text)
        except Exception as error:  # a candidate without an answer in it has no vote
            self._poll.errors.append(error)
            return None
        if isinstance(answer, list):  # as from re.findall
            answer = tuple(answer) or None
        if not isinstance(answer, Hashable):
            raise InvalidInputError(f"extract_answer must return something hashable; got {type(answer).__name__}.")
        return answer


def _probabilities(poll: Poll, replies: Sequence[Completion]) -> dict[str, float] | None:
    """Under an enum, each reply gives its label the probability of its tokens, and the others the rest evenly."""
    labels = list(map(answers.label_name, enum_of(poll.question.schema) or ()))
    if not labels or any(reply.tool_calls for reply in replies):
        return None

    def probability(label: str, reply: Completion) -> float:
        own = max(math.exp(sum(reply.logprobs)), 1 / len(labels))
        return own if label == answers.label_name(reply.value) else (1 - own) / max(1, len(labels) - 1)

    return {label: fmean(probability(label, reply) for reply in replies) for label in labels}
