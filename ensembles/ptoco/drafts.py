"""Guessing the next text from an earlier place where the same bytes stood.

A guess only decides which predictions are fetched ahead of time, so a wrong one costs time and changes nothing.
"""

# For a match of so many bytes, how many tokens to check. In llama.cpp a pass over four costs two passes over one.
DRAFTS = {24: 3, 12: 2, 6: 1}
GUESS_BYTES = 48
CONFIRMED_BYTES = 8
LONGEST_PAUSE = 8


class Drafter:
    def __init__(self, prompt: bytes) -> None:
        self._text = bytearray(prompt)
        self._guess = b""
        self._guessed_at = 0
        self._misses = 0
        self._pause = 0
        self._on_track = False

    def read(self, text: bytes) -> None:
        self._text += text

    def guess(self, limit: int) -> tuple[bytes, int]:
        """The likely next bytes, and how many tokens of them are worth checking."""
        self._judge_last_guess()
        if self._pause:
            self._pause -= 1
            return b"", 0
        for length, tokens in DRAFTS.items():
            found = self._text.rfind(self._text[-length:], 0, -1)
            if found >= 0:
                self._guess = bytes(self._text[found + length : found + length + GUESS_BYTES])
                self._guessed_at = len(self._text)
                return self._guess, limit if self._on_track else min(limit, tokens)
        return b"", 0

    def _judge_last_guess(self) -> None:
        written = self._text[self._guessed_at : self._guessed_at + GUESS_BYTES] if self._guess else b""
        self._on_track = len(written) >= CONFIRMED_BYTES and self._guess.startswith(written)
        if self._guess:
            hit = self._guess.startswith(written[:CONFIRMED_BYTES])
            self._misses = 0 if hit else self._misses + 1
            self._pause = min(2**self._misses // 4, LONGEST_PAUSE)
        self._guess = b""
