"""The results file: JSON Lines, a header that describes the run and then one line for each finished row."""

import contextlib
import json
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar

from filelock import FileLock, Timeout

from ensembles import atomic
from ensembles.errors import InvalidInputError

Progress = Callable[[str, int, int], None]
"""Called with what is running, how much of it is done, and how much there is."""
Line = dict[str, Any]
T = TypeVar("T")


def tracked(items: Sequence[T], stage: str, progress: Progress | None, every: int = 1000) -> Iterator[T]:
    report = progress or (lambda *_: None)
    for start in range(0, len(items), every):
        report(stage, start, len(items))
        yield from items[start : start + every]
    report(stage, len(items), len(items))


@contextlib.contextmanager
def open_journal(
    path: Path | None,
    version: int,
    run: Line,
    parse: Callable[..., Any] = dict,
    upgrade: Callable[[Line], Line] = dict,
    private: bool = False,
) -> Iterator[tuple[list[Any], Callable[[Line], None]]]:
    """The lines so far, each through `parse(**line)`, and a function that saves one more.

    A file that holds another run's lines is refused. `upgrade` rewrites an earlier release's description of a run.
    Each kind of journal has a `version` of its own. A `private` file is readable by its owner alone.
    """
    if path is None:
        yield [], lambda _: None
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(path.with_suffix(".lock")).acquire(blocking=False)
    except Timeout:
        raise InvalidInputError(f"Another run is writing to {path}. Wait, or choose another --out.") from None
    with lock, open(path, "a+b", opener=atomic.opener(private)) as file:

        def append(value: Line) -> None:
            file.write(json.dumps(value).encode() + b"\n")
            file.flush()

        opening = b'{"version": %d, "run": ' % version
        file.seek(0)
        *lines, torn = file.read().split(b"\n")
        if not lines and not opening.startswith(torn[: len(opening)]):
            raise InvalidInputError(f"{path} holds something other than results. Move it, or choose another place.")
        records = _read(path, lines, version, run, parse, upgrade) if lines else []
        if private:
            path.chmod(atomic.PRIVATE)
        file.truncate(file.tell() - len(torn) if records else 0)  # a kill can leave half a line
        if not records:
            append({"version": version, "run": run})
        yield records, append


def _read(
    path: Path, lines: list[bytes], version: int, run: Line, parse: Callable[..., Any], upgrade: Callable[[Line], Line]
) -> list[Any]:
    number = 1
    try:
        header = json.loads(lines[0])
        if header["version"] != version:
            raise InvalidInputError(f"{path} has version {header['version']}; this release reads {version}. Upgrade.")
        saved = upgrade(header["run"])
        changed = [key for key, value in json.loads(json.dumps(run)).items() if saved.get(key) != value]
        if changed and lines[1:]:
            raise InvalidInputError(f"{path} holds a run with different {', '.join(changed)}. Choose another --out.")
        records = []
        for number, line in enumerate(lines[1:], 2):  # noqa: B007
            if line.strip():
                records.append(parse(**json.loads(line)))
    except (json.JSONDecodeError, UnicodeDecodeError, LookupError, TypeError, AttributeError) as error:
        advice = "Delete that line." if number > 1 else "Move the file, or choose another place."
        raise InvalidInputError(f"{path}, line {number}: not a result ({error}). {advice}") from None
    return records
