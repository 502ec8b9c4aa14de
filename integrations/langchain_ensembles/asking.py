"""Making PEDAL's calls on any LangChain model."""

from collections.abc import Mapping, Sequence
from typing import Any

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.language_models import BaseLLM
from langchain_core.messages import AIMessage, BaseMessage, HumanMessage
from langchain_core.outputs import LLMResult
from langchain_core.runnables import Runnable, RunnableConfig, RunnableLambda, RunnableWithFallbacks
from langchain_core.runnables.base import RunnableBindingBase
from langchain_core.runnables.config import merge_configs

from ensembles.pedal.calls import Call, Completion, Results, set_up_for
from ensembles.ptoco.fields import PTocoFields
from ensembles.reply import Usage

Model = Runnable[Any, Any]


class Asker:
    def __init__(self, llm: Model, judge: Model, history: Sequence[BaseMessage], config: RunnableConfig) -> None:
        self._llm, self._judge, self._history, self._config = llm, judge, history, config

    def ask(self, calls: list[Call]) -> Results:
        model, inputs, configs, meters = self._prepare(calls)
        outputs = model.batch(inputs, configs, return_exceptions=True)
        if _failed_together(outputs):
            return [self.ask([call])[0] for call in calls]
        return [meter.result(output) for meter, output in zip(meters, outputs, strict=True)]

    async def aask(self, calls: list[Call]) -> Results:
        model, inputs, configs, meters = self._prepare(calls)
        outputs = await model.abatch(inputs, configs, return_exceptions=True)
        if _failed_together(outputs):
            return [(await self.aask([call]))[0] for call in calls]
        return [meter.result(output) for meter, output in zip(meters, outputs, strict=True)]

    def _prepare(self, calls: list[Call]) -> tuple[Model, list[Any], list[RunnableConfig], list["_Meter"]]:
        judging = calls[0].judge
        history = [] if judging else self._history
        inputs: list[Any] = [[*history, HumanMessage(call.prompt)] if history else call.prompt for call in calls]
        meters = [_Meter() for _ in calls]
        # "nostream" keeps LangGraph from showing the user every candidate's tokens.
        tags = ["nostream", "pedal:judge" if judging else "pedal:candidate"]
        configs = [merge_configs(self._config, {"tags": tags, "callbacks": [meter]}) for meter in meters]
        models = [_set_up(self._judge if judging else self._llm, call, {}) for call in calls]
        if not calls[0].temperature:
            return models[0], inputs, configs, meters
        # Each sample has a seed, and so a model, of its own.
        samples = [RunnableLambda(lambda _, x=x: x) | model for model, x in zip(models, inputs, strict=True)]  # type: ignore[misc]
        return RunnableLambda(samples.__getitem__, name="sample"), list(range(len(calls))), configs, meters


def window_of(model: Model) -> int | None:
    model = _unbound(model)
    if isinstance(model, PTocoFields):
        return model.ensemble.window
    return (getattr(model, "profile", None) or {}).get("max_input_tokens")


def _unbound(model: Model) -> Model:
    if isinstance(model, RunnableWithFallbacks):
        return _unbound(model.runnable)
    return _unbound(model.bound) if isinstance(model, RunnableBindingBase) else model


def _set_up(model: Model, call: Call, bound: Mapping[str, Any]) -> Model:
    """A copy of `model` that makes `call`, through any wrappers. `bound` holds the keywords that they bind."""
    if isinstance(model, RunnableWithFallbacks):
        first, *fallbacks = (_set_up(one, call, bound) for one in model.runnables)
        return model.model_copy(update={"runnable": first, "fallbacks": fallbacks})
    if isinstance(model, RunnableBindingBase):
        # The keywords move to the innermost model, where the call's own can replace them.
        return model.model_copy(update={"bound": _set_up(model.bound, call, {**model.kwargs, **bound}), "kwargs": {}})
    sampling = {"temperature": call.temperature, "seed": call.seed}
    options = {**bound, **{key: value for key, value in sampling.items() if key in bound and value is not None}}
    if isinstance(model, PTocoFields):
        options |= call.for_ptoco(bound.get("stop") or model.stop)
    elif isinstance(model, BaseLLM):  # chat models end their turn by themselves, and some refuse stop strings
        options["stop"] = [*(bound.get("stop") or ()), *call.stop]
    return set_up_for(model, call).bind(**options)


def _failed_together(outputs: Sequence[Any]) -> bool:
    """A BaseLLM answers every prompt of a batch with the error of one."""
    return len(outputs) > 1 and isinstance(outputs[0], Exception) and all(one is outputs[0] for one in outputs)


class _Meter(BaseCallbackHandler):
    """A text model reports its usage only to callbacks."""

    run_inline = True

    def __init__(self) -> None:
        self._usage = Usage()
        self._finish_reason: str | None = None

    def on_llm_end(self, response: LLMResult, **_: Any) -> None:
        self._finish_reason = (response.generations[0][0].generation_info or {}).get("finish_reason")
        counts = (response.llm_output or {}).get("token_usage") or {}
        self._usage += Usage(counts.get("prompt_tokens") or 0, counts.get("completion_tokens") or 0)

    def result(self, output: Any) -> Completion | Exception:
        if isinstance(output, Exception):
            return output
        if not isinstance(output, AIMessage):
            return Completion(str(output), self._usage, self._finish_reason)
        counts = output.usage_metadata
        usage = Usage(counts["input_tokens"], counts["output_tokens"]) if counts else self._usage
        return Completion(str(output.text), usage, output.response_metadata.get("finish_reason"))
