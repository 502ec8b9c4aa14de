"""Saving a file so that a full disk or a kill leaves the old one whole."""

import os
import shutil
import uuid
from pathlib import Path


def write_text(path: str | os.PathLike[str], text: str) -> None:
    if Path(path).exists() and not Path(path).is_file():  # a pipe or a device has nothing to lose
        Path(path).write_text(text, encoding="utf-8")
        return
    target = Path(path).resolve()
    draft = target.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with draft.open("x", encoding="utf-8") as file:
            if target.exists():
                shutil.copymode(target, draft)
            file.write(text)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    except OSError as error:
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None
    finally:
        draft.unlink(missing_ok=True)
