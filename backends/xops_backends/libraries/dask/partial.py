"""Partial folds: what one chunk adds to all the windows that reach into it, and how those are merged."""

from __future__ import annotations

import bisect
import collections
import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple, cast

from xops._ir import graph
from xops._ir.boxes import Box, common, reach, readers, window_part
from xops._ir.dtypes import int64
from xops._ir.element import element, flat
from xops._ir.folds import Folding
from xops._ir.graph import Node
from xops._ir.namespace import Namespace, Value
from xops._ir.windows import Window, bounds

_MOST_PARTS = 8  # that one task merges, so that a long window never holds all its parts in memory


def partial_fold(op: graph.Windows, outputs: Box, elements: Box, channels: list[Node]) -> list[Node]:
    """What the `channels` of a fold at `elements` add to its `outputs`. The rest of a window is padding."""
    parts: list[Window | None] = []
    for axis, (window, cells, held) in enumerate(zip(op.windows, outputs, elements)):
        if window and window.adaptive and len(held) < window.length:
            channels, window = _uneven_part(op.folding, channels, axis, window, cells, held), None
        parts.append(window if not window or window.adaptive else window_part(window, cells, held))
    return op.folding.over_windows(channels, parts)


class Parts(NamedTuple):
    """The partial folds along one axis, in order: the outputs that each adds to, and what it is made of."""

    outputs: Sequence[range]
    sources: Sequence[range]  # elements, or else parts of the round before

    @staticmethod
    def of(window: Window | None, chunks: Sequence[range]) -> Parts:
        if not window:
            return Parts(chunks, chunks)
        read = [(cells, chunk) for chunk in chunks if (cells := readers(window, chunk))]
        return Parts(
            [cells for cells, _ in read], [common(chunk, reach(window, cells)) for cells, chunk in read]
        )

    def joined(self, most: int) -> Parts:
        """With up to `most` neighbours merged, where they add to the same outputs."""
        sources, first = [], 0
        for _, run in itertools.groupby(self.outputs):
            stop = first + len(list(run))
            sources += [range(start, min(start + most, stop)) for start in range(first, stop, most)]
            first = stop
        return Parts([self.outputs[run.start] for run in sources], sources)

    def meeting(self, cells: range) -> range:
        first = bisect.bisect_right(self.outputs, cells.start, key=lambda outputs: outputs.stop)
        return range(first, bisect.bisect_left(self.outputs, cells.stop, key=lambda outputs: outputs.start))


def next_round(axes: Sequence[Parts]) -> list[Parts] | None:
    """The parts after one more round of merging, or None if few are left for the same outputs."""
    runs = [max(collections.Counter(parts.outputs).values()) for parts in axes]
    if math.prod(runs) <= _MOST_PARTS:
        return None
    merged, allowed = [], _MOST_PARTS
    for parts, run in zip(axes, runs):
        merged.append(parts.joined(min(allowed, run)))
        allowed //= min(allowed, run)
    return merged


def _uneven_part(
    folding: Folding, channels: list[Node], axis: int, window: Window, cells: range, held: range
) -> list[Node]:
    """Some of an axis' adaptive windows are no longer an even division of anything, so they are runs."""
    fields = (window.length, window.outputs, cells.start, held.start, held.stop)
    args = (graph.ramp((len(cells),), (1,)), *map(graph.constant, fields))
    runs = [graph.apply(_run, int64, *args, options=(counted,)) for counted in (False, True)]
    shape = (*channels[0].shape[:axis], len(cells), *channels[0].shape[axis + 1 :])
    return graph.fold(graph.Bags(folding, axis, True), [*channels, *runs], shape)


@element(flat)
def _run(
    xp: Namespace,
    i: Value,
    length: Value,
    outputs: Value,
    first_cell: Value,
    start: Value,
    stop: Value,
    counted: bool,
) -> Value:
    first, count = bounds(xp, i + first_cell, Window(cast(int, length), cast(int, outputs), 0, adaptive=True))
    inside = xp.maximum(first, start)
    return xp.minimum(first + count, stop) - inside if counted else inside - start
