"""Folds through the array API. Memory stays a few times the input, whatever the window."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import cast

from xops._ir.dtypes import int64
from xops._ir.folds import Folding
from xops._ir.namespace import Value
from xops._ir.windows import Window, bounds
from xops._passes.kinds import symbolic_folds
from xops._passes.kinds.arrays import ArrayNamespace, Key, Shaped

Channels = Sequence[Shaped]


def fold_windows(
    xp: ArrayNamespace, folding: Folding, values: Channels, axis: int, window: Window
) -> Channels:
    if symbolic_folds.has_symbols(window):
        return symbolic_folds.fold_windows(xp, folding, values, axis, window)
    if not window.adaptive and window.before + window.overhang <= 2 * window.length:
        return fold_slices(xp, folding, _padded(xp, folding, values, axis, window), axis, window)
    return fold_runs(xp, folding, values, axis, *runs_of(xp, window), window.dilation, window.most)


def runs_of(xp: ArrayNamespace, window: Window) -> tuple[Shaped, Shaped]:
    """Where the first element of each window is, and how many it has."""
    sizes = [xp.constant(size, int64) for size in (window.length, window.outputs, window.size)]
    runs = bounds(xp, xp.arange(window.outputs), Window._make([*sizes, *window[len(sizes) :]]))
    return cast("tuple[Shaped, Shaped]", runs)


def _combined(xp: ArrayNamespace, folding: Folding, earlier: Channels, later: Channels) -> Channels:
    return cast(Channels, folding.combine(xp, earlier, later))


def identities(xp: ArrayNamespace, folding: Folding, shape: Sequence[int], axis: int, size: int) -> Channels:
    return [xp.broadcast_to(x, (*shape[:axis], size, *shape[axis + 1 :])) for x in folding.identities(xp)]


def _padded(xp: ArrayNamespace, folding: Folding, values: Channels, axis: int, window: Window) -> Channels:
    if window.is_whole:
        return values
    return [
        xp.padded(x, axis, window.before, window.overhang, identity)
        for x, identity in zip(values, folding.identities(xp))
    ]


def _cut(values: Channels, axis: int, start: int, count: int, step: int = 1) -> Channels:
    index: Key = (*[slice(None)] * axis, slice(start, start + (count - 1) * step + 1, step), ...)
    # A slice of everything is an op that torch cannot batch when it takes several gradients at once.
    return [x if count == x.shape[axis] else x[index] for x in values]


def fold_slices(
    xp: ArrayNamespace, folding: Folding, values: Channels, axis: int, window: Window
) -> Channels:
    """Windows that all have their taps. Folding neighbours in pairs halves a long window each round."""
    combine = functools.partial(_combined, xp, folding)
    outputs, size, stride, dilation = window.outputs, window.size, window.stride, window.dilation
    rest: list[Channels] = []
    while size > 3:
        if size % 2:
            size -= 1
            rest = [functools.reduce(combine, rest, _cut(values, axis, size * dilation, outputs, stride))]
        step = math.gcd(stride, 2 * dilation) if outputs > 1 else 2 * dilation  # no other pair is read
        pairs = ((outputs - 1) * stride + (size - 2) * dilation) // step + 1
        values = combine(_cut(values, axis, 0, pairs, step), _cut(values, axis, dilation, pairs, step))
        size, stride, dilation = size // 2, max(stride // step, 1), 2 * dilation // step
    taps = [_cut(values, axis, tap * dilation, outputs, stride) for tap in range(size)]
    return functools.reduce(combine, taps + rest)


def fold_runs(
    xp: ArrayNamespace,
    folding: Folding,
    values: Channels,
    axis: int,
    first: Value,
    count: Shaped,
    dilation: int,
    most: int,
) -> Channels:
    """Runs of any start and length, each made of at most one piece of every power of two."""
    shape = values[0].shape
    column = (count.shape[0],) + (1,) * (len(shape) - axis - 1)
    result = identities(xp, folding, shape, axis, count.shape[0])
    for level in range(most.bit_length()):
        if level:
            shift = dilation << level - 1
            size = values[0].shape[axis] - shift
            values = _combined(xp, folding, _cut(values, axis, 0, size), _cut(values, axis, shift, size))
        used = (count >> level) & 1
        piece = folding.combine(xp, result, [xp.take(x, first * used, axis) for x in values])
        result = cast(
            Channels, [xp.where(xp.reshape(used == 1, column), *pair) for pair in zip(piece, result)]
        )
        first = first + used * (dilation << level)
    return result
