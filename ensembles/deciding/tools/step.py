"""One step of an agent: its tools, their ranking, and what speaks for a call whichever model made it."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

from ensembles.backends.calls import Completion, Messages, Steps
from ensembles.backends.given import BUILT_IN
from ensembles.chat.messages import Message, read_messages
from ensembles.chat.tools import functions_of, name_of
from ensembles.claims.calls import Transcript
from ensembles.deciding import forms
from ensembles.deciding.panel import Panel
from ensembles.deciding.poll import Features, Poll
from ensembles.deciding.question import Question
from ensembles.deciding.tools.mentions import Mentions, leaves_out_a_number
from ensembles.deciding.tools.ranking import NEAR, Ranking, Tool, reader_of, similarities
from ensembles.rows.files import Row
from ensembles.scoring.values import as_calls

LOOKUPS = 4
"""So many tools are added to a list, for the values that its call lacked."""
ROW_DISCOUNT = 0.15
"""Two requests are more alike than a request and a description, by about this much."""


class Step:
    def __init__(self, poll: Poll) -> None:
        self._poll = poll
        self._ranking: Ranking | None = None
        self._lookups: dict[str, float] = {}

    @classmethod
    def of(cls, poll: Poll) -> "Step":
        return poll.once("step", lambda: cls(poll))

    @cached_property
    def tools(self) -> dict[str, Tool]:
        return dict(functions_of(self._poll.question.options.get("tools")))

    @cached_property
    def messages(self) -> list[Message]:
        return messages_of(self._poll.panel, self._poll.question)

    @cached_property
    def transcript(self) -> Transcript:
        options = self._poll.question.options
        return Transcript(self.messages, [*(options.get("tools") or ()), *options.get(BUILT_IN, {}).values()])

    def offer(self, names: Sequence[str] | None) -> dict[str, Any]:
        """The question's options with only these tools, or for None with all. A provider's built-in ones stay."""
        question = self._poll.question
        if names is None:
            return dict(question.options)
        given = question.options["tools"]
        own = {name_of(tool): tool for tool in given}
        shown = [own[name] for name in names] + [tool for tool in given if name_of(tool) is None]
        return {**question.options, "tools": shown} if shown else dict(forms.without_tools(question).options)

    def rank(self, ranker: Callable[..., Steps[Ranking]], messages: Sequence[Message]) -> Steps[Ranking]:
        if self._ranking is None:
            suggested: dict[str, float] = {}
            for row, similarity, _ in reversed(self.precedents):
                suggested |= dict.fromkeys(tools_in(row), similarity - ROW_DISCOUNT)
            tools, embedders = list(self.tools.values()), self._poll.panel.tool_embedders
            self._ranking = yield from ranker(messages, tools, embedders, suggested)
        return self._ranking

    @property
    def is_one_call(self) -> bool:
        return bool(self._ranking and self._ranking.is_one_call)

    def lacking(self, answer: Completion) -> list[str]:
        """The arguments that these calls need, and for which the conversation has no value."""
        return [name for call in answer.tool_calls for name in self.transcript.lacking(call)]

    def lookups(self, answer: Completion) -> Steps[list[str]]:
        """The tools that may find what the calls lack. They suit the step as well as the tools that wait for them."""
        others = [tool for name, tool in self.tools.items() if all(call.name != name for call in answer.tool_calls)]
        wanted = [f"Find the {' and '.join(self.lacking(answer)).replace('_', ' ')}."]
        embedder = yield from reader_of(wanted, others, self._poll.panel.tool_embedders)
        [cosines] = yield from similarities(wanted, others, embedder)
        names = [others[place]["name"] for place in (-cosines).argsort(kind="stable")[:LOOKUPS]]
        self._lookups |= dict.fromkeys(names, min(self._distance(call.name) for call in answer.tool_calls))
        return names

    @cached_property
    def precedents(self) -> list[tuple[Row, float, float]]:
        """The near labelled rows that follow a result of the same tools, each with its similarity and its say."""
        near, rows = self._poll.near, self._poll.panel.labelled.rows
        own = _last_called(self._poll.question.after)
        found = zip((rows[index] for index in near.rows), near.similarities, near.weights, strict=True)
        return [precedent for precedent in found if _last_called(precedent[0].after) == own]

    def has_made_up_arguments(self, answer: Completion, *, required: bool = True) -> bool:
        for call in answer.tool_calls:
            if self._mentions.made_up(call, self.tools.get(call.name, {}).get("parameters", {}), required=required):
                return True
        return False

    def with_calls(self, answer: Completion) -> Features:
        names = {call.name for call in answer.tool_calls}
        return {
            "call": 1.0,
            "call: far": max(map(self._distance, names)),
            "call: made up": float(self.has_made_up_arguments(answer)),
            "call: made up, optional": float(self.has_made_up_arguments(answer, required=False)),
            "call: left out": float(self._leaves_out_a_number(answer)),
            "tools of the nearest rows": self._support(names),
        }

    def without_call(self) -> Features:
        return {
            "no call": 1.0,
            "no call: far": min(map(self._distance, self.tools), default=0.0),
            "tools of the nearest rows": self._support(set()),
        }

    def _leaves_out_a_number(self, answer: Completion) -> bool:
        """A later step serves only what is left of the request."""
        question = self._poll.question
        return not question.after and leaves_out_a_number(question.query, answer.tool_calls)

    def _distance(self, name: str) -> float:
        own = max(0.0, NEAR - self._ranking.similarities.get(name, 0.0)) if self._ranking else 0.0
        return min(own, self._lookups.get(name, own))

    def _support(self, names: set[str]) -> float:
        return sum(say for row, _, say in self.precedents if tools_in(row) == names)

    @cached_property
    def _mentions(self) -> Mentions:
        return Mentions(self.messages)


def messages_of(panel: Panel, question: Question) -> list[Message]:
    system = {"role": "system", "content": panel.layout.wording.system_text(question)}
    return read_messages([system, *question.turns], may_be_empty=True)


def requests_of(panel: Panel, question: Question) -> list[Message]:
    """Without the passages, which say nothing of what the user wants done."""
    return messages_of(panel, replace(question, text=question.sought) if question.passages_in else question)


def tools_in(row: Row) -> set[str]:
    return {call["name"] for call in as_calls(row.answer)}


def _last_called(turns: Messages) -> set[str]:
    calls = next((turn["tool_calls"] for turn in reversed(turns) if turn.get("tool_calls")), ())
    return {call.get("function", call)["name"] for call in calls}
