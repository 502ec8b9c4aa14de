"""One step of an agent: its tools, their ranking, and what speaks for a call whichever model made it."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

from ensembles.backends.calls import Completion, Messages, Steps
from ensembles.chat.messages import Message, read_messages
from ensembles.chat.tools import Toolbox
from ensembles.deciding import forms
from ensembles.deciding.poll import Features, Poll
from ensembles.deciding.tools.grounding import Mentions, leaves_out_a_number
from ensembles.deciding.tools.ranking import Ranking, rank
from ensembles.options import CallOptions
from ensembles.rows.files import Row
from ensembles.scoring.values import as_calls

NEAR = 0.6
"""A tool that is more similar than this is no likelier to be the right one."""
MADE_UP = 0.5
"""The most that a call with a made-up argument is trusted."""
ROW_DISCOUNT = 0.15
"""Two requests are more alike than a request and a description, by about this much."""


class Step:
    def __init__(self, poll: Poll) -> None:
        self._poll = poll
        self._ranking: Ranking | None = None

    @classmethod
    def of(cls, poll: Poll) -> "Step":
        return poll.once("step", lambda: cls(poll))

    @cached_property
    def given(self) -> dict[str, Mapping[str, Any]]:
        """The tools by name, as the caller spelt them. A provider's built-in tool may have no name."""
        return {tool.get("function", tool).get("name"): tool for tool in self._poll.question.options.get("tools") or ()}

    def offer(self, names: Sequence[str] | None) -> dict[str, Any]:
        """The question's options with only these tools. None stands for all."""
        question = self._poll.question
        if names is None:
            return dict(question.options)
        if not names:
            return dict(forms.without_tools(question).options)
        return {**question.options, "tools": [self.given[name] for name in names]}

    def rank(self) -> Steps[Ranking]:
        if self._ranking is None:
            suggested: dict[str, float] = {}
            for row, similarity, _ in reversed(self.precedents):
                suggested |= dict.fromkeys(tools_in(row), similarity - ROW_DISCOUNT)
            tools = Toolbox.of(CallOptions.of({"tools": self._poll.question.options["tools"]})).tools
            self._ranking = yield from rank(self._messages, tools, self._poll.panel.tool_embedders, suggested)
        return self._ranking

    @cached_property
    def precedents(self) -> list[tuple[Row, float, float]]:
        """The near labelled rows that follow a result of the same tools, each with its similarity and its say."""
        near, rows = self._poll.near, self._poll.panel.labelled.rows
        own = _last_called(self._poll.question.after)
        found = zip((rows[index] for index in near.rows), near.similarities, near.weights, strict=True)
        return [precedent for precedent in found if _last_called(precedent[0].after) == own]

    def has_made_up_arguments(self, answer: Completion, *, required: bool = True) -> bool:
        for call in answer.tool_calls:
            tool = self.given.get(call.name, {})
            if self._mentions.made_up(call, tool.get("function", tool).get("parameters") or {}, required=required):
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
            "no call: far": min(map(self._distance, self.given), default=0.0),
            "tools of the nearest rows": self._support(set()),
        }

    def _leaves_out_a_number(self, answer: Completion) -> bool:
        """A later step serves only what is left of the request."""
        question = self._poll.question
        return not question.after and leaves_out_a_number(question.query, answer.tool_calls)

    def _distance(self, name: str) -> float:
        return max(0.0, NEAR - self._ranking.similarities.get(name, 0.0)) if self._ranking else 0.0

    def _support(self, names: set[str]) -> float:
        return sum(say for row, _, say in self.precedents if tools_in(row) == names)

    @cached_property
    def _messages(self) -> list[Message]:
        question = self._poll.question
        system = {"role": "system", "content": self._poll.panel.layout.wording.system_text(question)}
        return read_messages([system, *question.turns], may_be_empty=True)

    @cached_property
    def _mentions(self) -> Mentions:
        return Mentions(self._messages)


def tools_in(row: Row) -> set[str]:
    return {call["name"] for call in as_calls(row.answer)}


def _last_called(turns: Messages) -> set[str]:
    calls = next((turn["tool_calls"] for turn in reversed(turns) if turn.get("tool_calls")), ())
    return {call.get("function", call)["name"] for call in calls}
