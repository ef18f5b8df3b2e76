"""`unpool`. With the pooled axes side by side, a position is an index along their product."""

from __future__ import annotations

import math
from typing import NamedTuple

from xops import _forks
from xops._ir import arguments, graph, scatters
from xops._ir.conversions import convert
from xops._ir.dtypes import bool_, int64
from xops._ir.functions import below, where
from xops._ir.graph import Node, Shape
from xops._ir.symbols import is_symbol, surely
from xops._pool.geometry import pooled_axes
from xops._runtime.definitions import Op


class Arrangement(NamedTuple):
    order: Shape | None  # of the axes, to put the pooled ones side by side; None if they are
    shape: Shape  # the result's, in that order
    first: int  # of the pooled axes in it
    pooled: int  # how many there are


class Unpool(Op):
    """Takes its operands in the order of its `arrangement`, and gives a result with one pooled axis."""

    name = "unpool"
    shape: object
    axes: object

    sizes = ("shape",)

    @_forks.cached_property
    def arrangement(self) -> Arrangement:
        return self._arranged()

    def _arranged(self) -> Arrangement:
        if not arguments.is_sequence(self.shape):
            raise TypeError(f"shape must be a sequence of integers, not {self.shape!r}")
        full = arguments.shape(self.shape)
        if surely(math.prod(full) >= 1 << 62):
            raise MemoryError(f"unpool: a result of shape {full} is too large")
        pooled = sorted(pooled_axes(len(full), None, self.axes, "axes"))
        kept, first = [axis for axis in range(len(full)) if axis not in pooled], min(pooled, default=0)
        order = (*kept[:first], *pooled, *kept[first:])
        shape = tuple(full[axis] for axis in order)
        return Arrangement(None if list(order) == sorted(order) else order, shape, first, len(pooled))

    def check_shapes(self, values: Shape, indices: Shape) -> None:
        """Those of the operands in their own order."""
        order, shape, first, pooled = self.arrangement
        fits = pooled and len(values) == len(shape)
        if fits:
            sizes = values if order is None else tuple(values[axis] for axis in order)
            fits = sizes[:first] == shape[:first] and sizes[first + pooled :] == shape[first + pooled :]
        if not fits:
            full = arguments.shape(self.shape)
            raise ValueError(
                f"values of shape {values} cannot come from pooling axes {self.axes!r} of shape {full}"
            )
        if indices != values:
            raise ValueError(f"indices has shape {indices}, but values has {values}")

    def define(self, values: Node, indices: Node) -> Node:
        if not indices.dtype.is_integer:
            raise TypeError(f"indices must be integers, not {indices.dtype}")
        _, full, first, pooled = self._arranged()  # not cached, since a symbol is read anew each time
        size, positions = math.prod(full[first : first + pooled]), convert(indices, int64)
        valid = graph.apply(below, bool_, positions, graph.constant(size))

        def error(position: tuple[int, ...], index: int, size: int = size) -> Exception:
            return IndexError(
                f"index {index} at position {position} of indices is outside the {size} pooled positions"
            )

        witnesses = [indices, graph.constant(size)] if is_symbol(size) else [indices]
        positions = graph.require(
            where(valid, positions, graph.constant(0)), valid, error, "indices", *witnesses
        )
        shape = (*values.shape[:first], size, *values.shape[first + pooled :])
        after = range(first + pooled, values.ndim)
        places = [graph.coordinate(values.shape, axis) for axis in (*range(first), *after)]
        places.insert(first, positions)
        return scatters.scatter(graph.Scatter(0, None), scatters.zeros(shape, values.dtype), values, places)
