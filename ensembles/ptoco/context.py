"""A member's view of the growing text: prompt plus reply, split as its own tokenizer would split it."""

import copy

from ensembles.members.tokens.vocabulary import Vocabulary
from ensembles.runtime.prefixes import common_prefix

# Only the last tokens are split again. If the first few of those come out as before, so would all earlier ones.
LOOKBACK = 12
ANCHOR = 4


class Context:
    def __init__(self, vocabulary: Vocabulary, prompt: list[int]) -> None:
        self.vocabulary = vocabulary
        self.tokens = list(prompt)
        self.prompt_length = len(prompt)
        self._prompt_kept = len(prompt)  # the reply's first bytes can merge into the prompt's last token

    @property
    def written(self) -> int:
        return len(self.tokens) - self._prompt_kept

    def written_after(self, text: bytes) -> int:
        kept, tail = self._split(text)
        return kept + len(tail) - min(kept, self._prompt_kept)

    def extend(self, text: bytes) -> None:
        kept, tail = self._split(text)
        self.tokens[kept:] = tail
        self._prompt_kept = min(kept, self._prompt_kept)

    def rewind(self, earlier: "Context") -> None:
        self.tokens[:], self._prompt_kept = earlier.tokens, earlier._prompt_kept

    def copy(self) -> "Context":
        twin = copy.copy(self)
        twin.tokens = list(self.tokens)
        return twin

    def continuation(self, text: bytes) -> list[int]:
        """The tokens that `text` would add, or none if it would change the present ones."""
        kept, tail = self._split(text)
        return tail if kept == len(self.tokens) else []

    def _split(self, text: bytes) -> tuple[int, list[int]]:
        """How many of the present tokens survive appending `text`, and what follows them."""
        lookback = LOOKBACK
        while True:
            start, whole = self._tail_start(lookback)
            old = self.tokens[start:]
            new = self.vocabulary.encode_text(self.vocabulary.spell(old) + text)
            same = common_prefix(old, new)
            if whole or same >= ANCHOR:
                return start + same, new[same:]
            lookback *= 4

    def _tail_start(self, lookback: int) -> tuple[int, bool]:
        """A character boundary about `lookback` tokens back, and whether no text precedes it."""
        start = len(self.tokens)
        while start and (piece := self.vocabulary.piece(self.tokens[start - 1])):
            start -= 1
            inside_character = 0x80 <= piece[0] < 0xC0
            if len(self.tokens) - start >= lookback and not inside_character:
                return start, False
        return start, True
