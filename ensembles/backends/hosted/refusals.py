"""Finding out what a provider refuses, which nothing but its errors tells, and asking again without it."""

import json
import re
import warnings
from typing import Any

from ensembles.backends.calls import Call, Completion, Results
from ensembles.backends.hosted.errors import is_about_the_reply, is_overflow, translated
from ensembles.backends.hosted.request import Feature, Request
from ensembles.backends.retries import is_transient
from ensembles.backends.streaming import Piece
from ensembles.errors import EnsembleError

LONGEST_PAUSE = 255  # calls, after which a model is asked for log-probabilities again


def refused_feature(request: Request, error: Exception) -> Feature | None:
    """The feature that `error` may be a refusal of."""
    if isinstance(error, EnsembleError) or is_overflow(error) or is_about_the_reply(error, request.call):
        return None
    named = [one for one in Feature if one in request.features and re.search(one.value, str(error), re.IGNORECASE)]
    if is_transient(error):  # some servers refuse log-probabilities with a 500
        return Feature.LOGPROBS if Feature.LOGPROBS in named else None
    if named:
        return named[0]
    if Feature.TEMPERATURE.value in str(error):  # the caller's own, or a sample's
        return None
    # Nobody asked for log-probabilities but the vote, so they must never be what costs an answer.
    return Feature.LOGPROBS if Feature.LOGPROBS in request.features else None


class Refusals:
    """What one model has refused.

    Only an answer proves a refusal, since an error may have been about a tool's "temperature". Until then it is
    suspected, so that a rate limit on the second attempt does not bring back the first.

    Log-probabilities are only paused, since the error may have been a stray one, or about that one kind of request.
    """

    def __init__(self, name: str) -> None:
        self.name = name
        self._proven: set[tuple[Feature, str]] = set()
        self._suspected: set[tuple[Feature, str]] = set()
        self._pause = self._paused_for = 0

    def applied(self, request: Request) -> Request:
        if Feature.LOGPROBS in request.features and self._paused_for > 0:
            self._paused_for -= 1
            request = request.without(Feature.LOGPROBS)
        known = self._proven | self._suspected
        return request.without(*(feature for feature in request.features if _key(feature, request) in known))

    def pause_logprobs(self, error: Exception) -> None:
        """For long if the error names them. Otherwise not at all the first time, and for longer each time after."""
        is_named = re.search(Feature.LOGPROBS.value, str(error), re.IGNORECASE)
        self._paused_for = LONGEST_PAUSE if is_named else self._pause
        self._pause = min(LONGEST_PAUSE, 2 * self._pause + 1)

    def learn(self, request: Request, result: Completion | Exception) -> None:
        keys = {_key(feature, request) for feature in request.dropped - {Feature.LOGPROBS}}
        if isinstance(result, Completion):
            if Feature.LOGPROBS in request.features:
                self._pause = self._paused_for = 0
            is_news = (Feature.TEMPERATURE, "") in keys - self._proven
            self._proven |= keys
            if is_news:
                warnings.warn(f"{self.name} refuses temperature 0, so it is asked at its own.", stacklevel=2)
        elif is_transient(result):
            self._suspected |= keys
        else:
            self._suspected -= keys


def _key(feature: Feature, request: Request) -> tuple[Feature, str]:
    """A provider that refuses one schema may take the next."""
    is_schema = feature is Feature.NATIVE_SCHEMA
    return feature, json.dumps(request.call.options["json_schema"], default=str) if is_schema else ""


class Negotiation:
    """Calls made together, each of which is made again until it has nothing left that the provider refuses."""

    def __init__(self, calls: list[Call], model: Any, refusals: Refusals) -> None:
        self._refusals, self._is_shown = refusals, False
        self._open = {place: refusals.applied(Request.of(call, model)) for place, call in enumerate(calls)}
        self._results: dict[int, Completion | Exception] = {}
        self._about_logprobs: dict[int, Exception] = {}

    def open_requests(self) -> list[Request]:
        return list(self._open.values())

    def shows(self, item: Piece | Completion) -> bool:
        """Whether an item of a stream is to be passed on. Once one has been, the call cannot be made again."""
        self._is_shown |= isinstance(item, Piece)
        if isinstance(item, Completion):
            self.record([item])
        return isinstance(item, Piece)

    def record(self, results: Results) -> None:
        asked, self._open = self._open, {}
        for (place, request), result in zip(asked.items(), results, strict=True):
            if isinstance(result, Exception) and not self._is_shown and (feature := refused_feature(request, result)):
                self._open[place] = request.without(feature)
                if feature is Feature.LOGPROBS:
                    self._about_logprobs[place] = result
                continue
            if isinstance(result, Completion) and place in self._about_logprobs:
                self._refusals.pause_logprobs(self._about_logprobs[place])
                self._about_logprobs.clear()  # one fault may have hit all of them
            self._refusals.learn(request, result)
            if isinstance(result, Exception):
                result = translated(result, request.call, self._refusals.name)
            self._results[place] = result

    def results(self) -> Results:
        return [self._results[place] for place in sorted(self._results)]
