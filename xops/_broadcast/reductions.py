"""Reductions over whole axes, as fused functions have them.

Unlike a pool's, a float sum here overflows where the library's own would, and so needs no check.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from xops._ir import graph, sums, symbols
from xops._ir.conversions import astype, comparable, constant, convert
from xops._ir.dtypes import DType, bool_, float64, int64
from xops._ir.element import element, flat
from xops._ir.extremes import ARGMAX
from xops._ir.folds import Folding, Groups
from xops._ir.functions import call
from xops._ir.graph import Along, Node
from xops._ir.namespace import Namespace, Value
from xops._ir.reducers import PLAIN_PRODUCT, REDUCTIONS, is_plain_product, reduced
from xops._ir.sums import SUM
from xops._ir.windows import Window, dividing
from xops._runtime.definitions import Op

_SMALLEST_PLAIN_PRODUCT = 2.0**-500  # a smaller one may well have lost digits on the way


def without_axes(x: Node, axes: Sequence[int]) -> Node:
    """They have a size of 1."""
    if not axes:
        return x
    kept = [axis for axis in range(x.ndim) if axis not in axes]
    along = [Along(kept.index(axis) if axis in kept else None) for axis in range(x.ndim)]
    return graph.view(x, along, tuple([x.shape[axis] for axis in kept]))


class _OverAxes(Op):
    axes: tuple[int, ...]  # in order, and none negative
    keepdims: bool

    def define(self, x: Node) -> Node:
        if any(x.shape[axis] == 0 for axis in self.axes):
            shape = tuple([1 if axis in self.axes else size for axis, size in enumerate(x.shape)])
            result = graph.broadcast(self.of_nothing(x), shape)
        else:
            result = self.reduced(x)
        return result if self.keepdims else without_axes(result, self.axes)

    def reduced(self, x: Node) -> Node:
        """With a size of 1 along each of the axes."""
        raise NotImplementedError

    def of_nothing(self, x: Node) -> Node:
        raise ValueError(f"an array of shape {x.shape} has no elements to reduce along axes {self.axes}")

    def _windows(self, x: Node) -> Sequence[Window | None]:
        return [dividing(size, 1) if axis in self.axes else None for axis, size in enumerate(x.shape)]

    def _groups(self, x: Node) -> Groups:
        count, windows = math.prod([x.shape[axis] for axis in self.axes]), self._windows(x)
        size, most = graph.constant(count), symbols.assumed(count)
        run = sums.longest_run(most, x.ndim - 1 in self.axes)
        return Groups(
            lambda folding, channels: folding.over_windows(channels, windows), [size], most, run, size
        )


class Total(_OverAxes):
    """The sum, of elements that are first converted to `dtype`. Integers wrap."""

    name = "sum"
    dtype: DType

    def reduced(self, x: Node) -> Node:
        groups = self._groups(x)
        if not self.dtype.is_float:
            is_exact = not x.dtype.is_float and sums.reach(x.dtype, groups) <= int64.max
            x = comparable(x if is_exact else astype(x, self.dtype))
            total = sums.integer_total(x, groups) if is_exact else groups.of((SUM, astype(x, int64)))[0]
            return astype(total, self.dtype)
        return convert(_float_total(astype(x, self.dtype), groups), self.dtype)

    def of_nothing(self, x: Node) -> Node:
        return constant(0, self.dtype)


class Average(_OverAxes):
    """The sum in a float `dtype`, over the number of elements less `correction`."""

    name = "mean"
    dtype: DType
    correction: float

    def reduced(self, x: Node) -> Node:
        groups = self._groups(x)
        total = _float_total(astype(x, self.dtype), groups)
        count = groups.size(total.dtype)
        if self.correction:
            count = call("subtract", total.dtype, count, constant(self.correction, total.dtype))
            count = call("maximum", total.dtype, count, constant(0.0, total.dtype))
        return convert(call("divide", total.dtype, total, count), self.dtype)

    def of_nothing(self, x: Node) -> Node:
        return constant(math.nan, self.dtype)


class Product(_OverAxes):
    name = "prod"
    dtype: DType

    def reduced(self, x: Node) -> Node:
        x, groups = astype(x, self.dtype), self._groups(x)
        careful = astype(reduced(x, REDUCTIONS["prod"], groups), self.dtype)
        if not self.dtype.is_float or is_plain_product(x.dtype, groups):
            return careful
        (quick,) = groups.of((PLAIN_PRODUCT, convert(x, float64)))
        op, check = graph.Shortcut("if checked", is_linear=False), graph.apply(_stayed_in_range, bool_, quick)
        return graph.shortcut(op, convert(quick, self.dtype), careful, check)

    def of_nothing(self, x: Node) -> Node:
        return constant(1, self.dtype)


class Extremum(_OverAxes):
    """The largest element or the smallest, which is NaN if any is, unless `skipna`."""

    is_largest: bool
    skipna: bool

    @property
    def name(self) -> str:  # type: ignore[override]
        return "max" if self.is_largest else "min"

    def reduced(self, x: Node) -> Node:
        return reduced(x, REDUCTIONS[self.name], self._groups(x), skipna=self.skipna)


class Position(_OverAxes):
    """Of the first largest or smallest element, or of the first NaN, in row-major order within the axes."""

    is_largest: bool

    @property
    def name(self) -> str:  # type: ignore[override]
        return "argmax" if self.is_largest else "argmin"

    def reduced(self, x: Node) -> Node:
        keys, positions = comparable(x), graph.positions_in(x.shape, self.axes)
        if not self.is_largest:
            keys = call("negative" if keys.dtype.is_float else "bitwise_invert", keys.dtype, keys)
        folding = Folding((ARGMAX,), (keys.dtype, positions.dtype))
        return convert(folding.over_windows([keys, positions], self._windows(x))[1], int64)


@element(flat)
def _stayed_in_range(xp: Namespace, product: Value) -> Value:
    return (xp.abs(product) > _SMALLEST_PLAIN_PRODUCT) & xp.isfinite(product)


def _float_total(x: Node, groups: Groups) -> Node:
    return groups.of((SUM, sums.widened_for_total(x, sums.accumulator(x.dtype, x.dtype, groups))))[0]
