"""Setting up any LangChain model, through its wrappers, to make one request."""

import inspect
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from langchain_core.language_models import BaseChatModel, BaseLLM
from langchain_core.runnables import Runnable, RunnableParallel, RunnableSequence, RunnableWithFallbacks
from langchain_core.runnables.base import RunnableBindingBase

from ensembles.backends.hosted import tools
from ensembles.backends.hosted.own import OwnEnsemble, OwnModel
from ensembles.backends.hosted.request import Request, with_fields, with_settings
from ensembles.backends.hosted.schemas import AnswerSchema

AnyRunnable = Runnable[Any, Any]


@dataclass(frozen=True)
class Binding:
    model: AnyRunnable
    instruction: str = ""
    """What the prompt must ask for, since the model cannot be made to do it."""
    is_native: bool = False
    """Whether the provider enforces the schema."""
    shows_logprobs: bool = True
    """Whether the reply may keep its log-probabilities, which it may not if only the vote asked for them."""


def unbound(model: AnyRunnable) -> AnyRunnable:
    if isinstance(model, RunnableWithFallbacks):
        return unbound(model.runnable)
    return unbound(model.bound) if isinstance(model, RunnableBindingBase) else model


def bind(model: AnyRunnable, request: Request, bound: Mapping[str, Any]) -> Binding:
    """A copy of `model` that makes `request`. `bound` holds the keywords that the wrappers around it bind."""
    if isinstance(model, RunnableWithFallbacks):
        first, *others = (bind(one, request, bound) for one in model.runnables)
        update = {"runnable": first.model, "fallbacks": [other.model for other in others]}
        return replace(first, model=model.model_copy(update=update))
    if isinstance(model, RunnableBindingBase):
        # The keywords move to the innermost model, where the call's own can replace them.
        inner = bind(model.bound, request, {**model.kwargs, **bound})
        return replace(inner, model=model.model_copy(update={"bound": inner.model, "kwargs": {}}))
    settings = request.settings
    options = {**bound, **{name: settings[name] for name in settings if name in bound}, **request.options}
    is_shown = {**bound, **request.options}.get("logprobs", getattr(model, "logprobs", None))
    if "logprobs" in settings:
        options.pop("logprobs", None)
    binding = _bind_innermost(with_settings(model, request), request, options)
    return replace(binding, shows_logprobs=bool(is_shown) or "logprobs" not in settings)


def _bind_innermost(model: Any, request: Request, options: dict[str, Any]) -> Binding:
    if isinstance(model, OwnEnsemble):
        return Binding(model.bind(**options | request.call.for_ptoco(options.get("stop") or model.stop)))
    if isinstance(model, OwnModel):
        return Binding(model.bind(**options))  # type: ignore[attr-defined]
    if isinstance(model, BaseLLM):  # chat models end their turn by themselves, and some refuse stop strings
        options["stop"] = [*(options.get("stop") or ()), *request.call.stop] or None
    model = with_fields(model, options)
    for name in request.call.options.keys() & tools.OPTIONS:
        del options[name]
    can_call = isinstance(model, BaseChatModel) and type(model).bind_tools is not BaseChatModel.bind_tools
    schema = tools.native_schema(request)
    native = _structured(model, schema, options) if schema and can_call else None
    if native:
        return Binding(native, is_native=True)
    offer = tools.Offer.of(request, model, can_call=can_call)
    if offer.tools:
        forced = {} if offer.choice == "auto" else {"tool_choice": offer.choice}
        model = model.bind_tools(offer.tools, **forced)
    return Binding(model.bind(**options), offer.instruction)


def _structured(model: BaseChatModel, schema: AnswerSchema, options: Mapping[str, Any]) -> AnyRunnable | None:
    """The model as its `with_structured_output` sets it up, or None if that cannot be done."""
    known = inspect.signature(model.with_structured_output).parameters
    keywords: dict[str, Any] = {}
    if "method" in known and "json_schema" in str(known["method"].annotation):
        if not schema.is_closed and known["method"].default != "json_schema":
            return None
        keywords["method"] = "json_schema"
        if "strict" in known and schema.strict:
            keywords["strict"] = True
    try:
        structured = model.with_structured_output(schema.parameters, include_raw=True, **keywords)
    except (NotImplementedError, ValueError, AssertionError):  # a schema that the provider's client cannot convert
        return None
    match structured:
        case RunnableSequence(first=RunnableParallel(steps__={"raw": raw})):
            # Without the parser, which would drop the keywords and complete half a JSON value.
            return (raw.first if isinstance(raw, RunnableSequence) else raw).bind(**options)
    return None if options else structured
