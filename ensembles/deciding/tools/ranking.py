"""Which tools a turn of a conversation is likely to need, by the embeddings of the request and of each tool."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ensembles.backends.calls import Steps
from ensembles.backends.embedding import Embedder
from ensembles.chat.messages import Message
from ensembles.reply import ToolCall

Tool = Mapping[str, Any]
"""A name, a description and parameters."""

NEAR = 0.6
"""A tool that is more similar than this is no likelier to be the right one."""
EARLIER_REQUESTS = 3
EARLIER_DISCOUNT = 0.15
"""A tool must be this much nearer to the recent requests together, to beat one that suits the latest alone."""
JUST_USED = 0.35
"""The least similarity of the tool that was last called, since "and for Oslo?" is near to nothing."""
CLAUSE_SIMILARITY, CLAUSE_LEAD = 0.4, 0.2
"""A clause needs a tool of its own if that is so near to it, and so much nearer than those that are needed anyway."""
MOST_CLAUSES = 8
LONGEST_REQUEST = 1000  # characters
UNDERSTOOD = 0.45
"""An embedder that finds a tool this similar can read the request, whatever its language."""

_ENGLISH = {
    "the",
    "and",
    "for",
    "to",
    "of",
    "with",
    "what",
    "how",
    "which",
    "who",
    "is",
    "are",
    "my",
    "you",
    "it",
    "that",
}
_THEN = re.compile(r"(?:[,.;]|\band)\s+(?:then|after that|afterwards)\b,?", re.IGNORECASE)
CLAUSE_END = re.compile(r"[.?!;]\s+|\n+|\s(?:and|also)\s", re.IGNORECASE)
_LITERAL = re.compile(r"""(?<!\w)(?:'[^'\n]+'|"[^"\n]+")(?!\w)|(?<!\S)\S*\w[/@]\w\S*""")
_NAME_PART = re.compile(r"[A-Z]?[^\W\d_A-Z]+|[A-Z]+|\d+")


@dataclass(frozen=True)
class Ranking:
    similarities: dict[str, float]
    """Of every tool by name, the nearest first."""
    needed: list[str]
    """The fewest tools that may do for this step. Mostly that is the nearest alone."""
    is_one_call: bool = False
    """Whether the step is one job whose result a later step of the request waits for."""

    def nearest(self, count: int) -> list[str]:
        """Those that are needed, filled up with the nearest others."""
        return list(dict.fromkeys([*self.needed, *self.similarities]))[: max(count, len(self.needed))]


def rank(
    messages: Sequence[Message],
    tools: Sequence[Tool],
    embedders: Sequence[Embedder],
    suggested: Mapping[str, float],
    clause_end: re.Pattern[str] = CLAUSE_END,
) -> Steps[Ranking]:
    """The tools for the step that follows these messages. A tool is at least as similar as `suggested` says."""
    names = [tool["name"] for tool in tools]
    requests, steps_taken, request = recent_requests(messages), _steps_taken(messages), current_request(messages)
    texts = [" ".join(requests), request, *_clauses(request, clause_end)]
    embedder = yield from reader_of(texts, tools, embedders)
    to_recent, to_request, *to_clauses = yield from similarities(texts, tools, embedder)

    scores = np.maximum(to_request, [suggested.get(name, -1.0) for name in names])
    last_called = _last_called(messages, names)
    if len(requests) > 1:
        scores = np.maximum(scores, to_recent - EARLIER_DISCOUNT)
        if not steps_taken:
            scores[last_called] = np.maximum(scores[last_called], JUST_USED)
    order = np.argsort(-scores, kind="stable").tolist()

    called = {call.name for calls in steps_taken for call in calls}
    done = [place for place in order if names[place] in called]
    needed = [place for place in order if place not in done][:1]
    for to_clause in to_clauses:
        best = int(to_clause.argmax())
        if to_clause[best] >= max(CLAUSE_SIMILARITY, to_clause[needed + done].max() + CLAUSE_LEAD):
            needed.append(best)
            scores[best] = max(scores[best], to_clause[best])
    if steps_taken:  # its result may be an error, or the first of several
        needed += last_called
    return Ranking({names[place]: float(scores[place]) for place in order}, [names[place] for place in needed])


def similarities(texts: Sequence[str], tools: Sequence[Tool], embedder: Embedder) -> Steps[NDArray[Any]]:
    """The cosine of each text with each tool: [texts, tools]."""
    vectors = yield from embedder.embed([*texts, *map(_described, tools)])
    cosines: NDArray[Any] = vectors[: len(texts)] @ vectors[len(texts) :].T
    return cosines


def reader_of(texts: Sequence[str], tools: Sequence[Tool], embedders: Sequence[Embedder]) -> Steps[Embedder]:
    """The embedder that can read these texts. A second one is for other languages than English."""
    for embedder in embedders[:-1]:
        if _may_be_english(texts[0]) or (yield from similarities(texts, tools, embedder)).max(initial=0) >= UNDERSTOOD:
            return embedder
    return embedders[-1]


def _may_be_english(text: str) -> bool:
    words = re.findall(r"[^\W\d_]+", text.casefold())
    return bool(_ENGLISH.intersection(words)) or (len(words) < 3 and all(map(str.isascii, words)))


def _described(tool: Tool) -> str:
    return f"{' '.join(_NAME_PART.findall(tool['name']))}: {tool['description']}"


def _intent(request: str) -> str:
    """Quotations, paths and addresses are arguments. They say little of the tool, and drown the words that do."""
    if len(request) > LONGEST_REQUEST:  # a pasted document has its request at one end
        request = f"{request[: LONGEST_REQUEST // 2]}\n{request[-LONGEST_REQUEST // 2 :]}"
    return re.sub(" +", " ", _LITERAL.sub("", request)).strip() or request


def current_request(messages: Sequence[Message]) -> str:
    """Of "do this, then that", the part whose turn it is. Shown both tools, a model guesses the first one's result."""
    return next(iter(steps_left(messages)), recent_requests(messages)[0])


def steps_left(messages: Sequence[Message]) -> list[str]:
    return _THEN.split(recent_requests(messages)[0])[len(_steps_taken(messages)) :]


def recent_requests(messages: Sequence[Message]) -> list[str]:
    """The latest first."""
    asked = [message.content for message in reversed(messages) if message.role == "user"]
    return list(map(_intent, asked[: EARLIER_REQUESTS + 1]))


def _steps_taken(messages: Sequence[Message]) -> list[tuple[ToolCall, ...]]:
    since = takewhile(lambda message: message.role != "user", reversed(messages))
    return [message.tool_calls for message in since if message.tool_calls]


def _clauses(request: str, end: re.Pattern[str]) -> list[str]:
    clauses = [clause for clause in end.split(request) if len(clause.split()) > 2]
    return clauses[-MOST_CLAUSES:] if len(clauses) > 1 else []


def _last_called(messages: Sequence[Message], names: Sequence[str]) -> list[int]:
    calls = next((message.tool_calls for message in reversed(messages) if message.tool_calls), ())
    called = {call.name for call in calls}
    return [place for place, name in enumerate(names) if name in called]
