"""Everything the library raises derives from `EnsembleError`."""

from dataclasses import dataclass
from typing import Any

from ensembles.reply import Reply, Usage


class EnsembleError(Exception):
    """The root of the tree."""


class InvalidInputError(EnsembleError, ValueError):
    """A model, option, prompt or file cannot be used as given."""


class ContextOverflowError(InvalidInputError):
    """A prompt does not fit a member's window."""

    @classmethod
    def of(cls, member: str, tokens: int | str, window: int | str) -> "ContextOverflowError":
        return cls(
            f"The prompt is {tokens} tokens long for {member}, whose context window holds {window}, "
            "reply included. Shorten the prompt."
        )


class MemberError(EnsembleError):
    """A member failed while predicting. The original exception is the `__cause__`."""


class MemberUnavailableError(MemberError):
    """A member is down or out of memory; a later request may succeed."""


class IncompleteOutputError(EnsembleError):
    """Generation ended before a required JSON value or tool call was whole."""

    usage = Usage()
    original: Any = None
    """A framework's own message, where there was one."""


class LowConfidenceError(EnsembleError):
    """A `Pedal`'s answer is below its `min_confidence` or `min_accuracy`. `decision` holds that answer."""

    decision: Any

    @classmethod
    def of(cls, decision: Any, objection: str) -> "LowConfidenceError":
        answer = decision.candidates[decision.selected]
        error = cls(f"The answer {answer!r:.80} {objection}. Catch this error, or pass escalate_to or decline_with.")
        error.decision = decision
        return error


class QueueFullError(EnsembleError):
    """`max_queue` requests are already waiting."""


class RequestTimeoutError(EnsembleError, TimeoutError):
    """A request ran past its `timeout`."""

    @classmethod
    def of(cls, timeout: float | None) -> "RequestTimeoutError":
        return cls(f"No full reply within timeout={timeout} seconds.")


class InvalidOutputError(EnsembleError):
    """A finished JSON value breaks its schema, in a way that the grammar could not prevent."""

    usage = Usage()
    original: Any = None


@dataclass(frozen=True)
class InvalidCall:
    id: str
    name: str
    arguments: str
    """As JSON text."""
    reason: str


class InvalidToolCallError(InvalidOutputError):
    """A call breaks its tool's schema. `reply` holds the text and the valid calls, `invalid_calls` the others."""

    invalid_calls: list[InvalidCall]
    reply: Reply

    @classmethod
    def of(cls, invalid_calls: list[InvalidCall], reply: Reply) -> "InvalidToolCallError":
        error = cls(" ".join(f"The call to {call.name!r} breaks its schema: {call.reason}" for call in invalid_calls))
        error.invalid_calls, error.reply = invalid_calls, reply
        return error
