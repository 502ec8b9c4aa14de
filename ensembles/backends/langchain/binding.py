"""Setting up any LangChain model, through its wrappers, to make one request."""

import inspect
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from langchain_core.language_models import BaseChatModel, BaseLLM
from langchain_core.runnables import Runnable, RunnableConfig, RunnableParallel, RunnableSequence, RunnableWithFallbacks
from langchain_core.runnables.base import RunnableBindingBase
from langchain_core.runnables.config import merge_configs
from pydantic import BaseModel

from ensembles.backends.given import ObjectTool, Reading, as_given
from ensembles.backends.hosted import tools
from ensembles.backends.hosted.own import OwnEnsemble, OwnModel
from ensembles.backends.hosted.request import RESPONSES_LOGPROBS, Feature, Request, is_a, with_fields, with_settings
from ensembles.backends.hosted.schemas import AnswerSchema, Form
from ensembles.backends.langchain import responses
from ensembles.backends.langchain.wrappers import configured

AnyRunnable = Runnable[Any, Any]
_BESIDE_TOOLS = {"strict", "parallel_tool_calls"}
_NO_TOOL = {"BaseChatOpenAI": "none", "ChatAnthropic": {"type": "none"}, "ChatGoogleGenerativeAI": "none"}
"""The wrappers that are known to obey any `tool_choice`, and how each spells "none"."""


@dataclass(frozen=True)
class Binding:
    model: AnyRunnable
    instruction: str = ""
    """What the prompt must ask for, since the model cannot be made to do it."""
    form: Form = "asked"
    shows_logprobs: bool = True
    """Whether the reply may keep its log-probabilities, which it may not if only the vote asked for them."""
    logprobs: Sequence[Any] = ()
    """Once it has replied, those that its wrapper leaves out of the reply."""


def bind(model: AnyRunnable, request: Request, bound: Mapping[str, Any], config: RunnableConfig) -> Binding:
    """A copy of `model` that makes `request`. `bound` holds the keywords that the wrappers around it bind."""
    model = configured(model, config)
    if isinstance(model, RunnableWithFallbacks):
        first, *others = (bind(one, request, bound, config) for one in model.runnables)
        update = {"runnable": first.model, "fallbacks": [other.model for other in others]}
        return replace(first, model=model.model_copy(update=update))
    if isinstance(model, RunnableBindingBase):
        # The keywords move to the innermost model, where the call's own can replace them.
        inner = bind(model.bound, request, {**model.kwargs, **bound}, merge_configs(model.config, config))
        return replace(inner, model=model.model_copy(update={"bound": inner.model, "kwargs": {}}))
    settings = request.settings
    options = {**bound, **{name: settings[name] for name in settings if name in bound}, **request.options}
    is_shown = {**bound, **request.options}.get("logprobs", getattr(model, "logprobs", None))
    copy, heard = model, list[Any]()
    if "logprobs" in settings:
        options.pop("logprobs", None)
        if responses.is_used(model, request, options):
            included = options.get("include") or getattr(model, "include", None) or []
            options["include"] = list(dict.fromkeys([*included, RESPONSES_LOGPROBS]))
            copy, request = responses.listening(model, heard), request.without(Feature.LOGPROBS)
    binding = _bind_innermost(with_settings(copy, request), model, request, options)
    return replace(binding, shows_logprobs=bool(is_shown) or "logprobs" not in settings, logprobs=heard)


def _bind_innermost(model: Any, given: Any, request: Request, options: dict[str, Any]) -> Binding:
    if isinstance(model, OwnEnsemble):
        options |= request.call.for_ptoco(options.get("stop") or model.stop)
    if isinstance(model, OwnModel):
        return Binding(model.bind(**options))  # type: ignore[attr-defined]
    if isinstance(model, BaseLLM):  # chat models end their turn by themselves, and some refuse stop strings
        options["stop"] = [*(options.get("stop") or ()), *request.call.stop] or None
    model = _described(with_fields(model, options), given)
    about_tools = {name: options.pop(name) for name in request.options.keys() & tools.OPTIONS}
    keywords = {name: value for name, value in about_tools.items() if name in _BESIDE_TOOLS}
    can_call = isinstance(model, BaseChatModel) and type(model).bind_tools is not BaseChatModel.bind_tools
    if can_call and (enforced := _enforced(model, request, keywords, options)):
        return enforced
    offer = tools.Offer.of(request, model, can_call=can_call, takes_choice=is_a(model, *_NO_TOOL))
    model = _with_tools(model, offer, keywords)
    return Binding(model.bind(**options) if options else model, offer.instruction)


def _described(copy: Any, model: Any) -> Any:
    """A copy would inherit the description that keys LangChain's cache, or else take long to make its own."""
    if copy is not model and isinstance(model, BaseChatModel | BaseLLM):
        fields = {name: vars(copy).get(name) for name in copy.model_fields_set}
        changes = {
            name: one for name, one in fields.items() if isinstance(one, int | float) and one != vars(model)[name]
        }
        described = model._serialized
        vars(copy)["_serialized"] = {**described, "kwargs": {**described.get("kwargs", {}), **changes}}
    return copy


def _with_tools(model: Any, offer: tools.Offer, keywords: Mapping[str, Any]) -> Any:
    if not offer.tools:
        return model
    is_object = offer.choice and isinstance(offer.tools[0], ObjectTool)
    if is_object and {"method", *keywords} <= _parameters(model).keys():
        own = {"schema": _own(offer.tools[0]), "method": "function_calling", **keywords}
        if structured := _structured(model, own, {}):
            return structured
    none = next((word for kind, word in _NO_TOOL.items() if is_a(model, kind)), None)
    choice = {} if offer.choice is None else {"tool_choice": none if offer.choice == "none" else offer.choice}
    return model.bind_tools(list(map(_own, offer.tools)), **choice, **keywords)


def _own(tool: Any) -> Any:
    """As the app gave it, unless that was in another framework."""
    given = as_given(tool)
    return given if isinstance(given, dict | type | BaseModel) or inspect.isroutine(given) else tool


def _enforced(model: Any, request: Request, keywords: dict[str, Any], options: dict[str, Any]) -> Binding | None:
    """With the provider enforcing the schema, where it can: in the app's own words if those suit it."""
    read = request.call.options.get("json_schema")
    is_allowed = {Feature.NATIVE_SCHEMA, Feature.FORCED_TOOL} <= request.features
    own = read.given if isinstance(read, Reading) and is_allowed else {}
    if "response_format" in own:
        offer = tools.Offer.of(request.without_schema(), model, can_call=True, takes_choice=is_a(model, *_NO_TOOL))
        is_able = (
            (model.profile or {}).get("structured_output") and is_a(model, *_NO_TOOL) and read != {"type": "object"}
        )
        if offer.tools and is_able:
            return Binding(_with_tools(model, offer, keywords | own).bind(**options), offer.instruction, "own")
        if is_a(model, "BaseChatOpenAI") and not offer.tools:
            return Binding(model.bind(**own, **options), form="own")
    if (schema := tools.native_schema(request)) is None:
        return None
    strict = {name: keywords[name] for name in keywords.keys() & _parameters(model)}
    if "schema" in own and (structured := _structured(model, own | strict, options)):
        return Binding(structured, form="own")
    native = _native_keywords(model, schema)
    structured = _structured(model, native | strict, options) if native else None
    return Binding(structured, form="native") if structured else None


def _native_keywords(model: BaseChatModel, schema: AnswerSchema) -> dict[str, Any] | None:
    known, keywords = _parameters(model), dict[str, Any](schema=schema.parameters)
    if "method" in known and "json_schema" in str(known["method"].annotation):
        if not schema.is_closed and known["method"].default != "json_schema":
            return None
        keywords["method"] = "json_schema"
        if "strict" in known and schema.strict:
            keywords["strict"] = True
    return keywords


def _parameters(model: BaseChatModel) -> Mapping[str, inspect.Parameter]:
    return inspect.signature(model.with_structured_output).parameters


def _structured(model: BaseChatModel, keywords: dict[str, Any], options: Mapping[str, Any]) -> AnyRunnable | None:
    """The model as its `with_structured_output` sets it up, or None if that cannot be done."""
    try:
        structured = model.with_structured_output(keywords.pop("schema"), include_raw=True, **keywords)
    except (NotImplementedError, ValueError, AssertionError):  # a schema that the provider's client cannot convert
        return None
    match structured:
        case RunnableSequence(first=RunnableParallel(steps__={"raw": raw})):
            # Without the parser, which would drop the keywords and complete half a JSON value.
            return (raw.first if isinstance(raw, RunnableSequence) else raw).bind(**options)
    return None if options else structured
