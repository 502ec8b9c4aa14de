"""One pool of cache cells for all sequences. A cell holds one token, so sharing a prefix is listing the same cells.

    first   The year 18 8       cells [0, 1, 2, 3]
    second  The year 19         cells [0, 1, 4]

A cell is written once. A sequence that rolls back lets go of its last cells and takes new ones.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from ensembles.runtime.forks import renew_after_fork
from ensembles.runtime.spans import Span

Indices: TypeAlias = NDArray[np.intp]
SMALLEST = 1024  # cells


@dataclass(eq=False)
class Table:
    cells: Indices = field(default_factory=lambda: np.zeros(0, np.intp))
    """The cell of each of a sequence's tokens."""


class Pool:
    """It doubles as it fills, up to `capacity`. Only a sequence that is larger than that takes it further."""

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self.renew()
        renew_after_fork(self)

    def renew(self) -> None:
        self._users = np.zeros(0, np.int32)

    @property
    def size(self) -> int:
        return len(self._users)

    @property
    def used(self) -> int:
        return int(np.count_nonzero(self._users))

    def allocate(self, source: Table | None, length: int) -> Table:
        table = Table(source.cells[:length]) if source else Table()
        self._users[table.cells] += 1
        return table

    def free(self, memory: Table) -> None:
        self.cut(memory, 0)
        if not self._users.any():
            self.renew()

    def assign(self, spans: Sequence[Span[Table]]) -> None:
        """Give each span's table new cells for its tokens."""
        for span in spans:
            self.cut(span.memory, span.start)
        needed = self.used + sum(len(span.tokens) for span in spans)
        if needed > self.size:
            roomy = min(max(SMALLEST, 2 * needed), self.capacity) if needed <= self.capacity else needed * 9 // 8
            self._users = np.pad(self._users, (0, roomy - self.size))
        free = np.flatnonzero(self._users == 0)
        for span in spans:
            taken, free = free[: len(span.tokens)], free[len(span.tokens) :]
            self._users[taken] = 1
            span.memory.cells = np.concatenate([span.memory.cells, taken])

    def shrink(self, size: int, tables: Iterable[Table], copy: Callable[[Indices, Indices], None]) -> None:
        """Move the cells in use into the first `size`. `tables` are all that exist, and `copy` moves the contents."""
        sources = size + np.flatnonzero(self._users[size:])
        targets = np.flatnonzero(self._users[:size] == 0)[: len(sources)]
        copy(sources, targets)
        new_places = np.arange(self.size)
        new_places[sources] = targets
        for table in tables:
            table.cells = new_places[table.cells]
        self._users[targets] = self._users[sources]
        self._users = self._users[:size]

    def cut(self, table: Table, length: int) -> None:
        self._users[table.cells[length:]] -= 1
        table.cells = table.cells[:length]
