"""Checking a reply that the app already has."""

import json
from typing import Any

from pydantic import BaseModel

from ensembles.backends import retries
from ensembles.backends.dispatch import dispatch
from ensembles.claims.checkers import Checker, CheckerLike
from ensembles.claims.claim import Checked
from ensembles.claims.verify import verify
from ensembles.errors import InvalidInputError
from ensembles.text.passages import Passages, is_document, read_passages

ATTEMPTS = 3


def check(
    reply: Any, *, context: Any = None, question: str | None = None, checker: CheckerLike | Checker = None
) -> Checked:
    """Check each claim of a reply against its passages. Support is not truth: a passage may be wrong.

    Args:
        reply: A text, a framework's message, or a structured answer as a dict, a list or a pydantic object.
        context: The passages: texts, Documents, nodes or dicts with a "text". Any other dict is read as facts.
        question: What was asked. A short reply such as "Yes" or "In 1998" is read with it.
        checker: An entailment model's hub id, a language model, a function from a list of (evidence, claim) pairs
            to their probabilities, or False for exact values and words alone. The default is an entailment model
            that suits the language.

    Example:
        >>> check("Refunds take 60 days.", context=["Refunds take 14 days."], checker=False).claims[0].instead
        '14 days'
    """
    if context is None:
        raise InvalidInputError("check needs the passages that the reply should rest on, as context=[...].")
    if not isinstance(question, str | None):
        raise InvalidInputError(f"question must be text; got {type(question).__name__}.")
    how = checker if isinstance(checker, Checker) else Checker(checker)
    return retries.run(verify(_stated(reply), _passages(context), question or "", how), dispatch, ATTEMPTS)


def _stated(reply: Any) -> Any:
    """Text or a JSON value."""
    if hasattr(reply, "content") and (hasattr(reply, "role") or hasattr(reply, "response_metadata")):
        reply = str(reply.text) if hasattr(reply, "text") else reply.content or ""
    elif hasattr(reply, "source_nodes"):  # a response of LlamaIndex's
        reply = str(reply)
    elif isinstance(reply, BaseModel):
        reply = reply.model_dump(mode="json")
    if not isinstance(reply, str | dict | list | int | float):
        raise InvalidInputError(f"The reply must be text, a message or a JSON value; got {type(reply).__name__}.")
    return reply


def _passages(context: Any) -> Passages:
    def readable(item: Any) -> Any:
        if is_document(item) or not isinstance(item, dict | list):
            return item
        try:
            return read_passages([item], "context")[0]
        except InvalidInputError:
            return json.dumps(item, ensure_ascii=False, default=str)

    return read_passages(
        [readable(item) for item in (context if isinstance(context, list | tuple) else [context])], "context"
    )
