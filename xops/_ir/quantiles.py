"""The ops "median", "quantile" and "mode": the channels of a `Ranking`, finished."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from xops._ir import dtypes, graph
from xops._ir.conversions import convert
from xops._ir.dtypes import DType, float32, float64, uint64
from xops._ir.element import by_library, element, flat
from xops._ir.folds import Gradient, Groups, Reduction, Request, State
from xops._ir.graph import Node
from xops._ir.means import float_for
from xops._ir.namespace import Namespace, Value
from xops._ir.neighbourhoods import Neighbourhoods
from xops._ir.ranks import NEAR_MODES, Ranking
from xops._ir.sizes import is_open
from xops._ir.symbols import is_symbol


class _FromRanks(Reduction):
    is_idempotent = False
    gradient = Gradient.BY_LIBRARY
    works_on_bags = False

    def identity(self, dtypes: Sequence[DType]) -> Sequence[float]:
        raise AssertionError("it is no fold")

    def combine(
        self, xp: Namespace, earlier: State, later: State, dtypes: Sequence[DType], in_order: bool
    ) -> State:
        raise AssertionError("it is no fold")


class Mode(_FromRanks):
    def result_dtype(self, source: DType) -> DType:
        return source

    def reduce(self, x: Node, groups: Groups, request: Request) -> Node:
        return _picked(x, groups, None)[0]


class Quantile(_FromRanks):
    def __init__(self, takes_q: bool) -> None:
        self.takes = ("q",) * takes_q

    def result_dtype(self, source: DType) -> DType:
        return float_for(source)

    def reduce(self, x: Node, groups: Groups, request: Request) -> Node:
        q, target = request.q + 0.0, request.target
        lower, upper, count = _picked(x, groups, q)
        if lower is upper:
            return lower
        if x.dtype.is_integer and not target.is_float and q == 0.5:
            return graph.apply(_halfway, x.dtype, lower, upper, options=(x.dtype,))
        is_narrow = float_for(x.dtype) is float32 and target.is_float and target is not float64
        working = float32 if is_narrow else float64
        share = (
            graph.constant(q, working)
            if q == 0.5
            else graph.apply(_share, working, count, options=(q, working))
        )
        if x.dtype.is_integer and x.dtype.bits == 64 and not target.is_float:
            return graph.apply(_between_integers, x.dtype, lower, upper, share, options=(x.dtype,))
        return graph.apply(_between, working, convert(lower, working), convert(upper, working), share)


def _picked(x: Node, groups: Groups, q: float | None) -> tuple[Node, Node, Node]:
    """The channels. The first two are one node if they are sure to be equal."""
    around, valid = groups.neighbourhoods, groups.present
    assert around
    if not _reads_own_padding(around):
        x, valid = around.padded(x), valid and around.padded(valid)
        around = around._replace(windows=around.over_padded, pad_mode=None)
    windows = [None if not w or (w.is_trivial and w.is_whole) else w for w in around.windows]
    if not any(windows):
        return x, x, graph.constant(1)
    footprint = None
    if around.taps:
        taps = np.argwhere(around.taps.dense)[:, [axis for axis, window in enumerate(windows) if window]]
        if not len(taps):  # the overhang of `ceil_mode` held them all, so every window is empty
            valid = graph.constant(False, dtypes.bool_)
        footprint = tuple(map(tuple, taps.tolist())) or None
    ranking = Ranking(q, footprint, around.pad_mode, x.dtype.is_float)
    lower, upper, count = ranking.over_windows(x, valid, windows)
    most = ranking.most(windows)
    if valid is None and not ranking.lacks_taps(windows) and not is_symbol(most):
        count = graph.constant(most)
        upper = lower if q is None or (not is_open(most) and len(set(ranking.ranks(most))) == 1) else upper
    return lower, upper, count


def _reads_own_padding(around: Neighbourhoods) -> bool:
    return around.pad_mode in NEAR_MODES and all(window.is_whole for window in around.over_padded if window)


@element(flat)
def _share(xp: Namespace, count: Value, q: float, dtype: DType) -> Value:
    """How far the quantile is from the lower element to the upper."""
    place = xp.astype(count - 1, float64) * q
    return xp.astype(place - xp.floor(place), dtype)


@element(by_library)
def _between(xp: Namespace, lower: Value, upper: Value, share: Value) -> Value:
    """Unlike a difference, the weighted sum cannot overflow, and keeps an infinite end."""
    mixed = xp.rounded(lower * (1 - share)) + xp.rounded(upper * share)
    is_infinite = xp.isinf(lower) | xp.isinf(upper)  # a share may have rounded to 0 or 1
    return xp.where(lower == upper, lower, xp.where(is_infinite, lower + upper, xp.clip(mixed, lower, upper)))


@element(flat)
def _halfway(xp: Namespace, lower: Value, upper: Value, dtype: DType) -> Value:
    """Rounded half to even, with no wider dtype."""
    one, differing = xp.constant(1, dtype), xp.bitwise_xor(lower, upper)
    floor = xp.add(xp.bitwise_and(lower, upper), xp.bitwise_right_shift(differing, one))
    return xp.add(floor, xp.bitwise_and(xp.bitwise_and(differing, floor), one))


@element(flat)
def _between_integers(xp: Namespace, lower: Value, upper: Value, share: Value, dtype: DType) -> Value:
    """Of 64 bits, which no float holds. The step is from an even number, so that ties go to one."""
    low, high = xp.astype(lower, uint64), xp.astype(upper, uint64)
    odd, gap = xp.bitwise_and(low, xp.constant(1, uint64)), xp.subtract(high, low)
    step = xp.round(xp.astype(gap, float64) * share + xp.astype(odd, float64))
    step = xp.minimum(step, xp.constant(math.nextafter(2.0**64, 0), float64))
    return xp.astype(xp.add(low, xp.minimum(xp.subtract(xp.astype(step, uint64), odd), gap)), dtype)
