"""Each of LlamaIndex's wrappers has keywords of its own, and some drop those that they do not know."""

import inspect
import warnings
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from llama_index.core.base.llms.types import ChatMessage, ThinkingBlock, ToolCallBlock
from llama_index.core.llms import LLM

from ensembles.backends.given import BUILT_IN, as_given, is_built_in
from ensembles.backends.hosted.request import RESPONSES_LOGPROBS, Feature, Request, has_field, with_fields
from ensembles.backends.hosted.schemas import ANSWER_TOOL, AnswerSchema
from ensembles.backends.hosted.tools import Offer
from ensembles.errors import InvalidInputError
from ensembles.scoring.values import as_value

SIGNATURES = "thought_signatures"
"""Where Gemini's wrapper keeps one for each block of a message."""
Keywords = dict[str, Any]


class Provider:
    """Any LLM that has no class here."""

    name: str | None = None
    takes_choice = False
    """Whether it can be offered every tool and told which to call."""

    def configure(self, model: LLM, request: Request, options: Keywords) -> tuple[LLM, Keywords]:
        """The model and the keywords that carry the caller's options, and those of `schema_options`."""
        model = with_fields(model, options)
        fields = {name: options.pop(name) for name in list(options) if has_field(model, name)}
        if unread := options.keys() - inspect.signature(model.chat).parameters.keys() - {"stop"}:
            warnings.warn(
                f"{type(model).__name__} has no field for {', '.join(sorted(unread))}, and may drop it as a keyword. "
                "Set it on that LLM itself.",
                stacklevel=2,
            )
        return model.model_copy(update=fields) if fields else model, options

    def offer(self, model: LLM, offer: Offer, strict: bool | None, keywords: Keywords) -> tuple[LLM, Keywords]:
        """The model, and `keywords` with what `chat_with_tools` needs besides the functions."""
        _refuse(model, {"strict": strict, BUILT_IN: _built_in(offer)}, "strict", BUILT_IN)
        return model, keywords

    def schema_options(self, model: LLM, schema: AnswerSchema, own: Any) -> Keywords | None:
        """What makes the provider enforce the schema, if it can. `own` is any class or format that the app gave."""
        return None

    def wrote(self, block: ThinkingBlock) -> bool:
        """Whether the block is this provider's own. It would refuse another's."""
        return True

    def readable(self, message: ChatMessage) -> ChatMessage:
        """An earlier message, without the thinking of other providers."""
        blocks = [block for block in message.blocks if not isinstance(block, ThinkingBlock) or self.wrote(block)]
        blocks = [self._with_arguments(one) if isinstance(one, ToolCallBlock) else one for one in blocks]
        others = {key: value for key, value in message.additional_kwargs.items() if key != SIGNATURES}
        return message.model_copy(update={"blocks": blocks, "additional_kwargs": others})

    def _with_arguments(self, call: ToolCallBlock) -> ToolCallBlock:
        """OpenAI's wrappers leave them as JSON text, which no other reads."""
        is_text = isinstance(call.tool_kwargs, str) and self.name != "openai"
        return call.model_copy(update={"tool_kwargs": as_value(call.tool_kwargs or "{}")}) if is_text else call


class Forwarding(Provider):
    """It hands its keywords to its provider's client, which refuses those that it does not know."""

    takes_choice = True

    def configure(self, model: LLM, request: Request, options: Keywords) -> tuple[LLM, Keywords]:
        own, given = vars(model)["additional_kwargs"], {*options, *request.settings}
        if own.keys() & given:  # they would outrank the call's
            model = model.model_copy(update={"additional_kwargs": {key: own[key] for key in own.keys() - given}})
        return with_fields(model, options), options


class OpenAI(Forwarding):
    name = "openai"

    def offer(self, model: LLM, offer: Offer, strict: bool | None, keywords: Keywords) -> tuple[LLM, Keywords]:
        super().offer(model, offer, None, keywords)
        return model, keywords | {
            "strict": strict,
            "tool_choice": "required" if offer.choice == "any" else offer.choice,
        }

    def schema_options(self, model: LLM, schema: AnswerSchema, own: Any) -> Keywords | None:
        if not model._should_use_structure_outputs():  # type: ignore[attr-defined]
            return None
        form = own or {"type": "json_schema", "json_schema": _openai_format(schema)}
        return dict(model._prepare_schema({}, form))  # type: ignore[attr-defined]


class OpenAIResponses(OpenAI):
    def configure(self, model: LLM, request: Request, options: Keywords) -> tuple[LLM, Keywords]:
        if Feature.LOGPROBS in request.features:
            included = options.get("include") or vars(model)["include"] or []
            options["include"] = list(dict.fromkeys([*included, RESPONSES_LOGPROBS]))
        return super().configure(model, request, options)

    def offer(self, model: LLM, offer: Offer, strict: bool | None, keywords: Keywords) -> tuple[LLM, Keywords]:
        model = _with_more(model, "built_in_tools", _built_in(offer))
        return super().offer(model, replace(offer, tools=[]), strict, keywords)

    def schema_options(self, model: LLM, schema: AnswerSchema, own: Any) -> Keywords | None:
        from openai.lib._parsing._responses import type_to_text_format_param  # installed with the wrapper

        form = type_to_text_format_param(own) if own else {"type": "json_schema", **_openai_format(schema)}
        return {"text": {"format": form}}

    def wrote(self, block: ThinkingBlock) -> bool:
        return "id" in block.additional_information


def _openai_format(schema: AnswerSchema) -> Keywords:
    strict = schema.strict
    return {"name": ANSWER_TOOL, "schema": strict or schema.parameters, "strict": strict is not None}


class Anthropic(Forwarding):
    name = "anthropic"

    def configure(self, model: LLM, request: Request, options: Keywords) -> tuple[LLM, Keywords]:
        if "stop" in options:
            options["stop_sequences"] = options.pop("stop")
        return super().configure(model, request, options)

    def offer(self, model: LLM, offer: Offer, strict: bool | None, keywords: Keywords) -> tuple[LLM, Keywords]:
        _refuse(model, {"strict": strict}, "strict")
        choice = {"type": "none"} if offer.choice == "none" else {"type": "tool", "name": offer.choice}
        is_implied = offer.choice in (None, "auto", "any")
        return _with_more(model, "tools", _built_in(offer)), keywords if is_implied else keywords | {
            "tool_choice": choice
        }

    def schema_options(self, model: LLM, schema: AnswerSchema, own: Any) -> Keywords | None:
        from anthropic import transform_schema  # installed with the wrapper

        if not schema.is_closed:
            return None
        try:
            form = {"type": "json_schema", "schema": transform_schema(own or schema.parameters)}
        except (ValueError, AssertionError):  # a schema that the client cannot convert
            return None
        limit = {"max_tokens": max(8192, vars(model)["max_tokens"])} if own else {}  # as its structured_predict has
        return {"output_config": {"format": form}, **limit}

    def wrote(self, block: ThinkingBlock) -> bool:
        return "signature" in block.additional_information


class Ollama(Provider):
    """It sends only `additional_kwargs`, as the request's options."""

    name = "ollama"
    _NAMES: Mapping[str, str] = {"max_tokens": "num_predict", "repetition_penalty": "repeat_penalty"}
    _FIELDS: Mapping[str, str] = {"think": "thinking", "keep_alive": "keep_alive"}

    def configure(self, model: LLM, request: Request, options: Keywords) -> tuple[LLM, Keywords]:
        from ollama import Options  # installed with the wrapper

        keywords: Keywords = {"format": options.pop("format")} if "format" in options else {}
        fields = {field: options.pop(name) for name, field in self._FIELDS.items() if name in options}
        _refuse(model, options, *options.keys() - {*Options.model_fields, *self._NAMES, "min_p"})
        sent = {self._NAMES.get(name, name): value for name, value in {**request.settings, **options}.items()}
        fields["additional_kwargs"] = {**vars(model)["additional_kwargs"], **sent}
        return model.model_copy(update=fields), keywords

    def schema_options(self, model: LLM, schema: AnswerSchema, own: Any) -> Keywords | None:
        return {"format": own.model_json_schema() if own else schema.parameters}


class GoogleGenAI(Provider):
    """It copies its fields into a config when it is made, and after that reads only `generation_config`."""

    name, takes_choice = "google_genai", True
    _NAMES: Mapping[str, str] = {"max_tokens": "max_output_tokens", "stop": "stop_sequences"}

    def configure(self, model: LLM, request: Request, options: Keywords) -> tuple[LLM, Keywords]:
        _refuse(model, options, "min_p", "repetition_penalty", "logprobs", "top_logprobs")
        if "timeout" in options:
            options["http_options"] = {"timeout": round(options.pop("timeout") * 1000)}
        given = options.pop("generation_config", {})
        config = {self._NAMES.get(name, name): value for name, value in {**request.settings, **options}.items()}
        return model, {"generation_config": {**config, **given}}

    def schema_options(self, model: LLM, schema: AnswerSchema, own: Any) -> Keywords | None:
        form = {"response_schema": own} if own else {"response_json_schema": schema.parameters}
        return {"response_mime_type": "application/json", **form}

    def offer(self, model: LLM, offer: Offer, strict: bool | None, keywords: Keywords) -> tuple[LLM, Keywords]:
        """The wrapper would describe a tool only by its pydantic class, and a schema has none."""
        _refuse(model, {"strict": strict}, "strict")
        keywords = {**keywords, "tool_choice": offer.choice}
        if all(getattr(getattr(as_given(tool), "metadata", None), "fn_schema", None) for tool in offer.tools):
            return model, keywords
        functions = [tool.get("function", tool) for tool in offer.tools if not is_built_in(tool)]
        declarations = [
            {
                "name": one["name"],
                "description": one.get("description"),
                "parameters_json_schema": one.get("parameters"),
            }
            for one in functions
        ]
        own = [{"function_declarations": declarations}] if declarations else []
        keywords["generation_config"]["tools"] = [*own, *_built_in(offer)]
        return model, keywords

    def wrote(self, block: ThinkingBlock) -> bool:
        return "thought" in block.additional_information

    def readable(self, message: ChatMessage) -> ChatMessage:
        return message if SIGNATURES in message.additional_kwargs else super().readable(message)


def _built_in(offer: Offer) -> list[dict[str, Any]]:
    return list(filter(is_built_in, offer.tools))


def _with_more(model: LLM, field: str, tools: list[dict[str, Any]]) -> LLM:
    return model.model_copy(update={field: [*(vars(model)[field] or ()), *tools]}) if tools else model


def _refuse(model: LLM, options: Keywords, *names: str) -> None:
    for name in names:
        if options.pop(name, None):
            raise InvalidInputError(f"LlamaIndex's {type(model).__name__} does not take the option {name} on a call.")


_PROVIDERS = {kind.__name__: kind() for kind in (OpenAI, OpenAIResponses, Anthropic, Ollama, GoogleGenAI)}


def provider_of(model: LLM) -> Provider:
    """By the name of its class, since each wrapper is a package that may not be installed."""
    wrappers = [kind.__name__ for kind in type(model).__mro__ if kind.__module__.startswith("llama_index.llms.")]
    return next((_PROVIDERS[name] for name in wrappers if name in _PROVIDERS), Provider())
