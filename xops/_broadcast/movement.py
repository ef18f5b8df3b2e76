"""What a fused function can do to move elements about. Axes may count from the end."""

from __future__ import annotations

import math
from collections.abc import Sequence

from xops._broadcast.definitions import GetItem, Key
from xops._ir import arguments, boundaries, graph, movement, symbols
from xops._ir.conversions import astype, convert
from xops._ir.dtypes import DType, float64, int64
from xops._ir.functions import call
from xops._ir.graph import Along, Node
from xops._ir.movement import joined, reshaped, sliced, with_size
from xops._runtime.definitions import Op


def _integer(option: object, argument: str) -> int:
    return symbols.read(option) if symbols.is_symbol(option) else arguments.integer(option, argument)


def _count(option: object, argument: str) -> int:
    return arguments.size(option, argument, least=0)


def _axis(axis: int, x: Node) -> int:
    return arguments.axis(axis, x.ndim)


class Permute(Op):
    name = "permute_dims"
    axes: tuple[int, ...]

    def define(self, x: Node) -> Node:
        axes = [_axis(axis, x) for axis in self.axes]
        if sorted(axes) != list(range(x.ndim)):
            raise ValueError(f"axes {self.axes} must name each axis of an array of shape {x.shape} once")
        return movement.transposed(x, axes)


class Reshape(Op):
    """One entry of `shape` may be -1."""

    name = "reshape"
    shape: tuple[int, ...]

    sizes = ("shape",)

    def define(self, x: Node) -> Node:
        shape = [_integer(n, "a size") for n in self.shape]
        free = [axis for axis, size in enumerate(shape) if type(size) is int and size == -1]
        known = [size for axis, size in enumerate(shape) if axis not in free]
        is_valid = len(free) <= 1 and all(size >= 0 for size in known)
        if is_valid and free and (is_valid := math.prod(known) != 0):
            shape[free[0]] = _quotient(x.shape, known)
        if not is_valid or math.prod(shape) != math.prod(x.shape):
            wanted = tuple([-1 if axis in free else size for axis, size in enumerate(shape)])
            raise ValueError(f"an array of shape {x.shape} cannot take the shape {wanted}")
        return reshaped(x, tuple(shape))


def _quotient(sizes: Sequence[int], divisors: Sequence[int]) -> int:
    """Sizes that are in both cancel, so that a fixed size stays one where only the batch varies."""
    left, divisor = list(sizes), 1
    for size in divisors:
        if places := [place for place, other in enumerate(left) if other is size]:
            del left[places[0]]
        else:
            divisor *= size
    return math.prod(left) // divisor


class Concat(Op):
    name = "concat"
    axis: int

    def define(self, first: Node, *others: Node) -> Node:
        axis = _axis(self.axis, first)
        for x in others:
            if x.dtype is not first.dtype:
                raise TypeError(f"arrays of dtypes {first.dtype} and {x.dtype} cannot be joined")
            if x.ndim != first.ndim or with_size(x.shape, axis) != with_size(first.shape, axis):
                raise ValueError(f"shapes {first.shape} and {x.shape} differ on an axis other than {axis}")
        return joined([first, *others], axis)


class Roll(Op):
    name = "roll"
    shifts: tuple[int, ...]
    axes: tuple[int, ...]

    sizes = ("shifts",)

    def define(self, x: Node) -> Node:
        if len(self.shifts) != len(self.axes):
            raise ValueError(f"shifts {self.shifts} and axes {self.axes} must be equally many")
        for shift, axis in zip(
            [_integer(n, "shift") for n in self.shifts], [_axis(axis, x) for axis in self.axes]
        ):
            if (size := x.shape[axis]) == 0:
                continue
            # A short shift needs no remainder, so that the short part keeps a fixed size.
            moved = abs(shift) if symbols.surely(abs(shift) < size) else abs(shift) % size
            tail, head = (moved, size - moved) if shift > 0 else (size - moved, moved)
            x = joined([sliced(x, axis, head, tail), sliced(x, axis, 0, head)], axis)
        return x


class Pad(Op):
    """As `numpy.pad`. `widths` has a pair for each axis, and a `value` of None is zero."""

    name = "pad"
    widths: tuple[tuple[int, int], ...]
    mode: str

    sizes = ("widths",)

    def define(self, x: Node, value: Node | None = None) -> Node:
        mode = arguments.choice(self.mode, "mode", ("constant", *boundaries.MODES))
        if len(self.widths) != x.ndim:
            raise ValueError(f"widths {self.widths} must have a pair for each axis of shape {x.shape}")
        if value and value.shape:
            raise ValueError(f"the value to pad with must be one number, not of shape {value.shape}")
        fill = astype(value, x.dtype) if value else graph.constant(0, x.dtype)
        for axis, pair in reversed(list(enumerate(self.widths))):  # so that the first is cut first
            before, after = (_count(width, "a width") for width in pair)
            if symbols.surely(before + after == 0):
                continue
            if mode == "constant":
                first, last = (graph.broadcast(fill, with_size(x.shape, axis, n)) for n in (before, after))
                x = joined([first, x, last], axis)
            else:
                x = _continued(x, axis, before, after, mode)
        return x


def _continued(x: Node, axis: int, before: int, after: int, mode: str) -> Node:
    size, gap = x.shape[axis], int(mode == "reflect")
    if size == 0:
        raise ValueError(f"mode {mode!r} cannot pad the empty axis {axis} of shape {x.shape}")
    if mode == "edge":
        first, last = (
            graph.broadcast(sliced(x, axis, start, 1), with_size(x.shape, axis, count))
            for start, count in ((0, before), (size - 1, after))
        )
    elif not (symbols.surely(before + gap <= size) and symbols.surely(after + gap <= size)):
        positions = call(
            "subtract", int64, graph.ramp((before + size + after,), (1,)), graph.constant(before)
        )
        return graph.take(x, axis, [boundaries.inside(positions, size, mode)])
    elif mode == "wrap":
        first, last = sliced(x, axis, size - before, before), sliced(x, axis, 0, after)
    else:
        first, last = (
            sliced(x, axis, before - 1 + gap, before, -1),
            sliced(x, axis, size - 1 - gap, after, -1),
        )
    return joined([first, x, last], axis)


class Arange(Op):
    """``start + i * step`` for i below `count`, in int64 or float64, and then as `dtype`."""

    name = "arange"
    count: int
    dtype: DType

    sizes = ("count",)

    def define(self, start: Node, step: Node) -> Node:
        wide = float64 if start.dtype.is_float or step.dtype.is_float else int64
        steps = convert(graph.ramp((_count(self.count, "count"),), (1,)), wide)
        values = call("add", wide, convert(start, wide), call("multiply", wide, steps, convert(step, wide)))
        return astype(values, self.dtype)


class Repeat(Op):
    """Each element `count` times."""

    name = "repeat"
    count: int
    axis: int

    sizes = ("count",)

    def define(self, x: Node) -> Node:
        return _repeated(x, _axis(self.axis, x), _count(self.count, "count"), each=True)


class Tile(Op):
    """As `numpy.tile`."""

    name = "tile"
    counts: tuple[int, ...]

    sizes = ("counts",)

    def define(self, x: Node) -> Node:
        x = graph.broadcast(x, (1,) * (len(self.counts) - x.ndim) + x.shape)
        for axis, count in enumerate(self.counts, x.ndim - len(self.counts)):
            x = _repeated(x, axis, _count(count, "a count"), each=False)
        return x


def _repeated(x: Node, axis: int, count: int, each: bool) -> Node:
    if symbols.surely(count == 1):
        return x
    size, new = x.shape[axis], axis + each
    coordinates = [Along(a + (a >= new)) for a in range(x.ndim)]
    spread = graph.view(x, coordinates, (*x.shape[:new], count, *x.shape[new:]))
    return reshaped(spread, with_size(x.shape, axis, size * count))


class SetItem(Op):
    """`x`, with `value` broadcast into the part that `GetItem` gives for `key`."""

    name = "setitem"
    key: Key

    sizes = ("key",)

    def define(self, x: Node, value: Node) -> Node:
        part, given = GetItem(self.key).define(x), value.shape
        while value.ndim > part.ndim and value.shape[0] == 1:
            value = reshaped(value, value.shape[1:])
        if not graph.broadcasts_to(value.shape, part.shape):
            raise ValueError(f"a value of shape {given} does not broadcast to {part.shape}")
        value = graph.broadcast(astype(value, x.dtype), part.shape)
        return movement.overwritten(x, part.op.coordinates, value)
