"""Picks from one window of any size by reading it several times, with no memory of its own."""

from __future__ import annotations

import contextlib
import functools
import math
import operator
from collections.abc import Callable, Mapping, Sequence

from xops._ir import dtypes
from xops._ir.dtypes import DType, bool_, int16, int32, int64, uint8
from xops._ir.ranks import UPPER, Tap
from xops._ir.windows import Window, bounds
from xops_backends.codegen.builder import Scalar, Variable, Vec, across
from xops_backends.codegen.frame import Frame
from xops_backends.codegen.memory import Memory
from xops_backends.codegen.ranks.keys import Keyed, Picks
from xops_backends.codegen.sites import Lanes, Site, sweep
from xops_backends.codegen.vectors import Vectors

Scan = Callable[[Callable[[Vec], None]], None]  # writes a loop over a window's keys, around its argument


def each_tap(
    k: Frame,
    keyed: Keyed,
    windows: Mapping[int, Window],
    at: Sequence[Scalar],
    width: int,
    body: Callable[[Vec, Vec, Scalar], None],
) -> None:
    """Loop over the window of the result `at`, in vectors along its last axis.

    `body` gets keys, how many of them are valid, and how many lanes are live. The others have the greatest.
    """
    b, at, footprint, line = k.b, list(at), keyed.ranking.footprint, max(windows)
    sizes = [max(along) + 1 for along in zip(*footprint or ())]
    row: Scalar = 0  # in the footprint
    with contextlib.ExitStack() as nest:
        for number, (axis, w) in enumerate(windows.items()):
            first, count = bounds(k.xp, b.constant(at[axis]), w)
            if keyed.ranking.pad_mode:
                first, count = b.constant(at[axis] * w.stride - w.before), b.constant(w.size)
            if footprint:  # its last taps may all be false
                skipped = (first - (at[axis] * w.stride - w.before)) // w.dilation
                row, count = row * sizes[number] + skipped, k.xp.minimum(count, sizes[number] - skipped)
            if axis != line:
                tap = nest.enter_context(b.loop(0, count))
                at[axis], row = keyed.source(k, w, first + tap * w.dilation), row + tap

        def read(taps: Site, may_be_padding: bool = False) -> None:
            lanes, place = taps.width, first + taps.at[0] * w.dilation
            site = Site(tuple(at), lanes, {line: tuple(range(lanes))}, taps.count)
            site = site.moved(line, keyed.source(k, w, place) if may_be_padding else place, w.dilation)
            conditions = [] if (live := site.live()) is None else [live]
            if footprint:
                table = _table(k, footprint, sizes, width)
                conditions.append(table.load_run(b.constant(row + taps.at[0]), lanes) != 0)
            key, valid = keyed.read(k, site, conditions)
            live_lanes = lanes if taps.count is None else taps.count
            body(key, b.constant(lanes) if valid is None else how_many(valid), live_lanes)

        count = k.xp.maximum(count, 0)
        if keyed.ranking.pad_mode:  # a window that reaches into the padding goes tap by tap
            is_inside = (first >= 0) & (first + (count - 1) * w.dilation < w.length)
            with b.when(~is_inside):
                sweep(b, [(0, count)], Lanes(1), functools.partial(read, may_be_padding=True))
            count = k.xp.where(is_inside, count, 0)
        sweep(b, [(0, count)], Lanes(width), read)


def _table(k: Frame, footprint: Sequence[Tap], sizes: Sequence[int], slack: int) -> Memory:
    flags = [0] * (math.prod(sizes) + slack)
    for tap in footprint:
        flags[sum(at * math.prod(sizes[axis + 1 :]) for axis, at in enumerate(tap))] = 1
    return table_of(k, flags, uint8)


def table_of(k: Frame, values: Sequence[int], dtype: DType) -> Memory:
    return Memory(k.xp, k.b.table(values, dtype), dtype)


def how_many(*masks: Vec) -> Vec:
    """The number of true lanes, as int64."""
    b, lanes = masks[0].builder, masks[0].lanes
    if not b.machine.is_arm or lanes == 1:
        return functools.reduce(operator.add, map(_set_bits, masks))
    # NEON has no instruction that packs a mask into bits.
    xp, dtype = Vectors(b), int16 if lanes > 4 else int32
    return xp.astype(
        across("add", functools.reduce(operator.add, [xp.astype(x, dtype) for x in masks])), int64
    )


def _set_bits(mask: Vec) -> Vec:
    b, kind = mask.builder, f"i{mask.lanes}"
    if mask.lanes == 1:
        return b.value(f"zext {mask} to i64", int64)
    count = b.call(f"llvm.ctpop.{kind}", kind, f"{kind} {b.emit(f'bitcast {mask} to {kind}')}")
    if mask.lanes != 64:
        count = b.emit(f"{'zext' if mask.lanes < 64 else 'trunc'} {kind} {count} to i64")
    return Vec(b, count, int64)


def picks_by_scans(k: Frame, keyed: Keyed, scan: Scan, width: int, count: Vec) -> Picks:
    """A quantile takes a scan for each bit of a key, and a mode two for each value in the window."""
    scans = _Scans(k, keyed.dtype, scan, width)
    if keyed.ranking.q is None:
        lower = upper = scans.mode(count)
    else:
        low, high = keyed.ranking.ranks_of(k.xp, count)
        lower = upper = scans.of_rank(low)
        if UPPER in keyed.channels:
            following = Variable(lower)
            with k.b.when(high > low):
                is_repeated = scans.count(lambda key: key <= lower) > high
                following.set(k.xp.where(is_repeated, lower, scans.least(lambda key: key > lower)))
            upper = following.get()
    picks = Picks(lower, upper, count)
    if keyed.ranking.may_hold_nan:
        return picks.or_nan(k, scans.count(lambda key: key == key.dtype.min) > 0)
    return picks


class _Scans:
    def __init__(self, k: Frame, dtype: DType, scan: Scan, width: int) -> None:
        self._b, self._xp, self._dtype, self._scan, self._width = k.b, k.xp, dtype, scan, width

    def count(self, condition: Callable[[Vec], Vec]) -> Vec:
        total = Variable(self._b.constant(0))
        self._scan(lambda key: total.set(total.get() + how_many(condition(key))))
        return total.get()

    def least(self, condition: Callable[[Vec], Vec]) -> Vec:
        xp, dtype = self._xp, self._dtype
        least = Variable(self._b.constant(dtype.max, dtype).splat(self._width))
        self._scan(lambda key: least.set(xp.minimum(least.get(), xp.where(condition(key), key, dtype.max))))
        return across("smin" if dtype.kind == "i" else "umin", least.get())

    def of_rank(self, rank: Vec) -> Vec:
        """The greatest key that no more than `rank` keys are below, from its highest bit down."""
        b, dtype = self._b, self._dtype
        found = Variable(b.constant(dtype.min, dtype))
        with b.loop(0, dtype.bits) as step:
            bit = self._xp.astype(1 << dtype.bits - 1 - step, dtypes.integer("u", dtype.bits))
            tried = found.get() ^ self._xp.bitcast(bit, dtype)
            found.set(self._xp.where(self.count(lambda key: key < tried) <= rank, tried, found.get()))
        return found.get()

    def mode(self, count: Vec) -> Vec:
        """The values in turn from the least, for as long as enough keys are left to beat the best."""
        b, xp = self._b, self._xp
        value = Variable(self.least(lambda key: b.constant(True, bool_)))
        mode, longest, left = Variable(value.get()), Variable(b.constant(0)), Variable(count)
        with b.repeat() as leave_if:
            current = value.get()
            run = xp.minimum(self.count(lambda key: key == current), left.get())  # the rest is not valid
            mode.set(xp.where(run > longest.get(), current, mode.get()))
            longest.set(xp.maximum(run, longest.get()))
            left.set(left.get() - run)
            leave_if(left.get() <= longest.get())
            value.set(self.least(lambda key: key > current))
        return mode.get()
