"""`Resize`: one axis after another, each a gather of one or two elements, or a weighted bag of more.

Along an axis of n elements and m cells, element i is centred at ``(2i + 1) * m`` and cell j at
``(2j + 1) * n``. In those units every position and weight is a whole number, so none depends on rounding.
"""

from __future__ import annotations

import dataclasses
import functools
from typing import NamedTuple

import numpy as np

from xops._cast.definitions import QuantizedResult, TakesQArray
from xops._cast.quantized import Form, Quantized
from xops._ir import arguments, graph, movement, scatters
from xops._ir.conversions import constant, convert
from xops._ir.dtypes import DType, float32, float64, int32, int64
from xops._ir.element import Element, element, flat
from xops._ir.folds import Folding
from xops._ir.functions import by_formulas, call
from xops._ir.graph import Node, Shape
from xops._ir.means import snapped_quotient, working_float
from xops._ir.namespace import Namespace, Value
from xops._ir.sizes import greatest, is_short, least
from xops._ir.slopes import zero
from xops._ir.sums import LONGEST_FLOAT32_SUM, SUM
from xops._ir.symbols import surely
from xops._pool.definitions import AdaptivePool
from xops._pool.geometry import per_axis, pooled_axes
from xops._sample.blends import blend, result_dtype, rounded, rounded_blend

_LARGEST_PRODUCT = 1 << 59  # of the sizes before and after, so that no position overflows
_LONGEST_IN_FLOAT32 = 1 << 16
_MOST_UNROLLED_READERS = 16


class _Axis(NamedTuple):
    number: int
    length: int
    cells: int

    def along(self, function: Element, dtype: DType, *options: object) -> Node:
        """``function(xp, j, n, m, *options)`` for each cell j."""
        sizes = graph.constant(self.length), graph.constant(self.cells)
        return graph.apply(function, dtype, graph.ramp((self.cells,), (1,)), *sizes, options=options)

    @property
    def has_blocks(self) -> bool:
        """Whether each cell covers whole elements."""
        return surely(self.length % self.cells == 0)

    @property
    def is_kept(self) -> bool:
        """Whether it may be left out. Resizing it would change no value."""
        return self.shrinks_by(1)

    def shrinks_by(self, factor: int) -> bool:
        """Whether it does, and a kernel may depend on that."""
        return surely(is_short(abs(self.length - factor * self.cells) + 1, 1))


class Resize(TakesQArray):
    name = "resize"
    size: object
    axes: object
    method: object
    antialias: object
    dtype: DType | None

    sizes = ("size",)

    @property
    def keeps_codes(self) -> bool:
        return isinstance(self.method, str) and self.method == "nearest" and self.dtype is None

    def define(self, x: Node, like: Node | None = None) -> Node:
        """An operand `like` gives its shape in place of `size`. Its values are not read."""
        if like:
            return dataclasses.replace(self, size=like.shape).define(x)
        method, axes = self._method(), [axis for axis in self._axes(x.shape) if not axis.is_kept]
        target = result_dtype(x.dtype, self.dtype, method)
        if method == "nearest" or not axes:
            return rounded(_nearest(x, axes), target)
        is_box, working = method == "area", working_float(x.dtype, target)
        if all(axis.has_blocks for axis in axes) if is_box else self._halves_bytes(x, axes):
            numbers, _, cells = zip(*axes)
            return AdaptivePool("mean", self.dtype, False, False, 2, None, cells, numbers).define(x)
        if not (is_box or self.antialias) or all(surely(n <= m) for _, n, m in axes):
            return rounded_blend(_blended(x, axes, is_box, working), x.dtype, target)
        filters = [_Filter(axis, is_box) for axis in axes]
        is_exact = not x.dtype.is_float and x.dtype.bits <= 16
        means = _exact_means(x, filters) if is_exact else _float_means(x, filters, working)
        return rounded_blend(means, x.dtype, target)

    def transposed(self, gradient: Node, x: Node, like: Node | None = None) -> Node | None:
        """Each element gathers from the cells that read it, which is quicker than their scattering."""
        if like:
            return dataclasses.replace(self, size=like.shape).transposed(gradient, x)
        method, axes = self._method(), [axis for axis in self._axes(x.shape) if not axis.is_kept]
        if not axes or not all(node.dtype.is_float and node.dtype.bits >= 16 for node in (x, gradient)):
            return None
        if method == "area" and all(axis.has_blocks for axis in axes):
            return None
        method = "antialias" if method == "linear" and self.antialias else method
        # The inner axes cost most, so they come where the array is smallest.
        enlarged = [axis for axis in axes if axis.cells > axis.length]
        reduced = [axis for axis in axes if axis.cells <= axis.length]
        gradient = convert(gradient, working_float(x.dtype, gradient.dtype))
        for axis in (*enlarged, *reversed(reduced)):
            gradient = _from_readers(gradient, axis, method)
        return scatters.narrowed(gradient, x.dtype)

    def quantized_result(self, form: Form, shape: Shape) -> QuantizedResult | None:
        cells = {axis.number: axis.cells for axis in self._axes(shape)}
        if not cells.keys().isdisjoint(form.grid(len(shape))):
            return None
        return QuantizedResult(form, tuple([cells.get(axis, size) for axis, size in enumerate(shape)]))

    def define_data(self, q: Quantized) -> Node:
        return q.data_for(self.define(q.codes))

    def _halves_bytes(self, x: Node, axes: list[_Axis]) -> bool:
        """Whether blends give just what the quicker mean of blocks does."""
        are_bytes = all(dtype and dtype.is_integer and dtype.bits == 8 for dtype in (x.dtype, self.dtype))
        return are_bytes and not self.antialias and all(axis.shrinks_by(2) for axis in axes)

    def _method(self) -> str:
        method = arguments.choice(self.method, "method", ("linear", "nearest", "area"))
        if arguments.flag(self.antialias, "antialias") and method == "nearest":
            raise ValueError("antialias does not go with method 'nearest'")
        return method

    def _axes(self, shape: Shape) -> list[_Axis]:
        """From the outermost on. That pass reads whole rows, and leaves less for the others."""
        numbers = pooled_axes(len(shape), self.size, self.axes, "size")
        cells = dict(zip(numbers, per_axis(self.size, len(numbers), "size")))
        axes = [_Axis(number, shape[number], cells[number]) for number in sorted(numbers)]
        for number, length, count in axes:
            if not length:
                raise ValueError(f"size {self.size!r} needs elements, but axis {number} of x is empty")
            if surely(length * count > _LARGEST_PRODUCT):
                raise ValueError(f"size {count} is too large for an axis of {length}")
        return axes


def _nearest(x: Node, axes: list[_Axis]) -> Node:
    for axis in axes:
        x = graph.take(x, axis.number, [axis.along(_under_centre, int64)])
    return x


@element(flat)
def _under_centre(xp: Namespace, j: Value, n: Value, m: Value) -> Value:
    """On the border of two elements, torch's roundings choose. Along a long axis they would stray further."""
    scale = xp.divide(xp.astype(n, float32), xp.astype(m, float32))
    near = xp.minimum(xp.astype((xp.astype(j, float32) + 0.5) * scale, int64), n - 1)
    is_long = xp.maximum(n, m) > _LONGEST_IN_FLOAT32
    return xp.where_rare(is_long, lambda: xp.floor_divide((j * 2 + 1) * n, m * 2), near)


def _blended(x: Node, axes: list[_Axis], is_box: bool, working: DType) -> Node:
    """Where no cell takes from more than two elements."""
    are_small = not x.dtype.is_float
    for axis in axes:
        low, high = (
            convert(graph.take(x, axis.number, [axis.along(_neighbour, int64, is_box, is_high)]), working)
            for is_high in (False, True)
        )
        share = graph.spread(axis.along(_share, working, is_box, working), (axis.number,), low.shape)
        x = blend(low, high, share, are_small)
    return x


def _two_taps(xp: Namespace, j: Value, n: Value, m: Value, is_box: bool) -> tuple[Value, Value, Value]:
    """The first element of a cell, the weight of the next one, and that of both."""
    if is_box:
        low = xp.floor_divide(j * n, m)
        return low, xp.maximum((j + 1) * n - (low + 1) * m, xp.constant(0, int64)), n
    centre = xp.clip((j * 2 + 1) * n - m, xp.constant(0, int64), (n - 1) * m * 2)
    low = xp.floor_divide(centre, m * 2)
    return low, centre - low * m * 2, m * 2


@element(flat)
def _neighbour(xp: Namespace, j: Value, n: Value, m: Value, is_box: bool, is_high: bool) -> Value:
    low, weight, _ = _two_taps(xp, j, n, m, is_box)
    return low + xp.astype(weight > 0, int64) if is_high else low


@element(flat)
def _share(xp: Namespace, j: Value, n: Value, m: Value, is_box: bool, working: DType) -> Value:
    _, weight, total = _two_taps(xp, j, n, m, is_box)
    return xp.divide(xp.astype(weight, working), xp.astype(total, working))


class _Filter(NamedTuple):
    """Weights along an axis: of a box as wide as a cell, or else of a triangle that is twice as wide."""

    axis: _Axis
    is_box: bool

    @property
    def taps(self) -> int:
        """A bound on the elements that have a weight in one cell."""
        _, n, m = self.axis
        return least((n + m - 2) // m + 1 if self.is_box else (2 * greatest(n, m) + m - 1) // m, n)

    @property
    def heaviest(self) -> int:
        """A bound on the sum of one cell's weights."""
        _, n, m = self.axis
        return n if self.is_box else self.taps * 2 * greatest(n, m)

    def totals(self, dtype: DType, shape: Shape) -> Node:
        totals = self.axis.along(_total, dtype, self.is_box, dtype)
        return graph.spread(totals, (self.axis.number,), shape)

    def sums(self, x: Node, dtype: DType, are_shares: bool) -> Node:
        """Each cell's weighted sum. The weights are whole, unless they `are_shares` of 1."""
        number, n, m = self.axis
        grid = (m, self.taps)
        args = graph.coordinate(grid, 0), graph.constant(n), graph.constant(m), graph.coordinate(grid, 1)
        taken = convert(
            graph.take(x, number, [graph.apply(_tap, int64, *args, options=(self.is_box,))]), dtype
        )
        weights = graph.apply(_weight, dtype, *args, options=(self.is_box, dtype, are_shares))
        weights = graph.spread(weights, (number, number + 1), taken.shape)
        terms = (
            graph.apply(_weighted, dtype, taken, weights, options=(dtype,))
            if are_shares
            else call("multiply", dtype, taken, weights)
        )
        bags = graph.Bags(Folding((SUM,), (dtype,)), number + 1, ragged=False)
        return graph.fold(bags, [terms], movement.with_size(x.shape, number, m))[0]


def _exact_means(x: Node, filters: list[_Filter]) -> Node:
    """Small integers add up exactly in any order, so only the one division rounds."""
    first, *others = filters
    fits = x.dtype.bits <= 8 and surely(first.heaviest <= int32.max >> 8)
    x = first.sums(x, int32 if fits else float64, are_shares=False)
    for each in others:
        x = each.sums(x, float64, are_shares=False)
    totals = [each.totals(float64, x.shape) for each in filters]
    return call(
        "divide",
        float64,
        convert(x, float64),
        functools.reduce(functools.partial(call, "multiply", float64), totals),
    )


def _float_means(x: Node, filters: list[_Filter], working: DType) -> Node:
    """The mean of a constant is that constant."""
    if working is float32 and any(surely(each.taps > LONGEST_FLOAT32_SUM) for each in filters):
        working = float64
    own = convert(_nearest(x, [each.axis for each in filters]), working)
    for each in filters:
        x = each.sums(x, working, are_shares=True)
    depth = convert(graph.constant(sum([each.taps + 2 for each in filters])), working)
    tolerance = call("multiply", working, depth, constant(float(np.finfo(working.numpy).eps) / 2, working))
    return graph.apply(snapped_quotient, working, x, constant(1.0, working), own, own, tolerance)


def _span(xp: Namespace, j: Value, n: Value, m: Value, is_box: bool) -> tuple[Value, Value]:
    """The first element that has a weight in a cell, and the one after the last."""
    if is_box:
        return xp.floor_divide(j * n, m), xp.floor_divide((j + 1) * n + m - 1, m)
    centre, reach = (j * 2 + 1) * n, xp.maximum(n, m) * 2
    first = xp.floor_divide(xp.maximum(centre - reach + m, xp.constant(0, int64)), m * 2)
    return first, xp.minimum(xp.floor_divide(centre + reach + m - 1, m * 2), n)


@element(flat)
def _tap(xp: Namespace, j: Value, n: Value, m: Value, tap: Value, is_box: bool) -> Value:
    return xp.minimum(_span(xp, j, n, m, is_box)[0] + tap, n - 1)


@element(flat)
def _weight(
    xp: Namespace, j: Value, n: Value, m: Value, tap: Value, is_box: bool, dtype: DType, is_share: bool
) -> Value:
    i, nothing = _span(xp, j, n, m, is_box)[0] + tap, xp.constant(0, int64)
    if is_box:
        weight = xp.minimum((i + 1) * m, (j + 1) * n) - xp.maximum(i * m, j * n)
    else:
        weight = xp.maximum(n, m) * 2 - xp.abs((i * 2 + 1) * m - (j * 2 + 1) * n)
    weight = xp.astype(xp.where(i < n, xp.maximum(weight, nothing), nothing), dtype)
    return xp.divide(weight, _total(xp, j, n, m, is_box, dtype)) if is_share else weight


@element(flat)
def _total(xp: Namespace, j: Value, n: Value, m: Value, is_box: bool, dtype: DType) -> Value:
    """The sum of a cell's weights. Those of a triangle are two arithmetic series."""
    if is_box:
        return xp.astype(j * 0 + n, dtype)
    (first, stop), centre = _span(xp, j, n, m, is_box), (j * 2 + 1) * n
    middle, reach = xp.floor_divide(centre + m, m * 2), xp.maximum(n, m) * 2
    rising = xp.astype(middle - first, dtype) * xp.astype(reach - centre + (first + middle) * m, dtype)
    falling = xp.astype(stop - middle, dtype) * xp.astype(reach + centre - (middle + stop) * m, dtype)
    return rising + falling


@element(by_formulas(lambda g, y, x, weight: g * weight, zero))
def _weighted(xp: Namespace, x: Value, weight: Value, dtype: DType) -> Value:
    """A tap past the end of its cell has no weight, and must not leak a NaN."""
    return xp.where(weight == 0, xp.constant(0, dtype), x) * weight


def _from_readers(gradient: Node, axis: _Axis, method: str) -> Node:
    """For each element along `axis`, the weighted sum of the `gradient` of the cells that read it."""
    (number, n, m), readers, dtype = axis, _most_readers(axis, method), gradient.dtype

    def terms(i: Node, reader: Node, dtype: DType) -> Node:
        args = i, graph.constant(n), graph.constant(m), reader
        taken = graph.take(gradient, number, [graph.apply(_reading_cell, int64, *args, options=(method,))])
        shares = graph.apply(_share_in_cell, dtype, *args, options=(method, dtype))
        shares = graph.spread(shares, range(number, number + i.ndim), taken.shape)
        return graph.apply(_weighted, dtype, convert(taken, dtype), shares, options=(dtype,))

    if readers <= _MOST_UNROLLED_READERS:
        parts = [terms(graph.ramp((n,), (1,)), graph.constant(reader), dtype) for reader in range(readers)]
        return functools.reduce(functools.partial(call, "add", dtype), parts)
    grid, wide = (n, readers), float64 if readers > LONGEST_FLOAT32_SUM else dtype
    bags = graph.Bags(Folding((SUM,), (wide,)), number + 1, ragged=False)
    every = terms(graph.coordinate(grid, 0), graph.coordinate(grid, 1), wide)
    return graph.fold(bags, [every], movement.with_size(gradient.shape, number, n))[0]


def _most_readers(axis: _Axis, method: str) -> int:
    """A bound on the cells that read one element."""
    _, n, m = axis
    if method == "area":
        return _Filter(axis._replace(length=m, cells=n), is_box=True).taps
    if method == "nearest":  # rounding moves the centre of a cell by less than a 32nd of its width
        return m // n if m % n == 0 else (m + n // 32) // n + 1
    return least((2 * (greatest(n, m) if method == "antialias" else m) + n - 1) // n, m)


def _first_reader(xp: Namespace, i: Value, n: Value, m: Value, method: str) -> Value:
    if method == "area":
        return _span(xp, i, m, n, is_box=True)[0]
    if method == "nearest":
        j = xp.floor_divide(i * m, n)
        return j + xp.astype(_under_centre(xp, j, n, m) < i, int64)
    reach = (xp.maximum(n, m) if method == "antialias" else m) * 2
    return xp.floor_divide(xp.maximum((i * 2 + 1) * m - reach + n, xp.constant(0, int64)), n * 2)


@element(flat)
def _reading_cell(xp: Namespace, i: Value, n: Value, m: Value, reader: Value, method: str) -> Value:
    return xp.minimum(_first_reader(xp, i, n, m, method) + reader, m - 1)


@element(flat)
def _share_in_cell(
    xp: Namespace, i: Value, n: Value, m: Value, reader: Value, method: str, dtype: DType
) -> Value:
    wanted, nothing = _first_reader(xp, i, n, m, method) + reader, xp.constant(0, dtype)
    j, is_box = xp.minimum(wanted, m - 1), method == "area"
    if method == "nearest":
        share = xp.astype(_under_centre(xp, j, n, m) == i, dtype)
    elif method == "linear":
        low, high = _two_taps(xp, j, n, m, is_box)[0], _share(xp, j, n, m, is_box, dtype)
        share = xp.where(low == i, 1 - high, xp.where(low + 1 == i, high, nothing))
    else:
        share = _weight(xp, j, n, m, i - _span(xp, j, n, m, is_box)[0], is_box, dtype, True)
    return xp.where(wanted < m, share, nothing)
