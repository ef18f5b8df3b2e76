"""The graphs of a look-up: from labels to codes, from codes to blocks, and from blocks to cells."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

from xops._gather.rule import locate
from xops._gather.selections import Selection
from xops._ir import arguments, cast_rules, graph
from xops._ir.conversions import constant, convert, widened
from xops._ir.dtypes import DType, bool_, int32, int64, uint32
from xops._ir.element import by_library, element, flat
from xops._ir.functions import call, where
from xops._ir.graph import Node, Shape
from xops._ir.namespace import Namespace, Value
from xops._peek.tables import MISS
from xops._runtime.definitions import Op


class FindLabels(Op):
    """The code of each label. The operands of the table that `probe` reads follow the labels."""

    name = "find_labels"
    probe: Callable[..., Node]

    def define(self, labels: Node, *table: Node) -> Node:
        return _codes(self.probe, labels, table)


class FindPairs(Op):
    """The code of each pair of codes, of which the second is below `count`."""

    name = "find_pairs"
    probe: Callable[..., Node]

    def define(self, slots: Node, first: Node, second: Node, count: Node, *numbers: Node) -> Node:
        return self.probe(graph.apply(_pair_key, int64, first, second, count), slots, *numbers)


class Peek(Op):
    """The cells of `x` at one index array for each of `axes`, with the batch's axes first."""

    name = "peek"
    axes: tuple[int, ...]
    default: object

    def define(self, x: Node, *indexes: Node) -> Node:
        return _cells(x, self.axes, indexes, _number(self.default, x))


class PeekOr(Op):
    """`Peek` with an array for its default."""

    name = "peek"
    axes: tuple[int, ...]

    def define(self, x: Node, default: Node, *indexes: Node) -> Node:
        return _cells(x, self.axes, indexes, default)


class PeekLabels(Op):
    """`FindLabels` and `Peek` in one plan, where each label's code is its block."""

    name = "peek"
    probe: Callable[..., Node]
    default: object

    def define(self, x: Node, labels: Node, *table: Node) -> Node:
        return _cells(x, (0,), [_codes(self.probe, labels, table)], _number(self.default, x))


class Contains(Op):
    """Whether `x` has cells at the indexes, or an `earlier` layer of blocks had."""

    name = "contains"
    axes: tuple[int, ...]

    def define(self, x: Node, earlier: Node | None, *indexes: Node) -> Node:
        found = _locate(x.shape, self.axes, indexes)[1]
        return found if earlier is None else call("logical_or", bool_, found, earlier)


class Find(Op):
    """The block that the indexes lead to, or its entry in `numbers`. A miss gives `earlier`, or MISS."""

    name = "find"
    axes: tuple[int, ...]

    def define(self, x: Node, numbers: Node | None, earlier: Node | None, *indexes: Node) -> Node:
        (block, *_), found = _locate(x.shape, self.axes, indexes)
        block = block if numbers is None else convert(graph.take(numbers, 0, [block]), int64)
        return where(found, block, graph.constant(MISS) if earlier is None else convert(earlier, int64))


def _codes(probe: Callable[..., Node], labels: Node, table: Sequence[Node]) -> Node:
    if not labels.dtype.is_float:
        # Unsigned labels are keyed by their bits.
        keys = convert(labels, int32, overflow="wrap") if labels.dtype is uint32 else labels
        return probe(convert(keys, int64, overflow="wrap"), *table)
    is_number = graph.apply(cast_rules.fits, bool_, labels, options=(labels.dtype, int64, "trunc"))
    codes = probe(convert(labels, int64), *table)
    return where(is_number, codes, graph.constant(MISS, codes.dtype))


def _number(default: object, x: Node) -> Node:
    return constant(arguments.element(default, x.dtype, "default"), x.dtype)


def _cells(x: Node, axes: Sequence[int], indexes: Sequence[Node], fill: Node) -> Node:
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
    return positions, functools.reduce(functools.partial(call, "logical_and", bool_), found)


@element(by_library)
def _truncated(xp: Namespace, index: Value, dtype: DType) -> Value:
    return xp.where(index > -1.0, xp.trunc(index), xp.constant(float("nan"), dtype))


@element(flat)
def _unwrapped(xp: Namespace, index: Value, size: Value) -> Value:
    return xp.where(index < 0, size, xp.astype(index, int64))


@element(flat)
def _pair_key(xp: Namespace, first: Value, second: Value, count: Value) -> Value:
    """In no table if either is no code. A `second` out of range would make the key of another pair."""
    first, second = xp.astype(first, int64), xp.astype(second, int64)
    return xp.where((second < 0) | (second >= count), xp.constant(MISS, int64), first * count + second)
