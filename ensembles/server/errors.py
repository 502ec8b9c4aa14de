"""Errors as a client sees them: OpenAI's shape and status, and nothing about the host."""

import logging
import math
import re
from collections.abc import Sequence
from typing import Any

from ensembles.adapters.pedal import content
from ensembles.backends.retries import is_transient, retry_after, status_of
from ensembles.errors import (
    ContextOverflowError,
    EnsembleError,
    InvalidInputError,
    InvalidOutputError,
    LowConfidenceError,
    QueueFullError,
)
from ensembles.members.base import Member

logger = logging.getLogger(__name__)

# ChatOpenAI knows an overflow by the first phrase in a 400, and by the second in a stream.
_OVERFLOW = "The prompt is too long: it exceeds the context window."
_LONGEST_WAIT = 24 * 3600
_RETRY = {"Retry-After": "1"}
_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 429: _RETRY, 503: _RETRY}


class ApiError(Exception):
    """Its message is fit for a client to read."""

    def __init__(self, status: int, code: str, message: str, param: str | None = None, **extras: Any) -> None:
        super().__init__(message)
        self.status, self.headers = status, _HEADERS.get(status, {})
        kind = "server_error" if status >= 500 else "rate_limit_error" if status == 429 else "invalid_request_error"
        self.body = {"error": {"message": message, "type": kind, "param": param, "code": code, **extras}}


def unsupported(param: str, why: str) -> ApiError:
    return ApiError(400, "unsupported_parameter", f"{param} is not supported: {why}", param)


def api_error(error: Exception, members: Sequence[Member]) -> ApiError:
    """A client is told what it can mend. Any other cause goes only to the log."""
    match error:
        case ApiError():
            return error
        case ContextOverflowError():
            return ApiError(400, "context_length_exceeded", f"{_OVERFLOW} {anonymous(str(error), members)}")
        case InvalidInputError():
            return ApiError(400, "invalid_request", anonymous(str(error), members))
        case InvalidOutputError():
            return ApiError(422, "invalid_output", str(error))
        case LowConfidenceError(decision=decision):
            calibrated = "a calibrated" if decision.calibrated else "an uncalibrated"
            message = f"The answer has {calibrated} confidence of {decision.confidence:.2f}, which is too doubtful."
            details = decision.metadata()
            doubt = {name: details[name] for name in ("confidence", "calibrated", "informed", "claims", "cost")}
            return ApiError(422, "low_confidence", message, None, **doubt, answer=content(decision))
        case QueueFullError():
            return ApiError(429, "queue_full", "Too many requests are waiting. Retry shortly.")
    if any("Timeout" in kind.__name__ for kind in type(error).__mro__):  # ours, or any provider's
        return ApiError(504, "timeout", "No full reply came within the time limit.")
    status, is_passing = status_of(error), is_transient(error)
    is_foreseen = isinstance(error, EnsembleError) or status or is_passing
    logger.error("A request failed: %s", error, exc_info=None if is_foreseen else error)
    if status == 429:
        return _later(error, 429, "rate_limit_exceeded", "A model's provider is limiting this server's requests.")
    if is_passing:
        return _later(error, 503, "member_unavailable", "A member of the ensemble is unavailable.")
    if status in (400, 413, 422):
        return ApiError(400, "invalid_request", "A model's provider refused this request. The server's log says why.")
    return ApiError(500, "internal_error", "The request failed. The server's log has the cause.")


def _later(cause: Exception, status: int, code: str, message: str) -> ApiError:
    """The client is asked to wait for as long as the provider asked us to."""
    error = ApiError(status, code, f"{message} Retry shortly.")
    error.headers = {"Retry-After": str(math.ceil(min(max(1, retry_after(cause)), _LONGEST_WAIT)))}
    return error


def anonymous(text: str, members: Sequence[Member]) -> str:
    """Members by number, since their names hold paths and URLs."""
    numbers = {}
    for number, member in enumerate(members, 1):
        config = member.config() or {}
        for name in (member.name, config.get("url"), config.get("tokenizer"), config.get("model")):
            if name:
                numbers[str(name)] = number
    names = "|".join(map(re.escape, sorted(numbers, key=len, reverse=True)))
    return re.sub(rf"(?<!\w)(?:{names})(?!\w)", lambda name: f"member {numbers[name[0]]}", text) if names else text
