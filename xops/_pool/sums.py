"""Sums, means and norms of floats: right wherever the true result is finite, at the speed of a plain sum.

Each is a `graph.Shortcut`. The quick way adds in the narrowest dtype that will do, and fails if that
overflows. The careful way adds float32 as float64, float64 a second time scaled down, and for a norm
raises only ratios to the power.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from xops._cast.plan import constant, convert
from xops._core import graph
from xops._core.dtypes import DType, bool_, float32, float64
from xops._core.graph import Node
from xops._pool.folds import BLOCK_ENTRIES
from xops._pool.groups import Groups

# A float32 sum of more terms than this drifts by more than its last few bits.
LONGEST_FLOAT32_SUM = 1024
# No group has more than 2**62 elements, so a sum that is scaled by this cannot overflow.
_SCALED_DOWN = 2.0**-64
# In a sum of powers from here on, the terms that underflow are too small to count.
_SMALLEST_SUM_OF_POWERS = 2.0**-900


def accumulator(source: DType, target: DType, groups: Groups) -> DType:
    wide = float64 in (source, target) or target.is_integer or (source.is_integer and source.bits >= 32)
    return float64 if wide or groups.typical > LONGEST_FLOAT32_SUM or groups.most > 1 << 22 else float32


def summed(x: Node, source: DType, target: DType, groups: Groups, skipna: bool) -> Node:
    """`x` holds values of `source`, here and below. The result is yet to be converted to `target`."""
    values = _without_nan(x) if skipna else x
    return total(
        lambda dtype: convert(values, dtype), source.max, accumulator(x.dtype, target, groups), groups
    )


def total(terms: Callable[[DType], Node], largest: float, working: DType, groups: Groups) -> Node:
    """The sum of ``terms(dtype)``, none of which is larger than `largest`."""
    (quick,) = groups.of(("sum", terms(working)))
    if not _may_overflow(largest, working, groups):
        return quick
    x = terms(float64)
    if working is float32:
        careful = convert(groups.of(("sum", x))[0], float32)
    else:
        careful = graph.apply(_unscaled, float64, *groups.of(("sum", x), ("sum", _scaled_down(x))))
    return _unless_it_overflows(quick, careful)


def mean(x: Node, source: DType, target: DType, groups: Groups, skipna: bool) -> Node:
    """The mean of a constant is that constant, though its sum may be rounded."""
    working = accumulator(x.dtype, target, groups)
    quick = _Folded.of(x, working, groups, skipna, lambda x: [("sum", x)]).mean()
    # Narrower values add up exactly, and a narrower result hides the rounding.
    rounds = source.bits >= working.bits and not target.is_small_float
    if groups.most < 2 or not (rounds or _may_overflow(source.max, working, groups)):
        return quick
    careful = _careful_mean(x, working, groups, skipna)
    if rounds and (skipna or groups.ends is None):  # no element is known to take part
        return graph.shortcut(graph.Shortcut("never", is_linear=True), quick, careful)
    if rounds and groups.ends and (ends := [convert(end, working) for end in groups.ends()]):
        quick = graph.apply(snapped_quotient, working, *quick.args, *ends, _tolerance(groups.depth, working))
    return _unless_it_overflows(quick, careful)


def _careful_mean(x: Node, working: DType, groups: Groups, skipna: bool) -> Node:
    if working is float32:
        wide = _Folded.of(x, float64, groups, skipna, lambda x: [("sum", x)])
        return graph.apply(_narrowed_quotient, float32, wide.or_nan(wide.values[0]), wide.divisor())
    largest = ("nanmax" if skipna else "max", convert(x, float64))
    folded = _Folded.of(x, float64, groups, skipna, lambda x: [("sum", x), ("sum", _scaled_down(x)), largest])
    count = folded.divisor()
    args = (*folded.values, count, _tolerance(count, float64))  # a GPU may add a whole window in one run
    return folded.or_nan(graph.apply(_mean_of_either, float64, *args))


def norm(x: Node, source: DType, target: DType, groups: Groups, skipna: bool, p: float) -> Node:
    # Powers leave the range of float32 long before their root does.
    is_wide = (1 if source.max > 1e19 else 2) < p < math.inf
    working = float64 if is_wide else accumulator(x.dtype, target, groups)
    if p == math.inf:
        return groups.of(("nan" * skipna + "max", graph.call("abs", working, convert(x, working))))[0]
    rough = is_wide and target.is_float and float64 not in (x.dtype, target)  # float64 is there for its range

    def folded(kind: str, term: Callable[[Node], Node]) -> _Folded:
        return _Folded.of(
            x, working, groups, skipna, lambda x: [(kind, term(graph.call("abs", working, x)))], p
        )

    powers = folded("sum", lambda size: _power(size, p, rough))
    args = powers.or_nan(powers.values[0]), constant(1 / p, working)
    quick = graph.apply(_root, working, *args, options=(p if p in (1, 2) else None, rough))
    if not is_wide:
        return quick
    norms = folded("norm", lambda size: size)
    careful = norms.or_nan(norms.values[0])
    if p * _binades(source) + math.log2(groups.most) < -math.log2(_SMALLEST_SUM_OF_POWERS):
        return graph.shortcut(graph.Shortcut("always", is_linear=False), quick, careful)
    check = graph.apply(_is_in_range, bool_, powers.values[0])
    return graph.shortcut(graph.Shortcut("if checked", is_linear=False), quick, careful, check)


class _Folded(NamedTuple):
    """Channels that were folded and, under `skipna`, how many elements were seen and skipped."""

    values: Sequence[Node]
    tallies: Sequence[Node]
    groups: Groups

    @staticmethod
    def of(
        x: Node,
        working: DType,
        groups: Groups,
        skipna: bool,
        channels: Callable[[Node], Sequence[tuple[str, Node]]],
        power: float = 2,
    ) -> _Folded:
        counted: list[Node] = []
        if skipna:
            missing = graph.call("isnan", bool_, x)
            counted = [graph.call("logical_not", bool_, missing), *[missing] * bool(groups.counts)]
            x = _without_nan(x)  # before any power, whose slope at NaN would spoil the gradient
        own, tally = channels(convert(x, working)), float32 if groups.most < 1 << 24 else float64
        found = groups.of(*own, *[("sum", convert(ones, tally)) for ones in counted], power=power)
        return _Folded(found[: len(own)], found[len(own) :], groups)

    def divisor(self) -> Node:
        dtype = self.values[0].dtype
        if not self.tallies:
            return self.groups.size(dtype)
        seen, *skipped = (convert(tally, dtype) for tally in self.tallies)
        # Where padding counts, it is not the number of elements seen.
        return graph.call("subtract", dtype, self.groups.size(dtype), *skipped) if skipped else seen

    def mean(self) -> Node:
        return graph.call("divide", self.values[0].dtype, self.or_nan(self.values[0]), self.divisor())

    def or_nan(self, value: Node) -> Node:
        """`value`, or NaN where every element was skipped."""
        if not self.tallies:
            return value
        none = graph.call("equal", bool_, self.tallies[0], constant(0.0, self.tallies[0].dtype))
        return graph.where(none, constant(math.nan, value.dtype), value)


def _without_nan(x: Node) -> Node:
    return graph.where(graph.call("isnan", bool_, x), constant(0.0, x.dtype), x)


def _may_overflow(largest: float, working: DType, groups: Groups) -> bool:
    return groups.most > 1 and largest * groups.most > working.max


def _unless_it_overflows(quick: Node, careful: Node) -> Node:
    op = graph.Shortcut("if checked", is_linear=True)
    return graph.shortcut(op, quick, careful, graph.call("isfinite", bool_, quick))


def _scaled_down(x: Node) -> Node:
    return graph.call("multiply", float64, x, constant(_SCALED_DOWN, float64))


def _unscaled(xp: Any, plain: Any, scaled: Any) -> Any:
    return xp.where(xp.isfinite(plain), plain, scaled * (1 / _SCALED_DOWN))


def _narrowed_quotient(xp: Any, total: Any, count: Any) -> Any:
    """One step rather than two, which XLA would compile into code that is five times slower."""
    return xp.astype(xp.divide(total, count), float32)


def _mean_of_either(xp: Any, plain: Any, scaled: Any, largest: Any, count: Any, tolerance: Any) -> Any:
    fits = xp.isfinite(plain)
    factor = xp.where(fits, xp.constant(1, float64), xp.constant(_SCALED_DOWN, float64))
    element = largest * factor
    return snapped_quotient(xp, xp.where(fits, plain, scaled), count, element, element, tolerance) / factor


def _tolerance(depth: Node, working: DType) -> Node:
    """How far the mean of a constant can be from it, relatively, after the roundings of its sum."""
    return graph.apply(_drift, working, convert(depth, working), options=(working,))


def _drift(xp: Any, depth: Any, working: DType) -> Any:
    if working is float32:  # longer runs are summed in blocks
        depth = xp.minimum(depth, xp.constant(2 * BLOCK_ENTRIES, float32))
    return (depth + 4) * (float(np.finfo(working.numpy).eps) / 4)


def snapped_quotient(xp: Any, total: Any, count: Any, first: Any, last: Any, tolerance: Any) -> Any:
    """The mean, or the value of two equal elements if rounding alone may have parted it from them."""
    mean = xp.divide(total, count)
    is_constant = (first == last) & (xp.abs(mean - first) < xp.abs(first) * tolerance)
    return xp.where(is_constant, mean + xp.detach(first - mean) if xp.differentiated else first, mean)


def _binades(dtype: DType) -> float:
    """How many doublings from 1 a value of `dtype` may be, either way."""
    if not dtype.is_float:
        return dtype.bits
    return 1074 if dtype is float64 else 149 if dtype.max > 1e19 else 24


def _is_in_range(xp: Any, powers: Any) -> Any:
    return (powers >= _SMALLEST_SUM_OF_POWERS) & (powers < math.inf)


def _power(x: Node, p: float, rough: bool) -> Node:
    if p == int(p) and p <= 16:
        return graph.apply(whole_power, x.dtype, x, options=(int(p),))
    return graph.apply(raised, x.dtype, x, constant(p, x.dtype), options=(rough,))


def raised(xp: Any, x: Any, exponent: Any, rough: bool) -> Any:
    """Kernels take an exact float64 power one element at a time, which is many times slower."""
    return xp.exp(xp.log(x) * exponent) if rough and not xp.differentiated else xp.pow(x, exponent)


def whole_power(xp: Any, x: Any, exponent: int) -> Any:
    if exponent == 1:
        return x
    half = whole_power(xp, x, exponent // 2)
    square = xp.multiply(half, half)
    return xp.multiply(square, x) if exponent % 2 else square


def _root(xp: Any, total: Any, inverse: Any, p: float | None, rough: bool) -> Any:
    if p == 1:
        return total
    # The slope at zero is infinite, which would make the gradient of a window of zeros NaN.
    base = xp.where(total == 0, inverse, total) if xp.differentiated else total
    root = xp.sqrt(base) if p == 2 else raised(xp, base, inverse, rough)
    return xp.where(total == 0, xp.detach(total), root) if xp.differentiated else root
