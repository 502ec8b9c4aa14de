"""Whether evidence entails a claim, by a classifier of text pairs or by a function of the user's."""

import functools
import itertools
import json
import logging
import math
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ensembles.backends.calls import Backend, Call, Completion, Results
from ensembles.backends.identity import identity_of
from ensembles.backends.threads import Caller
from ensembles.errors import InvalidInputError, MemberError
from ensembles.members.tokens.pretrained import announce_download, loading
from ensembles.reply import Usage
from ensembles.runtime.forks import Lock

ENGLISH = "MoritzLaurer/DeBERTa-v3-base-mnli-fever-anli"
MULTILINGUAL = "MoritzLaurer/mDeBERTa-v3-base-mnli-xnli"
Pair = tuple[str, str]
"""Evidence, and a claim."""
PairFunction = Callable[[list[Pair]], Any]
RETRY_AFTER = 600  # seconds

_failures: dict[str, tuple[float, str]] = {}
_lock = Lock()  # a tokenizer takes one thread at a time


class Entailment(Backend):
    """A classifier. A call's prompt is a JSON list of pairs.

    The result's `numbers` have each pair's probability of entailment and, if the model gives it, of contradiction.
    """

    def __init__(self, name: str, *, is_optional: bool = False) -> None:
        self.name, self.is_optional = name, is_optional

    def ask(self, calls: list[Call], context: Any) -> Results:
        asked = list(map(_pairs, calls))
        distinct = list(dict.fromkeys(itertools.chain(*asked)))  # candidates often share a sentence
        try:
            found = dict(zip(distinct, _probabilities(self._predict(distinct), distinct, self.name), strict=True))
        except Exception as error:
            return [error] * len(calls)
        return [Completion("", Usage(), numbers=[found[pair] for pair in pairs]) for pairs in asked]

    def _predict(self, pairs: list[Pair]) -> Sequence[Any]:
        with _lock:
            return list((_load_optional if self.is_optional else _load)(self.name).predict(pairs))


class EntailmentFunction(Caller):
    """Like `Entailment`, for a function of pairs. It may be async."""

    def __init__(self, function: PairFunction) -> None:
        super().__init__(function, getattr(function, "__name__", type(function).__name__))

    @property
    def identity(self) -> str:
        return identity_of(self.function)

    async def answer(self, call: Call) -> Completion:
        pairs = _pairs(call)
        return Completion("", Usage(), numbers=_probabilities(await self.result_of(pairs), pairs, self.name))


def _pairs(call: Call) -> list[Pair]:
    return [(evidence, claim) for evidence, claim in json.loads(str(call.prompt))]


def _probabilities(scores: Any, pairs: Sequence[Pair], name: str) -> list[list[float]]:
    try:
        found = [
            [float(one["entailment"]), float(one.get("contradiction", 0))] if isinstance(one, Mapping) else [float(one)]
            for one in scores
        ]
        if len(found) == len(pairs) and all(0 <= chance <= 1 for chance in itertools.chain(*found)):
            return found
    except (TypeError, ValueError, KeyError):
        pass
    raise InvalidInputError(
        f"The checker {name} must return a probability from 0 to 1 for each of {len(pairs)} pairs; got {scores!r:.60}."
    )


def is_language_model(name: str) -> bool:
    """Whether a name is of a model that writes. Any other is taken for a classifier, and fails when it is loaded."""
    if ":" in name[2:] or name.endswith(".gguf"):  # a provider, a server or a quantization
        return True
    from transformers import PretrainedConfig

    with loading(name):
        architectures = PretrainedConfig.get_config_dict(name)[0].get("architectures") or ()
    return any(one.endswith(("CausalLM", "LMHeadModel", "ConditionalGeneration")) for one in architectures)


def _load_optional(name: str) -> Any:
    """An app that is offline is warned once, and does not wait for the hub at every reply."""
    failed_at, message = _failures.get(name, (-math.inf, ""))
    if time.monotonic() - failed_at > RETRY_AFTER:
        try:
            return _load(name)
        except Exception as error:
            if not message:
                logging.getLogger("ensembles").warning("Claims are checked by exact values and words alone. %s", error)
            _failures[name] = time.monotonic(), (message := str(error))
    raise MemberError(f"The entailment model is missing, so only values and words were checked. {message}")


@functools.lru_cache(maxsize=3)
def _load(name: str) -> Any:
    announce_download(name, "to check replies against their passages (checker=False does without)")
    with loading(name):
        from ensembles.runtime.torch.classifier import PairClassifier

        return PairClassifier(name)
