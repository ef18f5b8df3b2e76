"""Ranks through the array API. Windows are copied out as rows and sorted, a bounded number at a time."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Sequence
from typing import cast

from xops._ir import boundaries
from xops._ir.dtypes import DType, bool_, int64
from xops._ir.graph import Node
from xops._ir.namespace import Value
from xops._ir.ranks import Ranking
from xops._ir.symbols import is_symbol, surely
from xops._ir.windows import Window
from xops._passes.kinds import array_runs
from xops._passes.kinds.array_folds import runs_of
from xops._passes.kinds.arrays import ArrayNamespace, Shaped

_BLOCK_TAPS = 1 << 20  # in the rows of one block, unless one window has more


def picked(xp: ArrayNamespace, node: Node, x: Shaped, valid: Shaped | None = None) -> list[Shaped]:
    size = (math.prod(node.args[0].shape),)
    flat, valid = xp.reshape(x, size), valid if valid is None else xp.reshape(valid, size)
    slides = array_runs.applies(node)
    method = array_runs.places if slides else _by_blocks
    lower, upper, count = method(xp, node, xp.detach(flat) if xp.differentiated else flat, valid)
    if slides or xp.differentiated:  # one gather for all blocks, so that only the winners' places are kept
        lower, upper = xp.take(flat, lower, 0), xp.take(flat, upper, 0)
    count = xp.astype(count, node.op.ranking.count_dtype(node.op.windows))
    return [xp.reshape(channel, node.shape) for channel in (lower, upper, count)]


def _by_blocks(xp: ArrayNamespace, node: Node, flat: Value, valid: Value | None) -> list[Value]:
    (ranking, windows), blocks = node.op, []
    taps = _taps(xp, ranking, windows)
    for numbers in _blocks(xp, math.prod(node.shape), taps[0].shape[0]):
        places, conditions = _places(xp, numbers, taps, node)
        conditions += [] if valid is None else [_at(xp, valid, places)]
        counts = functools.reduce(operator.and_, conditions) if conditions else None
        blocks.append(_of_rows(xp, ranking, _at(xp, flat, places), places, counts, node.dtype))
    return [xp.concat(parts, axis=0) for parts in zip(*blocks)]


def _blocks(xp: ArrayNamespace, outputs: int, most: int) -> list[Shaped]:
    """The numbers of the windows in each block."""
    every = xp.arange(outputs)
    if is_symbol(outputs) or is_symbol(most) or not outputs:
        return [every]
    size = max(_BLOCK_TAPS // most, 1)
    return [every[first : min(first + size, outputs)] for first in range(0, outputs, size)]


def _digits(xp: ArrayNamespace, numbers: Value, shape: Sequence[int]) -> list[Value]:
    """The coordinates of row-major positions."""
    digits = []
    for size in reversed(shape):
        base = xp.maximum(xp.constant(size, int64), xp.constant(1, int64))
        digits.append(numbers % base)
        numbers = numbers // base
    return digits[::-1]


def _taps(xp: ArrayNamespace, ranking: Ranking, windows: Sequence[Window | None]) -> list[Shaped]:
    """For each axis that has a window, the number of each tap along it."""
    if ranking.footprint:
        return [xp.integers(along) for along in zip(*ranking.footprint)]
    sizes = [w.most if _skips_padding(ranking, w) else w.size for w in windows if w]
    return cast("list[Shaped]", _digits(xp, xp.arange(math.prod(sizes)), sizes))


def _skips_padding(ranking: Ranking, w: Window) -> bool:
    """Whether taps count from a window's first element, so that no padding, however wide, takes memory."""
    return w.adaptive or (surely(w.size > w.length) and not ranking.footprint and not ranking.pad_mode)


def _places(
    xp: ArrayNamespace, numbers: Shaped, taps: Sequence[Value], node: Node
) -> tuple[Shaped, list[Value]]:
    """For each window and tap a position in the flattened input, and conditions for it to be no padding."""
    (ranking, windows), outputs, shape = node.op, node.shape, node.args[0].shape
    corner = xp.constant(0, int64)
    offset, inside, along = xp.constant(0, int64), list[Value](), iter(taps)
    for i, size, w in zip(_digits(xp, xp.reshape(numbers, (numbers.shape[0], 1)), outputs), shape, windows):
        corner, offset = corner * size, offset * size
        if w is None:
            corner = corner + i
            continue
        tap = next(along) * w.dilation
        start: Value
        if _skips_padding(ranking, w):
            start, count = (_at(xp, each, cast(Shaped, i)) for each in runs_of(xp, w))
            inside.append(tap < count * w.dilation)
        elif ranking.pad_mode and not w.is_whole:
            place, start = tap + (i * w.stride - w.before), xp.constant(0, int64)
            tap = boundaries.source(xp, place, xp.constant(size, int64), ranking.pad_mode)
        else:
            start = i * w.stride - w.before
            inside += [] if w.is_whole else [(tap >= -start) & (tap < w.length - start)]
        corner, offset = corner + start, offset + tap
    places = corner + offset
    if inside:
        inside = [functools.reduce(operator.and_, inside)]
        places = xp.where(inside[0], places, xp.constant(0, int64))
    return cast(Shaped, places), inside


def _at(xp: ArrayNamespace, flat: Value, places: Shaped) -> Shaped:
    return xp.reshape(xp.take(flat, xp.reshape(places, (math.prod(places.shape),)), 0), places.shape)


def _of_each(xp: ArrayNamespace, rows: Shaped, columns: Value) -> Shaped:
    count, length = rows.shape
    return xp.take(xp.reshape(rows, (count * length,)), xp.arange(count) * length + columns, 0)


def _of_rows(
    xp: ArrayNamespace, ranking: Ranking, rows: Shaped, places: Shaped, counts: Value | None, dtype: DType
) -> list[Value]:
    """The channels. Where gradients may be taken, the first two are the places of their values."""
    filled: Value = rows
    if counts is None:
        count: Value = xp.broadcast_to(xp.constant(rows.shape[1], int64), rows.shape[:1])
    else:
        count = xp.reduced("sum", xp.astype(counts, int64), (1,), False)
        filled = xp.where(counts, rows, xp.constant(math.inf if dtype.is_float else dtype.max, dtype))
    ordered = xp.sorted_rows(filled)
    ranks = [_commonest(xp, ordered, count)] * 2 if ranking.q is None else ranking.ranks_of(xp, count)
    found: list[Value] = [_of_each(xp, ordered, rank) for rank in ranks]
    if ranking.may_hold_nan:  # it sorts last
        last = _of_each(xp, ordered, xp.constant(rows.shape[1] - 1, int64))
        found = [xp.where(xp.isnan(last), last, value) for value in found]
    if xp.differentiated:
        found = [_of_each(xp, places, _first(xp, rows, counts, value, dtype)) for value in found]
    return [*found, count]


def _commonest(xp: ArrayNamespace, ordered: Shaped, count: Value) -> Value:
    """Where the first of the longest runs ends, among the leading `count` of each row."""
    rows, length = ordered.shape
    columns, zero = xp.arange(length), xp.constant(0, int64)
    is_new = xp.padded(xp.not_equal(ordered[:, 1:], ordered[:, :-1]), 1, 1, 0, xp.constant(False, bool_))
    starts = cast(Shaped, xp.where(is_new, columns, zero))
    for level in range((length - 1).bit_length()):  # a running maximum, which the array API lacks
        earlier = xp.padded(starts[:, : length - (1 << level)], 1, 1 << level, 0, zero)
        starts = cast(Shaped, xp.maximum(starts, earlier))
    runs = xp.where(columns < xp.reshape(count, (rows, 1)), columns - starts, zero)
    return _first_true(xp, runs == xp.reduced("max", runs, (1,), True), length)


def _first(xp: ArrayNamespace, rows: Shaped, counts: Value | None, value: Value, dtype: DType) -> Value:
    """The first valid tap of each row that holds `value`."""
    holds = xp.equal(rows, xp.reshape(value, (rows.shape[0], 1)))
    if dtype.is_float:
        holds = holds | (xp.isnan(rows) & xp.reshape(xp.isnan(value), (rows.shape[0], 1)))
    return _first_true(xp, holds if counts is None else holds & counts, rows.shape[1])


def _first_true(xp: ArrayNamespace, rows: Value, length: int) -> Value:
    """Or the last column. JAX cannot compile an `argmax` of int64 unless that dtype is switched on."""
    return xp.reduced("min", xp.where(rows, xp.arange(length), xp.constant(length - 1, int64)), (1,), False)
