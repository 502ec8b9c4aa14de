"""Keeping users' text from becoming control tokens.

Their spellings cross the template and the tokenizer as unguessable words, which then give way to their plain tokens.
"""

import itertools
import re
import uuid
from collections.abc import Mapping
from typing import Any

from ensembles.chat.messages import Message
from ensembles.members.tokens.vocabulary import Vocabulary
from ensembles.reply import ToolCall


class Shield:
    def __init__(self, vocabulary: Vocabulary, pattern: re.Pattern[str]) -> None:
        self.covered: list[str] = []
        self._vocabulary = vocabulary
        self._pattern = pattern
        self._nonce = uuid.uuid4().hex

    def cover(self, value: Any) -> Any:
        if isinstance(value, str):
            return self._pattern.sub(self._word_for, value)
        if isinstance(value, Message):
            return Message(value.role, *self.cover([value.content, value.tool_calls, value.call_id, value.name]))
        if isinstance(value, ToolCall):
            return ToolCall(*self.cover([value.id, value.name, value.arguments]))
        if isinstance(value, Mapping):
            return {self.cover(key): self.cover(item) for key, item in value.items()}
        return [self.cover(item) for item in value] if isinstance(value, list | tuple) else value

    def _word_for(self, match: re.Match[str]) -> str:
        if match[0] not in self.covered:
            self.covered.append(match[0])
        return f"x{self._nonce}x{self.covered.index(match[0])}x"

    def encode(self, text: str, *, add_start: bool) -> list[int]:
        vocabulary = self._vocabulary
        tokens = vocabulary.encode_prompt(text, add_start=add_start)
        if not self.covered:
            return tokens
        reserved = {spelling.encode() for spelling in vocabulary.reserved} | {None}
        uncovered: list[int] = []
        for _, group in itertools.groupby(tokens, key=lambda token: vocabulary.piece(token) in reserved):
            run = list(group)
            spelt = vocabulary.spell(run).decode(errors="ignore")
            original, found = re.subn(rf"x{self._nonce}x(\d+)x", lambda word: self.covered[int(word[1])], spelt)
            uncovered += vocabulary.encode_literal(original) if found else run
        return uncovered
