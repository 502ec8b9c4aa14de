"""Checking a reply that the app already has."""

import json
from typing import Any

from pydantic import BaseModel

from ensembles.backends import retries
from ensembles.backends.dispatch import dispatch
from ensembles.chat.messages import Message, read_messages
from ensembles.claims.calls import Transcript, least_support
from ensembles.claims.checkers import Checker, CheckerLike
from ensembles.claims.claim import Checked
from ensembles.claims.results import report_checked
from ensembles.claims.verify import verify
from ensembles.errors import InvalidInputError
from ensembles.rows.logs import described, is_conversation, turns_of
from ensembles.text.passages import Passages, is_document, read_passages

ATTEMPTS = 3


def check(
    reply: Any,
    *,
    context: Any = None,
    question: str | None = None,
    tools: Any = None,
    checker: CheckerLike | Checker = None,
) -> Checked:
    """Check each claim of a reply against its passages. Support is not truth: a passage may be wrong.

    Args:
        reply: A text, a framework's message, or a structured answer as a dict, a list or a pydantic object.
            Or a whole conversation, whose last turn is checked against the turns before it.
        context: The passages: texts, Documents, nodes or dicts with a "text". Any other dict is read as facts.
        question: What was asked. A short reply such as "Yes" or "In 1998" is read with it.
        tools: The tools of a conversation, so that its calls are held to their schemas too.
        checker: An entailment model's hub id, a language model, a function from a list of (evidence, claim) pairs
            to their probabilities, or False for exact values and words alone. The default is an entailment model
            that suits the language, and for a conversation without passages no model.

    Example:
        >>> check("Refunds take 60 days.", context=["Refunds take 14 days."], checker=False).claims[0].instead
        '14 days'
    """
    how = checker if isinstance(checker, Checker) else Checker(checker)
    if messages := _conversation(reply):
        *before, last = messages
        if last.role != "assistant":
            raise InvalidInputError(f"The conversation ends with a {last.role} message. End it with the turn to check.")
        transcript = Transcript(before, [described(tool) for tool in tools or ()])
        if last.tool_calls:
            claims = transcript.claims(last.tool_calls)
            return Checked(least_support(claims), claims)
        if context is None:
            return retries.run(report_checked(last.content, transcript, how), dispatch, ATTEMPTS)
        reply, question = last.content, question or "".join(transcript.requests[-1:])
    elif tools is not None:
        raise InvalidInputError("tools are for a conversation. Pass its messages, ending with the turn to check.")
    if context is None:
        raise InvalidInputError("check needs the passages that the reply should rest on, as context=[...].")
    if not isinstance(question, str | None):
        raise InvalidInputError(f"question must be text; got {type(question).__name__}.")
    return retries.run(verify(_stated(reply), _passages(context), question or "", how), dispatch, ATTEMPTS)


def _conversation(reply: Any) -> list[Message]:
    """Empty unless it is a list of messages: a provider's, or a framework's objects."""
    listed = reply if isinstance(reply, list | tuple) else ()
    logged = [one.model_dump(mode="json") if isinstance(one, BaseModel) else one for one in listed]
    return read_messages(turns_of(logged), may_be_empty=True) if is_conversation(logged) else []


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
