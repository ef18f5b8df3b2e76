"""`Sample`: `gather_nd` at fractional coordinates."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import NamedTuple

from xops._cast.definitions import QuantizedResult, TakesQArray
from xops._cast.quantized import Form, Quantized
from xops._gather.selections import batch_rank
from xops._ir import arguments, boundaries, graph
from xops._ir.conversions import convert, likeness, stored, widened
from xops._ir.dtypes import DType, bool_, float32, float64, int32, int64
from xops._ir.element import element, flat
from xops._ir.functions import by_formulas, call, where
from xops._ir.graph import Along, Node, Shape
from xops._ir.means import working_float
from xops._ir.namespace import Namespace, Value
from xops._ir.sizes import greatest
from xops._ir.slopes import unchanged
from xops._ir.symbols import surely
from xops._sample.blends import blend, result_dtype, rounded, rounded_blend

# Coordinates are clipped to this, so that their positions and the next ones fit the dtype.
_FARTHEST = {int32: 2.0**30, int64: 2.0**62}
_MOST_LINEAR_AXES = 8  # each doubles the elements that are read, and the time to compile


class _Place(NamedTuple):
    """A position along one axis that is safe to read, and whether its element is the value there."""

    position: Node
    found: Node | None


class Sample(TakesQArray):
    name = "sample"
    axis: object
    batch_dims: object
    method: object
    pad_mode: object
    pad_value: object
    dtype: DType | None

    @property
    def keeps_codes(self) -> bool:
        return isinstance(self.method, str) and self.method == "nearest" and self.dtype is None

    def define(self, x: Node, coordinates: Node | None) -> Node:
        method = arguments.choice(self.method, "method", ("linear", "nearest"))
        target, points = result_dtype(x.dtype, self.dtype, method), self._points(x.shape, coordinates)
        padding = stored(self.pad_value, target, "pad_value")
        if method == "nearest":
            return points.nearest(x, padding)
        if len(points.coordinates) > _MOST_LINEAR_AXES:
            raise ValueError(
                f"method 'linear' takes at most {_MOST_LINEAR_AXES} axes, not {len(points.coordinates)}"
            )
        working = working_float(x.dtype, target)
        are_small = (
            not x.dtype.is_float and abs(arguments.real(likeness(self.pad_value), "pad_value")) < 2**64
        )
        blended = points.linear(x, stored(self.pad_value, working, "pad_value"), are_small)
        return rounded_blend(blended, x.dtype, target)

    def quantized_result(self, form: Form, source: Shape, coordinates: Shape) -> QuantizedResult | None:
        points = self._points(source, Node(graph.Input(0), (), coordinates, float32))
        after = source[points.axis + len(points.coordinates) :]
        shape = (*source[: points.axis], *coordinates[points.batch : -1], *after)
        if form.axis is None:
            return QuantizedResult(form, shape) if shape or not form.format.is_packed else None
        scaled = form.blocks(len(source))
        if form.block is not None or any(points.axis <= axis < len(source) - len(after) for axis in scaled):
            return None
        moved = [axis if axis < points.axis else axis + len(shape) - len(source) for axis in scaled]
        return QuantizedResult(form.along(moved), shape)

    def define_numbers(self, q: Quantized, form: Form, coordinates: Node | None) -> tuple[Node, ...]:
        return tuple([numbers for numbers in q.numbers.held if numbers.shape])

    def define_data(self, q: Quantized, coordinates: Node) -> Node:
        result = self.quantized_result(q.numbers.form, q.codes.shape, coordinates.shape)
        assert result
        scales = q.numbers._replace(form=result.form).over(result.shape)
        padding = scales.encode(stored(self.pad_value, float32, "pad_value"))
        return q.data_for(self._points(q.codes.shape, coordinates).nearest(q.codes, padding))

    def _points(self, shape: Shape, coordinates: Node | None) -> _Points:
        mode = arguments.choice(self.pad_mode, "pad_mode", ("constant", *boundaries.MODES))
        if coordinates is None or not (coordinates.dtype.is_float or coordinates.dtype.is_integer):
            raise TypeError(f"coordinates must be real numbers, not {coordinates and coordinates.dtype}")
        if not coordinates.ndim:
            raise ValueError(
                "coordinates must have at least one dimension, whose last holds those of a point"
            )
        axis, (*inner, depth) = arguments.axis(self.axis, len(shape)), coordinates.shape
        batch = batch_rank(self.batch_dims, shape, tuple(inner), min(axis, len(inner)))
        if not 1 <= depth <= len(shape) - axis:
            raise ValueError(
                f"the last axis of coordinates has {depth} entries, "
                f"but x has {len(shape) - axis} axes from axis {axis} on; "
                "for positions along one axis, pass coordinates[..., None]"
            )
        if mode != "constant" and 0 in shape[axis : axis + depth]:
            raise ValueError(f"pad_mode {mode!r} has no element to repeat: x has shape {shape}")
        real = widened(coordinates) if coordinates.dtype.is_float else convert(coordinates, float64)
        kept = [Along(i) for i in range(len(inner))]
        each = [graph.view(real, [*kept, Along(None, start=i)], tuple(inner)) for i in range(depth)]
        return _Points(shape, axis, batch, mode, each)


class _Points(NamedTuple):
    """Where to read an array of `shape`: the `coordinates` along each axis from `axis` on."""

    shape: Shape
    axis: int
    batch: int
    pad_mode: str
    coordinates: list[Node]

    def nearest(self, x: Node, padding: Node) -> Node:
        """The result has the dtype of `padding`."""
        places = []
        for number in range(len(self.coordinates)):
            low, share = self._split(number)
            places.append(
                self._place(number, graph.apply(_nearer, low.dtype, low, share, options=(low.dtype,)))
            )
        return self._or_padding(self._read(x, places, padding), self._are_numbers(), padding)

    def linear(self, x: Node, padding: Node, are_small: bool) -> Node:
        """Likewise. See `blend` for `are_small`."""
        ends, shares = [], []
        for number in range(len(self.coordinates)):
            low, share = self._split(number)
            high = call("add", low.dtype, low, graph.constant(1, low.dtype))
            ends.append((self._place(number, low), self._place(number, high)))
            shares.append(convert(share, padding.dtype))

        def between(fixed: list[_Place]) -> Node:
            """The blend along the axes that follow those of the `fixed` places."""
            if len(fixed) == len(ends):
                return self._read(x, fixed, padding)
            low, high = (between([*fixed, place]) for place in ends[len(fixed)])
            return blend(low, high, self._over(shares[len(fixed)], low.shape), are_small)

        return self._or_padding(between([]), self._are_numbers(), padding)

    def _split(self, number: int) -> tuple[Node, Node]:
        """The position at or before each point along one axis, and how far on the point is."""
        c, size = self.coordinates[number], self.shape[self.axis + number]
        whole = int32 if not self._repeats and surely(size < _FARTHEST[int32]) else int64
        c = graph.apply(_bounded, c.dtype, c, options=(c.dtype, _FARTHEST[whole]))
        return graph.apply(_floor, whole, c, options=(whole,)), graph.apply(_fraction, c.dtype, c)

    def _place(self, number: int, position: Node) -> _Place:
        size, whole = self.shape[self.axis + number], position.dtype
        if self._repeats:
            return _Place(boundaries.inside(position, size, self.pad_mode), None)
        ends = graph.constant(0, whole), graph.constant(greatest(size - 1, 0), whole)
        inside = call("clip", whole, position, *ends)
        found = graph.apply(_is_inside, bool_, position, graph.constant(size, whole))
        return _Place(convert(inside, int64), found if self.pad_mode == "constant" else None)

    @property
    def _repeats(self) -> bool:
        return self.pad_mode not in ("constant", "edge")

    def _are_numbers(self) -> list[Node]:
        """Tests that a point stands for an element. Constant padding needs none, since NaN lies outside."""
        if self.pad_mode == "constant":
            return []
        limit = _FARTHEST[int64] if self._repeats else float("inf")
        return [graph.apply(_is_within, bool_, c, options=(limit,)) for c in self.coordinates]

    def _read(self, x: Node, places: Sequence[_Place], padding: Node) -> Node:
        axis, positions = self.axis, [place.position for place in places]
        if self.batch:
            inner = self.shape[:axis] + positions[0].shape[self.batch :]
            leading = [graph.coordinate(inner, i) for i in range(axis)]
            axis, positions = 0, [*leading, *(self._over(position, inner) for position in positions)]
        taken = rounded(graph.take(x, axis, positions), padding.dtype)
        return self._or_padding(taken, [place.found for place in places if place.found], padding)

    def _or_padding(self, values: Node, tests: Sequence[Node], padding: Node) -> Node:
        if not tests:
            return values
        passed = functools.reduce(lambda a, b: call("logical_and", bool_, a, b), tests)
        return where(self._over(passed, values.shape), values, padding)

    def _over(self, x: Node, shape: Shape) -> Node:
        """`x`, which has a value for each point, in its place among the axes of a result."""
        return graph.spread(
            x, [*range(self.batch), *range(self.axis, self.axis + x.ndim - self.batch)], shape
        )


@element(by_formulas(unchanged))
def _bounded(xp: Namespace, c: Value, dtype: DType, limit: float) -> Value:
    """NaN becomes the lower bound."""
    c = xp.where(c > -limit, c, xp.constant(-limit, dtype))
    return xp.where(c < limit, c, xp.constant(limit, dtype))


@element(flat)
def _floor(xp: Namespace, c: Value, whole: DType) -> Value:
    return xp.astype(xp.floor(c), whole)


@element(by_formulas(unchanged))
def _fraction(xp: Namespace, c: Value) -> Value:
    return c - xp.floor(c)


@element(flat)
def _nearer(xp: Namespace, low: Value, share: Value, whole: DType) -> Value:
    """``floor(c + 0.5)``, without the rounding of that sum."""
    return low + xp.astype(share >= 0.5, whole)


@element(flat)
def _is_inside(xp: Namespace, position: Value, size: Value) -> Value:
    return (position >= 0) & (position < size)


@element(flat)
def _is_within(xp: Namespace, c: Value, limit: float) -> Value:
    return xp.abs(c) <= limit
