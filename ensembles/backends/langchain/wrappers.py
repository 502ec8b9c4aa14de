"""Seeing through what LangChain wraps a model in: keywords, retries, fallbacks and configuration."""

from typing import Any

from langchain_core.runnables import RunnableConfig, RunnableWithFallbacks
from langchain_core.runnables.base import RunnableBindingBase
from langchain_core.runnables.config import merge_configs
from langchain_core.runnables.configurable import DynamicRunnable
from langchain_core.runnables.retry import RunnableRetry

from ensembles.backends.hosted.request import attempts_of, is_a


def configured(model: Any, config: RunnableConfig) -> Any:
    """The model that `config` makes of a configurable one."""
    if isinstance(model, DynamicRunnable):
        return model.prepare(config)[0]
    return model._model(config) if is_a(model, "_ConfigurableModel") else model


def unbound(model: Any, config: RunnableConfig | None = None) -> Any:
    if isinstance(model, RunnableWithFallbacks):
        return unbound(model.runnable, config)
    if isinstance(model, RunnableBindingBase):
        return unbound(model.bound, merge_configs(model.config, config))
    if config is None and is_a(model, "_ConfigurableModel") and "model" not in model._default_config:
        return model  # only a call's config will name it
    made = configured(model, config or {})
    return model if made is model else unbound(made, config)


def is_configurable(model: Any) -> bool:
    if isinstance(model, RunnableWithFallbacks):
        return any(map(is_configurable, model.runnables))
    if isinstance(model, RunnableBindingBase):
        return is_configurable(model.bound)
    return isinstance(model, DynamicRunnable) or is_a(model, "_ConfigurableModel")


def attempts(model: Any) -> int:
    """How many requests it makes by itself during an outage."""
    if isinstance(model, RunnableWithFallbacks):
        return max(map(attempts, model.runnables))
    if isinstance(model, RunnableBindingBase):
        return attempts(model.bound) * (model.max_attempt_number if isinstance(model, RunnableRetry) else 1)
    return attempts_of(unbound(model))
