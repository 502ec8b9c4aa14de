"""A call as it is sent to a framework's model, and how its options become that model's fields."""

from dataclasses import dataclass, replace
from enum import Enum
from typing import Any, TypeVar

from ensembles.backends.calls import Call, Messages
from ensembles.backends.given import Reading
from ensembles.backends.hosted.own import OwnEnsemble, OwnModel
from ensembles.errors import InvalidInputError

M = TypeVar("M")
RESPONSES_LOGPROBS = "message.output_text.logprobs"
"""What OpenAI's Responses API must be told to include."""
_FIELDS = {
    "max_tokens": ["max_tokens", "num_predict", "max_output_tokens", "max_new_tokens"],
    "repetition_penalty": ["repetition_penalty", "repeat_penalty"],
    **{name: [name] for name in ("temperature", "seed", "top_p", "min_p", "presence_penalty", "frequency_penalty")},
}


class Feature(Enum):
    """What a call asks for and can do without. The value is a pattern for how a refusal names it."""

    TEMPERATURE = "temperature"
    SEED = r"\bseed\b"
    LOGPROBS = r"log.?prob"
    STOP = r"\bstop(_sequences)?\b"
    ONE_CALL = r"parallel_tool"
    FORCED_TOOL = r"tool.choice"
    NATIVE_SCHEMA = r"schema|response_format|output_config|text\.format|structured.output|response.mime.type"


@dataclass(frozen=True)
class Request:
    call: Call
    features: frozenset[Feature]
    """Those that are sent."""
    dropped: frozenset[Feature] = frozenset()
    """Those that the provider refuses."""

    @classmethod
    def of(cls, call: Call, model: Any) -> "Request":
        """With every feature that the call has a use for. A temperature or seed that the caller set is not optional."""
        options = call.options
        if isinstance(model, OwnModel):  # ours refuse nothing
            wanted = {Feature.LOGPROBS: call.logprobs and isinstance(model, OwnEnsemble)}
        else:
            has_schema = options.get("json_schema") is not None
            offers_logprobs = has_field(model, "logprobs") or is_a(model, "OpenAIResponses")
            wanted = {
                Feature.TEMPERATURE: call.temperature == 0 and "temperature" not in options,
                Feature.SEED: call.seed is not None and "seed" not in options,
                Feature.LOGPROBS: call.logprobs and offers_logprobs and not options.get("logprobs"),
                Feature.ONE_CALL: "parallel_tool_calls" in options,
                Feature.STOP: bool(options.get("stop")),
                Feature.FORCED_TOOL: has_schema or options.get("tool_choice", "auto") not in ("auto", "none"),
                Feature.NATIVE_SCHEMA: has_schema,
            }
        return cls(call, frozenset(feature for feature, is_wanted in wanted.items() if is_wanted))

    def without(self, *features: Feature) -> "Request":
        return replace(self, features=self.features.difference(features), dropped=self.dropped.union(features))

    def without_schema(self) -> "Request":
        return replace(self, call=replace(self.call, options={**self.call.options, "json_schema": None}))

    @property
    def prompt(self) -> str | Messages:
        """With the app's own messages in place of the core's reading of them."""
        prompt = self.call.prompt
        if isinstance(prompt, str):
            return prompt
        return [one for turn in prompt for one in (turn.given if isinstance(turn, Reading) else [turn])]

    @property
    def options(self) -> dict[str, Any]:
        """A copy of the caller's, for the adapter to take apart."""
        options = dict(self.call.options)
        if isinstance(options.get("stop"), str):
            options["stop"] = [options["stop"]]
        if Feature.STOP in self.dropped:
            del options["stop"]
        if Feature.ONE_CALL in self.dropped:
            del options["parallel_tool_calls"]
        return options

    @property
    def settings(self) -> dict[str, Any]:
        """What the vote sets, as opposed to the caller."""
        settings = {
            "temperature": None if Feature.TEMPERATURE in self.dropped else self.call.temperature,
            "seed": None if Feature.SEED in self.dropped else self.call.seed,
            "logprobs": True if Feature.LOGPROBS in self.features else None,
        }
        return {name: value for name, value in settings.items() if value is not None}


def has_field(model: Any, name: str) -> bool:
    return name in getattr(type(model), "model_fields", ())


def is_a(model: Any, *kinds: str) -> bool:
    """By the names of its classes, since each wrapper is a package that may not be installed."""
    return any(kind.__name__ in kinds for kind in type(model).__mro__)


def attempts_of(model: Any) -> int:
    """How many requests a wrapper makes by itself during an outage."""
    if isinstance(model, OwnModel):
        return model.pedal.options.max_attempts if hasattr(model, "pedal") else 1
    client: Any = getattr(model, "client" if has_field(model, "client") else "_client", None)
    if is_a(client, "BaseClient") and hasattr(client, "meta"):  # botocore's
        policy = client.meta.config.retries
        return int(policy.get("total_max_attempts") or (5 if policy.get("mode") == "legacy" else 3))
    retries = getattr(getattr(model, "root_client", model), "max_retries", None)
    if not isinstance(retries, int):
        return 1
    return max(1, retries) if is_a(model, "ChatGoogleGenerativeAI", "GoogleGenAI") else retries + 1


def with_settings(model: M, request: Request) -> M:
    """A copy with the request's settings. Wrappers differ less in their fields than in their keywords."""
    if request.call.temperature and not has_field(model, "temperature"):
        raise InvalidInputError(f"{type(model).__name__} cannot sample, since it has no temperature to set.")
    known = {name: value for name, value in request.settings.items() if has_field(model, name)}
    return _copy(model, {name: value for name, value in known.items() if getattr(model, name) != value})


def with_fields(model: M, options: dict[str, Any]) -> M:
    """A copy with those of `options` that it has fields for, which are taken out."""
    update = {}
    for option, names in _FIELDS.items():
        fields = [name for name in names if has_field(model, name)]
        if option in options and fields:
            update[fields[0]] = options.pop(option)
    return _copy(model, update)


def _copy(model: M, update: dict[str, Any]) -> M:
    return model.model_copy(update=update) if update else model  # type: ignore[attr-defined]


def instructed(prompt: str | Messages, instruction: str) -> str | Messages:
    """The prompt, headed by an instruction if there is one."""
    if not instruction:
        return prompt
    if isinstance(prompt, str):
        return f"{instruction}\n\n{prompt}"
    system = prompt[0]["content"] if prompt[0]["role"] == "system" else None
    if isinstance(system, str):  # many models take only one system turn
        return [{"role": "system", "content": f"{instruction}\n\n{system}"}, *prompt[1:]]
    return [{"role": "system", "content": instruction}, *prompt]
