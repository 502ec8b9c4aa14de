"""What calls cost, by the user's own prices or by the list that genai-prices ships. Nothing is fetched."""

import contextlib
import json
import re
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal, TypeVar

from pydantic import AfterValidator, Field

from ensembles.backends.calls import Backend, Call, Completion, Steps, advance, is_lasting, is_overflow
from ensembles.backends.names import names_hosted, without_provider
from ensembles.reply import Usage
from ensembles.scoring.values import as_text

T = TypeVar("T")
CHARACTERS_PER_TOKEN = 4
_ONE_MAKER = re.compile(r"(?:models/)?(?:gpt-\d|chatgpt|codex|o\d|claude|gemini|grok)")


def _whole(price: dict[str, float]) -> dict[str, float]:
    if not {"input", "output"} <= price.keys():
        raise ValueError('a price needs "input" and "output", in dollars for a million tokens')
    return price


_Rate = Annotated[float, Field(ge=0, allow_inf_nan=False)]
Price = Annotated[dict[Literal["input", "output", "cache_read", "cache_write"], _Rate], AfterValidator(_whole)]
Prices = Mapping[str, Price]


@dataclass(frozen=True)
class ModelCall:
    """One call to a language model.

    Attributes:
        model: Its name, as the provider gave it.
        usage: The tokens, cached and reasoning ones included.
        cost: Dollars, or None if the price or the tokens are unknown.
        estimated: True if the model has one of your `prices` but counts no tokens, so that they come from the lengths.
    """

    model: str
    usage: Usage
    cost: float | None
    estimated: bool = False

    def metadata(self) -> dict[str, Any]:
        return {"model": self.model, **vars(self.usage), "cost": self.cost, "estimated": self.estimated}


def prices_for(backends: Sequence[Backend], own: Prices | None) -> Prices:
    """With those of any Pedal that is one of the models. A reply may add a date to its model's name."""
    names = [name for backend in backends for name in _names(backend, None)]
    if own and not any(name in key or key in name for key in own for name in names):
        warnings.warn(f"prices is for {list(own)}, and the models are {list(dict.fromkeys(names))}.", stacklevel=2)
    return {name: price for backend in backends for name, price in backend.prices.items()} | dict(own or {})


def total(calls: Sequence[ModelCall]) -> float | None:
    costs = [call.cost for call in calls if call.cost is not None]
    return float(sum(costs)) if len(costs) == len(calls) else None


def metered(steps: Steps[T], prices: Prices, bill: list[ModelCall]) -> Steps[T]:
    """The same steps. Each call that a language model answers, well or badly, is added to `bill`."""
    calls, outcome = advance(steps, None)
    while calls is not None:
        results = yield calls
        for call, result in zip(calls, results, strict=True):
            was_answered = isinstance(result, Completion) or (is_lasting(result) and not is_overflow(result))
            if call.to and call.to.is_metered and was_answered:
                bill.append(_billed(call, call.to, result, prices))
        calls, outcome = advance(steps, results)
    return outcome  # type: ignore[no-any-return]


def cost_of(usage: Usage, backend: Backend, prices: Prices, reply: Completion | None = None) -> float | None:
    """A model that runs here, or behind Ollama, does not have the price of its namesake at a provider."""
    if price := _own_price(_names(backend, reply), prices):
        cached = {"cache_read": usage.cache_read_tokens, "cache_write": usage.cache_write_tokens}
        counts = {"input": max(0, usage.input_tokens - sum(cached.values())), "output": usage.output_tokens, **cached}
        return sum(count * price.get(kind, price["input"]) for kind, count in counts.items()) / 1e6
    provider = (reply and reply.provider) or (backend.name.partition(":")[0] if names_hosted(backend.name) else None)
    return None if backend.is_local or not usage.total_tokens else _listed(usage, _names(backend, reply), provider)


def guessed_usage(call: Call, reply: str) -> Usage:
    asked = json.dumps([call.prompt, call.options.get("tools")], ensure_ascii=False, default=str)
    return Usage(len(asked) // CHARACTERS_PER_TOKEN, -(-len(reply) // CHARACTERS_PER_TOKEN))


def _billed(call: Call, backend: Backend, result: Completion | Exception, prices: Prices) -> ModelCall:
    reply = result if isinstance(result, Completion) else Completion("", getattr(result, "usage", Usage()))
    model, usage = reply.model or backend.name, reply.usage
    estimated = not usage.total_tokens and bool(_own_price(_names(backend, reply), prices))
    if estimated:
        usage = guessed_usage(call, as_text(list(reply.tool_calls) or reply.text))
    return ModelCall(model, usage, cost_of(usage, backend, prices, reply), estimated)


def _names(backend: Backend, reply: Completion | None) -> list[str]:
    """As the reply has it, and as the user gave it."""
    return list(dict.fromkeys([(reply and reply.model) or backend.name, backend.name, without_provider(backend.name)]))


def _own_price(names: Sequence[str], prices: Prices) -> Mapping[Any, float] | None:
    return next((prices[name] for name in names if name in prices), None)


def _listed(usage: Usage, names: Sequence[str], provider: str | None) -> float | None:
    import genai_prices

    counts = genai_prices.Usage(
        input_tokens=usage.input_tokens,
        output_tokens=usage.output_tokens,
        cache_read_tokens=usage.cache_read_tokens,
        cache_write_tokens=usage.cache_write_tokens,
    )
    # OpenAI's client reaches any address, so it does not tell who sells a model that anyone can host.
    seller = None if provider == "openai" else provider
    for model in (name for name in names if seller or _ONE_MAKER.match(name)):
        with contextlib.suppress(LookupError, ValueError):  # the second is for counts that do not add up
            return float(genai_prices.calc_price(counts, model.removeprefix("models/"), provider_id=seller).total_price)
    return None
