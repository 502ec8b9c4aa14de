"""Each of LlamaIndex's wrappers has keywords of its own, and some drop those that they do not know."""

from collections.abc import Mapping, Sequence
from typing import Any

from llama_index.core.base.llms.types import ChatMessage, ThinkingBlock
from llama_index.core.llms import LLM

from ensembles.backends.hosted.request import Request, with_fields
from ensembles.backends.hosted.schemas import ANSWER_TOOL, AnswerSchema
from ensembles.errors import InvalidInputError

SIGNATURES = "thought_signatures"
"""Where Gemini's wrapper keeps one for each block of a message."""
Keywords = dict[str, Any]


class Provider:
    """Any LLM that has no class here."""

    def configure(self, model: LLM, request: Request, options: Keywords) -> tuple[LLM, Keywords]:
        """The model and the keywords that carry the caller's options, and those of `schema_options`."""
        return with_fields(model, options), options

    def schema_options(self, model: LLM, schema: AnswerSchema) -> Keywords | None:
        """What makes the provider enforce the schema, if it can."""
        return None

    def tool_options(self, functions: Sequence[Mapping[str, Any]]) -> Keywords:
        return {}

    def wrote(self, block: ThinkingBlock) -> bool:
        """Whether the block is this provider's own. It would refuse another's."""
        return True

    def readable(self, message: ChatMessage) -> ChatMessage:
        """An earlier message, without the thinking of other providers."""
        blocks = [block for block in message.blocks if not isinstance(block, ThinkingBlock) or self.wrote(block)]
        others = {key: value for key, value in message.additional_kwargs.items() if key != SIGNATURES}
        return message.model_copy(update={"blocks": blocks, "additional_kwargs": others})


class OpenAI(Provider):
    def schema_options(self, model: LLM, schema: AnswerSchema) -> Keywords | None:
        if not model._should_use_structure_outputs():  # type: ignore[attr-defined]
            return None
        return {"response_format": {"type": "json_schema", "json_schema": _openai_format(schema)}}


class OpenAIResponses(Provider):
    def schema_options(self, model: LLM, schema: AnswerSchema) -> Keywords | None:
        return {"text": {"format": {"type": "json_schema", **_openai_format(schema)}}}

    def wrote(self, block: ThinkingBlock) -> bool:
        return "id" in block.additional_information


def _openai_format(schema: AnswerSchema) -> Keywords:
    strict = schema.strict
    return {"name": ANSWER_TOOL, "schema": strict or schema.parameters, "strict": strict is not None}


class Anthropic(Provider):
    def configure(self, model: LLM, request: Request, options: Keywords) -> tuple[LLM, Keywords]:
        if "stop" in options:
            options["stop_sequences"] = options.pop("stop")
        return super().configure(model, request, options)

    def schema_options(self, model: LLM, schema: AnswerSchema) -> Keywords | None:
        from anthropic import transform_schema  # installed with the wrapper

        if not schema.is_closed:
            return None
        try:
            return {"output_config": {"format": {"type": "json_schema", "schema": transform_schema(schema.parameters)}}}
        except (ValueError, AssertionError):  # a schema that the client cannot convert
            return None

    def wrote(self, block: ThinkingBlock) -> bool:
        return "signature" in block.additional_information


class Ollama(Provider):
    """It sends only `additional_kwargs`, as the request's options."""

    _NAMES: Mapping[str, str] = {"max_tokens": "num_predict", "repetition_penalty": "repeat_penalty"}

    def configure(self, model: LLM, request: Request, options: Keywords) -> tuple[LLM, Keywords]:
        _refuse(model, options, "timeout", "logprobs", "top_logprobs")
        keywords: Keywords = {name: options.pop(name) for name in ("format", "think") if name in options}
        sent = {self._NAMES.get(name, name): value for name, value in {**request.settings, **options}.items()}
        return model.model_copy(update={"additional_kwargs": {**vars(model)["additional_kwargs"], **sent}}), keywords

    def schema_options(self, model: LLM, schema: AnswerSchema) -> Keywords | None:
        return {"format": schema.parameters}


class GoogleGenAI(Provider):
    """It copies its fields into a config when it is made, and after that reads only `generation_config`."""

    _NAMES: Mapping[str, str] = {"max_tokens": "max_output_tokens", "stop": "stop_sequences"}

    def configure(self, model: LLM, request: Request, options: Keywords) -> tuple[LLM, Keywords]:
        _refuse(model, options, "min_p", "repetition_penalty", "logprobs", "top_logprobs")
        if "timeout" in options:
            options["http_options"] = {"timeout": round(options.pop("timeout") * 1000)}
        given = options.pop("generation_config", {})
        config = {self._NAMES.get(name, name): value for name, value in {**request.settings, **options}.items()}
        return model, {"generation_config": {**config, **given}}

    def schema_options(self, model: LLM, schema: AnswerSchema) -> Keywords | None:
        return {"response_mime_type": "application/json", "response_json_schema": schema.parameters}

    def tool_options(self, functions: Sequence[Mapping[str, Any]]) -> Keywords:
        """The wrapper would describe a tool only by its pydantic class, and a schema has none."""
        declarations = [
            {
                "name": one["name"],
                "description": one.get("description"),
                "parameters_json_schema": one.get("parameters"),
            }
            for one in functions
        ]
        return {"tools": [{"function_declarations": declarations}]}

    def wrote(self, block: ThinkingBlock) -> bool:
        return "thought" in block.additional_information

    def readable(self, message: ChatMessage) -> ChatMessage:
        return message if SIGNATURES in message.additional_kwargs else super().readable(message)


def _refuse(model: LLM, options: Keywords, *names: str) -> None:
    for name in names:
        if options.pop(name, None):
            raise InvalidInputError(f"LlamaIndex's {type(model).__name__} does not take the option {name} on a call.")


_PROVIDERS = {kind.__name__: kind() for kind in (OpenAI, OpenAIResponses, Anthropic, Ollama, GoogleGenAI)}


def provider_of(model: LLM) -> Provider:
    """By the name of its class, since each wrapper is a package that may not be installed."""
    wrappers = [kind.__name__ for kind in type(model).__mro__ if kind.__module__.startswith("llama_index.llms.")]
    return next((_PROVIDERS[name] for name in wrappers if name in _PROVIDERS), Provider())
