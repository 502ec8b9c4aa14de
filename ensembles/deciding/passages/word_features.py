"""The features that stored fits on passages were made with. Their weights depend on them, so they never change."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from statistics import fmean

from ensembles.backends.calls import Completion
from ensembles.deciding import answers
from ensembles.deciding.combiners import logit
from ensembles.deciding.passages.quotes import quote, stated
from ensembles.deciding.passages.silence import is_silence
from ensembles.scoring.values import canonical
from ensembles.text.passages import Passages
from ensembles.text.words import VERDICTS, claim, sentences, share, words

WEIGHTS = {
    "constant": -3.9,
    "together": 0.54,
    "sure together": 1.45,
    "spread": 0.69,
    "partial": -7.0,
    "unopposed": 0.89,
    "alone": 0.6,
    "support": 0.96,
    "tokens": 2.95,
    "likelihood": 0.58,
    "held": 0.91,
    "near the question": 2.77,
    "in the question": -2.08,
    "relevance": 0.59,
    "less relevant": 0.36,
    "silence together": -0.74,
    "silence": -4.01,
}
"""They decide when a vote ends. A feature that cannot be measured, for lack of a reranker, say, is 0."""

MARGIN, RELEVANT = 4.0, -2.0  # log-odds: a passage is likely if it is this near the best, or at least this relevant
SAME = 0.8  # of the shorter answer's words
LONGEST_PHRASE = 8  # words that an answer adds to its question
LONGEST_SENTENCE = 25
USUAL_PROBABILITY = 0.7  # of a token
UNLIKELY = -2.0  # log-probability of a token: a distracted model rules out the right answer as firmly as a wrong one
MOST_SUPPORT = 3  # further passages
_NEGATIONS = frozenset(["no", "not", "never", "cannot", "t"])


@dataclass
class Evidence:
    question: str
    passages: Passages
    relevance: Sequence[float] = ()
    """The reranker's log-odds for each passage."""
    together: Completion | None = None
    """The reply to all passages in one prompt."""
    alone: dict[int, Completion] = field(default_factory=dict)
    """The replies to single passages by their places, the likeliest passage first."""
    likelihoods: dict[str, float] = field(default_factory=dict)
    """Each answer's log-probability for a token, given all passages."""

    @cached_property
    def text(self) -> str:
        return str(self.passages)

    @property
    def replies(self) -> list[Completion]:
        return [*filter(None, [self.together]), *self.alone.values()]

    @cached_property
    def ranking(self) -> list[int]:
        """The passages' places, the likeliest first. Without a reranker, that is by the question's words."""
        scores = self.relevance or [share(words(self.question), words(passage.text)) for passage in self.passages]
        return sorted(range(len(self.passages)), key=lambda place: -scores[place])

    @property
    def likely(self) -> list[int]:
        """The first of `ranking`: those that the reranker does not rule out beside its best."""
        if not self.relevance:
            return self.ranking
        least = min(max(self.relevance) - MARGIN, RELEVANT)
        return [place for place in self.ranking if self.relevance[place] >= least]

    @property
    def candidates(self) -> list[Completion]:
        """One reply for each distinct answer. Silence is a candidate only if there is no other."""
        if self.together and self.stands:
            return [self.together]
        distinct: list[Completion] = []
        for reply in self.replies:
            if not (reply.tool_calls or self.is_silent(reply) or any(self.agree(reply, one) for one in distinct)):
                distinct.append(reply)
        return distinct or self.replies[:1]

    @property
    def leader(self) -> tuple[Completion | None, float]:
        """By the shipped weights, with its probability."""
        candidates = self.candidates
        odds = logit.probabilities(WEIGHTS, [*map(self.features, candidates), {}])
        return max(zip(candidates, odds, strict=False), key=lambda pair: pair[1], default=(None, 0.0))

    @property
    def stands(self) -> bool:
        """Whether no single passage can better the reply to all: it is long, draws on several, or calls a tool."""
        reply = self.together
        if reply is None or self.is_silent(reply):
            return False
        if reply.tool_calls:
            return True
        claimed = self._claim(reply)
        if reply.value is None and (len(claimed) > LONGEST_SENTENCE or len(sentences(reply.text)) > 2):
            return True
        return share(claimed, words(self.text)) - max(self._held(reply), default=0.0) >= 0.2

    def is_phrase(self, reply: Completion) -> bool:
        return not answers.is_structured(reply) and len(self._claim(reply)) <= LONGEST_PHRASE

    def is_echo(self, reply: Completion) -> bool:
        """Whether it only repeats words of a question that offers no choice."""
        return words(stated(reply)) <= words(self.question) and " or " not in self.question

    def is_silent(self, reply: Completion) -> bool:
        return not reply.tool_calls and is_silence(stated(reply), self.text)

    def agree(self, one: Completion, other: Completion) -> bool:
        """Texts agree if one says nearly all that the other does, as "In 1871" and "It was lit in 1871." do."""
        if answers.is_structured(one) or answers.is_structured(other):
            return canonical(answers.output(one)) == canonical(answers.output(other))
        shorter, longer = sorted([self._claim(one), self._claim(other)], key=len)
        is_denial = bool(shorter & _NEGATIONS) != bool(longer & _NEGATIONS)
        return share(shorter, longer) >= SAME and not is_denial and self.is_silent(one) == self.is_silent(other)

    def backing(self, answer: Completion) -> list[float]:
        """For each passage, whether it gave this answer alone, and how relevant it is."""
        backers = self._backers(answer)
        relevance = [_scaled(score) for score in self.relevance] or [0.0] * len(self.passages)
        return [score + (1.0 if place in backers else 0.0) for place, score in enumerate(relevance)]

    def features(self, answer: Completion) -> dict[str, float]:
        if answer.tool_calls:
            return {"constant": 1.0, "held": 1.0, "near the question": 1.0, **self._of_votes(answer)}
        if self.is_silent(answer) or not self.passages:
            return {"constant": 1.0, "silence": 1.0}
        return {"constant": 1.0, **self._of_votes(answer), **self._of_passages(answer)}

    def _of_votes(self, answer: Completion) -> dict[str, float]:
        held, backers = self._held(answer), self._backers(answer)
        on_subject = sorted((held[place] for place in backers if self._is_on_subject(place, answer)), reverse=True)
        further = sum(part for part in on_subject[1:] if part > 0.5)
        features = {
            "alone": max((held[place] for place in backers), default=0.0),
            "support": min(further, MOST_SUPPORT),
        }
        if self.together is None or (not self.alone and self.agree(answer, self.together)):
            features["unopposed"] = 1.0
        if self.together and self.is_silent(self.together):
            features["silence together"] = 1.0
        elif self.together and self.agree(answer, self.together):
            features |= self._of_together(self.together)
        elif not features["support"]:  # or one passage could veto several
            features |= self._of_rival(answer)
        return features | self._tokens([reply for reply in self.replies if self.agree(answer, reply)])

    def _of_together(self, reply: Completion) -> dict[str, float]:
        features = {"together": 1.0, "spread": self._spread}
        if reply.logprobs and self.is_phrase(reply):  # any long reply has an unlikely token
            features["sure together"] = math.exp(min(reply.logprobs)) - 0.5
        return features

    def _of_rival(self, answer: Completion) -> dict[str, float]:
        """A model that restates the question makes half an answer look as sure and as well held as a whole one."""
        restates = share(words(self.question), words(stated(self.together or answer))) >= 0.5
        features = {"partial": self._spread} if restates else {}
        if answer.text in self.likelihoods:
            features["likelihood"] = max(self.likelihoods[answer.text], UNLIKELY)
        return features

    @cached_property
    def _spread(self) -> float:
        """How much of the question is only in other passages than the best. The more, the likelier it needs them."""
        found = words(self.question) & words(self.text)
        return 1 - share(found, words(self.passages[self.ranking[0]].text))

    def _of_passages(self, answer: Completion) -> dict[str, float]:
        """Of the passages that hold most of the answer, the one that stands most firmly behind it speaks for it."""
        held, backing = self._held(answer), self.backing(answer)
        place = max(range(len(held)), key=lambda place: (held[place], backing[place]))
        features = {
            "held": share(self._claim(answer), words(self.text)) if self.stands else held[place],
            "near the question": held[place] * self._nearness(place, answer),
            "in the question": float(self.is_echo(answer)),
        }
        if self.relevance:
            features["relevance"] = _scaled(self.relevance[place])
            features["less relevant"] = features["relevance"] - _scaled(max(self.relevance))
        return features

    def _is_on_subject(self, place: int, answer: Completion) -> bool:
        """A model that is shown an unrelated passage guesses, and its guesses tend to agree."""
        return place in self.likely or self._nearness(place, answer) >= 0.5

    def _nearness(self, place: int, answer: Completion) -> float:
        """How much of the question the answer's sentence has. A word counts for less the more passages have it."""
        sentence = quote(self.passages[place].text, stated(answer), self.question)
        counts = Counter(word for passage in self.passages for word in words(passage.text) & words(self.question))
        weights = {word: 1 / count for word, count in counts.items()}
        return sum(weights.get(word, 0.0) for word in words(sentence)) / sum(weights.values()) if weights else 0.0

    def _tokens(self, replies: Sequence[Completion]) -> dict[str, float]:
        probabilities = [math.exp(fmean(reply.logprobs)) for reply in replies if reply.logprobs]
        return {"tokens": max(probabilities) - USUAL_PROBABILITY} if probabilities else {}

    def _claim(self, reply: Completion) -> frozenset[str]:
        return claim(stated(reply), self.question)

    def _held(self, reply: Completion) -> list[float]:
        """How much of the reply each passage holds. A yes or a no is in none, and may follow from any."""
        claimed = self._claim(reply)
        if claimed <= VERDICTS:
            return [0.5] * len(self.passages)
        return [share(claimed, words(passage.text)) for passage in self.passages]

    def _backers(self, answer: Completion) -> list[int]:
        return [place for place, reply in self.alone.items() if self.agree(answer, reply)]


def _scaled(log_odds: float) -> float:
    return min(max(log_odds, -10.0), 5.0) / 5
