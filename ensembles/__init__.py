"""Ensembles of language models. Importing this package imports neither torch nor a framework."""

from ensembles import _moved  # noqa: F401
from ensembles.errors import (
    ContextOverflowError,
    EnsembleError,
    IncompleteOutputError,
    InvalidInputError,
    InvalidOutputError,
    InvalidToolCallError,
    MemberError,
    MemberUnavailableError,
    QueueFullError,
    RequestTimeoutError,
)
from ensembles.ptoco.ensemble import PToco
from ensembles.reply import Chunk, Reply, ToolCall, Usage

__all__ = [
    "Chunk",
    "ContextOverflowError",
    "EnsembleError",
    "IncompleteOutputError",
    "InvalidInputError",
    "InvalidOutputError",
    "InvalidToolCallError",
    "MemberError",
    "MemberUnavailableError",
    "PToco",
    "QueueFullError",
    "Reply",
    "RequestTimeoutError",
    "ToolCall",
    "Usage",
]
