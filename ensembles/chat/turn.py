"""The assistant's turn while it is being written: what may come next, and what its text becomes."""

import json
from collections import Counter
from dataclasses import dataclass
from typing import Any

from ensembles.chat.grammar import Grammar
from ensembles.chat.output import END_THINK, THINK, Output
from ensembles.chat.schemas import Schema
from ensembles.chat.shapes import Shape
from ensembles.errors import IncompleteOutputError, InvalidCall, InvalidOutputError
from ensembles.options import CallOptions
from ensembles.reply import Chunk, ToolCall, call_id

LOOP = 10
"""A model that has written one call this often is going in circles. Fewer may be meant, as when dice are rolled."""


@dataclass(frozen=True)
class Content:
    text: str
    reasoning: str
    tool_calls: list[ToolCall]
    start: int
    """Where `text` begins among all the characters that were fed."""
    invalid_calls: list[InvalidCall]
    """Whole calls that break their schema. They are not among `tool_calls`."""


class Turn:
    def __init__(self, call: CallOptions, shape: Shape, grammar: Grammar | None, opening: bytes) -> None:
        self.grammar = grammar
        self.opening = opening
        """What the reply begins with, before any vote."""
        self._output = Output(call.stop or (), reasoning=shape.may_think, calls=shape.calls, triggers=shape.triggers)
        self._shape = shape
        self._written: list[str] = []
        self._chunks: list[Chunk] = []

    @property
    def stopped(self) -> bool:
        """Whether the reply is over, by a stop string or by a loop of calls."""
        return self._output.stopped or self._has_repeated(LOOP)

    @property
    def repeats(self) -> bool:
        """Whether a call was written twice. If the tokens then ran out, the reply was going in circles."""
        return self._has_repeated(2)

    def feed(self, text: str, *, final: bool = False) -> Chunk:
        """What can be shown now."""
        self._written.append(text)
        self._chunks.append(self._output.feed(text, final=final))
        return self._chunks[-1]

    def content(self, *, cut: bool) -> Content:
        """After the final `feed`. `cut` says that the tokens ran out."""
        text, grammar = "".join(chunk.text for chunk in self._chunks), self.grammar
        # A bare number is valid JSON at any length, so being complete does not mean that it was not cut.
        broken = self._output.stopped or (cut and text[-1:].isdigit() and grammar and not grammar.exhausted)
        if self._shape.strict and grammar and (broken or not grammar.complete) and not self.repeats:
            cause = "a stop string; remove it" if self.stopped else "max_tokens or a member's window; allow more"
            raise IncompleteOutputError(f"The structured reply was cut off by {cause}.")
        written = "".join(self._written)
        thought = self._shape.may_think and written.lstrip().startswith(THINK)
        start = written.find(text, written.find(END_THINK) + len(END_THINK) if thought else 0)
        schema = self._shape.schema
        if schema and not self._output.call_text and (reason := _violation(schema, text)):
            raise InvalidOutputError(f"The reply breaks its schema: {reason} It was: {text!r:.300}")
        valid, invalid = self._calls(ran_away=cut or self._has_repeated(LOOP))
        return Content(text, "".join(chunk.reasoning for chunk in self._chunks), valid, start, invalid)

    def _calls(self, *, ran_away: bool) -> tuple[list[ToolCall], list[InvalidCall]]:
        """A reply that did not end by itself gives each of its calls once."""
        valid, invalid, tools = [], [], self._shape.tools
        parsed = self._shape.format.parse(self._output.call_text, tools)
        for name, arguments in {_key(*call): call for call in parsed}.values() if ran_away else parsed:
            if reason := tools[name].violation(arguments):
                invalid.append(InvalidCall(call_id(), name, json.dumps(arguments, ensure_ascii=False), reason))
            else:
                valid.append(ToolCall(call_id(), name, arguments))
        return valid, invalid

    def _has_repeated(self, times: int) -> bool:
        text, tools = self._output.call_text, self._shape.tools
        # This runs on every round, and counting names is far cheaper than parsing.
        if not any(text.count(name) >= times for name in tools):
            return False
        named = {name: schema for name, schema in tools.items() if name in text}
        counts = Counter(_key(*call) for call in self._shape.format.parse(text, named))
        return max(counts.values(), default=0) >= times


def _key(name: str, arguments: dict[str, Any]) -> str:
    return json.dumps([name, arguments], sort_keys=True)


def _violation(schema: Schema, text: str) -> str | None:
    try:
        return schema.violation(json.loads(text))
    except (ValueError, RecursionError) as error:  # a number too long or a value too deep for Python
        return f"it cannot be read ({error})."
