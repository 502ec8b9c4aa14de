"""What stays cached: a slot for each sequence, kept after its request ends so that others can start from its prefix.

Keys and values are written at explicit positions, so rolling back is shortening a list:

    slot.tokens  [The, year, 18, 8]     asked about  [The, year, 188, 9]
    keep 2, then compute [188, 9] at positions 2 and 3
"""

from dataclasses import dataclass, field
from typing import Any, Generic, Protocol, TypeAlias, TypeVar

from ensembles.runtime.prefixes import common_prefix

MAX_FINISHED = 256  # every new request is compared with each of these
# A finished sequence is taken over, rather than kept beside the new one, when this share of it is reused.
TAKE_OVER = 0.9

Memory = TypeVar("Memory")
Snapshot: TypeAlias = dict[int, Any]
"""The state of each recurrent layer after some tokens."""


class Store(Protocol[Memory]):
    """Where a runtime keeps keys and values."""

    def allocate(self, source: Memory | None, length: int) -> Memory:
        """For a new sequence, which shares the first `length` tokens of `source` and grows as it is written."""

    def free(self, memory: Memory) -> None: ...


@dataclass(eq=False)
class Slot(Generic[Memory]):
    memory: Memory
    tokens: list[int]
    held: int
    """How many tokens of the budget are set aside for it. A shared prefix counts for each slot that has it."""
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

    @property
    def slots(self) -> list[Slot[Memory]]:
        return [*self.running.values(), *self.finished]

    @property
    def room_for_tokens(self) -> int:
        """The part of the budget that the slots' recurrent states leave for keys and values."""
        return self._capacity - len(self.slots) * self._overhead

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
        slot.held = size
        self._make_room(0)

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
        if source and source in self.finished:
            self.finished.remove(source)
            if shared >= TAKE_OVER * len(source.tokens) or not self._make_room(source.held + size, slots=2):
                self._make_room(size, slots=1)
                source.held = size
                return source
            self.finished.append(source)
        else:
            self._make_room(size, slots=1)
        if source is None:
            return Slot(self._store.allocate(None, 0), [], size)
        return Slot(self._store.allocate(source.memory, shared), source.tokens[:shared], size)

    def _make_room(self, size: int, slots: int = 0) -> bool:
        """Evict for that many more tokens, in that many more slots. False if they still do not fit."""
        held = [slot.held for slot in self.slots]
        excess = sum(held) + size + (len(held) + slots) * self._overhead - self._capacity
        while self.finished and (excess > 0 or len(self.finished) > self._max_finished):
            excess -= self.finished[0].held + self._overhead
            self._store.free(self.finished.pop(0).memory)
        return excess <= 0
