"""Ensembles of language models. Importing this package imports neither torch nor a framework."""

from ensembles.backends.calls import Deferred
from ensembles.claims.claim import Checked, Claim, Source
from ensembles.deciding.decision import Decision
from ensembles.errors import (
    ContextOverflowError,
    EnsembleError,
    IncompleteOutputError,
    InvalidInputError,
    InvalidOutputError,
    InvalidToolCallError,
    LowConfidenceError,
    MemberError,
    MemberUnavailableError,
    QueueFullError,
    RequestTimeoutError,
)
from ensembles.learning.options import Learning
from ensembles.pedal.checking import check
from ensembles.pedal.ensemble import Pedal
from ensembles.ptoco.ensemble import PToco
from ensembles.reply import Chunk, Reply, ToolCall, Usage

__all__ = [
    "Checked",
    "Chunk",
    "Claim",
    "ContextOverflowError",
    "Decision",
    "Deferred",
    "EnsembleError",
    "IncompleteOutputError",
    "InvalidInputError",
    "InvalidOutputError",
    "InvalidToolCallError",
    "Learning",
    "LowConfidenceError",
    "MemberError",
    "MemberUnavailableError",
    "PToco",
    "Pedal",
    "QueueFullError",
    "Reply",
    "RequestTimeoutError",
    "Source",
    "ToolCall",
    "Usage",
    "check",
]
