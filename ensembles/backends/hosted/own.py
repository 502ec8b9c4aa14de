"""This library's own adapters, which a framework may hand back as models. They refuse nothing, and check themselves."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from ensembles.options import CallKeywords
from ensembles.ptoco.ensemble import PToco


class OwnModel:
    @property
    def _identity(self) -> str:
        """Equal only for adapters that answer alike, so it can key a cache."""
        raise NotImplementedError

    @property
    def _signatures(self) -> list[str]:
        """Those of the backends in it."""
        raise NotImplementedError

    def _call_options(self, overrides: Mapping[str, Any]) -> CallKeywords:
        """The adapter's defaults with a call's own options on top."""
        raise NotImplementedError


class OwnEnsemble(OwnModel):
    if TYPE_CHECKING:  # or pydantic would take them for fields
        ensemble: PToco
        stop: list[str] | None
