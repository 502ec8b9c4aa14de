"""An adapter is a pydantic model around an ensemble, whose options it shows as fields of its own."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any, ClassVar, Self

from pydantic import BaseModel, ConfigDict, Field, create_model

from ensembles.backends.hosted.own import OwnModel
from ensembles.chat.conversation import check_call
from ensembles.options import CallOptions, refuse_unknown


def shown(options: Iterable[str]) -> Any:
    """A base class with a field for each of `options`, since LangChain configures nothing but fields."""
    fields: dict[str, Any] = dict.fromkeys(options, (Any, Field(None, exclude=True, repr=False)))
    return create_model("Shown", **fields)


class AdapterFields(OwnModel, BaseModel):
    model_config = ConfigDict(arbitrary_types_allowed=True)

    _WRAPPED: ClassVar[Collection[str]]
    """The fields that `_rewrap` sets: the ensemble and its options."""

    def model_copy(self, *, update: Mapping[str, Any] | None = None, deep: bool = False) -> Self:
        """Unlike pydantic's, it checks `update`. An ensemble with other options shares the weights of this one."""
        copy = super().model_copy(deep=deep)
        if update:
            copy._update(update)
        return copy

    def __setattr__(self, name: str, value: Any) -> None:
        if name in self._WRAPPED:
            self._rewrap({name: value})
        else:
            super().__setattr__(name, value)

    def _update(self, update: Mapping[str, Any]) -> None:
        refuse_unknown(update, type(self).model_fields)
        for name in update.keys() - self._WRAPPED:
            setattr(self, name, self._checked(name, update[name]))
        if changes := {name: value for name, value in update.items() if name in self._WRAPPED}:
            self._rewrap(changes)
        self._check()

    def _checked(self, name: str, value: Any) -> Any:
        return getattr(self.__pydantic_validator__.validate_assignment(self.model_construct(), name, value), name)

    def _rewrap(self, changes: dict[str, Any]) -> None:
        raise NotImplementedError

    def _check(self) -> None:
        """Refuse fields that this adapter cannot honour."""

    def _check_call(self, overrides: Mapping[str, Any]) -> None:
        """Refuse a bad option, tool or schema when it is bound, rather than when it is first used."""
        check_call(CallOptions.of(self._call_options(overrides)))
