"""The reducer "lp". The quick way is the root of a sum of powers; the careful way raises only ratios."""

from __future__ import annotations

import math
from collections.abc import Sequence

from xops._ir import graph, slopes, sums
from xops._ir.conversions import constant, convert
from xops._ir.dtypes import DType, bool_, float64
from xops._ir.element import Cost, by_library, element, flat
from xops._ir.extremes import Extreme
from xops._ir.folds import Gradient, Groups, Reduction, Request, State
from xops._ir.functions import by_formulas, call, whole_power
from xops._ir.graph import Node
from xops._ir.means import float_for
from xops._ir.namespace import Namespace, Value
from xops._ir.sums import SUM, Tallied

# In a sum of powers from here on, the terms that underflow are too small to count.
_SMALLEST_SUM_OF_POWERS = 2.0**-900
_SQUARES_FIT_FLOAT32 = 1e19
_MOST_MULTIPLIED = 16  # a whole power up to this one is a product


class Norm(Reduction):
    """Its state is the norm itself, so it leaves the range of floats only if the result does."""

    is_idempotent = False
    gradient = Gradient.BY_LIBRARY
    works_on_bags = False
    handles_skipna = has_empty_value = True

    def __init__(self, p: float = 2) -> None:
        self.p = p

    def identity(self, dtypes: Sequence[DType]) -> Sequence[float]:
        return [0.0]

    def combine(
        self, xp: Namespace, earlier: State, later: State, dtypes: Sequence[DType], in_order: bool
    ) -> State:
        (a,), (b,), p = earlier, later, self.p
        larger, one = xp.maximum(a, b), xp.constant(1, dtypes[0])
        is_usable = (larger > 0) & (larger < math.inf)
        unit = xp.where(is_usable, larger, one)
        if xp.differentiated:
            unit = xp.detach(unit)
            first, second = (xp.where(is_usable, x, one) / unit for x in (a, b))
            growth = (first**p + second**p) ** (1 / p)
        else:
            ratio = xp.divide(xp.minimum(a, b), unit)
            growth = xp.sqrt(ratio * ratio + 1) if p == 2 else xp.exp(xp.log1p(xp.exp(xp.log(ratio) * p)) / p)
        return [xp.where(is_usable, unit * growth, larger)]

    def result_dtype(self, source: DType) -> DType:
        return float_for(source)

    def reduce(self, x: Node, groups: Groups, request: Request) -> Node:
        source, target, skipna, p = request.source, request.target, request.skipna, request.p
        # Powers leave the range of float32 long before their root does.
        is_wide = (1 if source.max > _SQUARES_FIT_FLOAT32 else 2) < p < math.inf
        working = float64 if is_wide else sums.accumulator(x.dtype, target, groups)
        if p == math.inf:
            return groups.of((Extreme(True, skipna), call("abs", working, convert(x, working))))[0]
        is_rough = (
            is_wide and target.is_float and float64 not in (x.dtype, target)
        )  # only its range is needed
        powers = Tallied.of(
            x, working, groups, skipna, lambda x: [(SUM, _power(call("abs", working, x), p, is_rough))]
        )
        args = powers.or_nan(powers.values[0]), constant(1 / p, working)
        quick = graph.apply(_root, working, *args, options=(p if p in (1, 2) else None, is_rough))
        if not is_wide:
            return quick
        norms = Tallied.of(x, working, groups, skipna, lambda x: [(Norm(p), call("abs", working, x))])
        careful = norms.or_nan(norms.values[0])
        if p * _binades(source) + math.log2(groups.most) < -math.log2(_SMALLEST_SUM_OF_POWERS):
            return graph.shortcut(graph.Shortcut("always", is_linear=False), quick, careful)
        check = graph.apply(_is_in_range, bool_, powers.values[0])
        return graph.shortcut(graph.Shortcut("if checked", is_linear=False), quick, careful, check)


def _binades(dtype: DType) -> float:
    """How many doublings from 1 a value of `dtype` may be, either way."""
    if not dtype.is_float:
        return dtype.bits
    return 1074 if dtype is float64 else 149 if dtype.max > _SQUARES_FIT_FLOAT32 else 24


@element(flat)
def _is_in_range(xp: Namespace, powers: Value) -> Value:
    return (powers >= _SMALLEST_SUM_OF_POWERS) & (powers < math.inf)


def _power(x: Node, p: float, is_rough: bool) -> Node:
    if p == int(p) and p <= _MOST_MULTIPLIED:
        return graph.apply(whole_power, x.dtype, x, options=(int(p),))
    return graph.apply(_raised, x.dtype, x, constant(p, x.dtype), options=(is_rough,))


@element(by_formulas(slopes.power_in_base), Cost.LONG)
def _raised(xp: Namespace, x: Value, exponent: Value, is_rough: bool) -> Value:
    """Kernels take an exact float64 power one element at a time, which is many times slower."""
    return xp.exp(xp.log(x) * exponent) if is_rough and not xp.differentiated else xp.pow(x, exponent)


@element(by_library, Cost.LONG)
def _through_root(
    xp: Namespace, gradient: Value, zero: Value, total: Value, inverse: Value, p: float | None, is_rough: bool
) -> Value:
    if p == 1:
        return gradient
    slope = inverse / xp.sqrt(total) if p == 2 else inverse * _raised(xp, total, inverse - 1, is_rough)
    return xp.where(total == 0, zero, gradient * slope)


def _of_root(node: Node, number: int, gradient: Node) -> Node:
    zero = graph.constant(0.0, node.dtype)
    return graph.apply(_through_root, node.dtype, gradient, zero, *node.args, options=node.op.options)


@element(_of_root, Cost.LONG)
def _root(xp: Namespace, total: Value, inverse: Value, p: float | None, is_rough: bool) -> Value:
    if p == 1:
        return total
    # The slope at zero is infinite, which would make the gradient of a window of zeros NaN.
    base = xp.where(total == 0, inverse, total) if xp.differentiated else total
    root = xp.sqrt(base) if p == 2 else _raised(xp, base, inverse, is_rough)
    return xp.where(total == 0, xp.detach(total), root) if xp.differentiated else root
