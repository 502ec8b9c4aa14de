"""Cutting a pass into segments: tokens that a recurrent layer reads in one go, from one state.

A segment ends wherever its state is needed, for a snapshot or a branch. Segments of one length share a call:

    spans  [a]  [b, c]  [d, ..., y, z], with a snapshot before z        calls  [a] [b]    [d, ..., y]    [c] [z]
"""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from ensembles.runtime.cache import Snapshot
from ensembles.runtime.spans import Span

LONGEST_STEPPED = 8  # a layer pads several tokens to 64 or 256, so a few are quicker one by one


class Segment(NamedTuple):
    rows: range
    """Among all the tokens of the pass."""
    before: Snapshot
    after: Snapshot
    is_kept: bool
    """Whether `after` outlives the pass."""


def calls_for(spans: Sequence[Span[Any]], blank: Snapshot) -> list[list[Segment]]:
    """Each segment comes in a later call than the one that it follows. `blank` is the state before any token."""
    calls: defaultdict[tuple[int, int], list[Segment]] = defaultdict(list)
    offset = 0
    for span in spans:
        kept = {length - span.start - 1: snapshot for length, snapshot in span.snapshots.items()}
        after = {-1: (0, kept[-1] if span.start else blank)}  # by token, how many segments lead there, and the state
        for first, stop in _bounds(span):
            depth, before = after[span.parents[first]]
            rows = range(offset + first, offset + stop)
            segment = Segment(rows, before, kept.get(stop - 1, {}), stop - 1 in kept)
            calls[depth, stop - first].append(segment)
            after[stop - 1] = depth + 1, segment.after
        offset += len(span.tokens)
    return [calls[key] for key in sorted(calls)]


def _bounds(span: Span[Any]) -> Iterator[tuple[int, int]]:
    cuts = {0, len(span.tokens), *(length - span.start for length in span.snapshots if length > span.start)}
    for index in range(span.trunk, len(span.tokens)):
        if span.parents[index] != index - 1:
            cuts |= {index, span.parents[index] + 1}
    for first, stop in itertools.pairwise(sorted(cuts)):
        yield from itertools.pairwise((first, stop) if stop - first > LONGEST_STEPPED else range(first, stop + 1))
