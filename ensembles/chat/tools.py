"""One tool-call format for all members, whatever their own, so that they can vote on the same bytes."""

import json
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

from ensembles.chat.messages import Message
from ensembles.errors import InvalidInputError
from ensembles.options import CallOptions, refuse_unknown
from ensembles.reply import ToolCall

OPEN, CLOSE = "<tool_call>", "</tool_call>"


@dataclass(frozen=True)
class Toolbox:
    tools: list[dict[str, Any]]
    """What the members may call in this reply, each with a name, a description and parameters."""
    required: bool
    parallel: bool

    @classmethod
    def of(cls, call: CallOptions) -> Self:
        tools = [_read_tool(tool) for tool in call.tools or ()]
        names = [tool["name"] for tool in tools]
        if len(set(names)) < len(names):
            raise InvalidInputError(f"Two tools share a name, among {names}. Rename one.")
        choice = call.tool_choice
        if choice in ("auto", "none"):
            return cls(tools if choice == "auto" else [], False, call.parallel_tool_calls)
        if not tools:
            raise InvalidInputError(f"tool_choice={choice!r} needs tools. Pass some, or leave it out.")
        if call.json_schema is not None:
            raise InvalidInputError(f"tool_choice={choice!r} forces a call, which leaves no room for a JSON reply.")
        if choice in ("any", "required"):
            return cls(tools, True, call.parallel_tool_calls)
        refuse_unknown([choice], [*names, "auto", "none", "any"], "tool_choice")
        return cls([tools[names.index(choice)]], True, False)


def _read_tool(tool: Mapping[str, Any]) -> dict[str, Any]:
    function = tool.get("function", tool)
    if not isinstance(function, Mapping) or not isinstance(function.get("name"), str):
        raise InvalidInputError(
            f'A tool needs a "name", and may have "description" and "parameters"; got {tool!r:.80}.'
        )
    refuse_unknown(function, ["name", "description", "parameters", "strict", "type"], "tool field")
    parameters = function.get("parameters") or {"type": "object", "properties": {}}
    if not isinstance(parameters, Mapping) or parameters.get("type", "object") != "object":
        raise InvalidInputError(f"The parameters of tool {function['name']!r} must be the JSON Schema of an object.")
    return {"name": function["name"], "description": function.get("description") or "", "parameters": parameters}


def describe(tools: Sequence[Mapping[str, Any]]) -> str:
    """The system text for a member whose template does not know this format."""
    listing = "\n".join(json.dumps(tool, ensure_ascii=False, default=str) for tool in tools)
    return (
        f"These tools are available:\n{listing}\n\n"
        "To use one, write a block like this and nothing after it, with one block for each call:\n"
        f'{OPEN}\n{{"name": "the tool", "arguments": {{"parameter": "value"}}}}\n{CLOSE}\n'
        "Its result comes back between <tool_response> tags. Once you have it, answer in plain words."
    )


def spell_out(messages: Sequence[Message]) -> list[Message]:
    """Calls and results as ordinary turns."""
    turns = []
    for message in messages:
        if message.role == "tool":
            turns.append(Message("user", f"<tool_response>\n{message.content}\n</tool_response>"))
        else:
            calls = [_spell_call(call) for call in message.tool_calls]
            turns.append(Message(message.role, "\n".join(filter(None, [message.content, *calls]))))
    return turns


def _spell_call(call: ToolCall) -> str:
    return f"{OPEN}\n{json.dumps({'name': call.name, 'arguments': call.arguments}, ensure_ascii=False)}\n{CLOSE}"


def parse_calls(text: str) -> list[ToolCall]:
    """The whole calls at the start of `text`. One that was cut off is left out."""
    calls = []
    while (text := text.lstrip()).startswith(OPEN):
        text = text.removeprefix(OPEN).lstrip()
        try:
            # The JSON parser finds the end, since an argument may itself hold the closing tag.
            call, end = json.JSONDecoder().raw_decode(text)
        except ValueError:
            break
        text = text[end:].lstrip()
        if not text.startswith(CLOSE):
            break
        text = text.removeprefix(CLOSE)
        calls.append(ToolCall(f"call_{uuid.uuid4().hex[:24]}", call["name"], call["arguments"]))
    return calls
