"""Which backend each kind of model is."""

import os
from collections.abc import Callable, Sequence
from typing import Any, Protocol

from ensembles.backends.calls import Backend
from ensembles.backends.function import Function
from ensembles.backends.local import Local
from ensembles.backends.names import names_hosted
from ensembles.errors import InvalidInputError
from ensembles.members.base import Member
from ensembles.ptoco.ensemble import Model, PToco


class Invocable(Protocol):
    """A LangChain model or chain."""

    def invoke(self, input: Any) -> Any: ...


ModelLike = Model | PToco | Backend | Invocable | Callable[..., Any]


def backends_of(models: Sequence[ModelLike | None]) -> list[Backend | None]:
    """A model that is named twice is loaded once."""
    named = [one for one in models if isinstance(one, str | os.PathLike | Member) and not names_hosted(one)]
    members = PToco(named).members if named else ()

    def backend(model: ModelLike | None) -> Backend | None:
        if names_hosted(model) or _is_langchains(model):
            from ensembles.backends.langchain.backend import Named, adapt

            return Named(model) if isinstance(model, str) else adapt(model)
        if isinstance(model, str | os.PathLike | Member):
            return Local(PToco([members[named.index(model)]]))
        if isinstance(model, PToco):
            return Local(model)
        if model is None or isinstance(model, Backend):
            return model
        if callable(model) and not hasattr(model, "invoke"):
            return Function(model)
        raise InvalidInputError(
            'A model is a hub id, a folder, a name such as "openai:gpt-4o-mini", a member, a PToco, a LangChain model '
            f"or a function of messages; got {type(model).__name__}. For a LlamaIndex LLM, use PedalLLM."
        )

    return [backend(model) for model in models]


def _is_langchains(model: object) -> bool:
    """Without importing LangChain, which takes a second."""
    return any(kind.__module__ == "langchain_core.runnables.base" for kind in type(model).__mro__)
