"""Keys and values in tensors, a set for each sequence."""

from dataclasses import dataclass, field

from torch import Tensor

from ensembles.runtime.torch.memory import return_freed_memory

FREED_BEFORE_TRIM = 1024  # tokens


@dataclass(eq=False)
class KeyValues:
    size: int
    layers: list[tuple[Tensor, Tensor]] = field(default_factory=list)  # each [1, heads, size, dim]

    def write(self, layer: int, start: int, keys: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
        """Store new positions, and return all of them so far."""
        if layer == len(self.layers):
            self.layers.append((self._buffer(keys), self._buffer(values)))
        end = start + keys.shape[2]
        all_keys, all_values = self.layers[layer]
        all_keys[:, :, start:end] = keys
        all_values[:, :, start:end] = values
        return all_keys[:, :, :end], all_values[:, :, :end]

    def _buffer(self, like: Tensor) -> Tensor:
        return like.new_empty(1, like.shape[1], self.size, like.shape[3])


class TensorStore:
    def __init__(self) -> None:
        self._freed = 0

    def allocate(self, size: int, source: KeyValues | None, length: int) -> KeyValues:
        memory = KeyValues(size)
        for layer, (keys, values) in enumerate(source.layers if source else ()):
            memory.write(layer, 0, keys[:, :, :length], values[:, :, :length])
        return memory

    def free(self, memory: KeyValues) -> None:
        memory.layers.clear()
        self._freed += memory.size
        if self._freed > FREED_BEFORE_TRIM:
            self._freed = 0
            return_freed_memory()
