"""Folds along an axis whose length is a tracer's symbol. No step of them depends on that length.

They read with `take` rather than slices, whose bounds a tracer would guard on.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple, Protocol, cast

from xops._ir.dtypes import DType, int64
from xops._ir.extremes import Argmax, Extreme
from xops._ir.folds import Folding, Reducer
from xops._ir.namespace import Value
from xops._ir.sums import Sum
from xops._ir.symbols import is_symbol, surely
from xops._ir.windows import Window, bounds
from xops._passes.kinds.arrays import ArrayNamespace, Shaped

Channels = Sequence[Shaped]
How = Literal["sum", "amax", "amin"]

_MOST_TAPS = 16  # that are read one by one


class SymbolicNamespace(ArrayNamespace, Protocol):
    """What a library that has symbols offers besides."""

    def reduced_along(self, x: Value, how: How, axis: int) -> Shaped:
        """Over all of `axis`, which is kept."""

    def reduced_at(self, start: Value, x: Value, groups: Value, how: How, axis: int) -> Shaped:
        """`start`, with each element of `x` along `axis` reduced into the place that `groups` names."""

    def run_of_each(self, first: Value, entries: int) -> Shaped:
        """For each entry, the last run that starts at or before it, or -1."""


class _Grouped(NamedTuple):
    """Elements along `axis` that each belong to one of `size` groups, or all to the only one."""

    xp: SymbolicNamespace
    axis: int
    groups: Shaped | None
    size: int

    def reduced(self, x: Shaped, how: How, identity: float, dtype: DType) -> Shaped:
        if self.groups is None:
            return self.xp.reduced_along(x, how, self.axis)
        shape = (*x.shape[: self.axis], self.size, *x.shape[self.axis + 1 :])
        start = self.xp.broadcast_to(self.xp.constant(identity, dtype), shape)
        return self.xp.reduced_at(start, x, self.groups, how, self.axis)

    def for_each_element(self, x: Shaped) -> Shaped:
        return x if self.groups is None else self.xp.take(x, self.groups, self.axis)


def fold_windows(
    namespace: ArrayNamespace, folding: Folding, values: Channels, axis: int, window: Window
) -> Channels:
    xp = cast(SymbolicNamespace, namespace)
    is_all = surely(window.outputs == 1) and window.size is window.length and window.is_whole
    if is_all and library_reduces(folding):
        return _by_library(_Grouped(xp, axis, None, 1), folding, values)
    fields = [xp.constant(field, int64) for field in (*window[:4], window.before)]
    dilation, number = int(window.dilation), xp.arange(window.outputs)
    placed = Window._make([*fields[:4], dilation, fields[4], 0, window.adaptive])
    first, count = cast("tuple[Shaped, Shaped]", bounds(xp, number, placed))
    if dilation > 1 or surely(window.size <= _MOST_TAPS):
        return _by_taps(xp, folding, values, axis, first, count, window)
    if not library_reduces(folding):
        return _by_halving(xp, folding, values, axis, first, count, window.size)
    most = window.length // window.outputs + 2 if window.adaptive else window.size
    taps = xp.arange(window.outputs * most)
    groups = cast(Shaped, xp.floor_divide(taps, xp.constant(most, int64)))
    tap = taps - groups * xp.constant(most, int64)
    inside = tap < xp.take(count, groups, 0)
    positions = xp.where(inside, xp.take(first, groups, 0) + tap, xp.constant(0, int64))
    values = _only(xp, folding, [xp.take(x, positions, axis) for x in values], inside, axis)
    return _by_library(_Grouped(xp, axis, groups, window.outputs), folding, values)


def fold_runs(
    namespace: ArrayNamespace, folding: Folding, values: Channels, axis: int, first: Shaped, count: Shaped
) -> Channels:
    """Runs that follow each other."""
    xp, entries = cast(SymbolicNamespace, namespace), values[0].shape[axis]
    if not library_reduces(folding):
        return _by_halving(xp, folding, values, axis, first, count, entries)
    run = xp.run_of_each(first, entries)
    groups = cast(Shaped, xp.maximum(run, xp.constant(0, int64)))
    inside = (run >= 0) & (xp.arange(entries) < xp.take(first + count, groups, 0))
    values = _only(xp, folding, values, inside, axis)
    return _by_library(_Grouped(xp, axis, groups, count.shape[0]), folding, values)


def has_symbols(window: Window) -> bool:
    return any(map(is_symbol, window))


def _only(xp: ArrayNamespace, folding: Folding, values: Channels, inside: Value, axis: int) -> Channels:
    """The identity in place of the elements along `axis` that are not `inside`."""
    column = xp.reshape(inside, (values[0].shape[axis],) + (1,) * (len(values[0].shape) - axis - 1))
    return cast(Channels, [xp.where(column, *pair) for pair in zip(values, folding.identities(xp))])


def _read(
    xp: ArrayNamespace, folding: Folding, values: Channels, axis: int, positions: Value, inside: Value
) -> Channels:
    positions = xp.where(inside, positions, xp.constant(0, int64))
    return _only(xp, folding, [xp.take(x, positions, axis) for x in values], inside, axis)


def _by_taps(
    xp: ArrayNamespace, folding: Folding, values: Channels, axis: int, first: Value, count: Value, w: Window
) -> Channels:
    result: Any = [xp.take(x, first, axis) for x in values]  # no window is empty
    for tap in range(1, w.size):
        positions = first + tap * int(w.dilation)
        if w.is_whole:
            piece: Channels = [xp.take(x, positions, axis) for x in values]
        else:
            piece = _read(xp, folding, values, axis, positions, count > tap)
        result = folding.combine(xp, result, piece)
    return result


def _by_halving(
    xp: ArrayNamespace, folding: Folding, values: Any, axis: int, low: Value, count: Value, most: int
) -> Channels:
    """Each round takes a run's odd ends, and folds the neighbours of what is left in pairs."""
    high, length = low + count, values[0].shape[axis]
    result: Any = folding.identities(xp)
    for level in range(1, xp.largest(count, most).bit_length() + 1):
        at_low, at_high = (((end & 1) == 1) & (low < high) for end in (low, high))
        for positions, used in ((low, at_low), (high - 1, at_high)):
            result = folding.combine(xp, result, _read(xp, folding, values, axis, positions, used))
        low, high = (low + 1) >> 1, high >> 1
        even = xp.arange(length // (1 << level) + 2) * 2  # two spare, as a tracer would guard on a size of 1
        last = xp.constant(values[0].shape[axis] - 1, int64)
        pairs = [[xp.take(x, xp.minimum(even + odd, last), axis) for x in values] for odd in (0, 1)]
        values = folding.combine(xp, pairs[0], pairs[1])
    return result


def _sum(grouped: _Grouped, reducer: Reducer, state: Channels, dtypes: Sequence[DType]) -> Channels:
    return [grouped.reduced(state[0], "sum", reducer.identity(dtypes)[0], dtypes[0])]


def _extreme(grouped: _Grouped, reducer: Any, state: Channels, dtypes: Sequence[DType]) -> Channels:
    how: How = "amax" if reducer.is_largest else "amin"
    return [grouped.reduced(state[0], how, reducer.identity(dtypes)[0], dtypes[0])]


def _argmax(grouped: _Grouped, reducer: Reducer, state: Channels, dtypes: Sequence[DType]) -> Channels:
    xp, (x, positions), (lowest, nowhere) = grouped.xp, state, reducer.identity(dtypes)
    best = grouped.reduced(cast(Shaped, xp.detach(x)), "amax", lowest, dtypes[0])
    attains = (x == grouped.for_each_element(best)) | (x != x)
    places = cast(Shaped, xp.where(attains, positions, xp.constant(nowhere, dtypes[1])))
    winner = grouped.reduced(places, "amin", nowhere, dtypes[1])
    if not (xp.differentiated and dtypes[0].is_float):
        return [best, winner]
    # The winner alone gets the gradient, by way of a sum that holds nothing else.
    won = attains & (positions == grouped.for_each_element(winner))
    total = grouped.reduced(cast(Shaped, xp.where(won, x, xp.constant(0, dtypes[0]))), "sum", 0, dtypes[0])
    return [cast(Shaped, xp.where(total == 0, best - (xp.detach(total) - total), total)), winner]


_FOLDS: dict[type, Callable[..., Channels]] = {Sum: _sum, Extreme: _extreme, Argmax: _argmax}


def library_reduces(folding: Folding) -> bool:
    known = all(type(x) in _FOLDS and not getattr(x, "skips_nan", False) for x in folding.reducers)
    return known and all(dtype.kind in "if" or dtype.name == "uint8" for dtype in folding.dtypes)


def _by_library(grouped: _Grouped, folding: Folding, values: Channels) -> Channels:
    return [
        x
        for reducer, own in folding.parts()
        for x in _FOLDS[type(reducer)](grouped, reducer, values[own], folding.dtypes[own])
    ]
