"""How tool calls are written: in a model's own format, or in the one that members of different formats share."""

import itertools
import json
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ensembles.chat.arguments import Tags, literal
from ensembles.chat.messages import Message
from ensembles.chat.schemas import Schema
from ensembles.reply import ToolCall

COUNT, ID, MAYBE = "\x01", "\x02", "\x03"
"""In a format's text: a call's number, its id, and what encloses a part that a model may leave out."""


@dataclass(frozen=True)
class CallFormat:
    """Calls are `start NAME middle ARGUMENTS (between NAME middle ARGUMENTS)* end`."""

    start: str
    middle: str
    between: str | None
    """None if a turn holds one call at most."""
    end: str
    tag: str = ""
    """The beginning of `start` that can only mean a call. Without one, it takes a tool's name to tell."""
    tags: Tags | None = None
    """None if the arguments are a JSON object."""
    variant: tuple[str, str] | None = None
    """Another `start` and `middle` that the model may write."""

    def heads(self, name: str) -> list[str]:
        """What may stand before the first call's arguments."""
        pairs = [(self.start, self.middle), *([self.variant] if self.variant else [])]
        return [start + self._quoted(name) + middle for start, middle in pairs]

    def later_head(self, name: str) -> str:
        return f"{self.between}{self._quoted(name)}{self.middle}"

    def triggers(self, names: Collection[str]) -> list[str]:
        """The texts that turn an answer into calls."""
        return list(dict.fromkeys(self.tag or head for name in names for head in self.heads(name)))

    @property
    def text(self) -> str:
        """All of its fixed parts."""
        tags = (self.tags.key, *(self.tags.string or ()), *self.tags.other, self.tags.separator) if self.tags else ()
        return " ".join([*self.heads(""), self.between or "", self.end, *tags])

    def spell(self, calls: Sequence[ToolCall]) -> str:
        text = ""
        for number, call in enumerate(calls):
            head = self.later_head(call.name) if number and self.between else self.heads(call.name)[0]
            text += _plain(head, number)
            text += self.tags.spell(call.arguments) if self.tags else json.dumps(call.arguments, ensure_ascii=False)
        return text and text + _plain(self.end, 0)

    def parse(self, text: str, tools: Mapping[str, Schema]) -> Iterator[tuple[str, dict[str, Any]]]:
        """The name and arguments of each whole call at the start of `text`. One that was cut off is left out."""
        longest_first = sorted(tools, key=len, reverse=True)
        heads = [(name, head) for name in longest_first for head in self.heads(name)]
        closing = common_start(self.end, self.between or self.end).partition(MAYBE)[0]
        while found := next(((name, at) for name, head in heads if (at := re.match(_pattern(head), text))), None):
            name, text = found[0], text[found[1].end() :]
            try:
                # A parser finds the end, since an argument may itself hold the closing tag.
                arguments, text = self.tags.parse(text, tools[name]) if self.tags else _parse_json(text)
            except (ValueError, RecursionError):
                return
            if not re.match(_pattern(closing), text):
                return
            yield name, arguments
            heads = [(name, self.later_head(name)) for name in longest_first if self.between]

    def _quoted(self, name: str) -> str:
        return json.dumps(name, ensure_ascii=False)[1:-1]


SHARED = CallFormat(
    start='<tool_call>\n{"name": "',
    middle='", "arguments": ',
    between='}\n</tool_call>\n<tool_call>\n{"name": "',
    end="}\n</tool_call>",
    tag="<tool_call>",
)


def terminal(text: str) -> str:
    """A part of a format, in a grammar."""
    return f"/{_pattern(text)}/" if {COUNT, ID, MAYBE} & set(text) else literal(text)


def common_start(first: Sequence[str], second: Sequence[str]) -> str:
    pairs = zip(first, second, strict=False)
    return "".join(part for part, _ in itertools.takewhile(lambda pair: pair[0] == pair[1], pairs))


def _pattern(text: str) -> str:
    """In the syntax that Python and llguidance have in common."""
    escaped = re.sub(r"[ -/:-@\[-`{-~\n]", lambda found: rf"\x{ord(found[0]):02x}", text)
    optional = re.sub(f"{MAYBE}(.*?){MAYBE}", r"(?:\1)?", escaped)
    return optional.replace(COUNT, "[0-9]{1,4}").replace(ID, "[a-zA-Z0-9_-]{1,40}")


def _plain(text: str, number: int) -> str:
    return "".join(part for part in text.split(MAYBE) if ID not in part).replace(COUNT, str(number))


def _parse_json(text: str) -> tuple[dict[str, Any], str]:
    value, end = json.JSONDecoder().raw_decode(text)
    return value, text[end:]


def describe(tools: Sequence[Mapping[str, Any]], format: CallFormat) -> str:
    """The system text for a member whose template does not list tools, or not for this format."""
    listing = "\n".join(json.dumps(tool, ensure_ascii=False) for tool in tools)
    example = format.spell([ToolCall("", "the tool", {"parameter": "value"})])
    if format == SHARED:
        usage = (
            f"a block like this and nothing after it, with one block for each call:\n{example}\n"
            "Its result comes back between <tool_response> tags. Once you have it,"
        )
    else:
        usage = f"a call like this and nothing after it:\n{example}\nOnce you have its result,"
    return f"These tools are available:\n{listing}\n\nTo use one, write {usage} answer in plain words."


def spell_calls(message: Message, format: CallFormat) -> Message:
    """With its calls as part of its text."""
    if not message.tool_calls:
        return message
    return Message(message.role, "\n".join(filter(None, [message.content, format.spell(message.tool_calls)])))


def spell_out(messages: Sequence[Message], format: CallFormat) -> list[Message]:
    """Calls and results as ordinary turns."""
    return [
        Message("user", f"<tool_response>\n{message.content}\n</tool_response>")
        if message.role == "tool"
        else spell_calls(message, format)
        for message in messages
    ]
