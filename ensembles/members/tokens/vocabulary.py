"""A tokenizer seen as bytes: what each token spells, and how text that continues a prompt is split."""

import codecs
import contextlib
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Mapping

_REPLY_TAGS = {"<think>", "</think>", "<tool_call>", "</tool_call>"}
_CHAT_TAGS = _REPLY_TAGS | {"<tool_response>", "</tool_response>"}
_CONTROL_SPELLING = re.compile(r"<[|\uff5c].*[|\uff5c]>")  # some tokenizers leave these unflagged
_TAG = re.compile(r"<.+>|\[.+\]")

MARK = b"\xff"
"""Encloses the spelling of a control token in text. No token spells this byte, so no text can pose as one."""


def ends_inside_character(data: bytes) -> bool:
    return codecs.utf_8_decode(data, "ignore", False)[1] < len(data)


class Vocabulary(ABC):
    """What all tokenizers have in common. It never changes, so any thread may call."""

    _byte_level: bool
    _start_tokens: list[int]

    def __init__(
        self,
        added: Mapping[str, int],
        special: Collection[str],
        end_tokens: Collection[int],
        template: str,
        render: Callable[..., str] | None,
        thought: tuple[str, str] | None,
    ) -> None:
        """`added` are the tokens that are matched whole, of which `special` are flagged as no part of any text."""
        self.template = template
        self.render = render
        self.thought = thought
        """What opens and closes reasoning, if the tokenizer says."""
        ends = [*(_turn_end(render, added) if render else ()), *end_tokens]
        self.end_tokens = frozenset(ends)
        self.end_token = next(iter(ends), None)
        """The one that is scored as the end of a reply."""
        control = {
            text
            for text, token in added.items()
            if text not in _REPLY_TAGS
            and (text in special or token in self.end_tokens or _CONTROL_SPELLING.fullmatch(text))
            and not re.fullmatch(r"<0x..>", text)
        }
        self._added = added
        self._added_pattern = _any_of(added.keys() - control)
        tags = {text for text in added if text in _CHAT_TAGS or (text in template and _TAG.fullmatch(text))}
        self.reserved = control | tags
        """Spellings that must stay text inside a user's message."""
        self.reserved_pattern = _any_of(self.reserved)

        self.control = {added[text]: text for text in control}
        """The spelling of each control token."""
        self._control_pattern = _any_of(control)

    def _set_pieces(self, pieces: Mapping[int, bytes]) -> None:
        self._pieces = {
            token: piece for token, piece in pieces.items() if token not in self.control and MARK not in piece
        }
        self.size = max(pieces) + 1
        """Ids below this have a token. A model may pad its table beyond it."""
        self.longest_token = max(*map(len, pieces.values()), *map(len, self._added))

    @abstractmethod
    def _split(self, text: str) -> list[int]:
        """As the start of a text, with its added tokens, and with no start token put before it."""

    @abstractmethod
    def _split_plain(self, text: str) -> list[int]:
        """As the rest of a text."""

    @abstractmethod
    def _split_bytes(self, data: bytes) -> list[int]:
        """The start of a character."""

    def piece(self, token: int) -> bytes | None:
        """What a token spells; None for a control token or an id beyond the table."""
        return self._pieces.get(token)

    def spell(self, tokens: Iterable[int]) -> bytes:
        return b"".join(self._pieces.get(token, b"") for token in tokens)

    def encode_prompt(self, text: str, *, add_start: bool) -> list[int]:
        """As the tokenizer itself would: control spellings become control tokens."""
        tokens = self._split(text)
        if add_start and tokens[: len(self._start_tokens)] != self._start_tokens:
            return [*self._start_tokens, *tokens]
        return tokens

    def encode_literal(self, text: str) -> list[int]:
        """With no added token and no space in front."""
        tokens = self._split_plain(text)
        if self.control.keys().isdisjoint(tokens):
            return tokens
        # Some vocabularies hold their control tokens as ordinary words too.
        return [part for token in tokens for part in self._letters(token)]

    def mark(self, text: str) -> bytes:
        """A template's own text, with its control spellings marked for `encode_text`."""
        return MARK.join(part.encode() for part in self._control_pattern.split(text))

    def encode_text(self, data: bytes) -> list[int]:
        """Text that continues a prompt. It may end inside a character, and only marks yield control tokens."""
        if MARK in data:
            before, spelling, after = data.split(MARK, 2)
            return [*self.encode_text(before), self._added[spelling.decode()], *self.encode_text(after)]
        text, used = codecs.utf_8_decode(data, "ignore", False)
        unfinished = data[used:]
        if unfinished and self._byte_level and text.endswith(" "):
            text, unfinished = text[:-1], b" " + unfinished  # these vocabularies join a space to what follows
        tokens: list[int] = []
        for index, part in enumerate(self._added_pattern.split(text)):
            tokens += [self._added[part]] if index % 2 else self.encode_literal(part)
        return tokens + self._split_bytes(unfinished) if unfinished else tokens

    def _letters(self, token: int) -> list[int]:
        if token not in self.control:
            return [token]
        return [part for letter in self.control[token] for part in self._split_plain(letter)]


def _turn_end(render: Callable[..., str], added: Mapping[str, int]) -> list[int]:
    """The token with which the template ends a reply. Fine-tunes often leave it out of `eos_token_id`."""
    question, answer = {"role": "user", "content": "Hi"}, {"role": "assistant", "content": "ANSWER"}
    tags = _any_of(text for text in added.keys() - _CHAT_TAGS if _TAG.fullmatch(text))
    for messages in ([question, answer], [question, answer, question]):
        with contextlib.suppress(Exception):  # a template is a program, and may fail in any way
            if end := tags.match(render(messages, add_generation_prompt=False).partition("ANSWER")[2].lstrip()):
                return [added[end[0]]]
    return []


def _any_of(spellings: Iterable[str]) -> re.Pattern[str]:
    alternatives = "|".join(map(re.escape, sorted(spellings, key=len, reverse=True)))
    return re.compile(f"({alternatives or '(?!)'})")
