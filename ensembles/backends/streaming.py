"""Showing a reply while it is written, where nothing could replace it."""

from dataclasses import dataclass, replace
from typing import Any

from ensembles.chat.output import END_THINK, THINK


@dataclass(frozen=True)
class Piece:
    """Some of a reply. Tool calls are not among them, since half a call must never be run."""

    text: str = ""
    reasoning: str = ""
    original: Any = None
    """The framework's own chunk."""


class Trimmer:
    """Makes the pieces' texts add up to the decision's, which has no thinking in it and no space around it.

    A model that thinks aloud has one token for opening its thought, so that mark comes in one piece.
    """

    def __init__(self) -> None:
        self._held, self._has_begun = "", False

    def trimmed(self, piece: Piece) -> Piece:
        text = self._held + piece.text
        if not self._has_begun:
            text = text.lstrip()
            if text.startswith(THINK) and END_THINK in text:
                text = text.partition(END_THINK)[2].lstrip()
            self._has_begun = bool(text) and not text.startswith(THINK)
        shown = text.rstrip() if self._has_begun else ""
        self._held = text[len(shown) :]
        return replace(piece, text=shown)
