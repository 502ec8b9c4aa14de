"""The tensors behind the pool's cells."""

from dataclasses import dataclass, field

from torch import Tensor

from ensembles.runtime.memory import return_freed_memory
from ensembles.runtime.pool import Indices


@dataclass
class KeyValues:
    size: int = 0
    layers: list[list[Tensor]] = field(default_factory=list)  # keys and values, each [heads, size, dim]

    @property
    def nbytes(self) -> int:
        return sum(tensor.nbytes for layer in self.layers for tensor in layer)

    def layer(self, index: int, keys: Tensor, values: Tensor) -> list[Tensor]:
        """On first use it is made for keys and values like these, [1, heads, tokens, dim]."""
        if index == len(self.layers):
            self.layers.append([x.new_empty(x.shape[1], self.size, x.shape[3]) for x in (keys, values)])
        return self.layers[index]

    def copy_cells(self, sources: Indices, targets: Indices) -> None:
        for layer in self.layers:
            for tensor in layer:
                tensor[:, targets] = tensor[:, sources]

    def resize(self, size: int) -> None:
        """A tensor at a time, so that it takes little more memory than it ends with. If that runs out, call again."""
        if size == self.size:
            return
        self.size = -1
        for layer in self.layers:
            for index, old in enumerate(layer):
                new, kept = old.new_empty(old.shape[0], size, old.shape[2]), min(size, old.shape[1])
                new[:, :kept] = old[:, :kept]
                layer[index] = new
        self.size = size
        return_freed_memory()
