"""The app's callbacks hear of a voter's call and of what it cost, but its tokens are not the answer."""

import contextlib
from collections.abc import Iterator
from typing import Any

from langchain_core.callbacks import BaseCallbackHandler, BaseCallbackManager
from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import var_child_runnable_config
from langchain_core.tracers import BaseTracer

_TAPS = ("tap_output_iter", "tap_output_aiter")  # by which LangChain knows a handler that streams to the user


class _Muted:
    """A handler, less the tokens. It equals that handler, so LangChain does not add it a second time."""

    def __init__(self, handler: BaseCallbackHandler) -> None:
        self._handler = handler
        if hasattr(handler, _TAPS[0]):
            self.ignore_llm = self.ignore_chat_model = True

    def __getattr__(self, name: str) -> Any:
        if name in (*_TAPS, "_handler"):
            raise AttributeError(name)
        return getattr(self._handler, name)

    def on_llm_new_token(self, *_: Any, **__: Any) -> None:
        pass

    on_stream_event = on_llm_new_token

    def __eq__(self, other: object) -> bool:
        return other is self or self._handler == other

    def __hash__(self) -> int:
        return hash(self._handler)


def muted(config: RunnableConfig) -> RunnableConfig:
    callbacks = config.get("callbacks")
    if isinstance(callbacks, BaseCallbackManager):
        callbacks = callbacks.copy()
        callbacks.handlers = list(map(_muted, callbacks.handlers))
        callbacks.inheritable_handlers = list(map(_muted, callbacks.inheritable_handlers))
    elif callbacks:
        callbacks = list(map(_muted, callbacks))
    return {**config, "callbacks": callbacks}


def with_handler(callbacks: Any, handler: BaseCallbackHandler) -> Any:
    if isinstance(callbacks, BaseCallbackManager):
        callbacks = callbacks.copy()
        callbacks.add_handler(handler)
        return callbacks
    return [*(callbacks or ()), handler]


def _muted(handler: Any) -> Any:
    is_only_a_tracer = isinstance(handler, BaseTracer) and not hasattr(handler, _TAPS[0])
    return handler if is_only_a_tracer or isinstance(handler, _Muted) else _Muted(handler)


@contextlib.contextmanager
def inside(config: RunnableConfig) -> Iterator[None]:
    """Any runnable that is called meanwhile, such as by a voter that is a function, inherits `config`."""
    token = var_child_runnable_config.set(config)
    try:
        yield
    finally:
        var_child_runnable_config.reset(token)
