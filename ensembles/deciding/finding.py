"""What a check finds out about a reply."""

from dataclasses import dataclass, field

from ensembles.claims.claim import Claim, Source


@dataclass(frozen=True)
class Finding:
    claims: list[Claim] = field(default_factory=list)
    sources: list[Source] = field(default_factory=list)
    support: float | None = None
    """The chance that the evidence supports the whole reply. With it, a decision is informed."""
    cap: float = 1.0
    """The most that the reply may be trusted."""
    is_veto: bool = False
    """Whether the cap holds however many voters agree, and whatever a fit says."""
    is_exempt: bool = False
    """Whether the reply can do no harm, so that no threshold applies."""
    is_owed: bool = False
    """Whether the user must get a reply, since a tool has run. It may be escalated, but not declined or raised."""
    errors: list[Exception] = field(default_factory=list)
    """What went wrong for a check that the others went on without."""

    def __add__(self, other: "Finding") -> "Finding":
        supports = [one for one in (self.support, other.support) if one is not None]
        is_veto = self.is_veto or other.is_veto
        return Finding(
            self.claims + other.claims,
            self.sources + other.sources,
            min(supports, default=None),
            min(self.cap, other.cap),
            is_veto,
            (self.is_exempt or other.is_exempt) and not is_veto,
            self.is_owed or other.is_owed,
            self.errors + other.errors,
        )
