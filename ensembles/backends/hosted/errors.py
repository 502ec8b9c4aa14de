"""Providers' errors as this library's. Each provider has classes of its own, so they are known by what they say."""

import re

from ensembles.backends.calls import Call
from ensembles.backends.retries import is_transient, status_of
from ensembles.errors import ContextOverflowError, EnsembleError, IncompleteOutputError, InvalidInputError
from ensembles.options import ReplyOptions

_NAMES_THE_WINDOW = re.compile("ContextOverflow|context.?(length|window|size)", re.IGNORECASE)
_TOO_LONG = re.compile(
    r"(prompt|input|message|conversation|request)s?( \w+){0,2} too long|too many (input )?tokens"
    "|exceeds the maximum number of tokens|tokens exceed the configured limit",
    re.IGNORECASE,
)
_CUT_OFF = re.compile("LengthFinishReasonError|terminated early: MAX_TOKENS")


def translated(error: Exception, call: Call, model: str) -> Exception:
    """This library's error of the same meaning, with `error` as its cause, or else `error` itself."""
    ours = None if isinstance(error, EnsembleError) else _ours(error, call, model)
    if ours is None:
        return error
    ours.__cause__ = error
    return ours


def _ours(error: Exception, call: Call, model: str) -> EnsembleError | None:
    if is_overflow(error):
        return ContextOverflowError(f"The prompt does not fit the context window of {model}: {error}")
    if is_transient(error):
        return None
    if _CUT_OFF.search(_words(error)):
        return cut_off(model)
    if call.temperature and "temperature" not in call.options and "temperature" in str(error):
        return InvalidInputError(f"{model} cannot sample at temperature {call.temperature}: {error}")
    if isinstance(error, TypeError | ValueError):  # raised by the wrapper, before it sent anything
        for option in ReplyOptions.model_fields:
            if option in call.options and re.search(rf"\b{option}\b", str(error)):
                return InvalidInputError(f"{model} does not take the option {option}: {error}")
    return None


def is_overflow(error: Exception) -> bool:
    """A rate limit may also speak of too many tokens, and a time-out of taking too long."""
    words, status = _words(error), status_of(error)
    if status == 500:  # as local servers report it
        return bool(_NAMES_THE_WINDOW.search(words))
    if status == 429 or is_transient(error):
        return False
    return bool(_NAMES_THE_WINDOW.search(words) or _TOO_LONG.search(words))


def cut_off(model: str) -> IncompleteOutputError:
    return IncompleteOutputError(f"{model} ran out of tokens before its answer was whole. Raise max_tokens.")


def _words(error: Exception) -> str:
    return f"{type(error).__name__} {error}"
