"""A claim, the passages that support it, and what was found for a whole reply."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from pydantic_core import to_jsonable_python

ClaimVerdict = Literal["supported", "unsupported", "contradicted"]


@dataclass(frozen=True)
class Source:
    """A passage that supports an answer.

    Attributes:
        index: Its place among the passages that were given or retrieved, from 0.
        id: The id of its Document or node, or None.
        metadata: Its metadata, such as a file's name.
        quote: Its sentence that holds the answer.
    """

    index: int
    id: str | None
    metadata: Mapping[str, Any]
    quote: str


@dataclass(frozen=True)
class Claim:
    """One thing that a reply states: a sentence, a list item, an object's field or a call's argument.

    Attributes:
        text: The claim as the reply words it.
        verdict: "supported", "unsupported" or "contradicted".
        support: The chance, from 0 to 1, that the evidence supports it.
        sources: The passages that support it, best first. Empty unless it is supported.
        span: Where it starts and ends in a reply's text. None for a field or an argument.
        path: The field or argument that it is, such as `items[0].price`. None for a sentence.
        instead: The value that the evidence has in place of the claim's, if one was found.
        evidence: The text that came nearest to it, whatever the verdict.
    """

    text: str
    verdict: ClaimVerdict
    support: float
    sources: list[Source] = field(default_factory=list)
    span: tuple[int, int] | None = None
    path: str | None = None
    instead: str | None = None
    evidence: str | None = None


@dataclass(frozen=True)
class Checked:
    """How well the evidence supports a reply.

    Attributes:
        confidence: The chance, from 0 to 1, that the whole reply is supported. Support is not truth.
        claims: Each claim of the reply, in its order.
        sources: The passages that support some claim and contradict none, once each, best first.
        errors: What went wrong for a check that the others went on without.
    """

    confidence: float
    claims: list[Claim] = field(default_factory=list)
    sources: list[Source] = field(default_factory=list)
    errors: list[Exception] = field(default_factory=list)

    @property
    def contradicted(self) -> bool:
        return any(claim.verdict == "contradicted" for claim in self.claims)

    @property
    def failures(self) -> list[str]:
        """`errors` as text."""
        return [f"{type(error).__name__}: {error}" for error in self.errors]

    def metadata(self) -> dict[str, Any]:
        """Everything, as plain JSON values."""
        return {key: plain(getattr(self, key)) for key in ("confidence", "claims", "sources", "failures")}


def plain(value: Any) -> Any:
    """Claims or sources as plain JSON values. The NumPy numbers that a reranker leaves in metadata stay numbers."""
    return to_jsonable_python(value, fallback=lambda other: other.tolist() if hasattr(other, "tolist") else str(other))
