"""One call's messages, tools and schema: what each member reads, and what may be written in reply."""

import json
import weakref
from collections.abc import Mapping

from ensembles.chat.messages import Prompt, read_messages
from ensembles.chat.output import Calls
from ensembles.chat.shapes import grammar_for
from ensembles.chat.templates import Rendered, Template, schema_instruction
from ensembles.chat.tools import Toolbox
from ensembles.chat.turn import Turn
from ensembles.errors import ContextOverflowError, InvalidInputError
from ensembles.members.base import Member
from ensembles.options import CallOptions

_templates: weakref.WeakKeyDictionary[Member, Template] = weakref.WeakKeyDictionary()


class Conversation:
    def __init__(self, prompt: Prompt, call: CallOptions, *, may_be_empty: bool = False) -> None:
        self._call = call
        self._messages = read_messages(prompt, may_be_empty=may_be_empty)
        self._toolbox = Toolbox.of(call)
        if call.raw and (self._toolbox.tools or not isinstance(prompt, str)):
            raise InvalidInputError("raw=True continues a string as it is, so it takes neither messages nor tools.")
        self._length = self._measure()

    def check_fits(self, member: Member, window: int) -> None:
        """Refuse what could not fit even as the member's longest tokens, before spending time on tokenizing it."""
        if (at_least := self._length // member.vocabulary.longest_token) > window:
            raise ContextOverflowError.of(member.name, f"at least {at_least}", window)

    def render(self, members: list[Member]) -> dict[Member, Rendered]:
        """The prompt of each of the members that will write the reply together."""
        return {member: self._render(member) for member in members}

    def turn(self, prompts: Mapping[Member, Rendered]) -> Turn:
        """The reply that the members with these prompts are about to write."""
        call, toolbox = self._call, self._toolbox
        can_think = not call.raw and any(_template(member).can_think for member in prompts)
        calls: Calls = "never"
        if toolbox.tools:
            calls = "at_start" if toolbox.required or call.json_schema is not None else "anywhere"
        opening = b"<think>\n" if any(prompt.opens_thought for prompt in prompts.values()) else b""
        return Turn(call, grammar_for(toolbox, call.json_schema, can_think=can_think), calls, opening)

    def _render(self, member: Member) -> Rendered:
        if self._call.raw:
            return Rendered(member.vocabulary.encode_prompt(self._messages[0].content, add_start=True))
        instruction = "" if self._call.json_schema is None else schema_instruction(self._call.json_schema)
        return _template(member).render(self._messages, self._toolbox.tools, instruction)

    def _measure(self) -> int:
        calls = [call for message in self._messages for call in message.tool_calls]
        values = [*self._toolbox.tools, self._call.json_schema, *([c.id, c.name, c.arguments] for c in calls)]
        texts = [message.content for message in self._messages]
        try:
            texts += [json.dumps(value, ensure_ascii=False, default=str) for value in values if value]
        except (TypeError, ValueError, RecursionError) as error:
            raise InvalidInputError(f"A tool, a tool call or the schema is not JSON: {error}") from error
        try:
            "".join(texts).encode()
        except UnicodeEncodeError as error:
            raise InvalidInputError(
                f"The prompt is not valid Unicode ({error.reason}). Decode its source again."
            ) from None
        return sum(map(len, texts))


def check_call(call: CallOptions) -> None:
    """Refuse a bad tool or schema without a prompt or a member."""
    grammar_for(Toolbox.of(call), call.json_schema, can_think=False)


def _template(member: Member) -> Template:
    if member not in _templates:
        _templates[member] = Template(member)
    return _templates[member]
