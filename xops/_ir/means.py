"""The reducer "mean": a sum, finished by a division. The mean of a constant is that constant."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from xops._ir import graph, sums
from xops._ir.conversions import convert
from xops._ir.dtypes import DType, bool_, float32, float64, int16, int32, int64, uint8, uint64
from xops._ir.element import by_library, element, flat
from xops._ir.extremes import Extreme
from xops._ir.folds import BLOCK_ENTRIES, Gradient, Groups, MinCounts, Reducer, Request, State
from xops._ir.functions import call, where
from xops._ir.graph import Node
from xops._ir.namespace import Namespace, Value
from xops._ir.sizes import is_open
from xops._ir.sums import SCALED_DOWN, SUM, Sum, Tallied
from xops._ir.symbols import is_symbol

# Below these totals, a float quotient is never rounded onto a tie, or off one.
_EXACT_IN_FLOAT32, TIES_IN_FLOAT32, _TIES_IN_FLOAT64 = 1 << 24, 1 << 22, 1 << 51
_SHIFTED_COUNTS = (2, 4, 8, 16, 64)  # those of common blocks; each takes a kernel
_SCALED_COUNTS = (9, 25, 27, 49)  # likewise, of the boxes that blur bytes


def float_for(source: DType) -> DType:
    """The dtype of a result that lies between the elements."""
    return source if source.is_float else float64 if source.bits >= 32 else float32


def working_float(source: DType, target: DType) -> DType:
    """For weighing elements. Beside a result of 8 bits, the roundings of float32 show only at a tie."""
    is_wide = float64 in (float_for(source), target) or (target.is_integer and target.bits > 8)
    return float64 if is_wide else float32


class Mean(Sum):
    divides_by_count = True
    stays_in_range = True
    has_empty_value = False
    min_counts = MinCounts()

    def result_dtype(self, source: DType) -> DType:
        return float_for(source)

    def reduce(self, x: Node, groups: Groups, request: Request) -> Node:
        target = request.target
        if x.dtype.is_float or (target.is_float and sums.reach(x.dtype, groups) > int64.max):
            return _of_floats(x, groups, request)
        reach = sums.reach(x.dtype, groups)
        if not target.is_float and reach >= _TIES_IN_FLOAT64:
            mean = graph.apply(
                _rounded_quotient, int64, *sums.totals_of_halves(x, groups, "mean"), groups.size(int64)
            )
            return convert(mean, uint64, overflow="wrap") if x.dtype is uint64 else mean
        if not target.is_float and (count := _count_among(groups, _SHIFTED_COUNTS)):
            total = sums.integer_total(x, groups)
            return graph.apply(shifted_quotient, total.dtype, total, options=(count,))
        if not target.is_float and x.dtype is uint8 and (count := _count_among(groups, _SCALED_COUNTS)):
            return graph.apply(_scaled_quotient, int16, sums.integer_total(x, groups), options=(count,))
        is_small = reach < (_EXACT_IN_FLOAT32 if target is float32 else TIES_IN_FLOAT32)
        working = float32 if is_small and target is not float64 else float64
        return call("divide", working, convert(sums.integer_total(x, groups), working), groups.size(working))


def _count_among(groups: Groups, counts: Sequence[int]) -> int | None:
    """The size of all the groups, if it is one of `counts`. Dividing by it takes no floats."""
    first, *others = groups.counts
    if others or type(first.op) is not graph.Constant or is_symbol(first.op.value) or is_open(first.op.value):
        return None
    return next((count for count in counts if count == first.op.value), None)


@element(flat)
def shifted_quotient(xp: Namespace, total: Value, count: int) -> Value:
    """Rounded half to even. The dtype that holds a power of two of integers has room for the half."""
    bits = count.bit_length() - 1
    return (total + (count // 2 - 1) + (total >> bits & 1)) >> bits


@element(flat)
def _scaled_quotient(xp: Namespace, total: Value, count: int) -> Value:
    """The mean of an odd `count` of bytes, which has no tie, from the upper half of a 16-bit product."""
    bits = 14 + count.bit_length()
    product = xp.astype(total + count // 2, int32) * -(-(1 << bits) // count)
    return xp.rounded(xp.astype(product >> 16, int16)) >> bits - 16


def _of_floats(x: Node, groups: Groups, request: Request) -> Node:
    source, target, skipna = request.source, request.target, request.skipna
    working = sums.accumulator(x.dtype, target, groups)
    plain = Tallied.of(x, working, groups, skipna, lambda x: [(SUM, x)])
    fraction = plain.or_nan(plain.values[0]), plain.divisor()
    quick = call("divide", working, *fraction)
    # Narrower values add up exactly, and a narrower result hides the rounding.
    rounds = source.bits >= working.bits and not target.is_small_float
    if groups.most < 2 or not (rounds or sums.may_overflow(source.max, working, groups)):
        return quick
    careful = _careful(x, working, groups, skipna)
    if rounds and (skipna or groups.ends is None):  # no element is known to take part
        careful = _by_largest(x, groups, skipna, careful) if working is float64 else careful
        return graph.shortcut(graph.Shortcut("never", is_linear=True), quick, careful)
    if rounds and groups.ends and (ends := [convert(end, working) for end in groups.ends()]):
        quick = graph.apply(snapped_quotient, working, *fraction, *ends, _tolerance(groups.depth, working))
    return sums.unless_it_overflows(quick, careful)


class _Largest(Reducer):
    """A maximum in one instruction, since it need not be right beside NaN."""

    is_idempotent = True
    gradient = Gradient.BY_LIBRARY

    def identity(self, dtypes: Sequence[DType]) -> Sequence[float]:
        return [-math.inf]

    def combine(
        self, xp: Namespace, earlier: State, later: State, dtypes: Sequence[DType], in_order: bool
    ) -> State:
        return [xp.where(xp.greater(later[0], earlier[0]), later[0], earlier[0])]


def _by_largest(x: Node, groups: Groups, skipna: bool, careful: Node) -> Node:
    """A shortcut to the `careful` mean of float64, in which the largest element stands for both ends."""
    x = convert(x, float64)
    largest = where(call("isnan", bool_, x), graph.constant(-math.inf, float64), x) if skipna else x
    folded = Tallied.of(x, float64, groups, skipna, lambda x: [(SUM, x), (_Largest(), largest)])
    (total, known), count = folded.values, folded.divisor()
    args = (folded.or_nan(total), count, known, known, _tolerance(count, float64))
    quick, fits = graph.apply(snapped_quotient, float64, *args), call("isfinite", bool_, total)
    return graph.shortcut(graph.Shortcut("if checked", is_linear=True), quick, careful, fits)


def _careful(x: Node, working: DType, groups: Groups, skipna: bool) -> Node:
    if working is float32:
        wide = Tallied.of(x, float64, groups, skipna, lambda x: [(SUM, x)])
        return graph.apply(_narrowed_quotient, float32, wide.or_nan(wide.values[0]), wide.divisor())
    largest = (Extreme(is_largest=True, skips_nan=skipna), convert(x, float64))
    folded = Tallied.of(x, float64, groups, skipna, lambda x: [(SUM, x), (SUM, sums.scaled_down(x)), largest])
    count = folded.divisor()
    args = (*folded.values, count, _tolerance(count, float64))  # a GPU may add a whole window in one run
    return folded.or_nan(graph.apply(_mean_of_either, float64, *args))


def _of_quotient(node: Node, number: int, gradient: Node) -> Node | None:
    return None if number else call("divide", node.dtype, gradient, node.args[1])


@element(_of_quotient)
def snapped_quotient(
    xp: Namespace, total: Value, count: Value, first: Value, last: Value, tolerance: Value
) -> Value:
    """The mean, or the value of two equal elements if rounding alone may have parted it from them."""
    mean = xp.divide(total, count)
    is_constant = (first == last) & (xp.abs(mean - first) < xp.abs(first) * tolerance)
    return xp.where(is_constant, mean + xp.detach(first - mean) if xp.differentiated else first, mean)


@element(by_library)
def _narrowed_quotient(xp: Namespace, total: Value, count: Value) -> Value:
    """One step rather than two, which XLA would compile into code that is five times slower."""
    return xp.astype(xp.divide(total, count), float32)


@element(by_library)
def _mean_of_either(
    xp: Namespace, plain: Value, scaled: Value, largest: Value, count: Value, tolerance: Value
) -> Value:
    fits = xp.isfinite(plain)
    factor = xp.where(fits, xp.constant(1, float64), xp.constant(SCALED_DOWN, float64))
    known = largest * factor
    return snapped_quotient(xp, xp.where(fits, plain, scaled), count, known, known, tolerance) / factor


def _tolerance(depth: Node, working: DType) -> Node:
    """How far the mean of a constant can be from it, relatively, after `depth` additions."""
    return graph.apply(_drift, working, convert(depth, working), options=(working,))


@element(by_library)
def _drift(xp: Namespace, depth: Value, working: DType) -> Value:
    if working is float32:  # longer runs are summed in blocks
        depth = xp.minimum(depth, xp.constant(2 * BLOCK_ENTRIES, float32))
    return (depth + 4) * (float(np.finfo(working.numpy).eps) / 4)


@element(flat)
def _rounded_quotient(xp: Namespace, high: Value, low: Value, count: Value) -> Value:
    """``(high * 2**32 + low) / count`` by long division, rounded half to even."""
    count = xp.maximum(count, xp.constant(1, int64))  # a lane past the end may hold anything
    high = high + (low >> 32) + (count << 31)  # lifted, since `//` takes nothing negative
    rest = (high % count << 32) + (low & 0xFFFFFFFF)
    quotient = ((high // count - (1 << 31)) << 32) + rest // count
    return quotient + xp.astype(rest % count * 2 + (quotient & 1) > count, int64)
