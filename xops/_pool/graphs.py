"""Windows as the groups of a reducer."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from xops._ir import graph
from xops._ir.conversions import comparable, convert
from xops._ir.dtypes import float64, int16, int32, int64
from xops._ir.extremes import ARGMAX
from xops._ir.folds import Folding, Groups, Reduction
from xops._ir.functions import call
from xops._ir.graph import Along, Node, Shape
from xops._ir.neighbourhoods import Neighbourhoods
from xops._ir.sums import COUNT
from xops._ir.symbols import assumed, is_symbol
from xops._ir.windows import Window, counts, including_padding, last_elements

Windows = Sequence[Window | None]
_CHEAP_STEPS = 2  # of element logic, for each element of the input


def groups_of(
    x: Node,
    around: Neighbourhoods,
    reduction: Reduction,
    skipna: bool,
    include_pad: bool,
    present: Node | None,
) -> Groups:
    """`skipna` is whether the reduction itself skips NaN."""
    shape, include_pad = around.result_shape(x.shape), include_pad and reduction.divides_by_count
    windows = [window for window in around.over_padded if window]
    # Under skipna the fold counts what it sees, so the geometry matters only if padding counts.
    counted = reduction.needs_counts or (reduction.divides_by_count and (include_pad or not skipna))
    most = assumed(math.prod(window.size if include_pad else window.most for window in windows))
    factors = counts_in(x.shape, around, present, include_pad) if counted else []
    if reduction.divides_by_count and factors and (present or around.taps):  # or a gradient would be NaN
        factors = [call("maximum", n.dtype, n, graph.constant(1, n.dtype)) if n.shape else n for n in factors]
    groups = Groups(
        around.fold, factors, most, most, graph.constant(1.0 * most, float64), present, None, around
    )
    if any(map(is_symbol, (*x.shape, *(field for window in windows for field in window)))):
        return groups  # a tracer takes no shortcut, and the rest serves only those
    typical, depth = _runs_of_additions(windows, most)
    groups = groups._replace(typical=typical, depth=depth)
    if present or not _ends_are_cheap(x, shape):
        return groups
    if around.taps or around.pad_mode:
        own = steady_element(x, around)
        return groups._replace(ends=(lambda: [own, own]) if own else None)
    return groups._replace(ends=lambda: _ends(x, around.windows))


def counts_in(shape: Shape, around: Neighbourhoods, present: Node | None, include_pad: bool) -> list[Node]:
    """Factors whose product is the number of valid elements in each window, with any padding that counts."""
    result, windows = around.result_shape(shape), around.over_padded
    if present is None and around.taps is None:
        return counts(windows, result, include_pad)
    most = assumed(math.prod(window.size for window in windows if window))
    if present is None and around.taps and are_whole(windows, include_pad):
        return [graph.constant(int(around.taps.dense.sum()))]
    dtype = next((dtype for dtype in (int16, int32) if most <= dtype.max), int64)
    ones = convert(present, dtype) if present else graph.broadcast(graph.constant(1, dtype), shape)
    return (counting_padding(around) if include_pad else around).fold(Folding((COUNT,), (dtype,)), [ones])


def are_whole(windows: Windows, include_pad: bool) -> bool:
    return all((including_padding(w) if include_pad else w).is_whole for w in windows if w)


def counting_padding(around: Neighbourhoods) -> Neighbourhoods:
    """With a 1 wherever the padding has no value."""
    if around.pad_mode:
        return around
    return around._replace(pad_mode="constant", outside=lambda ones: graph.constant(1, ones.dtype))


def steady_tap(around: Neighbourhoods, windows: Windows) -> list[int] | None:
    """A tap that is read, and lies within the data in all of `windows`: its number along each axis."""
    ranges = [
        range(-(-w.before // w.dilation), w.size + -w.overhang // w.dilation) if w else range(1)
        for w in windows
    ]
    if not all(ranges):
        return None
    if around.taps is None or around.taps.are_weights:
        return [taps[0] for taps in ranges]  # at the result's own position, so that chunks stay even
    found = np.argwhere(around.taps.dense[np.ix_(*ranges)])
    return [taps[at] for taps, at in zip(ranges, found[len(found) // 2])] if len(found) else None


def steady_element(x: Node, around: Neighbourhoods) -> Node | None:
    """An element of each window, if whole vectors of those can be read."""
    tap = steady_tap(around, around.windows)
    if tap is None:
        return None
    along = [
        Along(axis, w.stride, number * w.dilation - w.before) if w else Along(axis)
        for axis, (w, number) in enumerate(zip(around.windows, tap))
    ]
    return graph.view(x, along, around.result_shape(x.shape))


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


def first_maxima(x: Node, windows: Windows) -> tuple[Node, Node]:
    values = comparable(x)
    positions = graph.positions_in(x.shape, [axis for axis, window in enumerate(windows) if window])
    folding = Folding((ARGMAX,), (values.dtype, positions.dtype))
    values, positions = folding.over_windows([values, positions], windows)
    return convert(values, x.dtype, overflow="ieee" if x.dtype.is_float else None), convert(positions, int64)
