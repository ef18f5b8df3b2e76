"""The graphs of a look-up: from labels to codes, from codes to blocks, and from blocks to cells."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from xops._cast import rules
from xops._cast.plan import constant, convert, widened
from xops._core import arguments, graph
from xops._core.dtypes import DType, bool_, int32, int64, uint32
from xops._core.graph import Node, Shape
from xops._gather.plan import Selection
from xops._gather.rule import locate
from xops._peek.tables import MISS


def find_labels(labels: Node, *rest: Any) -> Node:
    """The code of each label. The table's operands follow, and its `probe` is the one option."""
    *table, probe = rest
    if not labels.dtype.is_float:
        # Unsigned labels are keyed by their bits.
        keys = convert(labels, int32, overflow="wrap") if labels.dtype is uint32 else labels
        return probe(convert(keys, int64, overflow="wrap"), *table)
    is_number = graph.apply(rules.fits, bool_, labels, options=(labels.dtype, int64, "trunc"))
    codes = probe(convert(labels, int64), *table)
    return graph.where(is_number, codes, graph.constant(MISS, codes.dtype))


def find_pairs(slots: Node, first: Node, second: Node, count: Node, *rest: Any) -> Node:
    """The code of each pair of codes, of which the second is below `count`."""
    *numbers, probe = rest
    return probe(graph.apply(_pair_key, int64, first, second, count), slots, *numbers)


def peek(x: Node, *rest: Any) -> Node:
    """The cells of `x` at one index array for each of `axes`, with the batch's axes first."""
    *indexes, axes, default = rest
    fill = constant(arguments.element(default, x.dtype, "default"), x.dtype)
    positions, found = _locate(x.shape, axes, indexes)
    # One address leaves the axes before it where they are; a batch has to move in front of them.
    first = 0 if found.ndim else axes[0]
    kept = [axis for axis in range(first, axes[-1]) if axis not in axes]
    inner, batch = found.shape + tuple(x.shape[axis] for axis in kept), range(found.ndim)
    along = {axis: graph.coordinate(inner, found.ndim + place) for place, axis in enumerate(kept)}
    along |= {
        axis: graph.spread(at, batch[found.ndim - at.ndim :], inner) for axis, at in zip(axes, positions)
    }
    return Selection(first, [along[axis] for axis in sorted(along)], found).read(x, lambda _: fill)


def contains(x: Node, *rest: Any) -> Node:
    *indexes, axes = rest
    return _locate(x.shape, axes, indexes)[1]


def _locate(shape: Shape, axes: Sequence[int], indexes: Sequence[Node]) -> tuple[list[Node], Node]:
    """Gather's rule under mode "fill", for indexes that truncate and never count from the end."""
    positions, found = [], []
    for axis, index in zip(axes, map(widened, indexes)):
        if index.dtype.is_float:
            index = graph.apply(_truncated, index.dtype, index, options=(index.dtype,))
        elif index.dtype.kind == "i":
            index = graph.apply(_unwrapped, int64, index, graph.constant(shape[axis]))
        located = locate(index, shape[axis], "fill")
        assert located.found is not None
        positions.append(located.position)
        found.append(located.found)
    return positions, functools.reduce(functools.partial(graph.call, "logical_and", bool_), found)


def _truncated(xp: Any, index: Any, dtype: DType) -> Any:
    return xp.where(index > -1.0, xp.trunc(index), xp.constant(float("nan"), dtype))


def _unwrapped(xp: Any, index: Any, size: Any) -> Any:
    return xp.where(index < 0, size, xp.astype(index, int64))


def _pair_key(xp: Any, first: Any, second: Any, count: Any) -> Any:
    """In no table if either is no code. A `second` out of range would make the key of another pair."""
    first, second = xp.astype(first, int64), xp.astype(second, int64)
    return xp.where((second < 0) | (second >= count), xp.constant(MISS, int64), first * count + second)
