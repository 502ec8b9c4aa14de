"""What both frameworks' retrieval needs: a chat template as a Pedal's options, and a search's result as passages."""

import itertools
from collections.abc import Collection, Sequence
from typing import Any

from ensembles.backends.calls import Messages
from ensembles.rows.files import fields_of
from ensembles.text.passages import paragraphs


def template_options(messages: Sequence[tuple[str, str]], system: str | None) -> dict[str, str | None]:
    """`messages` are the roles and format strings of system and user messages. `system` is a text that goes first."""
    fixed = [text.format() for role, text in messages if role == "system" and not fields_of(text)]
    filled = [(role, text) for role, text in messages if role != "system" or fields_of(text)]
    opening = itertools.takewhile(lambda message: message[0] == "system", filled[:-1])
    return {
        "system": "\n\n".join(filter(None, [system, *fixed])) or None,
        "prompt": "\n\n".join(text for _, text in filled) or None,
        "system_part": "\n\n".join(text for _, text in opening) or None,
    }


def literal(text: str) -> str:
    """The format string that gives this text."""
    return text.replace("{", "{{").replace("}", "}}")


def with_found(turns: Messages, searches: Collection[str]) -> Messages:
    """The result of one of these tools that came as one text has its paragraphs for passages."""
    names: dict[Any, str] = {}
    marked = []
    for turn in turns:
        names |= {call.get("id"): call.get("function", call).get("name") for call in turn.get("tool_calls") or ()}
        is_found = turn["role"] == "tool" and names.get(turn.get("tool_call_id"), "") in searches
        is_text = isinstance(turn.get("content"), str)
        marked.append({"passages": paragraphs(turn["content"]), **turn} if is_found and is_text else turn)
    return marked
