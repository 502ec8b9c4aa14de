"""Saving a file so that a full disk or a kill leaves the old one whole."""

import os
import shutil
import uuid
from collections.abc import Callable
from pathlib import Path

PRIVATE = 0o600


def opener(private: bool) -> Callable[[str, int], int]:
    """For `open`, so that a private file is never readable by others, even for a moment."""
    return lambda path, flags: os.open(path, flags, PRIVATE if private else 0o666)


def write_text(path: str | os.PathLike[str], text: str, private: bool = False) -> None:
    write_bytes(path, text.encode(), private)


def write_bytes(path: str | os.PathLike[str], content: bytes, private: bool = False) -> None:
    """A `private` file is readable by its owner alone. Any other keeps the permissions of the one that it replaces."""
    if Path(path).exists() and not Path(path).is_file():  # a pipe or a device has nothing to lose
        Path(path).write_bytes(content)
        return
    target = Path(path).resolve()
    draft = target.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with open(draft, "xb", opener=opener(private or target.exists())) as file:
            if target.exists() and not private:
                shutil.copymode(target, draft)
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    except OSError as error:
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None
    finally:
        draft.unlink(missing_ok=True)
