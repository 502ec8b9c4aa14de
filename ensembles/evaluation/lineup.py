"""The models that an experiment compares, numbered from 1."""

from collections.abc import Iterable, Sequence
from typing import Any

from ensembles.backends.calls import Backend
from ensembles.backends.hosted.backend import FrameworkBackend
from ensembles.backends.local import Local
from ensembles.errors import InvalidInputError
from ensembles.evaluation.methods import Method
from ensembles.members.base import Member
from ensembles.pedal.ensemble import Pedal
from ensembles.ptoco.ensemble import PToco


def apart(models: Iterable[Backend]) -> list[Member | Backend]:
    """Each PToco as its members."""
    each: list[Member | Backend] = []
    for model in models:
        each += model.ensemble.members if isinstance(model, Local) else [model]
    return list(dict.fromkeys(each))


class Lineup:
    def __init__(self, given: Any) -> None:
        self._is_own = not isinstance(given, PToco)
        self.models: Sequence[Member | Backend] = _models_of(given) if self._is_own else given.members
        members = [model for model in self.models if isinstance(model, Member)]
        self.is_local = len(members) == len(self.models) > 0
        self.ensemble: PToco | None = given if not self._is_own else PToco(members) if members else None
        """The local ones."""

    def team(self, method: Method) -> list[PToco | Backend]:
        """Its voters. Local models vote on tokens, as one, unless the method or their company needs them apart."""
        chosen = [self.models[number - 1] for number in method.members]
        members = [model for model in chosen if isinstance(model, Member)]
        if len(members) == len(chosen) and method.name != "vote":
            return [self._ptoco(members)]
        if method.name == "ptoco":
            raise InvalidInputError(f"{method} is a vote on tokens, which only local models can give. Use vote.")
        return [self._ptoco([model]) if isinstance(model, Member) else model for model in chosen]

    def close(self) -> None:
        if self._is_own and self.ensemble:
            self.ensemble.close()

    def _ptoco(self, members: Sequence[Member]) -> PToco:
        assert self.ensemble
        return self.ensemble.subset(list(map(self.ensemble.members.index, members)))


def _models_of(given: Any) -> list[Member | Backend]:
    """A cascade is held against its strong model too, but not against a function, which may be a person's queue."""
    if not given:
        return []
    pedal = given if isinstance(given, Pedal) else Pedal(given)
    strong = pedal.escalate_to
    is_hosted = isinstance(strong, FrameworkBackend)
    return apart([*pedal.models, *([strong] if strong and is_hosted else [])])
