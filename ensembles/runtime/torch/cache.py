"""Keys and values by sequence, kept after a request ends so that later ones can start from its prefix.

They are written at explicit positions, so rolling back is shortening a list:

    slot.tokens  [The, year, 18, 8]     asked about  [The, year, 188, 9]
    keep 2, then compute [188, 9] at positions 2 and 3
"""

from collections import deque
from dataclasses import dataclass, field

import torch
from torch import Tensor

from ensembles.members.base import SLACK
from ensembles.runtime.prefixes import common_prefix
from ensembles.runtime.torch.memory import return_freed_memory

MAX_FINISHED = 256  # every new request is compared with each of these
EVICTED_BEFORE_TRIM = 1024  # tokens
# A finished sequence is taken over rather than copied when this share of it is reused.
TAKE_OVER = 0.9


@dataclass(eq=False)
class Slot:
    size: int
    tokens: list[int] = field(default_factory=list)
    layers: list[tuple[Tensor, Tensor]] = field(default_factory=list)  # each [1, heads, size, dim]

    @property
    def held(self) -> int:
        """How many tokens its memory could hold: more than `size` if it was taken over from a longer sequence."""
        return self.layers[0][0].shape[2] if self.layers else self.size

    def write(self, layer: int, start: int, keys: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
        """Store new positions, and return all of them so far."""
        if layer == len(self.layers):
            self.layers.append((_buffer(keys, self.size), _buffer(values, self.size)))
        end = start + keys.shape[2]
        all_keys, all_values = self.layers[layer]
        all_keys[:, :, start:end] = keys
        all_values[:, :, start:end] = values
        return all_keys[:, :, :end], all_values[:, :, :end]

    def copy(self, length: int, size: int) -> "Slot":
        slot = Slot(size, self.tokens[:length])
        for layer, (keys, values) in enumerate(self.layers):
            slot.write(layer, 0, keys[:, :, :length], values[:, :, :length])
        return slot


def _buffer(like: Tensor, size: int) -> Tensor:
    return torch.empty(1, like.shape[1], size, like.shape[3], dtype=like.dtype, device=like.device)


class Cache:
    """Finished sequences are evicted, least recently used first, to stay within `capacity` tokens."""

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self.running: dict[int, Slot] = {}
        self.finished: list[Slot] = []
        self._released: deque[int] = deque()
        self._evicted = 0

    def release(self, sequence: int) -> None:
        """The one method that may be called during a pass."""
        self._released.append(sequence)

    def collect(self) -> None:
        while self._released:
            if (slot := self.running.pop(self._released.popleft(), None)) and slot.tokens:
                self.finished.append(slot)
        self._make_room(0)

    def longest_prefix(self, tokens: list[int]) -> tuple[Slot | None, int]:
        source, longest = None, 0
        for slot in (*self.finished[::-1], *self.running.values()):
            could_be_longer = slot.tokens[longest : longest + 1] == tokens[longest : longest + 1]  # rules out most
            if could_be_longer and (shared := common_prefix(slot.tokens, tokens)) > longest:
                source, longest = slot, shared
        return source, longest

    def open(self, sequence: int, source: Slot | None, shared: int, size: int) -> Slot:
        """Start a sequence with the first `shared` tokens of `source`."""
        if source is not None and source in self.finished:
            self.finished.remove(source)
            if shared < TAKE_OVER * len(source.tokens):
                self.finished.append(source)
            elif source.held >= size:
                source.size = min(source.held, size + SLACK)
                self.running[sequence] = source
                return source
        self._make_room(size + SLACK)
        slot = self.running[sequence] = source.copy(shared, size + SLACK) if source else Slot(size + SLACK)
        return slot

    def grow(self, sequence: int, size: int) -> Slot:
        slot = self.running.pop(sequence)
        return self.open(sequence, slot, len(slot.tokens), size + size // 8)

    def _make_room(self, size: int) -> None:
        used = sum(slot.held for slot in (*self.running.values(), *self.finished))
        while self.finished and (used + size > self.capacity or len(self.finished) > MAX_FINISHED):
            self._evicted += self.finished[0].held
            used -= self.finished.pop(0).held
        for slot in self.running.values():
            if used + size > self.capacity and slot.held > slot.size:
                used -= slot.held - slot.size
                slot.layers = slot.copy(len(slot.tokens), slot.size).layers
        if self._evicted > EVICTED_BEFORE_TRIM:
            self._evicted = 0
            return_freed_memory()
