"""One query's share of a pass: the tokens not yet read, then its draft or its continuations, merged into a tree.

    uncached  [is]   continuations  [New, York] [New, Delhi] [Old, Town]     computed  [is, New, Old]

Each token attends to the cache and to its own ancestors. A continuation's last token is only looked up.
"""

from typing import Generic

from ensembles.runtime.cache import Memory, Snapshot


class Span(Generic[Memory]):
    def __init__(self, memory: Memory, start: int, uncached: list[int], branches: list[list[int]]) -> None:
        self.memory = memory
        self.start = start
        """Where in `memory` the tokens go."""
        self.root = len(uncached) - 1
        """Like `parents` and `routes`, an index into `tokens`. Logits are wanted from here on."""
        self.tokens = list(uncached)
        self.positions = list(range(start, start + len(uncached)))
        self.parents = list(range(-1, self.root))
        self.routes = [[self.root] for _ in branches]
        """For each branch, the root and then its tokens."""
        children: dict[tuple[int, int], int] = {}
        for branch, route in zip(branches, self.routes, strict=True):
            for token in branch:
                if (route[-1], token) not in children:
                    children[route[-1], token] = len(self.tokens)
                    self.tokens.append(token)
                    self.positions.append(self.positions[route[-1]] + 1)
                    self.parents.append(route[-1])
                route.append(children[route[-1], token])
        self.trunk = len(uncached) + len(branches[0] if branches else ())
        """The tokens up to the end of the first branch lie at their own positions, so they can stay cached."""
        self.snapshots: dict[int, Snapshot] = {}
        """For recurrent layers, by the number of tokens read: the one at `start`, and those for the pass to fill."""
