"""The graphs of the pools."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from xops._cast.plan import convert
from xops._core import arguments, graph
from xops._core.dtypes import bool_, int64
from xops._core.graph import Node, Shape
from xops._pool import reductions
from xops._pool.folds import Folding
from xops._pool.reductions import Groups
from xops._pool.window import Window, adaptive_windows, counts, pooled_axes, sliding_windows

OPS = ("max", "min", "sum", "mean", "lp")
Windows = Sequence[Window | None]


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
        # Sliding windows are summed one axis at a time; only global ones make a single long sum.
        max([w.size if w.outputs > 1 else most for w in windows if w], default=1),
    )
    return reductions.reduce(x, op, groups, reductions.optional_dtype(dtype), skipna, p)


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
