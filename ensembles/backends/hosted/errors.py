"""Providers' errors as this library's. Each provider has classes of its own, so they are known by what they say."""

import re

from pydantic import ValidationError

from ensembles.backends.calls import Call, Completion
from ensembles.backends.retries import is_transient, status_of
from ensembles.errors import (
    ContextOverflowError,
    EnsembleError,
    IncompleteOutputError,
    InvalidInputError,
    InvalidOutputError,
    RequestTimeoutError,
)
from ensembles.reply import Usage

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
    if call.options.get("timeout") and "Timeout" in type(error).__name__:
        return RequestTimeoutError.of(call.options["timeout"])
    if is_transient(error):
        return None
    if _CUT_OFF.search(_words(error)):
        return unfinished(model, Completion("", Usage(), "length"))
    if is_bad_object(error, call):
        return InvalidOutputError(f"The reply of {model} breaks the schema: {error}")
    if call.temperature and "temperature" not in call.options and "temperature" in str(error):
        return InvalidInputError(f"{model} cannot sample at temperature {call.temperature}: {error}")
    if isinstance(error, TypeError | ValueError):  # raised by the wrapper, before it sent anything
        for option in sorted(call.options.keys() - {"tools", "tool_choice", "json_schema"}):
            if re.search(rf"\b{re.escape(option)}\b", str(error)):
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


def is_bad_object(error: Exception, call: Call) -> bool:
    """Given the app's own class, OpenAI's client parses the reply itself."""
    return isinstance(error, ValidationError) and error.title == (call.options.get("json_schema") or {}).get("title")


def is_about_the_reply(error: Exception, call: Call) -> bool:
    return bool(_CUT_OFF.search(_words(error))) or is_bad_object(error, call)


def unfinished(model: str, completion: Completion) -> IncompleteOutputError:
    if completion.finish_reason == "length":
        error = IncompleteOutputError(f"{model} ran out of tokens before its answer was whole. Raise max_tokens.")
    else:
        error = IncompleteOutputError(f"{model} did not finish ({completion.finish_reason}): {completion.text!r:.200}")
    error.usage, error.original = completion.usage, completion.original
    return error


def _words(error: Exception) -> str:
    return f"{type(error).__name__} {error}"
