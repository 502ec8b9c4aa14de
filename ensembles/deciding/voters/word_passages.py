"""The passage voters that stored fits may hold. They judge by shared words, and no new fit tries them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar

from ensembles.backends.calls import Completion, Steps
from ensembles.backends.reranker import Reranker
from ensembles.deciding import answers
from ensembles.deciding.panel import Panel
from ensembles.deciding.passages.word_features import WEIGHTS, Evidence
from ensembles.deciding.poll import Features, Poll, Vote
from ensembles.deciding.voters.passages import REPEATED, Reader
from ensembles.text.passages import Passages

SURE, SAFE = 0.5, 0.25
"""The probability that ends the vote: for the answer of the only likely passage, and once all have been read."""
BATCH, MOST_ALONE = 5, 20  # passages


@dataclass(frozen=True)
class WordReader(Reader):
    kind: ClassVar[str] = "all passages"

    def proposals(self, poll: Poll) -> Sequence[Completion]:
        return self._evidence(poll).candidates

    def answer(self, poll: Poll) -> Completion | None:
        return self._evidence(poll).leader[0]

    @property
    def prior(self) -> Features:
        return {f"{self.key}: {name}": weight for name, weight in {**WEIGHTS, "repeated": REPEATED}.items()}

    @classmethod
    def _is_tried(cls, panel: Panel, model: int) -> bool:
        return False

    def _features(self, poll: Poll, answer: Completion) -> Features:
        evidence = self._evidence(poll)
        return (
            poll.once((self.key, answers.spell(answer)), partial(evidence.features, answer)) if evidence.replies else {}
        )

    def _agree(self, poll: Poll, one: Completion, other: Completion) -> bool:
        return self._evidence(poll).agree(one, other)

    def _evidence(self, poll: Poll) -> Evidence:
        vote = poll.votes.get(self.key) or Vote(notes={"places": [], "relevance": []})
        replies = dict(zip(vote.notes["places"], vote.replies, strict=True))
        likelihoods = {text: total / max(tokens, 1) for text, (total, tokens) in vote.scores.items()}
        asked, passages = poll.question.sought, self._passages(poll)
        return Evidence(asked, passages, vote.notes["relevance"], replies.pop(None, None), replies, likelihoods)

    def _passages(self, poll: Poll) -> Passages:
        """They were fitted without a node's metadata."""
        return Passages(replace(one, text=one.body or one.text) for one in super()._passages(poll))

    def _note(self, poll: Poll, vote: Vote, replies: Mapping[Any, Completion]) -> Steps[None]:
        yield from ()
        vote.replies += replies.values()
        vote.notes["places"] += replies

    def _reranker(self, poll: Poll) -> Reranker | None:
        given = poll.panel.options.reranker
        is_wanted = self.backend(poll).is_local if given is None else given is not False
        return poll.panel.truncating_reranker if is_wanted else None


@dataclass(frozen=True)
class WordVoter(WordReader):
    """It reads single passages too, the likeliest first, until one answer has a safe lead."""

    kind: ClassVar[str] = "each passage"

    @property
    def is_baseline(self) -> bool:
        return False

    def _read(self, poll: Poll, vote: Vote) -> Steps[None]:
        evidence = self._evidence(poll)
        if len(evidence.passages) < 2:
            return (yield from super()._read(poll, vote))
        likely = evidence.likely[:BATCH]
        if len(likely) == 1 and not poll.question.options.get("tools"):
            yield from self._read_alone(poll, vote, likely)
            is_answered = any(evidence.is_phrase(reply) and not evidence.is_echo(reply) for reply in vote.replies)
            if is_answered and self._evidence(poll).leader[1] >= SURE:
                return
        yield from super()._read(poll, vote)
        if self._evidence(poll).stands or not all(map(self.tolerates, vote.errors)):
            return
        rest = evidence.ranking[len(likely) : MOST_ALONE]
        for places in (likely, *(rest[start : start + BATCH] for start in range(0, len(rest), BATCH))):
            yield from self._read_alone(poll, vote, places)
            read = self._evidence(poll)
            if self.backend(poll).can_score and read.together and not vote.notes.get("overflowed"):
                yield from self.score(poll, [reply for reply in read.candidates if reply is not read.together])
            if self._evidence(poll).leader[1] >= SAFE:
                return
