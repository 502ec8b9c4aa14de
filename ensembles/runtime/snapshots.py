"""Planning for a model with recurrent layers, whose state cannot be shortened as keys and values can.

A slot keeps a few snapshots of that state. Rolling back returns to one, and the pass reads the difference again:

    slot.tokens  [In, the, year, 18, 8]     snapshots after 2, 4 and 5     asked about  [In, the, year, 188, 9]
    go on from the snapshot after 2, and compute [year, 188, 9]
"""

import contextlib
import itertools
from collections.abc import Iterator, Sequence

from ensembles.runtime.cache import Cache, Memory, Slot
from ensembles.runtime.planner import FEW_TOKENS, CachingPlanner
from ensembles.runtime.prefixes import common_prefix
from ensembles.runtime.queries import Query
from ensembles.runtime.spans import Span

SNAPSHOTS = 5  # for each slot: its anchor, the newest two, and two more for going further back
STRIDE = 4  # tokens between those two


class SnapshotCache(Cache[Memory]):
    def open(self, sequence: int, tokens: list[int], size: int) -> Slot[Memory]:
        source, shared = self.source(sequence, tokens)
        slot = super().open(sequence, tokens, size)
        if source:
            slot.snapshots = {length: kept for length, kept in source.snapshots.items() if length <= shared}
        return slot

    def _shared(self, slot: Slot[Memory], tokens: list[int]) -> int:
        common = super()._shared(slot, tokens)
        return max((length for length in slot.snapshots if length <= common), default=0)


class SnapshotPlanner(CachingPlanner[Memory]):
    """A span's snapshots beyond its start are empty, for the pass to fill. If it fails, no token vouches for them."""

    cache_type = SnapshotCache

    def renew(self) -> None:
        super().renew()
        self._anchors: dict[int, int] = {}

    def release(self, sequence: int) -> None:
        super().release(sequence)
        self._anchors.pop(sequence, None)

    def next_pass(self, queries: Sequence[Query]) -> dict[int, Query]:
        with self._caching():
            chosen = super().next_pass(queries)
            for query in (queries[index] for index in chosen):
                if query.sequence not in self.cache.running:
                    self._anchors[query.sequence] = self._anchor(query, queries)
        return chosen

    @contextlib.contextmanager
    def spans(self, queries: Sequence[Query]) -> Iterator[list[Span[Memory]]]:
        with super().spans(queries) as spans:
            for query, span in zip(queries, spans, strict=True):
                slot, end = self.cache.running[query.sequence], len(query.tokens)
                anchor = self._anchors.get(query.sequence, 0)
                # The last token may yet merge with the next, and the draft may come true.
                wanted = (anchor, end - 1, end, end + len(query.draft))
                new = {length for length in wanted if span.start < length <= span.start + span.trunk}
                lengths = _thinned(sorted({*slot.snapshots, *new}), anchor)
                needed = {length: kept for length, kept in slot.snapshots.items() if length in (span.start, *lengths)}
                span.snapshots = needed | {length: {} for length in new if length in lengths}
                slot.snapshots = {length: span.snapshots[length] for length in lengths}
            yield spans

    def _anchor(self, query: Query, queries: Sequence[Query]) -> int:
        """The snapshot to keep for later requests: where this prompt first parts from another, as theirs may too."""
        tokens = query.tokens[:-1]
        known = self.cache.source(query.sequence, tokens)[1]
        texts = [slot.tokens for slot in self.cache.slots]
        texts += [other.tokens for other in queries if other is not query]
        partings = (common_prefix(text, tokens) for text in texts)
        return min((length for length in partings if length > known + FEW_TOKENS), default=known or len(tokens))


def _thinned(lengths: list[int], anchor: int) -> list[int]:
    while len(lengths) > SNAPSHOTS:
        older = [length for length in lengths[:-2] if length != anchor]
        crowded = [later for earlier, later in itertools.pairwise(older) if later - earlier < STRIDE]
        lengths.remove(crowded[0] if crowded else older[0])
    return lengths
