"""The vocabulary of a tokenizer.json."""

import json
import re
from collections.abc import Callable, Collection, Iterator
from typing import Any

from tokenizers import Tokenizer

from ensembles.errors import InvalidInputError
from ensembles.members.tokens.vocabulary import Vocabulary

# Byte-level BPE shows each byte as a printable character: most as themselves, the rest from U+0100 on.
_PRINTABLE = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
_SHOWN = {byte: chr(byte) for byte in _PRINTABLE} | {
    byte: chr(0x100 + n) for n, byte in enumerate(sorted(set(range(256)) - set(_PRINTABLE)))
}
_BYTE_OF = {character: byte for byte, character in _SHOWN.items()}


def show_bytes(data: bytes) -> str:
    """`data` as a byte-level BPE vocabulary writes it."""
    return "".join(_SHOWN[byte] for byte in data)


class JsonVocabulary(Vocabulary):
    """Holds its own copy of the tokenizer."""

    def __init__(
        self,
        name: str,
        tokenizer_json: str,
        end_tokens: Collection[int],
        template: str = "",
        render: Callable[..., str] | None = None,
        thought: tuple[str, str] | None = None,
    ) -> None:
        spec = json.loads(tokenizer_json)
        self._byte_level = any(step["type"] == "ByteLevel" for step in _steps(spec["decoder"]))
        if not self._byte_level and not spec["model"].get("byte_fallback"):
            raise InvalidInputError(
                f"The tokenizer of {name} is unsupported: it cannot spell every byte. "
                "Use a model with byte-level BPE, or SentencePiece with byte fallback."
            )
        added = {token["content"]: token["id"] for token in spec["added_tokens"]}
        special = {token["content"] for token in spec["added_tokens"] if token["special"]}
        super().__init__(added, special, end_tokens, template, render, thought)

        self._native = Tokenizer.from_str(_matching_exactly(spec, self.reserved) or tokenizer_json)
        self._native.no_truncation()
        self._native.no_padding()
        self._plain = _continuation_tokenizer(spec, self._native)
        pieces = {token: self._decode(text) for text, token in self._plain.get_vocab().items()}
        pieces |= {token: text.encode() if self._byte_level else self._decode(text) for text, token in added.items()}
        self._set_pieces(pieces)

        probe = self._native.encode("a")
        self._start_tokens = probe.ids[: probe.special_tokens_mask.index(0)]

    def _split(self, text: str) -> list[int]:
        # The batch call releases the GIL, so a long prompt does not stall running streams.
        tokens: list[int] = self._native.encode_batch_fast([text], add_special_tokens=False)[0].ids
        return tokens

    def _split_plain(self, text: str) -> list[int]:
        tokens: list[int] = self._plain.encode(text, add_special_tokens=False).ids
        return tokens

    def _split_bytes(self, data: bytes) -> list[int]:
        if self._byte_level:
            return [token.id for token in self._plain.model.tokenize(show_bytes(data))]
        return [token for byte in data if (token := self._plain.token_to_id(f"<0x{byte:02X}>")) is not None]

    def _decode(self, token: str) -> bytes:
        if self._byte_level:
            return bytes(map(_BYTE_OF.__getitem__, token)) if _BYTE_OF.keys() >= set(token) else token.encode()
        if re.fullmatch(r"<0x[0-9A-F]{2}>", token):
            return bytes.fromhex(token[3:5])
        return token.replace("\u2581", " ").encode()


def _matching_exactly(spec: dict[str, Any], spellings: Collection[str]) -> str | None:
    """The tokenizer, changed if its normalizer could fold other text (full-width, say) into one of `spellings`."""
    folded = [token for token in spec["added_tokens"] if token["normalized"] and token["content"] in spellings]
    if not folded or all(step["type"] in ("Prepend", "Replace") for step in _steps(spec["normalizer"])):
        return None
    for token in folded:
        token["normalized"] = False
    return json.dumps(spec)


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
