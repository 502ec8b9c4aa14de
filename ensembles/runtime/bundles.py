"""Laying out a pass for attention: spans of like size are padded into a bundle, which takes one call.

Requests that are decoding make one bundle, or a few if their lengths are far apart. Each prefill has its own.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ensembles.runtime.pool import Indices, Table
from ensembles.runtime.spans import Span

ROUND = 16  # lengths are multiples of this, which keeps shapes few and a GPU's masks aligned
GATHER = 4  # fetching a cell costs about as much as attending to it from this many tokens


class Bundling(NamedTuple):
    padding: int
    """How many idle cells cost as much as a call."""
    longest: float
    """A longer text gets a call of its own."""


# On a CPU, long texts that are gathered together fall out of the processor's cache.
ON_CPU, ON_ACCELERATOR = Bundling(padding=128, longest=512), Bundling(padding=1024, longest=np.inf)


class Bundle(NamedTuple):
    """Padding repeats a span's last token and last cell, so that no request reads what another computed."""

    tokens: Indices  # [spans, new tokens], as places in the pass
    cells: Indices  # [spans, length]
    visible: NDArray[np.bool_]  # [spans, new tokens, length]


class _Part(NamedTuple):
    new: int
    length: int
    offset: int
    span: Span[Table]


@dataclass
class _Group:
    new: int
    length: int
    parts: list[_Part] = field(default_factory=list)

    def takes(self, part: _Part, rule: Bundling) -> bool:
        length, others = max(self.length, part.length), len(self.parts)
        added = ((others + 1) * length - others * self.length) * (self.new + GATHER)
        return length <= rule.longest and added - part.length * (part.new + GATHER) <= rule.padding * (1 + GATHER)


def bundles(spans: Sequence[Span[Table]], window: int | None, rule: Bundling) -> list[Bundle]:
    """For a layer in which a token sees the last `window` positions, or all."""
    parts, offset = [], 0
    for span in spans:
        cached = min(span.start, window - 1) if window else span.start
        parts.append(_Part(len(span.tokens), cached + len(span.tokens), offset, span))
        offset += len(span.tokens)
    groups: list[_Group] = []
    for part in sorted(parts, key=lambda part: (part.new, part.length), reverse=True):
        group = next((group for group in groups if group.takes(part, rule)), None)
        if group is None:
            groups.append(group := _Group(part.new, part.length))
        group.parts.append(part)
        group.length = max(group.length, part.length)
    return [_padded(group, window) for group in groups]


def _padded(group: _Group, window: int | None) -> Bundle:
    shape = (len(group.parts), group.new, group.length + -group.length % ROUND)
    bundle = Bundle(np.empty(shape[:2], np.intp), np.empty(shape[::2], np.intp), np.zeros(shape, np.bool_))
    for (count, length, offset, span), tokens, cells, visible in zip(group.parts, *bundle, strict=True):
        own = np.minimum(np.arange(group.new), count - 1)
        tokens[:] = offset + own
        cells[:length], cells[length:] = span.memory.cells[-length:], span.memory.cells[-1]
        visible[:, :length] = _visible(span, length - count, window)[own] if count > 1 else True
    return bundle


def _visible(span: Span[Table], cached: int, window: int | None) -> NDArray[np.bool_]:
    """[new tokens, cached + new tokens]. A token sees the cache and its own ancestors."""
    count = len(span.tokens)
    visible = np.tri(count, cached + count, cached, dtype=np.bool_)
    for index in range(span.trunk, count):
        visible[index, : cached + index] = visible[span.parents[index], : cached + index]
    if window:
        positions = np.concatenate([np.arange(span.start - cached, span.start), span.positions])
        visible &= positions[cached:, None] - positions < window
    return visible
