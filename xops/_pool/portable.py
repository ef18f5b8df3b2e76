"""Folds and scatter through the array API. Memory stays a few times the input, whatever the window."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from xops._core.dtypes import int64
from xops._pool.window import Window, bounds

if TYPE_CHECKING:
    from xops._core.graph import Node
    from xops._pool.folds import Folding

Channels = Sequence[Any]


def fold_windows(xp: Any, folding: Folding, windows: Sequence[Window | None], values: Channels) -> Channels:
    # The last axis first, so that a tie goes to the first element in row-major order.
    for axis, window in reversed(list(enumerate(windows))):
        if window is None:
            continue
        if window.adaptive or window.before + window.overhang > 2 * window.length:
            fields = {
                name: xp.constant(getattr(window, name), int64) for name in ("length", "outputs", "size")
            }
            first, count = bounds(xp, xp.arange(window.outputs), window._replace(**fields))
            values = _fold_runs(xp, folding, values, axis, first, count, window.dilation, window.most)
        else:
            values = _fold_slices(xp, folding, _padded(xp, folding, values, axis, window), axis, window)
    return values


def fold_bags(xp: Any, folding: Folding, axis: int, ragged: bool, args: Channels) -> Channels:
    values = args[: len(folding.kinds)]
    shape = tuple(values[0].shape)
    if ragged:
        first, count = args[-2:]
        most = xp.largest(count, shape[axis]) if count.shape[0] else 0
        folded = _fold_runs(xp, folding, values, axis, first, count, 1, most)
        return folded if most else [attached(xp, *pair) for pair in zip(folded, values)]
    if shape[axis]:
        values = _fold_slices(xp, folding, values, axis, Window(shape[axis], 1, shape[axis]))
    else:
        values = [attached(xp, *pair) for pair in zip(_identities(xp, folding, shape, axis, 1), values)]
    return [xp.reshape(x, shape[:axis] + shape[axis + 1 :]) for x in values]


def attached(xp: Any, result: Any, source: Any) -> Any:
    """A `result` that reads nothing of `source`, tied to it so that it has a gradient, of zero."""
    if not xp.differentiated:
        return result
    flat, unread = (xp.reshape(x, (math.prod(x.shape),)) for x in (result, source))
    return xp.reshape(xp.concat([flat, unread[:0]], axis=0), tuple(result.shape))


def _identities(xp: Any, folding: Folding, shape: Sequence[int], axis: int, size: int) -> Channels:
    return [xp.broadcast_to(x, (*shape[:axis], size, *shape[axis + 1 :])) for x in folding.identities(xp)]


def _padded(xp: Any, folding: Folding, values: Channels, axis: int, window: Window) -> Channels:
    if window.is_whole:
        return values
    before, after = (
        _identities(xp, folding, values[0].shape, axis, n) for n in (window.before, window.overhang)
    )
    return [xp.concat(parts, axis=axis) for parts in zip(before, values, after)]


def _cut(values: Channels, axis: int, start: int, count: int, step: int = 1) -> Channels:
    index = (*[slice(None)] * axis, slice(start, start + (count - 1) * step + 1, step), ...)
    # A slice of everything is an op that torch cannot batch when it takes several gradients at once.
    return [x if count == x.shape[axis] else x[index] for x in values]


def _fold_slices(xp: Any, folding: Folding, values: Channels, axis: int, window: Window) -> Channels:
    """Windows that all have their taps. Folding neighbours in pairs halves a long window each round."""
    combine = functools.partial(folding.combine, xp)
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


def _fold_runs(
    xp: Any, folding: Folding, values: Channels, axis: int, first: Any, count: Any, dilation: int, most: int
) -> Channels:
    """Runs of any start and length, each made of at most one piece of every power of two."""
    shape = values[0].shape
    column = (count.shape[0],) + (1,) * (len(shape) - axis - 1)
    result = _identities(xp, folding, shape, axis, count.shape[0])
    for level in range(most.bit_length()):
        if level:
            shift = dilation << level - 1
            size = values[0].shape[axis] - shift
            values = folding.combine(xp, _cut(values, axis, 0, size), _cut(values, axis, shift, size))
        used = (count >> level) & 1
        piece = folding.combine(xp, result, [xp.take(x, first * used, axis) for x in values])
        result = [xp.where(xp.reshape(used == 1, column), new, old) for new, old in zip(piece, result)]
        first = first + used * (dilation << level)
    return result


def scatter(xp: Any, node: Node, axis: int, values: Any, positions: Any) -> Any:
    outer, size, inner = math.prod(node.shape[:axis]), node.shape[axis], math.prod(node.shape[axis + 1 :])
    written, zeros = math.prod(values.shape), xp.zeros(node.shape, node.dtype)
    if not written:
        return attached(xp, zeros, values)
    rows = xp.reshape(xp.arange(outer), (outer, 1, 1)) * size + xp.reshape(positions, (outer, -1, inner))
    writer = xp.last_writer(xp.reshape(rows * inner + xp.arange(inner), (written,)), outer * size * inner)
    taken = xp.take(xp.reshape(values, (written,)), xp.maximum(writer, xp.constant(0, int64)), 0)
    return xp.where(xp.reshape(writer >= 0, node.shape), xp.reshape(taken, node.shape), zeros)
