"""Making PEDAL's calls on any LangChain model."""

import contextlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from langchain_core.language_models import BaseChatModel, BaseLLM
from langchain_core.messages import BaseMessage, convert_to_messages
from langchain_core.runnables import Runnable, RunnableConfig, RunnableLambda, RunnableWithFallbacks
from langchain_core.runnables.base import RunnableBindingBase
from langchain_core.runnables.config import merge_configs

from ensembles.adapters import foreign
from ensembles.adapters.fields import AdapterFields
from ensembles.adapters.foreign import Answering, set_up_for
from ensembles.adapters.ptoco import PTocoFields
from ensembles.errors import InvalidInputError
from ensembles.pedal.calls import Call, Messages, Results
from langchain_ensembles.meter import Meter
from langchain_ensembles.translate import core_messages

AnyRunnable = Runnable[Any, Any]


@dataclass(frozen=True)
class Context(foreign.Context):
    config: RunnableConfig = field(default_factory=RunnableConfig)

    @classmethod
    def of(cls, messages: Sequence[BaseMessage], config: RunnableConfig) -> "Context":
        return cls(list(zip(core_messages(messages), messages, strict=True)), config)


def adapt(model: Any) -> Any:
    if isinstance(model, PTocoFields):
        return foreign.Own(model, Asker(model))
    return Asker(model) if isinstance(model, Runnable) else model


class Asker(foreign.Foreign):
    def __init__(self, model: Any) -> None:
        inner = _unbound(model)
        names = (getattr(inner, key, None) for key in ("model_name", "model"))
        super().__init__(model, next((name for name in names if isinstance(name, str)), type(inner).__name__))

    @property
    def window(self) -> int | None:
        model = _unbound(self.model)
        if isinstance(model, PTocoFields):
            return model.ensemble.window
        return (getattr(model, "profile", None) or {}).get("max_input_tokens")

    def _ask(self, calls: list[Call], context: Any) -> Results:
        model, inputs, configs, meters = self._prepare(calls, context)
        outputs = model.batch(inputs, configs, return_exceptions=True)
        if _failed_together(outputs):
            return [self._ask([call], context)[0] for call in calls]
        return [meter.result(output) for meter, output in zip(meters, outputs, strict=True)]

    async def _aask(self, calls: list[Call], context: Any) -> Results:
        model, inputs, configs, meters = self._prepare(calls, context)
        outputs = await model.abatch(inputs, configs, return_exceptions=True)
        if _failed_together(outputs):
            return [(await self._aask([call], context))[0] for call in calls]
        return [meter.result(output) for meter, output in zip(meters, outputs, strict=True)]

    def _prepare(
        self, calls: list[Call], context: Any
    ) -> tuple[AnyRunnable, list[Any], list[RunnableConfig], Sequence[Meter]]:
        context = context if isinstance(context, Context) else Context()
        prompts, meters = zip(*map(self._word, calls), strict=True)
        inputs: list[Any] = [one if isinstance(one, str) else context.restore(one, _message) for one in prompts]
        # "nostream" keeps LangGraph from showing the user every candidate's tokens.
        tags = ["nostream", "pedal:judge" if calls[0].judge else "pedal:candidate"]
        configs = [merge_configs(context.config, {"tags": tags, "callbacks": [meter]}) for meter in meters]
        if all(replace(call, prompt="") == replace(calls[0], prompt="") for call in calls):
            return _set_up(self.model, calls[0], {}), inputs, configs, meters
        # Each sample has a seed, and so a model, of its own.
        models = [_set_up(self.model, call, {}) for call in calls]
        samples = [RunnableLambda(lambda _, x=x: x) | model for model, x in zip(models, inputs, strict=True)]  # type: ignore[misc]
        return RunnableLambda(samples.__getitem__, name="sample"), list(range(len(calls))), configs, meters

    def _word(self, call: Call) -> tuple[str | Messages, Meter]:
        """The prompt, and what will read the reply."""
        model, schema = _unbound(self.model), call.options.get("json_schema")
        answering = None if schema is None or isinstance(model, AdapterFields) else Answering(schema)
        prompt = answering.request(call.prompt) if answering and not _has_tools(model) else call.prompt
        return prompt, Meter(call.options, answering)


def _message(turn: dict[str, Any]) -> BaseMessage:
    return convert_to_messages([{key: value for key, value in turn.items() if value or key == "content"}])[0]


def _unbound(model: AnyRunnable) -> AnyRunnable:
    if isinstance(model, RunnableWithFallbacks):
        return _unbound(model.runnable)
    return _unbound(model.bound) if isinstance(model, RunnableBindingBase) else model


def _has_tools(model: Any) -> bool:
    return isinstance(model, BaseChatModel) and type(model).bind_tools is not BaseChatModel.bind_tools


def _set_up(model: AnyRunnable, call: Call, bound: Mapping[str, Any]) -> Any:
    """A copy of `model` that makes `call`, through any wrappers. `bound` holds the keywords that they bind."""
    if isinstance(model, RunnableWithFallbacks):
        first, *fallbacks = (_set_up(one, call, bound) for one in model.runnables)
        return model.model_copy(update={"runnable": first, "fallbacks": fallbacks})
    if isinstance(model, RunnableBindingBase):
        # The keywords move to the innermost model, where the call's own can replace them.
        return model.model_copy(update={"bound": _set_up(model.bound, call, {**model.kwargs, **bound}), "kwargs": {}})
    sampling = {"temperature": call.temperature, "seed": call.seed}
    options = {**bound, **{k: v for k, v in sampling.items() if k in bound and v is not None}, **call.options}
    model = set_up_for(model, call)
    if isinstance(model, PTocoFields):
        return model.bind(**options | call.for_ptoco(options.get("stop") or model.stop))
    if isinstance(model, AdapterFields):
        return model.bind(**options)
    if isinstance(model, BaseLLM):  # chat models end their turn by themselves, and some refuse stop strings
        options["stop"] = [*(options.get("stop") or ()), *call.stop] or None
    return _bind(foreign.with_fields(model, options), call, options)


def _bind(model: Any, call: Call, options: dict[str, Any]) -> Any:
    """Tools and a schema go through the model's own methods, since each provider has its own keywords for them."""
    keys = [key for key in ("tools", "tool_choice", "parallel_tool_calls", "json_schema") if key in call.options]
    asked = {key: options.pop(key) for key in keys}
    choice, schema = asked.get("tool_choice", "auto"), asked.get("json_schema")
    tools = [] if choice == "none" else asked.get("tools", [])
    if not _has_tools(model):
        if tools:
            raise InvalidInputError(f"{type(model).__name__} cannot call tools. Use a chat model that can.")
        return model.bind(**options)
    if schema is not None:
        tool = Answering(schema).tool
        if not tools and not options:  # what this returns would drop bound keywords
            with contextlib.suppress(NotImplementedError):
                return model.with_structured_output(tool["function"]["parameters"], include_raw=True)
        tools, choice = [*tools, tool], "any"
    forced = {} if choice == "auto" else {"tool_choice": "any" if choice == "required" else choice}
    return (model.bind_tools(tools, **forced) if tools else model).bind(**options)


def _failed_together(outputs: Sequence[Any]) -> bool:
    """A BaseLLM answers every prompt of a batch with the error of one."""
    return len(outputs) > 1 and isinstance(outputs[0], Exception) and all(one is outputs[0] for one in outputs)
