"""The reducers "var" and "std". No digits are lost to a mean that is far larger than the spread."""

from __future__ import annotations

import math
from collections.abc import Sequence

from xops._ir import graph
from xops._ir.conversions import constant, convert
from xops._ir.dtypes import DType, bool_, float32, float64, int32, int64
from xops._ir.element import by_library, element, flat
from xops._ir.folds import Gradient, Groups, Reduction, Request, State
from xops._ir.functions import call
from xops._ir.graph import Node
from xops._ir.means import float_for
from xops._ir.namespace import Namespace, Value
from xops._ir.sums import SUM, reach

# A pivot that is an outlier costs as many roundings as there are elements.
_MOST_IN_FLOAT32 = 256
_SMALLEST_SQUARES = 2.0**-100  # in float32, the terms that underflow are too small to count beside these
_EXACT_UP_TO = {int32: int32.max, float64: 2**53, int64: int64.max}  # the quickest first


class Spread(Reduction):
    """Its state is a count, a pivot, and the sums of the distances from that and of their squares.

    The pivot is one of the elements, so the distances are as small as the spread. Unlike a mean, it
    takes no division to find and is never rounded, so equal elements give exactly zero.
    """

    width = 4
    is_idempotent = False
    gradient = Gradient.BY_LIBRARY
    works_on_bags = False
    needs_counts = True
    takes = ("ddof",)

    def __init__(self, is_root: bool) -> None:
        self.is_root = is_root

    def identity(self, dtypes: Sequence[DType]) -> Sequence[float]:
        return [0.0, 0.0, -0.0, -0.0]

    def combine(
        self, xp: Namespace, earlier: State, later: State, dtypes: Sequence[DType], in_order: bool
    ) -> State:
        (m, first, total, squares), (n, second, other_total, other_squares) = earlier, later
        pivot = xp.where(m > 0, first, second)
        shift = second - pivot
        moved = other_total + n * shift
        return [m + n, pivot, total + moved, squares + (other_squares + shift * (other_total + moved))]

    def result_dtype(self, source: DType) -> DType:
        return float_for(source)

    def reduce(self, x: Node, groups: Groups, request: Request) -> Node:
        is_wide = float64 in (float_for(x.dtype), request.target) or not request.target.is_float
        working = float64 if is_wide else float32
        if x.dtype.is_integer and groups.counts:
            for exact, limit in _EXACT_UP_TO.items():
                if reach(x.dtype, groups) <= math.isqrt(limit):
                    return self._of_integers(x, groups, exact, working, request.ddof)
        careful = convert(self._finished(self._folded(x, groups, float64), request.ddof), working)
        if is_wide or groups.most > _MOST_IN_FLOAT32:
            return careful
        state = self._folded(x, groups, float32)
        check = graph.apply(_is_in_range, bool_, state[-1])
        op = graph.Shortcut("if checked", is_linear=False)
        return graph.shortcut(op, self._finished(state, request.ddof), careful, check)

    def _of_integers(self, x: Node, groups: Groups, exact: DType, working: DType, ddof: float) -> Node:
        x = convert(x, int32 if reach(x.dtype, groups) * (x.dtype.max + 1) <= int32.max else exact)
        sums = [convert(n, exact) for n in groups.of((SUM, x), (SUM, call("multiply", x.dtype, x, x)))]
        scaled = convert(graph.apply(_scaled_squares, exact, groups.size(exact), *sums), working)
        args = scaled, groups.size(working), constant(ddof, working)
        return graph.apply(_quotient, working, *args, options=(working, self.is_root))

    def _folded(self, x: Node, groups: Groups, dtype: DType) -> list[Node]:
        one, zero = (graph.broadcast(graph.constant(value, dtype), x.shape) for value in (1.0, -0.0))
        return groups.of((self, one, convert(x, dtype), zero, zero))

    def _finished(self, state: Sequence[Node], ddof: float) -> Node:
        dtype = state[0].dtype
        return graph.apply(_of_state, dtype, *state, constant(ddof, dtype), options=(dtype, self.is_root))


@element(flat)
def _is_in_range(xp: Namespace, squares: Value) -> Value:
    return (squares >= _SMALLEST_SQUARES) & (squares < math.inf)


@element(flat)
def _scaled_squares(xp: Namespace, count: Value, total: Value, squares: Value) -> Value:
    """`count` times the sum of the squared distances from the mean."""
    return count * squares - total * total


@element(by_library)
def _quotient(xp: Namespace, scaled: Value, count: Value, ddof: Value, dtype: DType, is_root: bool) -> Value:
    return _divided(xp, scaled, count * (count - ddof), dtype, is_root)


@element(by_library)
def _of_state(
    xp: Namespace,
    count: Value,
    pivot: Value,
    total: Value,
    squares: Value,
    ddof: Value,
    dtype: DType,
    is_root: bool,
) -> Value:
    offset = xp.divide(total, xp.maximum(count, xp.constant(1, dtype)))
    centred = xp.where(xp.isinf(squares) & xp.isfinite(total), squares, squares - total * offset)
    centred = xp.where(centred <= 0, xp.constant(0, dtype), centred)
    centred = xp.where(xp.isfinite(pivot), centred, xp.constant(math.nan, dtype))  # it may be alone
    return _divided(xp, centred, count - ddof, dtype, is_root)


def _divided(xp: Namespace, squares: Value, divisor: Value, dtype: DType, is_root: bool) -> Value:
    """A library that differentiates it must meet no infinite slope, even where the result is not used."""
    one, is_defined = xp.constant(1, dtype), divisor > 0
    result = xp.divide(squares, xp.where(is_defined, divisor, one) if xp.differentiated else divisor)
    if is_root and xp.differentiated:
        result = xp.where(result == 0, xp.detach(result), xp.sqrt(xp.where(result == 0, one, result)))
    elif is_root:
        result = xp.sqrt(result)
    return xp.where(is_defined, result, xp.constant(math.nan, dtype))
