"""Which backend each kind of model is."""

import os
from collections.abc import Callable, Sequence
from typing import Any

from ensembles.backends.calls import Backend
from ensembles.backends.function import Function
from ensembles.backends.local import Local
from ensembles.errors import InvalidInputError
from ensembles.members.base import Member
from ensembles.ptoco.ensemble import Model, PToco

ModelLike = Model | PToco | Backend | Callable[..., Any]


def backends_of(models: Sequence[ModelLike | None]) -> list[Backend | None]:
    """A model that is named twice is loaded once."""
    named = [model for model in models if isinstance(model, str | os.PathLike | Member)]
    members = PToco(named).members if named else ()

    def backend(model: ModelLike | None) -> Backend | None:
        if isinstance(model, str | os.PathLike | Member):
            return Local(PToco([members[named.index(model)]]))
        if isinstance(model, PToco):
            return Local(model)
        if model is None or isinstance(model, Backend):
            return model
        if callable(model) and not hasattr(model, "invoke"):
            return Function(model)
        raise InvalidInputError(
            f"A model is a hub id, a folder, a member, a PToco or a function of messages; got {type(model).__name__}. "
            "For a framework's own model, use ChatPedal or PedalLLM."
        )

    return [backend(model) for model in models]
