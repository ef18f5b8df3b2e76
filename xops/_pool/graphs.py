"""Windows as the groups of a reducer."""

from __future__ import annotations

import math
from collections.abc import Sequence

from xops._ir import graph
from xops._ir.conversions import comparable, convert
from xops._ir.dtypes import float64, int64
from xops._ir.extremes import ARGMAX
from xops._ir.folds import Folding, Groups, Reduction
from xops._ir.graph import Along, Node, Shape
from xops._ir.symbols import assumed, is_symbol
from xops._ir.windows import Window, counts, last_elements

Windows = Sequence[Window | None]
_CHEAP_STEPS = 2  # of element logic, for each element of the input


def groups_of(x: Node, windows: Windows, reduction: Reduction, skipna: bool, include_pad: bool) -> Groups:
    shape, include_pad = pooled_shape(x.shape, windows), include_pad and reduction.divides_by_count
    # Under skipna the fold counts what it sees, so the geometry matters only if padding counts.
    counted = reduction.divides_by_count and (include_pad or not (skipna and x.dtype.is_float))
    most = assumed(math.prod(window.size if include_pad else window.most for window in windows if window))
    counts_of_each = counts(windows, shape, include_pad) if counted else []

    def fold(folding: Folding, channels: Sequence[Node]) -> list[Node]:
        return folding.over_windows(channels, windows)

    if any(map(is_symbol, (*x.shape, *(field for window in windows if window for field in window)))):
        # A tracer takes no shortcut, and the rest serves only those.
        return Groups(fold, counts_of_each, most, most, graph.constant(1.0 * most, float64))
    return Groups(
        fold,
        counts_of_each,
        most,
        *_runs_of_additions([window for window in windows if window], most),
        ends=(lambda: _ends(x, windows)) if _ends_are_cheap(x, shape) else None,
    )


def _runs_of_additions(windows: Sequence[Window], most: int) -> tuple[int, Node]:
    """The `typical` and the `depth` of `Groups`.

    Windows are summed one axis at a time, but global ones make a single long sum. Blocks count as
    one too: they are bound by memory, so that adding them as float64 costs nothing.
    """
    is_one_sum = any(w.outputs == 1 for w in windows)
    are_blocks = all(w.size <= w.stride or w.adaptive for w in windows)
    longest = most if is_one_sum or are_blocks else max((w.size for w in windows), default=1)
    return longest, graph.constant(1.0 * (most if is_one_sum else sum(w.most for w in windows)), float64)


def _ends_are_cheap(x: Node, shape: Shape) -> bool:
    """Whether computing `x` twice more for each window is little beside the pool itself."""
    steps = sum(type(node.op) is graph.Apply for node in graph.in_order([x]))
    return steps * math.prod(shape) <= _CHEAP_STEPS * math.prod(x.shape)


def _ends(x: Node, windows: Windows) -> list[Node]:
    """Two elements of each window. None are needed where equal elements add up exactly in any order."""
    moving = [w for w in windows if w]
    if all(w.is_whole and w.size in (1, 2, 4) and w.outputs > 1 for w in moving):
        return []
    ends = [x, x]
    for axis, window in reversed([*enumerate(windows)]):
        if window:
            ends = [_element_of_each(node, axis, window, end) for end, node in enumerate(ends)]
    return ends


def _element_of_each(x: Node, axis: int, window: Window, end: int) -> Node:
    """Along `axis`, an early (`end` 0) or a late (1) element of each window."""
    shape, along = (*x.shape[:axis], window.outputs, *x.shape[axis + 1 :]), list(map(Along, range(x.ndim)))
    if window.adaptive:
        along[axis] = Along(axis, window.length, end * (window.length - 1), window.outputs)
        return graph.view(x, along, shape)
    # The taps that no window lacks can be read in whole vectors.
    first, last = -(-window.before // window.dilation), window.size - 1 + -window.overhang // window.dilation
    # Where there is only one such tap, any axis but the last can afford to look up a second.
    if last - first >= (end if axis < x.ndim - 1 else 0):
        along[axis] = Along(axis, window.stride, (last if end else first) * window.dilation - window.before)
        return graph.view(x, along, shape)
    return graph.take(x, axis, [last_elements(window)])


def pooled_shape(shape: Shape, windows: Windows) -> Shape:
    return tuple(window.outputs if window else size for window, size in zip(windows, shape))


def first_maxima(x: Node, windows: Windows) -> tuple[Node, Node]:
    values = comparable(x)
    positions = graph.positions_in(x.shape, [axis for axis, window in enumerate(windows) if window])
    folding = Folding((ARGMAX,), (values.dtype, positions.dtype))
    values, positions = folding.over_windows([values, positions], windows)
    return convert(values, x.dtype, overflow="ieee" if x.dtype.is_float else None), convert(positions, int64)
