"""A tokenizer seen as bytes: what each token spells, and how text that continues a prompt is split."""

import codecs
import contextlib
import json
import re
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import Any

from tokenizers import Tokenizer

from ensembles.errors import InvalidInputError

# Byte-level BPE shows each byte as a printable character: most as themselves, the rest from U+0100 on.
_PRINTABLE = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
_SHOWN = {byte: chr(byte) for byte in _PRINTABLE} | {
    byte: chr(0x100 + n) for n, byte in enumerate(sorted(set(range(256)) - set(_PRINTABLE)))
}
_BYTE_OF = {character: byte for byte, character in _SHOWN.items()}

_REPLY_TAGS = {"<think>", "</think>", "<tool_call>", "</tool_call>"}
_CHAT_TAGS = _REPLY_TAGS | {"<tool_response>", "</tool_response>"}
_CONTROL_SPELLING = re.compile(r"<[|\uff5c].*[|\uff5c]>")  # some tokenizers leave these unflagged
_TAG = re.compile(r"<.+>|\[.+\]")

MARK = b"\xff"
"""Encloses the spelling of a control token in text. No token spells this byte, so no text can pose as one."""


def show_bytes(data: bytes) -> str:
    """`data` as a byte-level BPE vocabulary writes it."""
    return "".join(_SHOWN[byte] for byte in data)


def ends_inside_character(data: bytes) -> bool:
    return codecs.utf_8_decode(data, "ignore", False)[1] < len(data)


class Vocabulary:
    """Holds its own copy of the tokenizer and never changes it, so any thread may call."""

    def __init__(
        self,
        name: str,
        tokenizer_json: str,
        end_tokens: Collection[int],
        template: str = "",
        render: Callable[..., str] | None = None,
        thought: tuple[str, str] | None = None,
    ) -> None:
        self.template = template
        self.render = render
        self.thought = thought
        """What opens and closes reasoning, if the tokenizer says."""
        spec = json.loads(tokenizer_json)
        self._added = added = {token["content"]: token["id"] for token in spec["added_tokens"]}
        ends = [*(_turn_end(render, added) if render else ()), *end_tokens]
        self.end_tokens = frozenset(ends)
        self.end_token = next(iter(ends), None)
        """The one that is scored as the end of a reply."""
        self._byte_level = any(step["type"] == "ByteLevel" for step in _steps(spec["decoder"]))
        if not self._byte_level and not spec["model"].get("byte_fallback"):
            raise InvalidInputError(
                f"The tokenizer of {name} is unsupported: it cannot spell every byte. "
                "Use a model with byte-level BPE, or SentencePiece with byte fallback."
            )
        control = {
            token["content"]
            for token in spec["added_tokens"]
            if token["content"] not in _REPLY_TAGS
            and (token["special"] or token["id"] in self.end_tokens or _CONTROL_SPELLING.fullmatch(token["content"]))
            and not re.fullmatch(r"<0x..>", token["content"])
        }
        self._added_text = {text: token for text, token in added.items() if text not in control}
        self._added_pattern = _any_of(self._added_text)
        tags = {text for text in added if text in _CHAT_TAGS or (text in template and _TAG.fullmatch(text))}
        self.reserved = control | tags
        """Spellings that must stay text inside a user's message."""
        self.reserved_pattern = _any_of(self.reserved)

        self.control = {added[text]: text for text in control}
        """The spelling of each control token."""
        self._control_pattern = _any_of(control)

        self._native = Tokenizer.from_str(_matching_exactly(spec, self.reserved) or tokenizer_json)
        self._native.no_truncation()
        self._native.no_padding()
        self._plain = _continuation_tokenizer(spec, self._native)
        pieces = {token: self._decode(text) for text, token in self._plain.get_vocab().items()}
        pieces |= {token: text.encode() if self._byte_level else self._decode(text) for text, token in added.items()}
        self._pieces = {
            token: piece for token, piece in pieces.items() if token not in self.control and MARK not in piece
        }
        self.size = max(pieces) + 1
        """Ids below this have a token. A model may pad its table beyond it."""
        self.longest_token = max(map(len, [*pieces.values(), *added]))

        probe = self._native.encode("a")
        self._start_tokens = probe.ids[: probe.special_tokens_mask.index(0)]

    def piece(self, token: int) -> bytes | None:
        """What a token spells; None for a control token or an id beyond the table."""
        return self._pieces.get(token)

    def spell(self, tokens: Iterable[int]) -> bytes:
        return b"".join(self._pieces.get(token, b"") for token in tokens)

    def encode_prompt(self, text: str, *, add_start: bool) -> list[int]:
        """As the tokenizer itself would: control spellings become control tokens."""
        # The batch call releases the GIL, so a long prompt does not stall running streams.
        tokens: list[int] = self._native.encode_batch_fast([text], add_special_tokens=False)[0].ids
        if add_start and tokens[: len(self._start_tokens)] != self._start_tokens:
            return [*self._start_tokens, *tokens]
        return tokens

    def encode_literal(self, text: str) -> list[int]:
        """With no added token and no space in front."""
        tokens: list[int] = self._plain.encode(text, add_special_tokens=False).ids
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
            tokens += [self._added_text[part]] if index % 2 else self.encode_literal(part)
        if not unfinished:
            return tokens
        if self._byte_level:
            return tokens + [token.id for token in self._plain.model.tokenize(show_bytes(unfinished))]
        return tokens + [t for byte in unfinished if (t := self._plain.token_to_id(f"<0x{byte:02X}>")) is not None]

    def _letters(self, token: int) -> list[int]:
        if token not in self.control:
            return [token]
        return [part for letter in self.control[token] for part in self._plain.encode(letter).ids]

    def _decode(self, token: str) -> bytes:
        if self._byte_level:
            return bytes(map(_BYTE_OF.__getitem__, token)) if _BYTE_OF.keys() >= set(token) else token.encode()
        if re.fullmatch(r"<0x[0-9A-F]{2}>", token):
            return bytes.fromhex(token[3:5])
        return token.replace("\u2581", " ").encode()


def _turn_end(render: Callable[..., str], added: dict[str, int]) -> list[int]:
    """The token with which the template ends a reply. Fine-tunes often leave it out of `eos_token_id`."""
    question, answer = {"role": "user", "content": "Hi"}, {"role": "assistant", "content": "ANSWER"}
    tags = _any_of(text for text in added.keys() - _CHAT_TAGS if _TAG.fullmatch(text))
    for messages in ([question, answer], [question, answer, question]):
        with contextlib.suppress(Exception):  # a template is a program, and may fail in any way
            if end := tags.match(render(messages, add_generation_prompt=False).partition("ANSWER")[2].lstrip()):
                return [added[end[0]]]
    return []


def _matching_exactly(spec: dict[str, Any], spellings: Collection[str]) -> str | None:
    """The tokenizer, changed if its normalizer could fold other text (full-width, say) into one of `spellings`."""
    folded = [token for token in spec["added_tokens"] if token["normalized"] and token["content"] in spellings]
    if not folded or all(step["type"] in ("Prepend", "Replace") for step in _steps(spec["normalizer"])):
        return None
    for token in folded:
        token["normalized"] = False
    return json.dumps(spec)


def _any_of(spellings: Iterable[str]) -> re.Pattern[str]:
    alternatives = "|".join(map(re.escape, sorted(spellings, key=len, reverse=True)))
    return re.compile(f"({alternatives or '(?!)'})")


def _steps(component: dict[str, Any] | None) -> Iterator[dict[str, Any]]:
    """The parts of a normalizer, pre-tokenizer or decoder, with sequences unrolled."""
    if component and component["type"] == "Sequence":
        for step in next(value for value in component.values() if isinstance(value, list)):
            yield from _steps(step)
    elif component:
        yield component


def _continuation_tokenizer(spec: dict[str, Any], native: Tokenizer) -> Tokenizer:
    """The same model without added tokens, and without whatever treats its input as the start of a text."""
    no_prefix = {"ByteLevel": {"add_prefix_space": False}, "Metaspace": {"prepend_scheme": "never"}}
    normalizers = [step for step in _steps(spec["normalizer"]) if step["type"] not in ("Prepend", "Strip")]
    splitters = [{**step, **no_prefix.get(step["type"], {})} for step in _steps(spec["pre_tokenizer"])]  # type: ignore[dict-item]
    pipeline = {
        "normalizer": {"type": "Sequence", "normalizers": normalizers},
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": splitters},
        "model": {"type": "BPE", "vocab": {}, "merges": []},
    }
    tokenizer = Tokenizer.from_str(json.dumps(pipeline))
    tokenizer.model = native.model
    return tokenizer
