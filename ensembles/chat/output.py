"""Sorting generated text into reasoning, answer and tool calls as it arrives.

Text that may yet turn out to be a tag or a stop string is held back, so none of either reaches a stream.
"""

from collections.abc import Sequence
from typing import Literal

from ensembles.reply import Chunk

THINK, END_THINK = "<think>", "</think>"
Calls = Literal["at_start", "anywhere"]


class Output:
    def __init__(self, stop: Sequence[str], *, reasoning: bool, calls: Calls, triggers: Sequence[str]) -> None:
        self.stopped = False
        self._stop = stop
        self._calls = calls
        self._triggers = triggers
        self._part = "start" if reasoning else "answer"
        self._held = ""
        self._answered = False

    def feed(self, text: str, *, final: bool = False) -> Chunk:
        """What can be shown now. With `final`, nothing is held back for what might follow."""
        self._held += text
        reasoning = answer = ""
        if self._part == "start":
            start = self._held.lstrip()
            if start.startswith(THINK):
                self._held, self._part = start.removeprefix(THINK), "reasoning"
            elif final or not THINK.startswith(start):
                self._part = "answer"
        if self._part == "reasoning":
            reasoning, tag = self._take_until([END_THINK], final)
            if tag:
                self._held, self._part = self._held.removeprefix(tag), "gap"
        if self._part == "gap":
            self._held = self._held.lstrip()
            self._part = "answer" if self._held else "gap"
        if self._part == "answer":
            triggers = self._live_triggers()
            answer, tag = self._take_until([*triggers, *self._stop], final)
            self._answered |= bool(answer.strip())
            if tag in triggers:
                self._part = "calls"
            elif tag:
                self._part, self.stopped = "over", True
        return Chunk(answer, reasoning)

    @property
    def call_text(self) -> str:
        return self._held if self._part == "calls" else ""

    def _live_triggers(self) -> Sequence[str]:
        if self._calls == "anywhere":
            return self._triggers
        start = self._held.lstrip()
        return [] if self._answered else [t for t in self._triggers if t.startswith(start[: len(t)])]

    def _take_until(self, tags: Sequence[str], final: bool) -> tuple[str, str | None]:
        """Take the held text up to the first tag, or up to what could be the beginning of one."""
        held = self._held
        found = [(held.find(tag), tag) for tag in tags if tag in held]
        end, tag = min(found, key=lambda match: (match[0] + len(match[1]), match[0])) if found else (len(held), None)
        if tag is None and not final:
            end = next((i for i in range(len(held)) if any(tag.startswith(held[i:]) for tag in tags)), end)
        self._held = held[end:]
        return held[:end], tag
