"""The graphs of the pools."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from xops._cast.plan import convert
from xops._core import arguments, graph
from xops._core.dtypes import bool_, float64, int64
from xops._core.graph import Along, Node, Shape
from xops._pool import reductions
from xops._pool.folds import Folding
from xops._pool.groups import Groups
from xops._pool.window import Window, adaptive_windows, counts, last_elements, pooled_axes, sliding_windows

OPS = ("max", "min", "sum", "mean", "lp")
Windows = Sequence[Window | None]
_CHEAP_STEPS = 2  # of element logic, for each element of the input


def pool(
    x: Node, op: Any, geometry: Any, include_pad: Any, skipna: Any, p: Any, clamp: Any, dtype: Any
) -> Node:
    windows = sliding_windows(x.shape, *geometry)
    return reductions.clamped(reduced(x, op, windows, dtype, skipna, include_pad, p), clamp)


def adaptive_pool(x: Node, op: Any, size: Any, axes: Any, skipna: Any, dtype: Any) -> Node:
    return reduced(x, op, adaptive_windows(x.shape, size, axes), dtype, skipna)


def reduced(
    x: Node, op: Any, windows: Windows, dtype: Any, skipna: Any, include_pad: Any = False, p: Any = 2
) -> Node:
    op, skipna = arguments.choice(op, "op", OPS), arguments.flag(skipna, "skipna")
    include_pad = arguments.flag(include_pad, "count_include_pad") and op == "mean"
    if not (p := arguments.real(p, "p")) > 0:
        raise ValueError(f"p must be positive, not {p!r}")
    shape = pooled_shape(x.shape, windows)
    # Under skipna the fold counts what it sees, so the geometry matters only if padding counts.
    counted = include_pad or not (skipna and x.dtype.is_float)
    most = math.prod(window.size if include_pad else window.most for window in windows if window)
    groups = Groups(
        lambda folding, channels: folding.over_windows(channels, windows),
        counts(windows, shape, include_pad) if counted and op == "mean" else [],
        most,
        *_runs_of_additions([window for window in windows if window], most),
        ends=(lambda: _ends(x, windows)) if _ends_are_cheap(x, shape) else None,
    )
    return reductions.reduce(x, op, groups, reductions.optional_dtype(dtype), skipna, p)


def _runs_of_additions(windows: Sequence[Window], most: int) -> tuple[int, Node]:
    """The `typical` and the `depth` of `Groups`.

    Windows are summed one axis at a time, but global ones make a single long sum. Blocks count as
    one too: they are bound by memory, so that adding them as float64 costs nothing.
    """
    is_one_sum = any(w.outputs == 1 for w in windows)
    are_blocks = all(w.size <= w.stride or w.adaptive for w in windows)
    longest = most if is_one_sum or are_blocks else max((w.size for w in windows), default=1)
    return longest, graph.constant(float(most if is_one_sum else sum(w.most for w in windows)), float64)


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
    taps = range(-(-window.before // window.dilation), window.size + -window.overhang // window.dilation)
    # Where there is only one such tap, any axis but the last can afford to look up a second.
    if len(taps) > (end if axis < x.ndim - 1 else 0):
        along[axis] = Along(axis, window.stride, taps[-end] * window.dilation - window.before)
        return graph.view(x, along, shape)
    return graph.take(x, axis, [last_elements(window)])


def pooled_shape(shape: Shape, windows: Windows) -> Shape:
    return tuple(window.outputs if window else size for window, size in zip(windows, shape))


def argmax_pool(x: Node, geometry: Any) -> tuple[Node, Node]:
    return first_maxima(x, sliding_windows(x.shape, *geometry))


def first_maxima(x: Node, windows: Windows) -> tuple[Node, Node]:
    values = reductions.comparable(x)
    positions = graph.positions_in(x.shape, [axis for axis, window in enumerate(windows) if window])
    folding = Folding(("argmax", "position"), (values.dtype, positions.dtype))
    values, positions = folding.over_windows([values, positions], windows)
    return convert(values, x.dtype, overflow="ieee" if x.dtype.is_float else None), convert(positions, int64)


def unpooling(values: Shape, indices: Shape, shape: Any, axes: Any) -> tuple[Any, Shape | None, Shape]:
    """The options of `unpool`, the order of axes that it needs (None if unchanged), and the shape in it.

    With the pooled axes side by side, a position is an index along their product.
    """
    if not arguments.is_sequence(shape):
        raise TypeError(f"shape must be a sequence of integers, not {shape!r}")
    full = arguments.shape(shape)
    pooled = sorted(pooled_axes(len(full), None, axes, "axes"))
    kept = [axis for axis in range(len(full)) if axis not in pooled]
    if not pooled or len(values) != len(full) or any(values[axis] != full[axis] for axis in kept):
        raise ValueError(f"values of shape {values} cannot come from pooling axes {axes!r} of shape {full}")
    if indices != values:
        raise ValueError(f"indices has shape {indices}, but values has {values}")
    if math.prod(full) >= 1 << 62:
        raise MemoryError(f"unpool: a result of shape {full} is too large")
    order = (*kept[: pooled[0]], *pooled, *kept[pooled[0] :])
    options = (pooled[0], len(pooled), math.prod(full[axis] for axis in pooled))
    return options, None if list(order) == sorted(order) else order, tuple(full[axis] for axis in order)


def unpool(values: Node, indices: Node, first: int, count: int, size: int) -> Node:
    """`values` in zeros, with its `count` axes from `first` on replaced by one of `size`."""
    if not indices.dtype.is_integer:
        raise TypeError(f"indices must be integers, not {indices.dtype}")
    positions = convert(indices, int64)
    valid = graph.call("below", bool_, positions, graph.constant(size))

    def error(position: tuple[int, ...], index: int) -> Exception:
        return IndexError(
            f"index {index} at position {position} of indices is outside the {size} pooled positions"
        )

    positions = graph.require(
        graph.where(valid, positions, graph.constant(0)), valid, error, "indices", indices
    )
    shape = (*values.shape[:first], size, *values.shape[first + count :])
    return Node(graph.Scatter(first), (values, positions), shape, values.dtype)
