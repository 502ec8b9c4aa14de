"""Planning a member's passes: which sequences may run, and which tokens each pass computes. It only moves integers.

A sequence's life is `admit`, then `next_pass` and `spans` for each pass, then `release`.
"""

import contextlib
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Generic

from ensembles.runtime.cache import MAX_FINISHED, Cache, Memory, Slot, Store
from ensembles.runtime.forks import Lock, renew_after_fork
from ensembles.runtime.prefixes import common_prefix
from ensembles.runtime.queries import Query
from ensembles.runtime.spans import Span

SLACK = 16  # tokens beyond a sequence's room, since members split the same text differently
FEW_TOKENS = 16  # a query with no more than these to compute is in every pass


class Planner:
    """One for each set of weights, whichever ensembles use them. This one has a budget, and takes queries whole."""

    def __init__(self, capacity: int | None = None, overhead: int = 0) -> None:
        self.capacity = capacity
        self.overhead = overhead
        """What a sequence takes whatever its length, in tokens."""
        self.renew()
        renew_after_fork(self)

    def renew(self) -> None:
        self.admitted: dict[int, int] = {}

    @property
    def cached(self) -> int:
        """Tokens in the cache now. Never blocks."""
        return 0

    def has_room(self, lengths: Sequence[int]) -> bool:
        """For sequences that may reach these lengths. Those too large for the whole budget run alone."""
        if self.capacity is None or not self.admitted:
            return True
        return sum(length + SLACK + self.overhead for length in (*self.admitted.values(), *lengths)) <= self.capacity

    def admit(self, sequence: int, length: int) -> None:
        self.admitted[sequence] = length

    def release(self, sequence: int) -> None:
        """Never blocks."""
        self.admitted.pop(sequence, None)

    def next_pass(self, queries: Sequence[Query]) -> dict[int, Query]:
        """By index, those to ask now. One may be replaced by a query that only prefills the start of its tokens."""
        return dict(enumerate(queries))


class CachingPlanner(Planner, Generic[Memory]):
    """For a runtime that computes many sequences in one pass, and keeps their keys and values in `store`."""

    cache_type: type[Cache[Any]] = Cache

    def __init__(
        self, capacity: int, chunk: int, store: Store[Memory], max_finished: int = MAX_FINISHED, overhead: int = 0
    ) -> None:
        self.chunk = chunk
        """Prompt tokens for one pass: few enough that running streams keep moving."""
        self._new_cache = partial(self.cache_type, capacity, store, max_finished, overhead)
        self._lock = Lock()
        super().__init__(capacity, overhead)

    def renew(self) -> None:
        super().renew()
        self.cache = self._new_cache()
        self._released: deque[int] = deque()

    @property
    def cached(self) -> int:
        return sum(len(slot.tokens) for slot in self.cache.slots)

    def release(self, sequence: int) -> None:
        self._released.append(sequence)  # a pass may be using the cache
        super().release(sequence)

    def next_pass(self, queries: Sequence[Query]) -> dict[int, Query]:
        """Prompts share one chunk, first come first served.

        Half a chunk more is kept for those that it would finish, so that a short one does not wait for a long one.
        """
        chosen: dict[int, Query] = {}
        budget, spare = self.chunk, self.chunk // 2
        prefilling: list[list[int]] = []
        with self._caching():
            for index, query in enumerate(queries):
                known = self.cache.source(query.sequence, query.tokens[:-1])[1]
                uncached = len(query.tokens) - known
                work = uncached + sum(map(len, query.continuations))
                is_new = query.sequence not in self.cache.running
                if work <= FEW_TOKENS:
                    chosen[index] = query
                    continue
                if is_new and any(common_prefix(other, query.tokens) > known + FEW_TOKENS for other in prefilling):
                    continue  # this pass computes a prefix that it can copy in the next
                if work <= budget + spare or (uncached == 1 and not prefilling):
                    chosen[index] = query
                elif (work := min(budget, uncached - 1)) > 0:
                    chosen[index] = _start_of(query, known + work)
                else:
                    continue
                budget -= work
                prefilling.append(query.tokens)
        return chosen

    @contextlib.contextmanager
    def spans(self, queries: Sequence[Query]) -> Iterator[list[Span[Memory]]]:
        """What to compute for each query. It counts as cached only if the pass succeeds."""
        with self._caching():
            slots = [self._slot(query) for query in queries]
            spans = [
                Span(slot.memory, len(slot.tokens), query.tokens[len(slot.tokens) :], _branches(query))
                for query, slot in zip(queries, slots, strict=True)
            ]
            yield spans
            for slot, span in zip(slots, spans, strict=True):
                slot.tokens += span.tokens[: span.trunk]

    def clear(self) -> None:
        """Forget the prefixes kept from finished sequences."""
        with self._caching():
            self.cache.clear()

    def _slot(self, query: Query) -> Slot[Memory]:
        needed = len(query.tokens) + sum(map(len, _branches(query)))
        size = max(needed, self.admitted.get(query.sequence, len(query.tokens) + query.room)) + SLACK
        slot = self.cache.open(query.sequence, query.tokens[:-1], size)
        if slot.held < needed:
            self.cache.grow(slot, needed + query.room + SLACK)
        return slot

    @contextlib.contextmanager
    def _caching(self) -> Iterator[None]:
        with self._lock:
            while self._released:
                self.cache.finish(self._released.popleft())
            yield


def _branches(query: Query) -> list[list[int]]:
    return [continuation[:-1] for continuation in query.continuations] or [query.draft]


def _start_of(query: Query, length: int) -> Query:
    room = query.room + len(query.tokens) - length
    return replace(query, tokens=query.tokens[:length], depth=0, room=room, draft=[], continuations=[])
