"""A model that answers from retrieved passages: from all of them in one prompt, and in a vote from single ones too."""

import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from statistics import fmean
from typing import Any, ClassVar

from ensembles.backends.calls import Call, Completion, Steps, completed, is_overflow, together
from ensembles.backends.reranker import Reranker
from ensembles.claims.support import logit as log_odds
from ensembles.deciding import answers
from ensembles.deciding.agreement import agree
from ensembles.deciding.checks import finding_on
from ensembles.deciding.combiners import logit
from ensembles.deciding.examples import within_window
from ensembles.deciding.panel import Panel
from ensembles.deciding.passages.together import read_together
from ensembles.deciding.poll import Features, Part, Poll, Vote
from ensembles.deciding.voters.base import Standings, Voter
from ensembles.text.language import language_of
from ensembles.text.passages import Passages

WEIGHTS = {"constant": -0.45, "support": 0.33, "together": 0.22, "votes": 1.0, "tokens": 4.0, "relevance": 0.17}
"""`python -m benchmarks.rag weights` fits these. A feature that cannot be measured is 0."""
REPEATED = -10.0  # the weight of an answer that was already given in other words
MOST_ALONE = 5  # passages
LONGEST_ANSWER = 25  # words
USUAL_PROBABILITY = 0.7  # of a token
IRRELEVANT = -10.0  # log-odds below the best passage


@dataclass(frozen=True)
class Reader(Voter):
    """It reads all passages in one prompt.

    Its vote's notes have each passage's `relevance` and, for each reply, its passage's place (None for all of them),
    its `support` and its `sources`.
    """

    kind: ClassVar[str] = "one prompt"

    temperature: float | None = 0.0
    """None leaves the model at its own."""

    def name(self, panel: Panel) -> str:
        return f"{super().name(panel)}, reading {self.kind}"

    def ask(self, poll: Poll, proposed: Sequence[Completion]) -> Steps[None]:
        if self.key not in poll.votes:
            vote = poll.votes[self.key] = Vote(notes={"places": [], "relevance": [], "support": [], "sources": []})
            yield from self._rerank(poll, vote)
            yield from self._read(poll, vote)

    def features(self, poll: Poll, part: Part, proposed: Sequence[Completion]) -> Mapping[Hashable, Features]:
        features: dict[Hashable, Features] = {}
        for place, answer in enumerate(proposed):
            own = self._features(poll, answer)
            if part.is_whole and any(self._agree(poll, answer, earlier) for earlier in proposed[:place]):
                own = {**own, "repeated": 1.0}
            features.setdefault(part.key(poll, answer), {f"{self.key}: {name}": own[name] for name in own})
        return features

    def answer(self, poll: Poll) -> Completion | None:
        """By the shipped weights. Of replies that say the same, the one to all passages."""
        replies = self.replies(poll)
        return replies[leader([self._features(poll, reply) for reply in replies], WEIGHTS)] if replies else None

    @classmethod
    def entrants(cls, trial: Standings) -> Sequence[Voter]:
        if trial.polls[0].question.passages is None:
            return []
        models = [index for index in range(len(trial.panel.models)) if cls._is_tried(trial.panel, index)]
        return [cls((index,), exemplars) for exemplars in trial.exemplars for index in models]

    @property
    def prior(self) -> Features:
        return {f"{self.key}: {name}": weight for name, weight in {**WEIGHTS, "repeated": REPEATED}.items()}

    @property
    def is_baseline(self) -> bool:
        return True

    @classmethod
    def _is_tried(cls, panel: Panel, model: int) -> bool:
        return True

    def _agree(self, poll: Poll, one: Completion, other: Completion) -> bool:
        return agree(poll, one, other)

    def _features(self, poll: Poll, answer: Completion) -> Features:
        """Nothing speaks for an answer that it did not give."""
        replies = self.replies(poll)
        same = [at for at, reply in enumerate(replies) if agree(poll, answer, reply)]
        if not same:
            return {}
        notes = poll.votes[self.key].notes
        relevance, support = notes["relevance"], {notes["places"][at]: notes["support"][at] for at in same}
        tokens = [math.exp(fmean(replies[at].logprobs)) for at in same if replies[at].logprobs]
        behind = [relevance[place] - max(relevance) for at in same for place in notes["sources"][at] if relevance]
        return {
            "constant": 1.0,
            "support": log_odds(max(support.values())),
            "together": float(None in support),
            "votes": sum(own >= 0.5 for place, own in support.items() if place is not None),
            "tokens": max(tokens, default=USUAL_PROBABILITY) - USUAL_PROBABILITY,
            "relevance": max([*behind, IRRELEVANT]) if relevance else 0.0,
        }

    def _read(self, poll: Poll, vote: Vote) -> Steps[None]:
        question = poll.question
        try:
            ask = partial(self._reply, poll)
            reply = yield from read_together(ask, self._passages(poll), question.sought, question.schema)
        except Exception as error:
            poll.record([error], vote)
        else:
            yield from self._note(poll, vote, {None: reply})

    def _read_alone(self, poll: Poll, vote: Vote, places: Sequence[int]) -> Steps[None]:
        """A passage that is too long for a prompt of its own has been read in parts, with the others."""
        passages, places = self._passages(poll), [place for place in places if place not in vote.notes["places"]]
        results = yield from together([self._reply(poll, passages.at([at])) for at in places], return_exceptions=True)
        poll.record([result for result in results if isinstance(result, Exception) and not is_overflow(result)], vote)
        replies = zip(places, results, strict=True)
        yield from self._note(poll, vote, {place: one for place, one in replies if isinstance(one, Completion)})

    def _passages(self, poll: Poll) -> Passages:
        return poll.question.passages or Passages()

    def _reply(self, poll: Poll, passages: Passages) -> Steps[Completion]:
        layout = poll.panel.layout
        shown = replace(poll, question=layout.wording.with_passages(poll.question, passages))
        is_final = poll.is_lone and self.is_baseline and passages is poll.question.passages

        def calls_with(exemplars: Sequence[Any]) -> list[Call]:
            return [replace(self.call(shown, exemplars), temperature=self.temperature, is_final=is_final)]

        (result,) = yield from within_window(calls_with, self.shown(poll))
        if is_overflow(result):
            poll.votes[self.key].notes["overflowed"] = True
        (reply,) = poll.record([completed(result)])
        return completed(answers.checked(reply, poll.question.schema, layout.prompts.stop))

    def _note(self, poll: Poll, vote: Vote, replies: Mapping[Any, Completion]) -> Steps[None]:
        """A reply to one passage is checked against that passage."""
        for place, reply in replies.items():
            own = poll
            if place is not None:
                question = replace(poll.question, passages=self._passages(poll).at([place]))
                own = replace(poll, question=question, findings={})
            finding = yield from finding_on(own, reply)
            vote.replies.append(reply)
            vote.notes["places"].append(place)
            vote.notes["support"].append(finding.support or 0.0)
            vote.notes["sources"].append([source.index for source in finding.sources] if place is None else [place])

    def _reranker(self, poll: Poll) -> Reranker | None:
        return poll.panel.reranker if poll.panel.options.reranker else None

    def _rerank(self, poll: Poll, vote: Vote) -> Steps[None]:
        """A reranker that the user never named may be missing, as it is offline. The vote then does without."""
        texts, reranker = tuple(passage.text for passage in self._passages(poll)), self._reranker(poll)
        if reranker and texts:
            (result,) = yield [Call(poll.question.sought, continuations=texts, to=reranker)]
            for scored in poll.record([completed(result) if poll.panel.options.reranker else result]):
                vote.notes["relevance"] = list(scored.numbers)


@dataclass(frozen=True)
class PassageVoter(Reader):
    """It reads the likeliest passages one by one too, and weighs all its answers."""

    kind: ClassVar[str] = "single passages"

    def proposals(self, poll: Poll) -> Sequence[Completion]:
        """Each answer once."""
        replies = self.replies(poll)
        return [one for at, one in enumerate(replies) if not any(agree(poll, one, other) for other in replies[:at])]

    @property
    def is_baseline(self) -> bool:
        return False

    @classmethod
    def _is_tried(cls, panel: Panel, model: int) -> bool:
        """Any other model is paid by the call, so it takes the user's word."""
        return panel.models[model].is_local or isinstance(panel.options.passages, str)

    def _read(self, poll: Poll, vote: Vote) -> Steps[None]:
        yield from super()._read(poll, vote)
        places = range(len(self._passages(poll)))
        if len(places) < 2 or not all(map(self.tolerates, vote.errors)):
            return
        for reply in vote.replies:  # no single passage betters a call, an object or a summary
            claims = (yield from finding_on(poll, reply)).claims
            if answers.is_structured(reply) or len(claims) > 1 or len(reply.text.split()) > LONGEST_ANSWER:
                return
        relevance = vote.notes["relevance"] or [0.0] * len(places)
        yield from self._read_alone(poll, vote, sorted(places, key=lambda place: -relevance[place])[:MOST_ALONE])

    def _reranker(self, poll: Poll) -> Reranker | None:
        """The default one reads only English, and is for a local model, whose user has torch loaded anyway."""
        if poll.panel.options.reranker is not None:
            return super()._reranker(poll)
        texts = poll.question.sought, str(self._passages(poll))
        is_english = all(language_of(text) == "en" for text in texts)
        return poll.panel.reranker if is_english and self.backend(poll).is_local else None


def leader(options: Sequence[Features], weights: Features) -> int:
    """The place of the likeliest answer. Only a supported one can replace the first, which is the one prompt's."""
    odds = logit.probabilities(weights, options)
    return max((at for at, one in enumerate(options) if at == 0 or one["support"] >= 0), key=odds.__getitem__)
