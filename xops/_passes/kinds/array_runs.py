"""Quantiles of long windows that slide along one axis, in time that does not depend on their length.

It is a wavelet matrix. Elements are replaced by their ranks, which are then split by one bit after another,
keeping their order. A window stays one run on each level, in the half that holds the wanted rank.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from xops._ir import boundaries
from xops._ir.dtypes import int8, int64
from xops._ir.graph import Node
from xops._ir.namespace import Value
from xops._ir.symbols import is_symbol
from xops._passes.kinds.array_folds import runs_of
from xops._passes.kinds.arrays import ArrayNamespace, Shaped

_FEWEST_READERS = 64  # windows that hold each element; for fewer, sorting each window is quicker


def applies(node: Node) -> bool:
    ranking, (w, *others) = node.op.ranking, [window for window in node.op.windows if window]
    if others or ranking.q is None or ranking.footprint or any(map(is_symbol, (*w, *node.shape))):
        return False
    return w.dilation == 1 and 0 not in node.shape and w.outputs * w.size >= _FEWEST_READERS * w.length


def places(xp: ArrayNamespace, node: Node, flat: Value, valid: Value | None) -> list[Value]:
    """The channels, with the first two as places in `flat`."""
    sources, start, stop = _lines(xp, node)
    order, count = xp.argsort(xp.take(flat, sources, 0), stable=True), stop - start
    if valid is not None:
        valid = xp.take(valid, sources, 0)
        order = _partitioned(xp, order, ~xp.take(valid, order, 0))
        before = xp.cumulative_sum(xp.astype(valid, int64), include_initial=True)
        count = xp.take(before, stop, 0) - xp.take(before, start, 0)
    ranking, by_rank, ranks = node.op.ranking, xp.take(sources, order, 0), xp.argsort(order, stable=True)
    wanted: list[Value] = [*ranking.ranks_of(xp, count)]
    wanted += ranking._replace(q=1.0).ranks_of(xp, count)[: ranking.may_hold_nan]
    found: list[Value] = [xp.take(by_rank, x, 0) for x in _selected(xp, ranks, start, stop, wanted)]
    lower, upper, *greatest = found
    for last in greatest:  # NaN sorts last
        lower, upper = (xp.where(xp.isnan(xp.take(flat, last, 0)), last, place) for place in (lower, upper))
    return [lower, upper, count]


def _lines(xp: ArrayNamespace, node: Node) -> tuple[Shaped, Shaped, Shaped]:
    """The input's places, one line after another. And where each window starts and stops among them."""
    ((axis, w),) = [(axis, window) for axis, window in enumerate(node.op.windows) if window]
    outer, inner = math.prod(node.shape[:axis]), math.prod(node.shape[axis + 1 :])
    length, mode = w.length, node.op.ranking.pad_mode
    along: Value = xp.arange(length)
    if mode:
        length = (w.outputs - 1) * w.stride + w.size
        along = boundaries.source(xp, xp.arange(length) - w.before, xp.constant(w.length, int64), mode)
    first, count = runs_of(xp, w._replace(length=length, before=0) if mode else w)
    i, j = xp.reshape(xp.arange(outer), (outer, 1, 1)), xp.arange(inner)
    sources = (i * w.length + along) * inner + xp.reshape(j, (inner, 1))
    start = (i * inner + j) * length + xp.reshape(first, (w.outputs, 1))
    stop = start + xp.reshape(count, (w.outputs, 1))
    return xp.reshape(sources, (-1,)), xp.reshape(start, (-1,)), xp.reshape(stop, (-1,))


def _partitioned(xp: ArrayNamespace, x: Value, goes_last: Value) -> Shaped:
    return xp.take(x, xp.argsort(xp.astype(goes_last, int8), stable=True), 0)


def _selected(
    xp: ArrayNamespace, ranks: Shaped, start: Value, stop: Value, wanted: Sequence[Value]
) -> list[Value]:
    """For each of `wanted`, the one of the `ranks` in each run that so many others in it are below."""
    searches = [(start, stop, left) for left in wanted]
    for level in reversed(range((ranks.shape[0] - 1).bit_length())):
        bits = (ranks >> level) & 1
        zeros = xp.cumulative_sum(1 - bits, include_initial=True)
        for number, (low, high, left) in enumerate(searches):
            to_low, to_high = xp.take(zeros, low, 0), xp.take(zeros, high, 0)
            among_zeros = to_low, to_high, left
            among_ones = zeros[-1:] + low - to_low, zeros[-1:] + high - to_high, left - (to_high - to_low)
            is_one = among_ones[2] >= 0
            low, high, left = (xp.where(is_one, *pair) for pair in zip(among_ones, among_zeros))
            searches[number] = low, high, left
        ranks = _partitioned(xp, ranks, bits)
    return [xp.take(ranks, low, 0) for low, _, _ in searches]
