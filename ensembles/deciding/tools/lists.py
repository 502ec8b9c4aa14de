"""When a model is shown fewer than all of a question's tools, and how many its window holds."""

import json
from collections.abc import Sequence
from itertools import accumulate
from typing import Any

from ensembles.backends.calls import Backend
from ensembles.chat.tools import functions_of
from ensembles.deciding.panel import Panel
from ensembles.deciding.poll import Poll
from ensembles.deciding.question import Question
from ensembles.deciding.tools.step import Step, messages_of, requests_of
from ensembles.deciding.tools.subject import is_conversation

FEW = 4
"""So many tools are always all shown. It is also the length of the longer list."""
MANY = 20
"""Up to so many tools are all shown once a conversation is under way."""
JSON_CHARACTERS, TEXT_CHARACTERS = 3, 4  # in a token


def is_shortlisted(panel: Panel, question: Question, model: Backend) -> bool:
    """Before a fit, a list is cut only where that was measured to help, or where the window demands it."""
    if not may_shortlist(panel, question, model):
        return False
    tools = functions_of(question.options["tools"])
    if (
        panel.options.shortlist
        or len(tools) > MANY
        or _tokens(question.options["tools"]) > _room(panel, question, model)
    ):
        return True
    return not (question.after or is_conversation(requests_of(panel, question)))


def may_shortlist(panel: Panel, question: Question, model: Backend) -> bool:
    """Whether a shortlist could help at all. A fit then measures whether it does."""
    given, choice = question.options.get("tools") or (), question.options.get("tool_choice", "auto")
    if len(given) < 2 or choice not in ("auto", "any", "required") or len(tools := functions_of(given)) < 2:
        return False
    if panel.options.shortlist is not None:
        return panel.options.shortlist
    if len(tools) <= FEW:
        return False
    # An agent that must always call ends with a tool for its final answer, which is like no request.
    may_be_ending = choice != "auto" and bool(question.after)
    if model.is_local and not may_be_ending:
        return True
    return model.window is not None and _tokens(given) > _room(panel, question, model)


def fitting(poll: Poll, model: Backend, names: Sequence[str]) -> list[str]:
    """The first of these tools, and as many more as the window holds."""
    distinct, tools = list(dict.fromkeys(names)), Step.of(poll).tools
    totals, room = accumulate(_tokens(tools[name]) for name in distinct), _room(poll.panel, poll.question, model)
    return distinct[: max(1, sum(total <= room for total in totals))]


def _room(panel: Panel, question: Question, model: Backend) -> float:
    """The tokens that the conversation leaves for tools."""
    said = sum(len(message.content) for message in messages_of(panel, question))
    return (model.window or float("inf")) - said / TEXT_CHARACTERS


def _tokens(tools: Any) -> float:
    return len(json.dumps(tools, default=str)) / JSON_CHARACTERS
