"""The reducer "sum": right wherever the true result is finite, at the speed of a plain sum.

A float sum is a `graph.Shortcut`. The quick way adds in the narrowest dtype that will do, and fails
if that overflows. The careful way adds float32 as float64, and float64 a second time, scaled down.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from xops._ir import cast_rules, graph
from xops._ir.conversions import constant, convert
from xops._ir.dtypes import DType, bool_, float32, float64, int16, int32, int64, uint64
from xops._ir.element import by_library, element, flat
from xops._ir.folds import Gradient, Groups, MinCounts, Reducer, Reduction, Request, State
from xops._ir.functions import call, where
from xops._ir.graph import Node
from xops._ir.namespace import Namespace, Value

# A float32 sum of more terms than this drifts by more than its last few bits.
LONGEST_FLOAT32_SUM = 1024
_FEWEST_TOTALS = 8  # among which the lanes of a vector share out a row
_MOST_FLOAT32_TERMS = 1 << 22  # in any one group, however short the others are
_MOST_FLOAT32_COUNT = 1 << 24
_MOST_EXACT_TERMS = 1 << 30  # whose halves of 32 bits add up within 64
# No group has more than 2**62 elements, so a sum that is scaled by this cannot overflow.
SCALED_DOWN = 2.0**-64
_DEFERRABLE = "deferrable"  # as the rounding of a widening, which has no other use for one


class Sum(Reduction):
    is_idempotent = False
    gradient = Gradient.TO_EVERY_ELEMENT
    drifts = True
    takes: tuple[str, ...] = ("weights",)
    handles_skipna = has_empty_value = True
    min_counts = MinCounts(0, 0)

    def identity(self, dtypes: Sequence[DType]) -> Sequence[float]:
        return [-0.0 if dtypes[0].is_float else 0]  # 0.0 would turn a lone -0.0 into 0.0

    def combine(
        self, xp: Namespace, earlier: State, later: State, dtypes: Sequence[DType], in_order: bool
    ) -> State:
        return [earlier[0] + later[0]]

    def result_dtype(self, source: DType) -> DType:
        return source if source.is_float else uint64 if source.kind == "u" else int64

    def reduce(self, x: Node, groups: Groups, request: Request) -> Node:
        target = request.target
        if x.dtype.is_integer:
            if reach(x.dtype, groups) <= int64.max:
                return integer_total(x, groups)
            if not request.chose_dtype:
                return convert(
                    groups.of((SUM, convert(x, int64, overflow="wrap")))[0], target, overflow="wrap"
                )
            if not target.is_float:
                result = uint64 if target.kind == "u" else int64
                return graph.apply(
                    _saturated_total, result, *totals_of_halves(x, groups, "sum"), options=(result,)
                )
        values = without_nan(x) if request.skipna else x
        working = accumulator(x.dtype, target, groups)
        return float_total(lambda dtype: convert(values, dtype), request.source.max, working, groups)


SUM = Sum()


class Count(Sum):
    """The op "count". As a reducer, it is a sum of ones that joins any fold over the same windows."""

    works_on_bags = handles_skipna = False
    needs_counts = True
    takes = ()
    min_counts = MinCounts(0, 0, 0)

    def result_dtype(self, source: DType) -> DType:
        return int64

    def reduce(self, x: Node, groups: Groups, request: Request) -> Node:
        assert groups.neighbourhoods
        return graph.broadcast(groups.size(int64), groups.neighbourhoods.result_shape(x.shape))


COUNT = Count()


# Floats.


def longest_run(terms: int, has_last_axis: bool) -> int:
    """How many of the `terms` of a sum over whole axes go onto one total, if the array is row-major."""
    return terms // _FEWEST_TOTALS if has_last_axis else terms


def accumulator(source: DType, target: DType, groups: Groups) -> DType:
    """The float to add in."""
    is_wide = float64 in (source, target) or target.is_integer or (source.is_integer and source.bits >= 32)
    is_long = groups.typical > LONGEST_FLOAT32_SUM or groups.most > _MOST_FLOAT32_TERMS
    return float64 if is_wide or is_long else float32


def widened_for_total(x: Node, working: DType) -> Node:
    """Terms of which a kernel may add up a few in float32 first, and so overflow as a plain sum would."""
    return convert(x, working, _DEFERRABLE if working is float64 else None)


def is_deferrable(op: graph.Apply) -> bool:
    return op.function is cast_rules.convert and op.options[1:3] == (float64, _DEFERRABLE)


def float_total(terms: Callable[[DType], Node], largest: float, working: DType, groups: Groups) -> Node:
    """The sum of ``terms(dtype)``, none of which is larger than `largest`."""
    (quick,) = groups.of((SUM, terms(working)))
    if not may_overflow(largest, working, groups):
        return quick
    x = terms(float64)
    if working is float32:
        careful = convert(groups.of((SUM, x))[0], float32)
    else:
        careful = graph.apply(_unscaled, float64, *groups.of((SUM, x), (SUM, scaled_down(x))))
    return unless_it_overflows(quick, careful)


def may_overflow(largest: float, working: DType, groups: Groups) -> bool:
    return groups.most > 1 and largest * groups.most > working.max


def unless_it_overflows(quick: Node, careful: Node) -> Node:
    op = graph.Shortcut("if checked", is_linear=True)
    return graph.shortcut(op, quick, careful, call("isfinite", bool_, quick))


def scaled_down(x: Node) -> Node:
    return call("multiply", float64, x, constant(SCALED_DOWN, float64))


@element(by_library)
def _unscaled(xp: Namespace, plain: Value, scaled: Value) -> Value:
    return xp.where(xp.isfinite(plain), plain, scaled * (1 / SCALED_DOWN))


def without_nan(x: Node) -> Node:
    return where(call("isnan", bool_, x), constant(0.0, x.dtype), x)


class Tallied(NamedTuple):
    """Folded channels and, under `skipna`, how many elements were seen and how many skipped."""

    values: Sequence[Node]
    tallies: Sequence[Node]
    groups: Groups

    @staticmethod
    def of(
        x: Node,
        working: DType,
        groups: Groups,
        skipna: bool,
        start: Callable[[Node], Sequence[tuple[Reducer, Node]]],
    ) -> Tallied:
        """Fold the states that `start` makes of `x`, given as `working` with 0 for what is skipped."""
        counted: list[Node] = []
        if skipna:
            missing = call("isnan", bool_, x)
            counted = [call("logical_not", bool_, missing), *[missing] * bool(groups.counts)]
            x = without_nan(x)  # before any power, whose slope at NaN would spoil the gradient
        own, tally = start(convert(x, working)), float32 if groups.most < _MOST_FLOAT32_COUNT else float64
        found = groups.of(*own, *[(SUM, convert(ones, tally)) for ones in counted])
        return Tallied(found[: len(own)], found[len(own) :], groups)

    def divisor(self) -> Node:
        dtype = self.values[0].dtype
        if not self.tallies:
            return self.groups.size(dtype)
        seen, *skipped = (convert(tally, dtype) for tally in self.tallies)
        # Where padding counts, it is not the number of elements seen.
        return call("subtract", dtype, self.groups.size(dtype), *skipped) if skipped else seen

    def or_nan(self, value: Node) -> Node:
        """`value`, or NaN where every element was skipped."""
        if not self.tallies:
            return value
        none = call("equal", bool_, self.tallies[0], constant(0.0, self.tallies[0].dtype))
        return where(none, constant(math.nan, value.dtype), value)


# Integers.


def reach(dtype: DType, groups: Groups) -> float:
    """A bound on the size of a sum of such integers."""
    return groups.most * max(dtype.max, -dtype.min)


def integer_total(x: Node, groups: Groups) -> Node:
    """In the narrowest dtype that holds it, of which there must be one."""
    working = next(dtype for dtype in (int16, int32, int64) if reach(x.dtype, groups) <= dtype.max)
    return groups.of((SUM, convert(x, working)))[0]


def totals_of_halves(x: Node, groups: Groups, op: str) -> list[Node]:
    """The sums of the upper and the lower 32 bits, for a total that may need more than 64."""
    if groups.most >= _MOST_EXACT_TERMS:
        raise ValueError(
            f"an exact {op} of {x.dtype} is limited to windows of 2**30 elements, not {groups.most}"
        )
    is_unsigned, x = x.dtype is uint64, convert(x, int64, overflow="wrap")
    return groups.of(
        *((SUM, graph.apply(_half, int64, x, options=(upper, is_unsigned))) for upper in (True, False))
    )


@element(flat)
def _half(xp: Namespace, x: Value, upper: bool, is_unsigned: bool) -> Value:
    return x >> 32 if upper and not is_unsigned else (x >> 32 if upper else x) & 0xFFFFFFFF


@element(flat)
def _saturated_total(xp: Namespace, high: Value, low: Value, dtype: DType) -> Value:
    total, high = xp.astype((high << 32) + low, dtype), high + (low >> 32)
    total = xp.where(high > dtype.max >> 32, xp.constant(dtype.max, dtype), total)
    return xp.where(high < dtype.min >> 32, xp.constant(dtype.min, dtype), total)
