"""Turning messages into one member's tokens, through whatever chat template it has."""

import itertools
import json
import re
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from jinja2 import TemplateError

from ensembles.chat import tools as tool_format
from ensembles.chat.messages import Message
from ensembles.errors import InvalidInputError
from ensembles.members.base import Member
from ensembles.members.tokens.vocabulary import Vocabulary
from ensembles.reply import ToolCall

# A template is a program, and can fail in any of these ways on turns that it did not expect.
_REFUSALS = (TemplateError, TypeError, ValueError, LookupError)
_OPEN_THOUGHT = re.compile(r"<think>\s*\Z")
Tools = Sequence[Mapping[str, Any]]


@dataclass(frozen=True)
class Rendered:
    tokens: list[int]
    lead: bytes = b""
    """What the template puts before a reply (a space, often), which is no part of the shared text."""
    opens_thought: bool = False
    """The template ended on `<think>`. That is cut from the tokens, to be written into the shared reply."""


class Template:
    def __init__(self, member: Member) -> None:
        self._name, self._options = member.name, member.template_options
        self._vocabulary = member.vocabulary
        for option in member.template_options:
            if not re.search(rf"\b{re.escape(option)}\b", self._vocabulary.template):
                raise InvalidInputError(f"The chat template of {member.name} has no option {option!r}. Remove it.")

    @property
    def can_think(self) -> bool:
        return "<think>" in self._vocabulary.template

    def render(self, messages: Sequence[Message], tools: Tools = (), instruction: str = "") -> Rendered:
        shield = _Shield(self._vocabulary)
        messages = [shield.cover_message(message) for message in messages]
        tools, instruction = shield.cover(list(tools)), shield.cover(instruction)
        if not self._knows_tools:
            messages = tool_format.spell_out(messages)
            instruction = f"{tool_format.describe(tools)}\n\n{instruction}".rstrip() if tools else instruction
            tools = ()
        if instruction:
            has_system = messages[0].role == "system"
            system = f"{messages[0].content}\n\n{instruction}" if has_system else instruction
            messages = [Message("system", system), *messages[has_system:]]

        if self._vocabulary.render is None:
            alone = len(messages) == 1 and messages[0].role == "user"
            text = messages[0].content if alone else _transcript(messages)
            return Rendered(shield.encode(text, add_start=True), b"" if alone else b" ")
        text, opens_thought = _OPEN_THOUGHT.subn("", self._render_any_turns(messages, tools))
        return Rendered(shield.encode(text, add_start=False), self._lead, bool(opens_thought))

    def _render_any_turns(self, messages: Sequence[Message], tools: Tools) -> str:
        try:
            text = self._apply(messages, tools)
            if all(message.content.strip() in text for message in messages if message.role == "system"):
                return text
        except _REFUSALS:
            pass
        try:
            return self._apply(_alternating(tool_format.spell_out(messages)), tools)
        except _REFUSALS as error:
            raise InvalidInputError(f"The chat template of {self._name} refused the messages: {error}") from error

    def _apply(self, messages: Sequence[Message], tools: Tools = (), *, add_generation_prompt: bool = True) -> str:
        assert self._vocabulary.render
        return self._vocabulary.render(
            [_as_dict(message) for message in messages],
            tools=[{"type": "function", "function": tool} for tool in tools] or None,
            add_generation_prompt=add_generation_prompt,
            **self._options,
        )

    @cached_property
    def _knows_tools(self) -> bool:
        """Whether the template lists tools, shows their results, and writes calls in the shared format."""
        if self._vocabulary.render is None:
            return False
        tool = {"name": "probe", "description": "PURPOSE", "parameters": {"type": "object", "properties": {}}}
        call = Message("assistant", "", (ToolCall("123456789", "probe", {}),))
        try:
            text = self._apply([Message("user", "Hi"), call, Message("tool", "RESULT")], [tool])
        except _REFUSALS:
            return False
        return all(part in text for part in ("PURPOSE", "RESULT", f'{tool_format.OPEN}\n{{"name": "probe"'))

    @cached_property
    def _lead(self) -> bytes:
        """The space, if any, that this template or its tokenizer puts between the prompt and a reply."""
        question = Message("user", "Hi")
        try:
            texts = self._apply([question]), self._apply([question, Message("assistant", "Hello")])
        except _REFUSALS:
            return b""
        prompt, whole = (self._vocabulary.spell(self._vocabulary.encode_prompt(t, add_start=False)) for t in texts)
        return b" " if whole.startswith(prompt + b" Hello") else b""


def _as_dict(message: Message) -> dict[str, Any]:
    turn: dict[str, Any] = {"role": message.role, "content": message.content}
    if message.tool_calls:
        turn["tool_calls"] = [
            {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.arguments}}
            for call in message.tool_calls
        ]
    return turn


def _alternating(messages: Sequence[Message]) -> list[Message]:
    """What the strictest templates accept: user, assistant, user, and no system turn."""
    runs = itertools.groupby(messages, key=lambda message: "assistant" if message.role == "assistant" else "user")
    turns = [Message(role, "\n\n".join(message.content for message in run)) for role, run in runs]
    return turns if turns[0].role == "user" else [Message("user", ""), *turns]


def _transcript(messages: Sequence[Message]) -> str:
    return "".join(f"{message.role.capitalize()}: {message.content}\n\n" for message in messages) + "Assistant:"


class _Shield:
    """Keeps control-token spellings in users' text from becoming control tokens.

    They cross the template and the tokenizer as unguessable words, which are then replaced by their plain tokens.
    """

    def __init__(self, vocabulary: Vocabulary) -> None:
        self._vocabulary = vocabulary
        self._nonce = uuid.uuid4().hex
        self._covered: list[str] = []

    def cover_message(self, message: Message) -> Message:
        calls = (replace(c, name=self.cover(c.name), arguments=self.cover(c.arguments)) for c in message.tool_calls)
        return Message(message.role, self.cover(message.content), tuple(calls))

    def cover(self, value: Any) -> Any:
        if isinstance(value, str):
            return self._vocabulary.reserved_pattern.sub(self._word_for, value)
        if isinstance(value, Mapping):
            return {self.cover(key): self.cover(item) for key, item in value.items()}
        return [self.cover(item) for item in value] if isinstance(value, list | tuple) else value

    def _word_for(self, match: re.Match[str]) -> str:
        if match[0] not in self._covered:
            self._covered.append(match[0])
        return f"x{self._nonce}x{self._covered.index(match[0])}x"

    def encode(self, text: str, *, add_start: bool) -> list[int]:
        vocabulary = self._vocabulary
        tokens = vocabulary.encode_prompt(text, add_start=add_start)
        if not self._covered:
            return tokens
        reserved = {spelling.encode() for spelling in vocabulary.reserved} | {None}
        uncovered: list[int] = []
        for _, group in itertools.groupby(tokens, key=lambda token: vocabulary.piece(token) in reserved):
            run = list(group)
            spelt = vocabulary.spell(run).decode(errors="ignore")
            original, found = re.subn(rf"x{self._nonce}x(\d+)x", lambda word: self._covered[int(word[1])], spelt)
            uncovered += vocabulary.encode_literal(original) if found else run
        return uncovered


def schema_instruction(schema: Mapping[str, Any]) -> str:
    return f"Give your answer as JSON that follows this schema:\n{json.dumps(schema, ensure_ascii=False, default=str)}"
