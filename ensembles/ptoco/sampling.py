"""Penalties, temperature and truncation, over all of a member's tokens or over those that it listed."""

import random
from collections import defaultdict
from dataclasses import dataclass, replace
from typing import Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ensembles.options import CallOptions
from ensembles.runtime.queries import Logits, TopK, likeliest

Floats: TypeAlias = NDArray[np.float64]
Indices: TypeAlias = NDArray[np.intp]

TAIL_DRAWS = 8
FAINT = 1e-30  # what truncation leaves of a probability: enough only if a filter strikes out all the others


def penalises(call: CallOptions) -> bool:
    return (call.repetition_penalty, call.presence_penalty, call.frequency_penalty) != (1, 0, 0)


def tempered(p: Floats, temperature: float) -> Floats:
    powers: Floats = (p / p.max()) ** (1 / temperature)
    return powers / float(powers.sum())


def count_kept(p: Floats, call: CallOptions, at_most: int) -> int:
    """How many of the likeliest pass `top_p` and `min_p`, after a cut to `at_most`."""
    if call.top_p == 1 and call.min_p == 0:
        return at_most
    ordered = np.sort(p)[::-1][:at_most]
    nucleus = np.searchsorted(ordered.cumsum(), call.top_p * ordered.sum() * (1 - 1e-9)) + 1
    return int(min(nucleus, np.count_nonzero(ordered >= call.min_p * ordered[0])))


@dataclass(frozen=True)
class Distribution:
    tokens: Indices
    logits: Floats
    temperature: float = 1.0
    unlisted: float = 0.0
    """The probability of all other tokens, if the logits are those of a member's top ones."""

    @classmethod
    def of(cls, top: TopK, logits: Logits | None, softmax_temperature: float) -> Self:
        if logits is not None:
            return cls(np.arange(len(logits)), logits.astype(np.float64), softmax_temperature)
        tokens, p = zip(*((token, p) for token, p in top if p > 0), strict=True)
        return cls(np.array(tokens), np.log(p), unlisted=max(0.0, 1 - sum(p)))

    def penalised(self, seen: list[int], written: int, call: CallOptions) -> Self:
        """Repetition counts the prompt, as in transformers. The others count only the reply, as OpenAI's do."""
        if not penalises(call):
            return self
        counts = np.bincount(np.array(seen[len(seen) - written :], int), minlength=self.tokens.max() + 1)[self.tokens]
        factor = np.where(np.isin(self.tokens, seen), call.repetition_penalty, 1.0)
        logits = np.where(self.logits > 0, self.logits / factor, self.logits * factor)
        return replace(self, logits=logits - call.presence_penalty * (counts > 0) - call.frequency_penalty * counts)

    def probabilities(self) -> Floats:
        scaled = self.logits / self.temperature
        shift = 0.0 if self.unlisted else scaled.max()
        weights = np.exp(np.minimum(scaled - shift, 700))
        return weights / float(weights.sum() + self.unlisted)

    def top(self, depth: int) -> TopK:
        p = self.probabilities()
        return [(int(self.tokens[place]), float(p[place])) for place in likeliest(p, depth)]

    def to_draw_from(
        self, depth: int, call: CallOptions, top_k: int | None, threshold: float | None, rng: random.Random
    ) -> TopK:
        """A short list, a draw from which is a draw from the whole tempered and truncated distribution.

        It holds the `depth` likeliest tokens, and a few drawn from the rest, which share the rest's probability.
        """
        own = self.probabilities()
        p = tempered(own, call.temperature)
        limit = min(top_k or len(p), max(1, int(np.count_nonzero(own >= (threshold or 0)))))
        if (count := count_kept(p, call, limit)) < len(p):
            kept = likeliest(p, count)
            p, whole = p * FAINT, p
            p[kept] = whole[kept] / whole[kept].sum()
        head = likeliest(p, depth)
        odds = defaultdict(float, zip(head.tolist(), p[head].tolist(), strict=True))
        p[head] = 0
        tail = p.cumsum()
        if share := float(tail[-1]) / TAIL_DRAWS:
            for place in np.searchsorted(tail, (np.arange(TAIL_DRAWS) + rng.random()) * share).tolist():
                odds[min(place, len(p) - 1)] += share
        return [(int(self.tokens[place]), odds[place]) for place in odds]
