"""The settings of learning in use."""

import os
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Any

from ensembles.errors import InvalidInputError

MAX_ROWS = 50_000
FEWEST_ROWS = 200


@dataclass(frozen=True)
class Learning:
    """What `learn` takes in place of a folder's name, to change the defaults.

    Args:
        folder: Where the rows are kept. It is made if it does not exist.
        embedder: A sentence-transformers model or a function from texts to vectors. "auto" suits the rows' language.
        check_share: The least share of questions that is drawn at random for the teacher.
        max_rows: The most rows that the folder holds. Past it, the teacher's oldest answers are dropped.
        seed: Seeds the draw of the checks.
        share_examples: Whether a student's model may be shown learned rows as exemplars. They hold other users' text.
    """

    folder: str | os.PathLike[str]
    _: KW_ONLY
    embedder: str | Callable[[list[str]], Any] = "auto"
    check_share: float = 0.05
    max_rows: int = MAX_ROWS
    seed: int | None = None
    share_examples: bool = False

    def __post_init__(self) -> None:
        if not (isinstance(self.folder, str | os.PathLike) and os.fspath(self.folder)):
            raise InvalidInputError(f"learn is the name of a folder; got {self.folder!r:.60}.")
        if not (isinstance(self.embedder, str) or callable(self.embedder)):
            raise InvalidInputError(f"embedder is a model's name or a function of texts; got {self.embedder!r:.60}.")
        if not (isinstance(self.check_share, float | int) and 0 < self.check_share <= 1):
            raise InvalidInputError(f"check_share must be above 0 and at most 1; got {self.check_share!r:.60}.")
        if not (isinstance(self.max_rows, int) and self.max_rows >= FEWEST_ROWS):
            raise InvalidInputError(f"max_rows must be at least {FEWEST_ROWS}; got {self.max_rows!r:.60}.")
        if not isinstance(self.share_examples, bool):
            raise InvalidInputError(f"share_examples is True or False; got {self.share_examples!r:.60}.")


def as_option(learn: Any) -> Any:
    """A path becomes text, which a Pedal's file can hold."""
    if learn is None or isinstance(learn, Learning):
        return learn
    return os.fspath(Learning(learn).folder)
