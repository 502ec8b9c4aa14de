"""A model that answers from retrieved passages: from all of them together, and from single ones."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar

from ensembles.backends.calls import Call, Completion, Steps, completed, is_overflow, together
from ensembles.backends.local import Local
from ensembles.deciding import answers
from ensembles.deciding.combiners import logit
from ensembles.deciding.examples import within_window
from ensembles.deciding.panel import Panel
from ensembles.deciding.passages.evidence import WEIGHTS, Evidence
from ensembles.deciding.passages.together import read_together
from ensembles.deciding.poll import Features, Part, Poll, Vote
from ensembles.deciding.voters.base import Standings, Voter
from ensembles.text.passages import Passages

SURE, SAFE = 0.5, 0.25
"""The probability that ends the vote: for the answer of the only likely passage, and once all have been read."""
BATCH, MOST_ALONE = 5, 20  # passages
REPEATED = -10.0  # the weight of an answer that another voter has already given in other words


@dataclass(frozen=True)
class Reader(Voter):
    """It reads all passages in one prompt. Its vote's notes say which passage each reply is from, or None for all."""

    kind: ClassVar[str] = "all passages"

    def name(self, panel: Panel) -> str:
        return f"{super().name(panel)}, reading {self.kind}"

    def ask(self, poll: Poll, proposed: Sequence[Completion]) -> Steps[None]:
        if self.key in poll.votes:
            return
        vote = poll.votes[self.key] = Vote(notes={"places": [], "relevance": []})
        yield from self._rerank(poll, vote)
        yield from self._read(poll, vote)

    def proposals(self, poll: Poll) -> Sequence[Completion]:
        return self.evidence(poll).candidates

    def features(self, poll: Poll, part: Part, proposed: Sequence[Completion]) -> Mapping[Hashable, Features]:
        evidence = self.evidence(poll)
        features: dict[Hashable, Features] = {}
        for place, answer in enumerate(proposed if evidence.replies else ()):
            own = poll.once((self.key, answers.spell(answer)), partial(evidence.features, answer))
            if part.is_whole and any(evidence.agree(answer, earlier) for earlier in proposed[:place]):
                own = {**own, "repeated": 1.0}
            features.setdefault(part.key(poll, answer), {f"{self.key}: {name}": own[name] for name in own})
        return features

    def backing(self, poll: Poll, answer: Completion) -> Sequence[float]:
        return self.evidence(poll).backing(answer)

    def answer(self, poll: Poll) -> Completion | None:
        return _leader(self.evidence(poll))[0]

    @classmethod
    def entrants(cls, trial: Standings) -> Sequence[Voter]:
        if trial.polls[0].question.passages is None:
            return []
        models = [index for index in range(len(trial.panel.models)) if cls.suits(trial.panel, index)]
        return [cls((index,), exemplars) for exemplars in trial.exemplars for index in models]

    @property
    def prior(self) -> Features:
        return {f"{self.key}: {name}": weight for name, weight in {**WEIGHTS, "repeated": REPEATED}.items()}

    @property
    def is_baseline(self) -> bool:
        return True

    def evidence(self, poll: Poll) -> Evidence:
        vote = poll.votes.get(self.key) or Vote(notes={"places": [], "relevance": []})
        replies = dict(zip(vote.notes["places"], vote.replies, strict=True))
        likelihoods = {text: total / max(tokens, 1) for text, (total, tokens) in vote.scores.items()}
        asked, passages = poll.question.sought, poll.question.passages or Passages()
        return Evidence(asked, passages, vote.notes["relevance"], replies.pop(None, None), replies, likelihoods)

    @classmethod
    def suits(cls, panel: Panel, model: int) -> bool:
        return True

    def _read(self, poll: Poll, vote: Vote) -> Steps[None]:
        evidence, ask = self.evidence(poll), partial(self._reply, poll)
        try:
            reply = yield from read_together(ask, evidence.passages, evidence.question, poll.question.schema)
        except Exception as error:
            poll.record([error], vote)
        else:
            _note(vote, None, reply)

    def _reply(self, poll: Poll, passages: Passages) -> Steps[Completion]:
        layout = poll.panel.layout
        shown = replace(poll, question=layout.wording.with_passages(poll.question, passages))

        def calls_with(exemplars: Sequence[Any]) -> list[Call]:
            return [self.call(shown, exemplars)]

        (result,) = yield from within_window(calls_with, self.shown(poll))
        if is_overflow(result):
            poll.votes[self.key].notes["overflowed"] = True
        (reply,) = poll.record([completed(result)])
        return completed(answers.checked(reply, poll.question.schema, layout.prompts.stop))

    def _rerank(self, poll: Poll, vote: Vote) -> Steps[None]:
        """A reranker that the user never named may be missing, as it is offline. The vote then does without."""
        given, evidence = poll.panel.options.reranker, self.evidence(poll)
        is_wanted = _is_local(poll.panel, self.models[0]) if given is None else given is not False
        if not (is_wanted and evidence.passages):
            return
        texts = tuple(passage.text for passage in evidence.passages)
        (result,) = yield [Call(evidence.question, continuations=texts, to=poll.panel.reranker)]
        for scored in poll.record([completed(result) if given else result]):
            vote.notes["relevance"] = list(scored.numbers)


@dataclass(frozen=True)
class PassageVoter(Reader):
    """It reads single passages too, the likeliest first, until one answer has a safe lead."""

    kind: ClassVar[str] = "each passage"

    @property
    def is_baseline(self) -> bool:
        return False

    @classmethod
    def suits(cls, panel: Panel, model: int) -> bool:
        """Any other model is paid by the call, so it takes the user's word."""
        return _is_local(panel, model) or isinstance(panel.options.passages, str)

    def _read(self, poll: Poll, vote: Vote) -> Steps[None]:
        evidence = self.evidence(poll)
        if len(evidence.passages) < 2:
            return (yield from super()._read(poll, vote))
        likely = evidence.likely[:BATCH]
        if len(likely) == 1 and not poll.question.options.get("tools"):
            yield from self._read_alone(poll, vote, likely)
            is_answered = any(evidence.is_phrase(reply) and not evidence.is_echo(reply) for reply in vote.replies)
            if is_answered and self._lead(poll) >= SURE:
                return
        yield from super()._read(poll, vote)
        if self.evidence(poll).stands or not all(map(self.tolerates, vote.errors)):
            return
        rest = evidence.ranking[len(likely) : MOST_ALONE]
        for places in (likely, *(rest[start : start + BATCH] for start in range(0, len(rest), BATCH))):
            yield from self._read_alone(poll, vote, places)
            yield from self._score_rivals(poll)
            if self._lead(poll) >= SAFE:
                return

    def _lead(self, poll: Poll) -> float:
        return _leader(self.evidence(poll))[1]

    def _read_alone(self, poll: Poll, vote: Vote, places: Sequence[int]) -> Steps[None]:
        """A passage that is too long for a prompt of its own has been read in parts, with the others."""
        passages = self.evidence(poll).passages
        places = [place for place in places if place not in vote.notes["places"]]
        results = yield from together([self._reply(poll, passages.at([at])) for at in places], return_exceptions=True)
        for place, result in zip(places, results, strict=True):
            if isinstance(result, Completion):
                _note(vote, place, result)
            elif not is_overflow(result):
                poll.record([result], vote)

    def _score_rivals(self, poll: Poll) -> Steps[None]:
        """How likely each other answer is given all passages, which the model still has in its cache."""
        evidence, model = self.evidence(poll), poll.panel.backend(self.models)
        if model.can_score and evidence.together and not poll.votes[self.key].notes.get("overflowed"):
            yield from self.score(poll, [reply for reply in evidence.candidates if reply is not evidence.together])


def _leader(evidence: Evidence) -> tuple[Completion | None, float]:
    """By the shipped weights, with its probability."""
    candidates = evidence.candidates
    odds = logit.probabilities(WEIGHTS, [*map(evidence.features, candidates), {}])
    return max(zip(candidates, odds, strict=False), key=lambda pair: pair[1], default=(None, 0.0))


def _is_local(panel: Panel, model: int) -> bool:
    return isinstance(panel.models[model], Local)


def _note(vote: Vote, place: int | None, reply: Completion) -> None:
    vote.replies.append(reply)
    vote.notes["places"].append(place)
