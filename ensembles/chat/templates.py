"""Turning messages into one member's tokens, through whatever chat template it has."""

import contextlib
import json
import re
import uuid
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from ensembles.chat import history
from ensembles.chat.calls import SHARED, CallFormat, describe, spell_calls, spell_out
from ensembles.chat.messages import Message, as_json
from ensembles.chat.output import END_THINK, THINK
from ensembles.chat.probes import REFUSALS, Calling, Probes
from ensembles.chat.shield import Shield
from ensembles.errors import InvalidInputError
from ensembles.members.base import Member
from ensembles.members.tokens.vocabulary import MARK

Tools = Sequence[Mapping[str, Any]]
_DROPPABLE = ("system", "tool")
"""The roles that a template may pass over in silence."""


@dataclass(frozen=True)
class Dialect:
    """The markers that a member writes otherwise than the shared text has them."""

    thought: tuple[str, str] | None
    lead: bytes
    """With its control tokens marked."""
    triggers: Sequence[str]
    in_calls: Sequence[str]
    """The control tokens that its calls hold."""
    continuing: bool


@dataclass(frozen=True)
class Rendered:
    tokens: list[int]
    lead: bytes = b""
    """The text that the template puts before an answer (a space, often), which is no part of the shared text."""
    opening: str = ""
    """The template ended by opening a thought. That is cut from the tokens, to be written into the shared reply."""
    format: CallFormat = SHARED
    dialect: Dialect | None = None
    stops: frozenset[int] = frozenset()
    """The control tokens that stop strings name."""


class Template:
    def __init__(self, member: Member) -> None:
        self._name, self._options = member.name, member.template_options
        self.vocabulary = vocabulary = member.vocabulary
        for option in member.template_options:
            if not re.search(rf"\b{re.escape(option)}\b", vocabulary.template):
                raise InvalidInputError(f"The chat template of {member.name} has no option {option!r}. Remove it.")
        self._probes = Probes(vocabulary, self._options)
        self._marked_lead = vocabulary.mark(self._probes.lead())
        initials = "".join({re.escape(spelling[0]) for spelling in vocabulary.reserved if not spelling[0].isalnum()})
        self._initials = re.compile(f"[{initials}]" if initials else "(?!)")
        if self._probes.hides_reasoning:
            warnings.warn(
                f"The way that {member.name} marks its reasoning is not understood, so it may show in answers.",
                stacklevel=2,
            )

    @property
    def can_think(self) -> bool:
        return self._probes.thought is not None

    @property
    def format(self) -> CallFormat:
        """The one in which it calls tools when it may choose."""
        return self._calling.format if self._calling else SHARED

    def render(
        self,
        messages: Sequence[Message],
        tools: Tools = (),
        instruction: str = "",
        format: CallFormat = SHARED,
        *,
        continuing: bool = False,
    ) -> Rendered:
        reserved = self.vocabulary.reserved_pattern
        # An option that is a string is a setting. One that is a list, such as `documents`, may hold anyone's text.
        data = {name: value for name, value in self._options.items() if not isinstance(value, str)}
        given = [messages, as_json(list(tools)), instruction, data]
        shield = Shield(self.vocabulary, reserved)
        text = self._text(shield.cover(given), format, continuing)
        # A template that joins or edits texts can make a spelling of its parts. Without its initial, it cannot.
        wider = Shield(self.vocabulary, re.compile(f"{reserved.pattern}|{self._initials.pattern}"))
        covered = wider.cover(given)
        if wider.covered != shield.covered:
            safe = self._text(covered, format, continuing)
            if len(reserved.findall(safe)) < len(reserved.findall(text)):
                shield, text = wider, safe

        if self.vocabulary.render is None:
            plain = continuing or (history.is_lone_question(messages) and not tools and not instruction)
            return Rendered(shield.encode(text, add_start=True), b"" if plain else b" ")
        text, opening = (text, "") if continuing else self._cut_open_thought(text)
        lead = b"" if continuing else self._marked_lead or self._space
        dialect = self._dialect(lead, format, [tool["name"] for tool in tools], continuing)
        tokens = shield.encode(text, add_start=False)
        return Rendered(tokens, b"".join(lead.split(MARK)[::2]), opening, format, dialect)

    def _text(self, given: Sequence[Any], format: CallFormat, continuing: bool) -> str:
        messages, tools, instruction, options = given
        calling = self._calling if tools or any(m.tool_calls or m.role == "tool" for m in messages) else None
        if calling and calling.format.start != format.start:
            calling = None
        if not calling:
            messages = spell_out(messages, format)
        elif not calling.writes_calls:
            messages = [spell_calls(message, format) for message in messages]
        elif not calling.format.between:
            messages = list(history.one_call_a_turn(messages))
        if tools and not (calling and calling.lists_tools):
            instruction, tools = f"{describe(tools, format)}\n\n{instruction}".rstrip(), ()
        if instruction:
            has_system = messages[0].role == "system"
            system = f"{messages[0].content}\n\n{instruction}" if has_system else instruction
            messages = [Message("system", system), *messages[has_system:]]

        if continuing:
            end = uuid.uuid4().hex
            messages = [*messages[:-1], replace(messages[-1], content=messages[-1].content + end)]
        text = self._render_any_turns(messages, tools, options, format, prompt=not continuing)
        if continuing and end not in text:
            raise InvalidInputError(f"The chat template of {self._name} drops the final message, so it cannot go on.")
        return text.partition(end)[0] if continuing else text

    def _render_any_turns(
        self, messages: Sequence[Message], tools: Tools, options: Mapping[str, Any], format: CallFormat, *, prompt: bool
    ) -> str:
        def apply(turns: Sequence[Message]) -> str:
            return self._apply(turns, tools, options, prompt=prompt)

        if self.vocabulary.render is None:
            return messages[0].content if history.is_lone_question(messages) else history.transcript(messages)
        for turns in (messages, history.with_short_ids(messages)):
            with contextlib.suppress(*REFUSALS):
                text = apply(turns)
                if _shows(text, turns):
                    return text
                # It may show a turn and yet change it, as by taking a switch such as /no_think out of it.
                marked = [replace(t, content=f"TURN{n}.") if t.role in _DROPPABLE else t for n, t in enumerate(turns)]
                if _shows(apply(marked), marked):
                    return text
        try:
            return apply(history.alternating(spell_out(messages, format)))
        except REFUSALS as error:
            raise InvalidInputError(f"The chat template of {self._name} refused the messages: {error}") from error

    def _apply(self, messages: Sequence[Message], tools: Tools, options: Mapping[str, Any], *, prompt: bool) -> str:
        assert self.vocabulary.render
        return self.vocabulary.render(
            [self._as_dict(message) for message in messages],
            tools=[{"type": "function", "function": tool} for tool in tools] or None,
            add_generation_prompt=prompt,
            **{**self._options, **options},
        )

    def _as_dict(self, message: Message) -> dict[str, Any]:
        turn: dict[str, Any] = {"role": message.role, "content": message.content}
        if message.role == "tool":
            turn |= {"tool_call_id": message.call_id, "name": message.name}
        for call in message.tool_calls:
            function: dict[str, Any] = {"name": call.name, "arguments": call.arguments}
            if self._calling and self._calling.arguments_as_text:
                function["arguments"] = json.dumps(call.arguments, ensure_ascii=False)
                turn["content"] = message.content or None
            turn.setdefault("tool_calls", []).append({"id": call.id, "type": "function", "function": function})
        return turn

    def _cut_open_thought(self, text: str) -> tuple[str, str]:
        opening, closing = self._probes.thought or (THINK, END_THINK)
        bare = text.rstrip()
        if not opening:
            return text, "" if bare.endswith(closing) else THINK
        return (bare.removesuffix(opening), THINK + text[len(bare) :]) if bare.endswith(opening) else (text, "")

    def _dialect(self, lead: bytes, format: CallFormat, names: Sequence[str], continuing: bool) -> Dialect | None:
        thought = self._probes.thought
        controls = self.vocabulary.mark(format.text).split(MARK)[1::2] if names else []
        if thought in (None, (THINK, END_THINK)) and not controls and not self._marked_lead:
            return None
        triggers = format.triggers(names) if format != SHARED else []
        return Dialect(thought, lead, triggers, sorted({control.decode() for control in controls}), continuing)

    @cached_property
    def _calling(self) -> Calling | None:
        calling = self._probes.calling()
        # The shared format's description explains the results too, so it needs nothing of the template.
        return None if calling and calling.format.start == SHARED.start and not calling.lists_tools else calling

    @cached_property
    def _space(self) -> bytes:
        """The space, if any, that this template or its tokenizer puts between the prompt and a reply."""
        question, answer = Message("user", "Hi"), Message("assistant", "Hello")
        try:
            texts = [self._apply(turns, (), self._options, prompt=True) for turns in ([question], [question, answer])]
        except REFUSALS:
            return b""
        prompt, whole = (self.vocabulary.spell(self.vocabulary.encode_prompt(t, add_start=False)) for t in texts)
        return b" " if whole.startswith(prompt + b" Hello") else b""


def _shows(text: str, turns: Sequence[Message]) -> bool:
    return all(turn.content.strip() in text for turn in turns if turn.role in _DROPPABLE)
