"""The planner's memory as llama.cpp's sequence ids.

The planner takes it that any start of a sequence can be gone back to. Where llama.cpp cannot (a recurrent state, a
sliding window that has moved on), `seek` goes back further, and the pass reads the difference again.
"""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ensembles.errors import MemberUnavailableError
from ensembles.runtime.forks import renew_after_fork
from ensembles.runtime.llama.context import Context, Row
from ensembles.runtime.spans import Span

STRIDE = 8  # tokens between snapshots; a pass over so few costs little more than a pass over one
SNAPSHOTS = 4


class Snapshot(NamedTuple):
    tokens: list[int]
    state: Any

    @property
    def length(self) -> int:
        return len(self.tokens)


@dataclass(eq=False)
class Cells:
    id: int
    snapshots: list[Snapshot] = field(default_factory=list)


class CellStore:
    """For a model with attention alone. A shared prefix is not copied."""

    def __init__(self, context: Context, ids: int, sliding_window: int) -> None:
        self.context = context
        """It may be replaced by an empty one, from which every sequence is read again."""
        self._ids, self._sliding_window = ids, sliding_window
        self.renew()
        renew_after_fork(self)

    def renew(self) -> None:
        self._in_use: dict[int, Cells] = {}

    def allocate(self, source: Cells | None, length: int) -> Cells:
        id = next((id for id in range(self._ids) if id not in self._in_use), None)
        if id is None:
            raise MemberUnavailableError("its cache has no room for another sequence; list the model fewer times")
        cells = self._in_use[id] = Cells(id)
        if source and length:
            self.context.share(source.id, cells.id, length)
            cells.snapshots = [snapshot for snapshot in source.snapshots if snapshot.length <= length]
        return cells

    def free(self, memory: Cells) -> None:
        self.context.cut(memory.id, 0)
        del self._in_use[memory.id]

    @property
    def spare_ids(self) -> int:
        """For the branches of a tree, beyond its first."""
        return self._ids - len(self._in_use)

    @contextlib.contextmanager
    def branches(self, source: Cells, length: int, count: int) -> Iterator[list[int]]:
        """The ids of `count` copies that last for one pass."""
        copies = [self.allocate(source, length) for _ in range(count)]
        try:
            yield [copy.id for copy in copies]
        finally:
            for copy in copies:
                self.free(copy)

    def seek(self, spans: Sequence[Span[Cells]], texts: Sequence[list[int]]) -> list[int]:
        """Make each sequence end before the last token of its text. Returns how many tokens each then has."""
        return [self._go_back(span.memory, text[: span.start]) for span, text in zip(spans, texts, strict=True)]

    def _go_back(self, cells: Cells, tokens: list[int]) -> int:
        held = self.context.positions(cells.id)
        length = min(len(tokens), held.stop)
        if held.start <= max(0, length + 1 - self._sliding_window) and self.context.cut(cells.id, length):
            return length
        self.context.cut(cells.id, 0)
        return 0


class SnapshotStore(CellStore):
    """For a model with recurrent layers, which goes back by returning to a copy of their state."""

    @property
    def spare_ids(self) -> int:
        return 0

    def seek(self, spans: Sequence[Span[Cells]], texts: Sequence[list[int]]) -> list[int]:
        """A snapshot is taken where a text leaves a cached one, since others may too, and before its last token."""
        lengths = super().seek(spans, texts)
        for stops in ([span.start for span in spans], [len(text) - 1 for text in texts]):
            rows, due = [], []
            for index, (span, text, stop) in enumerate(zip(spans, texts, stops, strict=True)):
                cells = span.memory
                if stop >= (cells.snapshots[-1].length if cells.snapshots else 0) + STRIDE:
                    rows += [Row(text[at], at, [cells.id]) for at in range(lengths[index], stop)]
                    lengths[index] = stop
                    due.append((cells, text[:stop]))
            self.context.decode(rows)
            for cells, tokens in due:
                cells.snapshots = _thinned([*cells.snapshots, Snapshot(tokens, self.context.save(cells.id))])
        return lengths

    def _go_back(self, cells: Cells, tokens: list[int]) -> int:
        if self._ends_at(cells, len(tokens)):
            return len(tokens)
        everyones = (snapshot for other in self._in_use.values() for snapshot in other.snapshots)
        usable = {s.length: s for s in everyones if s.tokens == tokens[: s.length]}
        cells.snapshots = [usable[length] for length in sorted(usable)][-SNAPSHOTS:]
        for snapshot in cells.snapshots[-1:]:
            if self.context.restore(cells.id, snapshot.state) and self._ends_at(cells, snapshot.length):
                return snapshot.length
        cells.snapshots = []
        self.context.cut(cells.id, 0)
        return 0

    def _ends_at(self, cells: Cells, length: int) -> bool:
        """After dropping later cells, which is refused if the state has read them."""
        return self.context.positions(cells.id).stop == length and self.context.cut(cells.id, length)


def _thinned(snapshots: list[Snapshot]) -> list[Snapshot]:
    """Keeps the newest two, and of the others those that save the most prefill."""
    if len(snapshots) > SNAPSHOTS:
        lengths = [0, *(snapshot.length for snapshot in snapshots)]
        del snapshots[min(range(len(snapshots) - 2), key=lambda index: lengths[index + 1] - lengths[index])]
    return snapshots
