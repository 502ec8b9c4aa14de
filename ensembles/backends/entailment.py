"""Whether evidence entails a claim, by a classifier of text pairs or by a function of the user's."""

import functools
import logging
import math
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ensembles.backends.calls import Backend, Call, Completion, Results
from ensembles.errors import InvalidInputError, MemberUnavailableError
from ensembles.members.tokens.pretrained import announce_download, loading
from ensembles.reply import Usage
from ensembles.runtime.forks import Lock

ENGLISH = "MoritzLaurer/DeBERTa-v3-base-mnli-fever-anli"
MULTILINGUAL = "MoritzLaurer/mDeBERTa-v3-base-mnli-xnli"
Pair = tuple[str, str]
"""Evidence, and a claim."""
PairFunction = Callable[[list[Pair]], Sequence[Any]]
RETRY_AFTER = 600  # seconds

_failures: dict[str, tuple[float, str]] = {}
_lock = Lock()  # a tokenizer takes one thread at a time


class Entailment(Backend):
    """A call's prompt is the evidence and its continuation is the claim.

    The result's `numbers` are the probability of entailment and, if the checker gives it, that of contradiction.
    """

    def __init__(self, source: str | PairFunction, *, is_optional: bool = False) -> None:
        self.source, self.is_optional = source, is_optional
        self.name = source if isinstance(source, str) else getattr(source, "__name__", type(source).__name__)

    def ask(self, calls: list[Call], context: Any) -> Results:
        pairs = [(str(call.prompt), call.continuations[0]) for call in calls]
        distinct = list(dict.fromkeys(pairs))
        try:
            scores = list(self._predict(distinct) if isinstance(self.source, str) else self.source(distinct))
            if len(scores) != len(distinct):
                raise InvalidInputError(
                    f"The checker {self.name} gave {len(scores)} results for {len(distinct)} pairs."
                )
            found = dict(zip(distinct, map(self._probabilities, scores), strict=True))
        except Exception as error:
            return [error] * len(calls)
        return [Completion("", Usage(), numbers=found[pair]) for pair in pairs]

    def _probabilities(self, score: Any) -> list[float]:
        given = [score.get("entailment"), score.get("contradiction", 0)] if isinstance(score, Mapping) else [score]
        try:
            if all(0 <= float(one) <= 1 for one in given):
                return list(map(float, given))
        except (TypeError, ValueError):
            pass
        raise InvalidInputError(
            f"The checker {self.name} must give each pair a probability from 0 to 1; got {score!r:.60}."
        )

    def _predict(self, pairs: list[Pair]) -> Sequence[Any]:
        with _lock:
            return (_load_optional if self.is_optional else _load)(self.name).predict(pairs)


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
    raise MemberUnavailableError(f"The entailment model is missing, so only values and words were checked. {message}")


@functools.lru_cache(maxsize=3)
def _load(name: str) -> Any:
    announce_download(name, "to check replies against their passages (checker=False does without)")
    with loading(name):
        from ensembles.runtime.torch.classifier import PairClassifier

        return PairClassifier(name)
