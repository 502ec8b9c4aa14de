"""The vocabulary in a GGUF file. llama.cpp itself splits the text, so each model has its own pre-tokenizer."""

import itertools
import re
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from ensembles.errors import InvalidInputError
from ensembles.members.tokens.vocabulary import Vocabulary
from ensembles.runtime.llama.binding import llama
from ensembles.runtime.llama.model import Model, Overrides

_NO_SPACE_IN_FRONT: Overrides = {
    "tokenizer.ggml.add_space_prefix": False,
    "tokenizer.ggml.metaspace.prepend_scheme": "never",
}
LONGEST_RUN = 4096  # characters
_RUN = re.compile(rf"\S{{1,{LONGEST_RUN}}}|\s{{1,{LONGEST_RUN}}}")
_UNSUPPORTED = ("none", "no_vocab", "bert", "t5")


class GGUFVocabulary(Vocabulary):
    def __init__(self, name: str, path: Path, model: Model) -> None:
        """`model` is `path`, opened without its weights."""
        self._model = self._plain = model
        vocab, kind = model.vocab, model.metadata("tokenizer.ggml.model")
        if kind in _UNSUPPORTED:
            raise _cannot_spell(name)
        whole = llama().LLAMA_TOKEN_ATTR_USER_DEFINED
        special = llama().LLAMA_TOKEN_ATTR_CONTROL | llama().LLAMA_TOKEN_ATTR_UNKNOWN
        flags = [llama().llama_vocab_get_attr(vocab, token) for token in range(model.size)]
        pieces = {token: piece for token in range(model.size) if (piece := model.piece(token))}
        bytes_spelt = sum(bool(flag & llama().LLAMA_TOKEN_ATTR_BYTE) for flag in flags)
        if kind == "llama" and bytes_spelt < 256:  # llama.cpp would abort at the first character that it lacks
            raise _cannot_spell(name)
        self._byte_level = not bytes_spelt

        ends = [token for token in range(model.size) if llama().llama_vocab_is_eog(vocab, token)]
        start, end = llama().llama_vocab_bos(vocab), llama().llama_vocab_eos(vocab)
        texts = {t: piece.decode(errors="replace") for t, piece in pieces.items() if flags[t] & (whole | special)}
        named = {"bos_token": texts.get(start, ""), "eos_token": texts.get(end, "")}
        template, for_tools = (model.metadata(f"tokenizer.chat_template{key}") for key in ("", ".tool_use"))
        super().__init__(
            added={text: token for token, text in texts.items()},
            special={text for token, text in texts.items() if flags[token] & special},
            end_tokens=sorted(ends, key=lambda token: token != end),
            template=template + for_tools,
            render=partial(_render, template, for_tools or template, named) if template else None,
            thought=None,
        )
        self._set_pieces(pieces)
        self._start_tokens = [start] if start >= 0 and llama().llama_vocab_get_add_bos(vocab) else []
        self._reserved_tokens = {self._added[text]: text for text in self.reserved}
        self._short_pieces = {piece: token for token, piece in self._pieces.items() if len(piece) <= 4}
        if self.spell(self._split("a")) != b"a":
            self._plain = Model(name, path, overrides=_NO_SPACE_IN_FRONT)

    def _split(self, text: str) -> list[int]:
        first, *others = self._parts(text)
        rest = [token for part in others for token in self._plain.tokenize(part, special=True)]
        return self._model.tokenize(first, special=True) + rest

    def _split_plain(self, text: str) -> list[int]:
        def split(parts: Iterable[str]) -> list[int]:
            return [token for part in parts for token in self._plain.tokenize(part, special=False)]

        tokens: list[int] = []
        for token in split(self._parts(text)):
            # llama.cpp always matches a tag such as <think>, unless it is given in two parts.
            tag = self._reserved_tokens.get(token)
            tokens += split([tag[0], tag[1:]]) if tag else [token]
        return tokens

    def _parts(self, text: str) -> list[str]:
        """Cut inside very long words and gaps, on which some of llama.cpp's pre-tokenizers overflow the stack."""
        if len(text) <= LONGEST_RUN:
            return [text]
        cuts, offset = [], 0
        for part in self.reserved_pattern.split(text):
            cuts += [offset + run.end() for run in _RUN.finditer(part) if len(run[0]) == LONGEST_RUN]
            offset += len(part)
        return [text[start:end] for start, end in itertools.pairwise([0, *cuts, len(text)])]

    def _split_bytes(self, data: bytes) -> list[int]:
        """llama.cpp takes only whole characters, so these are the longest tokens that fit."""
        for length in range(len(data), 0, -1):
            if data[:length] in self._short_pieces:
                return [self._short_pieces[data[:length]], *self._split_bytes(data[length:])]
        return []


def _render(
    template: str,
    for_tools: str,
    named: Mapping[str, str],
    messages: Sequence[Mapping[str, Any]],
    tools: Any = None,
    **options: Any,
) -> str:
    from transformers.utils.chat_template_utils import render_jinja_template  # this part does not import torch

    turns = [{key: value for key, value in message.items() if value is not None} for message in messages]
    chosen = for_tools if tools else template
    return render_jinja_template([turns], tools, chat_template=chosen, **{**named, **options})[0][0]


def _cannot_spell(name: str) -> InvalidInputError:
    return InvalidInputError(
        f"The tokenizer of {name} is unsupported: it cannot spell every byte. "
        "Use a model with byte-level BPE, or SentencePiece with byte fallback."
    )
