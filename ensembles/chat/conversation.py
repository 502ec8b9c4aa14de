"""One call's messages, tools and schema: what each member reads, and what may be written in reply."""

import json
import weakref
from collections.abc import Mapping
from dataclasses import replace

from ensembles.chat.calls import SHARED, CallFormat
from ensembles.chat.messages import Prompt, read_messages
from ensembles.chat.output import END_THINK, THINK
from ensembles.chat.schemas import Schema
from ensembles.chat.shapes import Shape, grammar_for
from ensembles.chat.templates import Rendered, Template
from ensembles.chat.tools import Toolbox, names_every_argument
from ensembles.chat.turn import Turn
from ensembles.errors import ContextOverflowError, InvalidInputError
from ensembles.members.base import Member
from ensembles.options import CallOptions

SCHEMA_PROMPT = "Give your answer as JSON that follows this schema:\n{schema}"
OBJECT_PROMPT = "Give your answer as a JSON object."  # shown {"type": "object"}, small models copy its key

_templates: weakref.WeakKeyDictionary[Member, Template] = weakref.WeakKeyDictionary()


class Conversation:
    def __init__(self, prompt: Prompt, call: CallOptions, *, may_be_empty: bool = False) -> None:
        self._call = call
        self._messages = read_messages(prompt, may_be_empty=may_be_empty)
        self._toolbox = Toolbox.of(call)
        if call.raw and (self._toolbox.tools or not isinstance(prompt, str)):
            raise InvalidInputError("raw=True continues a string as it is, so it takes neither messages nor tools.")
        self._length = self._measure()
        self._continuing, self._thought_so_far = call.continue_final_message, ""
        if self._continuing:
            self._check_continuable()
            final = self._messages[-1].content.lstrip()
            if final.startswith(THINK) and END_THINK not in final and len(self._messages) > 1:
                # Each member has its own markers, so an unfinished thought goes into the shared text.
                self._messages, self._continuing, self._thought_so_far = self._messages[:-1], False, final

    def check_fits(self, member: Member, window: int) -> None:
        """Refuse what could not fit even as the member's longest tokens, before spending time on tokenizing it."""
        if (at_least := self._length // member.vocabulary.longest_token) > window:
            raise ContextOverflowError.of(member.name, f"at least {at_least}", window)

    def render(self, members: list[Member]) -> dict[Member, Rendered]:
        """The prompt of each of the members that will write the reply together."""
        check_call(self._call)
        format = self._format(members)
        try:
            return {member: replace(self._render(member, format), stops=self._stops(member)) for member in members}
        except RecursionError:
            raise InvalidInputError("The arguments of a tool call are nested too deeply.") from None

    def turn(self, prompts: Mapping[Member, Rendered]) -> Turn:
        """The reply that the members with these prompts are about to write."""
        shape = replace(
            _shape(self._call, self._toolbox),
            format=next(iter(prompts.values())).format,
            may_think=not (self._call.raw or self._continuing),
            thinks=not self._call.raw and any(_template(member).can_think for member in prompts),
        )
        opening = self._thought_so_far or max((prompt.opening for prompt in prompts.values()), key=len)
        return Turn(self._call, shape, grammar_for(shape), opening.encode())

    def _render(self, member: Member, format: CallFormat) -> Rendered:
        if self._call.raw:
            return Rendered(member.vocabulary.encode_prompt(self._messages[0].content, add_start=True))
        tools, instruction = self._toolbox.tools, self._instruction()
        return _template(member).render(self._messages, tools, instruction, format, continuing=self._continuing)

    def _stops(self, member: Member) -> frozenset[int]:
        stop = self._call.stop or ()
        return frozenset(token for token, text in member.vocabulary.control.items() if text in stop)

    def _check_continuable(self) -> None:
        last = self._messages[-1]
        if last.role != "assistant" or last.tool_calls:
            raise InvalidInputError("continue_final_message needs messages that end on the assistant's text.")
        if self._call.json_schema is not None or self._toolbox.required:
            raise InvalidInputError(
                "continue_final_message cannot go with a json_schema or a forced call, which shape a whole reply."
            )

    def _format(self, members: list[Member]) -> CallFormat:
        """The members' own way to call tools, if they have the same one and it can express this call."""
        if not self._toolbox.tools and not any(message.tool_calls for message in self._messages):
            return SHARED
        own, *others = {_template(member).format for member in members}
        could_be_json = not own.tag and self._call.json_schema is not None
        unnamed = own.tags and not all(map(names_every_argument, self._toolbox.tools))
        return SHARED if others or could_be_json or unnamed else own

    def _instruction(self) -> str:
        if self._call.json_schema is None:
            return ""
        usual = OBJECT_PROMPT if self._call.json_schema == {"type": "object"} else SCHEMA_PROMPT
        wording = usual if self._call.schema_prompt is None else self._call.schema_prompt
        return wording.replace("{schema}", json.dumps(self._call.json_schema, ensure_ascii=False, default=str))

    def _measure(self) -> int:
        calls = [call for message in self._messages for call in message.tool_calls]
        values = [*self._toolbox.tools, self._call.json_schema, *([c.id, c.name, c.arguments] for c in calls)]
        texts = [message.content + message.call_id + message.name for message in self._messages]
        texts.append(self._call.schema_prompt or "")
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
    _shape(call, Toolbox.of(call))


def _shape(call: CallOptions, toolbox: Toolbox) -> Shape:
    schema = None if call.json_schema is None else Schema.of(call.json_schema, "The schema")
    return Shape(schema, toolbox.schemas(), toolbox.required, toolbox.parallel)


def _template(member: Member) -> Template:
    if member not in _templates or _templates[member].vocabulary is not member.vocabulary:  # its files may change
        _templates[member] = Template(member)
    return _templates[member]
