"""The assistant's turn while it is being written: what may come next, and what its text becomes."""

from dataclasses import dataclass, field

from ensembles.chat.grammar import Grammar
from ensembles.chat.output import END_THINK, THINK, Calls, Output
from ensembles.errors import IncompleteOutputError, InvalidCall
from ensembles.options import CallOptions
from ensembles.reply import Chunk, ToolCall


@dataclass(frozen=True)
class Content:
    text: str
    reasoning: str
    tool_calls: list[ToolCall]
    start: int
    """Where `text` begins among all the characters that were fed."""
    invalid_calls: list[InvalidCall] = field(default_factory=list)


class Turn:
    def __init__(self, call: CallOptions, grammar: Grammar | None, calls: Calls, opening: bytes) -> None:
        self.grammar = grammar
        self.opening = opening
        """What the reply begins with, before any vote."""
        self._output = Output(call.stop or (), reasoning=not call.raw, calls=calls)
        self._needs_whole = call.json_schema is not None or calls == "at_start"
        self._raw = call.raw
        self._written: list[str] = []
        self._chunks: list[Chunk] = []

    @property
    def stopped(self) -> bool:
        return self._output.stopped

    def feed(self, text: str, *, final: bool = False) -> Chunk:
        """What can be shown now."""
        self._written.append(text)
        self._chunks.append(self._output.feed(text, final=final))
        return self._chunks[-1]

    def content(self, *, cut: bool) -> Content:
        """After the final `feed`. `cut` says that the tokens ran out."""
        text, grammar = "".join(chunk.text for chunk in self._chunks), self.grammar
        # A bare number is valid JSON at any length, so being complete does not mean that it was not cut.
        broken = self.stopped or (cut and text[-1:].isdigit() and grammar and not grammar.exhausted)
        if self._needs_whole and grammar and (broken or not grammar.complete):
            cause = "a stop string; remove it" if self.stopped else "max_tokens or a member's window; allow more"
            raise IncompleteOutputError(f"The structured reply was cut off by {cause}.")
        written = "".join(self._written)
        thought = not self._raw and written.lstrip().startswith(THINK)
        start = written.find(text, written.find(END_THINK) + len(END_THINK) if thought else 0)
        return Content(text, "".join(chunk.reasoning for chunk in self._chunks), self._output.tool_calls(), start)
