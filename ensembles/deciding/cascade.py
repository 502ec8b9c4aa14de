"""The stages that `fit(max_loss=...)` chooses: cheap models, of which enough must agree, before `escalate_to`."""

import logging
import math
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any, Self

from ensembles.backends.calls import Backend
from ensembles.deciding.combiners.judge import Judge
from ensembles.deciding.combiners.majority import Majority
from ensembles.deciding.decision import Decision
from ensembles.deciding.options import PedalOptions
from ensembles.deciding.plan import Stage
from ensembles.deciding.threshold import Threshold
from ensembles.deciding.voters.generate import Generate
from ensembles.errors import InvalidInputError

WATCHED, NEARLY_ALL = 20, 0.9
logger = logging.getLogger("ensembles")


@dataclass(frozen=True)
class Quorum(Threshold):
    """Its `confidence` is a share of the voters, whatever they say of their own tokens."""

    def objection(self, decision: Decision) -> str | None:
        if decision.finding.is_exempt or (decision.share >= self.confidence and not decision.finding.is_veto):
            return None
        return "does not have the agreement that the fit asks for"


@dataclass(frozen=True)
class Tier:
    models: tuple[int, ...]
    """Places among the Pedal's models."""
    needed: int
    """How many of them must give the answer. One that fails, gives up or is cut off does not count."""

    def stage(self, models: Sequence[Backend]) -> Stage:
        voters = tuple(Generate((model,), 0) for model in self.models)
        majority = Majority(Judge(models[self.models[0]]), counts_texts=True, min_confidence=math.inf)
        return Stage(voters, majority, Quorum(self.needed / len(voters)))


@dataclass(frozen=True)
class Cascade:
    tiers: tuple[Tier, ...]
    signatures: Sequence[str]
    """Of the models and `escalate_to`, as they were fitted."""
    report: dict[str, Any]

    def checked(self, models: Sequence[Backend], dear: Backend | None, options: PedalOptions) -> Self:
        """Itself, if it can serve a Pedal with these."""
        if dear is None or len(models) + 1 != len(self.signatures):
            raise InvalidInputError(f"The cascade was fitted on {len(self.signatures) - 1} models and escalate_to.")
        if options.min_confidence is not None or options.min_accuracy is not None:
            raise InvalidInputError("The stages that max_loss chose take the place of min_confidence and min_accuracy.")
        pairs = zip((*models, dear), self.signatures, strict=True)
        if others := [model.name for model, signature in pairs if model.signature != signature]:
            warnings.warn(f"The cascade was fitted with another model in the place of {others[0]}.", stacklevel=4)
        return self

    def entry(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def of(cls, entry: Mapping[str, Any]) -> Self:
        tiers = tuple(Tier(tuple(tier["models"]), tier["needed"]) for tier in entry["tiers"])
        places = range(len(entry["signatures"]) - 1)
        if not all(set(tier.models) <= set(places) and 0 < tier.needed <= len(tier.models) for tier in tiers):
            raise ValueError("a stage of its cascade asks for models that it does not have")
        return cls(tiers, list(entry["signatures"]), entry["report"])


@dataclass
class Escalations:
    """Says once that a cascade costs more than its dear model alone."""

    asked: int = 0
    escalated: int = 0
    has_warned: bool = False

    def count(self, decision: Decision) -> None:
        self.asked += 1
        self.escalated += decision.decided_by == "escalation"
        if not self.has_warned and self.asked >= WATCHED and self.escalated >= NEARLY_ALL * self.asked:
            self.has_warned = True
            logger.warning(
                f"{self.escalated} of {self.asked} questions were escalated, so the other models save nothing. Ask "
                "for a marked final answer, set extract_answer, or let fit(rows, max_loss=0.01) choose the stages."
            )
