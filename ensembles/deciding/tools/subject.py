"""What a step is about, which is more than the user's last words, and how long a list of tools that takes."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from ensembles.backends.calls import Steps
from ensembles.backends.embedding import Embedder
from ensembles.chat.messages import Message
from ensembles.claims.split import in_words
from ensembles.deciding.tools import ranking
from ensembles.deciding.tools.ranking import LONGEST_REQUEST, NEAR, Ranking, Tool, similarities
from ensembles.text.language import stems
from ensembles.text.sentences import sentences
from ensembles.text.words import tokens

ARGUMENT_DISCOUNT = 0.15
"""Many tools take the same arguments, so those must be this much nearer than another tool's own description."""
NAMED_BONUS = 0.15
"""For a tool whose name is in the request word for word. To an embedder, "resolve" is as near to `unresolve_thread`."""
ON_TOPIC, MOST_ON_TOPIC = 0.25, 12
"""The tools that are so similar to a long system prompt are its agent's trade, and are shown at every step."""
FOR_THE_TURN = 4
MOST_PARTS = 24
LONGEST_TURN, LONGEST_ARGUMENTS = 50_000, 240  # characters

_JOB_END = re.compile(rf"{ranking.CLAUSE_END.pattern}|,\s+", re.IGNORECASE)
_BLOCK = re.compile(r"<([A-Za-z][\w-]{0,40})(?:\s[^<>]{0,200})?>(.*?)</\1>", re.DOTALL)
_STOP_OF_A_PATH = re.compile(r"([/@][^\s/@]*\w)([.,;](?=\s))")
_OF_THE_USER = re.compile("user.?(?:message|input|prompt)|query|request|question|task|^user$", re.IGNORECASE)


def is_conversation(messages: Sequence[Message]) -> bool:
    """Whether more than one short request steers the step. The next tool may then resemble none of the words."""
    requests = [message.content for message in messages if message.role == "user"]
    return len(requests) > 1 or max(len(_policy(messages)), *map(len, map(_own_words, requests))) > LONGEST_REQUEST


def rank_step(
    messages: Sequence[Message], tools: Sequence[Tool], embedders: Sequence[Embedder], suggested: Mapping[str, float]
) -> Steps[Ranking]:
    """A lone request needs its nearest tool. A conversation needs all that any part of it points to."""
    is_long, names = is_conversation(messages), [tool["name"] for tool in tools]
    last = max(place for place, message in enumerate(messages) if message.role == "user")
    turns = [replace(one, content=_own_words(one.content)) if one.role == "user" else one for one in messages]
    request = ranking.current_request(turns)
    embedder = yield from ranking.reader_of([" ".join(ranking.recent_requests(turns)), request], tools, embedders)
    hints = yield from _hints(request, tools, embedder, suggested)
    found = yield from ranking.rank(turns, tools, [embedder], hints, _JOB_END)
    if not is_long:
        later = ranking.steps_left(turns)[1:]
        to_later = yield from similarities(later, tools, embedder)
        waits = any(names[row.argmax()] not in found.needed for row in to_later)
        return replace(found, is_one_call=waits and not _JOB_END.search(request.rstrip(" ,.;")))

    # What is the same at every step comes first, so that it stays cached.
    listed, policy = [], _policy(messages)
    if len(policy) > LONGEST_REQUEST:
        [to_policy] = yield from similarities([policy], tools, embedder)
        listed = sorted(names[at] for at in np.argsort(-to_policy)[:MOST_ON_TOPIC] if to_policy[at] >= ON_TOPIC)
    listed += [call.name for message in messages for call in message.tool_calls if call.name in names][-MOST_ON_TOPIC:]
    listed += found.nearest(FOR_THE_TURN)
    offer = next((one.content for one in reversed(turns[:last]) if one.role == "assistant" and one.content), "")
    parts = [*_sentences(offer)[-2:], *sorted(_sentences(turns[last].content), key=len)[:MOST_PARTS]]
    to_parts = yield from similarities(parts or [request], tools, embedder)
    listed += [names[row.argmax()] for row in to_parts if row.max() >= ranking.CLAUSE_SIMILARITY]
    return Ranking(found.similarities | dict.fromkeys(listed, NEAR), list(dict.fromkeys(listed)))


def _hints(
    request: str, tools: Sequence[Tool], embedder: Embedder, suggested: Mapping[str, float]
) -> Steps[dict[str, float]]:
    """The least similarity of the tools that something speaks for besides their descriptions."""
    described = {tool["name"]: own for tool in tools if (own := _arguments(tool))["description"].strip()}
    [to_arguments] = yield from similarities([request], list(described.values()), embedder)
    hints = dict(suggested)
    for name, cosine in zip(described, to_arguments, strict=True):
        hints[name] = max(hints.get(name, -1.0), cosine - ARGUMENT_DISCOUNT)
    [to_request] = yield from similarities([request], tools, embedder)
    said = set(stems(tokens(request.casefold()), "en"))
    for name, cosine in zip((tool["name"] for tool in tools), to_request, strict=True):
        if len(parts := set(stems(in_words((name,)).replace(".", " ").split(), "en"))) > 1 and parts <= said:
            hints[name] = max(hints.get(name, -1.0), cosine + NAMED_BONUS)
    return hints


def _policy(messages: Sequence[Message]) -> str:
    return "\n".join(message.content for message in messages if message.role == "system")


def _own_words(turn: str) -> str:
    """Without the tagged blocks of standing text that a harness puts around them."""
    if len(turn) > LONGEST_TURN:
        turn = f"{turn[: LONGEST_TURN // 2]}\n{turn[-LONGEST_TURN // 2 :]}"
    own = _BLOCK.sub(lambda block: block[2] if _OF_THE_USER.search(block[1]) else "\n", turn).strip() or turn
    return _STOP_OF_A_PATH.sub(r"\1 \2", own)  # the ranking leaves out a path, with all that touches it


def _sentences(text: str) -> list[str]:
    return [one for one in dict.fromkeys(sentences(text)) if len(one.split()) > 2]


def _arguments(tool: Tool) -> Tool:
    """A tool as its arguments describe it."""
    fields = tool["parameters"].get("properties") or {}
    about = [str(field.get("description", "")) for field in fields.values() if isinstance(field, Mapping)]
    return {"name": " ".join(fields), "description": " ".join(about)[:LONGEST_ARGUMENTS]}
