"""What stays cached: a slot for each sequence, kept after its request ends so that others can start from its prefix.

Keys and values are written at explicit positions, so rolling back is shortening a list:

    slot.tokens  [The, year, 18, 8]     asked about  [The, year, 188, 9]
    keep 2, then compute [188, 9] at positions 2 and 3
"""

from dataclasses import dataclass, field
from typing import Any, Generic, Protocol, TypeAlias, TypeVar

from ensembles.runtime.prefixes import common_prefix

MAX_FINISHED = 256  # every new request is compared with each of these
# A finished sequence is taken over rather than copied when this share of it is reused.
TAKE_OVER = 0.9

Memory = TypeVar("Memory")
Snapshot: TypeAlias = dict[int, Any]
"""The state of each recurrent layer after some tokens."""


class Store(Protocol[Memory]):
    """Where a runtime keeps keys and values."""

    def allocate(self, size: int, source: Memory | None, length: int) -> Memory:
        """Room for `size` tokens, which starts with the first `length` of `source`."""

    def free(self, memory: Memory) -> None: ...


@dataclass(eq=False)
class Slot(Generic[Memory]):
    memory: Memory
    tokens: list[int]
    size: int
    held: int
    """How many tokens its memory could hold: more than `size` if it was taken over from a longer sequence."""
    snapshots: dict[int, Snapshot] = field(default_factory=dict)
    """By the number of tokens read."""


class Cache(Generic[Memory]):
    """Finished sequences are evicted, least recently used first, to stay within `capacity` tokens."""

    def __init__(
        self, capacity: int, store: Store[Memory], max_finished: int = MAX_FINISHED, overhead: int = 0
    ) -> None:
        self.running: dict[int, Slot[Memory]] = {}
        self.finished: list[Slot[Memory]] = []
        self._capacity = capacity
        self._store = store
        self._max_finished = max_finished
        self._overhead = overhead

    def source(self, sequence: int, tokens: list[int]) -> tuple[Slot[Memory] | None, int]:
        """The slot that a sequence would go on from, and how many of `tokens` it has."""
        if own := self.running.get(sequence):
            return own, self._shared(own, tokens)
        source, longest = None, 0
        for slot in (*self.finished[::-1], *self.running.values()):
            could_be_longer = slot.tokens[longest : longest + 1] == tokens[longest : longest + 1]  # rules out most
            if could_be_longer and (shared := self._shared(slot, tokens)) > longest:
                source, longest = slot, shared
        return source, longest

    def open(self, sequence: int, tokens: list[int], size: int) -> Slot[Memory]:
        """The sequence's slot, holding as much of the start of `tokens` as is cached. A new one has room for `size`."""
        slot, shared = self.source(sequence, tokens)
        if sequence not in self.running or slot is None:
            slot = self.running[sequence] = self._start_from(slot, shared, size)
        del slot.tokens[shared:]
        return slot

    def grow(self, slot: Slot[Memory], size: int) -> None:
        if size > slot.held:
            self._make_room(size - slot.held)
            self._move(slot, size)
        slot.size = size

    def finish(self, sequence: int) -> None:
        if slot := self.running.pop(sequence, None):
            self.finished.append(slot)
            self._make_room(0)

    def clear(self) -> None:
        while self.finished:
            self._store.free(self.finished.pop().memory)

    def _shared(self, slot: Slot[Memory], tokens: list[int]) -> int:
        return common_prefix(slot.tokens, tokens)

    def _start_from(self, source: Slot[Memory] | None, shared: int, size: int) -> Slot[Memory]:
        if source is None:
            self._make_room(size, slots=1)
            return Slot(self._store.allocate(size, None, 0), [], size, size)
        if source not in self.finished:
            self._make_room(size, slots=1)
            return self._copy(source, shared, size)
        self.finished.remove(source)
        if shared < TAKE_OVER * len(source.tokens) and self._make_room(source.held + size, slots=2):
            self.finished.append(source)
            return self._copy(source, shared, size)
        self._make_room(size, slots=1)
        if source.held < size or not self._make_room(source.held, slots=1):
            del source.tokens[shared:]
            self._move(source, size)
        source.size = size
        return source

    def _copy(self, source: Slot[Memory], length: int, size: int) -> Slot[Memory]:
        return Slot(self._store.allocate(size, source.memory, length), source.tokens[:length], size, size)

    def _move(self, slot: Slot[Memory], size: int) -> None:
        old, slot.memory, slot.held = slot.memory, self._store.allocate(size, slot.memory, len(slot.tokens)), size
        self._store.free(old)

    def _make_room(self, size: int, slots: int = 0) -> bool:
        """Evict, then take back what running sequences hold in excess. False if `size` more still does not fit."""
        held = [slot.held for slot in (*self.running.values(), *self.finished)]
        excess = sum(held) + size + (len(held) + slots) * self._overhead - self._capacity
        while self.finished and (excess > 0 or len(self.finished) > self._max_finished):
            excess -= self.finished[0].held + self._overhead
            self._store.free(self.finished.pop(0).memory)
        for slot in self.running.values():
            if excess > 0 and slot.held > slot.size:
                excess -= slot.held - slot.size
                self._move(slot, slot.size)
        return excess <= 0
