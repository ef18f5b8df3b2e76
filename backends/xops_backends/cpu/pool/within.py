"""The methods whose vectors run along a single window of the line, and are then folded across their lanes."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from xops._ir.dtypes import float32, float64, int64
from xops._ir.extremes import ARGMAX
from xops._ir.folds import Folding
from xops._ir.program import WindowTask
from xops._ir.sizes import is_long, is_open, is_short, plain
from xops._ir.windows import Window
from xops_backends.codegen.builder import Scalar, Variable, Vec, concatenated
from xops_backends.codegen.sites import Lanes, Range, Site, loops, rounds
from xops_backends.cpu.pool.method import Method
from xops_backends.cpu.pool.scratch import Buffer, Values
from xops_backends.cpu.pool.shuffles import halved
from xops_backends.cpu.pool.tile import Pass, Tile

# A window of this many vectors is folded into several totals, so that no step waits for the one before.
_LONG_WINDOW_VECTORS, _TOTALS = 32, 4
_BLOCK_ROUNDS = 8  # of vectors; NumPy adds twice as many terms onto one float32
_LEAST_SKIMMED_ROUNDS = 4 * _BLOCK_ROUNDS  # the block that wins is read again
# A batch is folded as one vector of all its windows' lanes, whose shuffles are all written out.
_MOST_BATCHED_LANES = _MOST_BATCHED = 16
_LEAST_BATCHED = 4  # fewer windows save too few shuffles
# Beyond this many vectors, the fold across the lanes is a small part of a window's work.
_MOST_BATCHED_VECTORS = 2
_MOST_BATCHED_ADAPTIVE_VECTORS = 8  # there a batch also shares the divisions that find the bounds


@dataclass(frozen=True)
class AlongWindow(Method):
    width: int  # the lanes of a vector
    in_order: bool = field(default=False, kw_only=True)  # the taps' positions ascend
    # Whether the window starts at 0, where that matters: each vector then lies in known blocks of scales.
    is_aligned: bool = field(default=False, kw_only=True)

    def overreach(self, window: Window, lanes: Lanes) -> int:
        return 2 * max(lanes.width, self.width)

    def _partial(self, step: Pass, at: Sequence[Vec], first: Vec, count: Scalar) -> Values:
        """The window of `count` taps from `first` on, folded as far as vectors along it go."""
        return _Walk(self, step, at, first).folded(0, count)


class _Walk:
    """Vectors along the window that begins at `first`. Its taps count from there."""

    def __init__(self, method: AlongWindow, step: Pass, at: Sequence[Vec], first: Vec) -> None:
        self._method, self._step, self._tile, self._first = method, step, step.tile, first
        self._lanes = lanes = Lanes(method.width, step.tile.pool.lanes.channels)
        self._outer = step.box(at[: step.tile.line])[: step.tile.line]
        # A total for each register, since LLVM would join the masks of a wider one, only to part them again.
        self._part = min(lanes.width, step.tile.pool.lanes.width)
        self._parts = range(lanes.step * lanes.channels // self._part)  # of one round

    def folded(self, start: Scalar, stop: Scalar) -> Values:
        tile, in_order = self._tile, self._method.in_order
        totals = self._totals(tile.identities)
        if in_order:  # a tie then keeps the earlier value, which must not be the identity
            head = tile.xp.minimum(tile.b.constant(stop), start + self._lanes.step)
            self._fold(totals, (start, head), lambda _, values: values)
        self._fold(totals, (start, stop), lambda *pair: tile.fold(pair, in_order))
        return _joined(totals)

    def summed_in_float32(self, count: Scalar) -> Values:
        """Only each block's sums are widened."""
        tile, size = self._tile, _BLOCK_ROUNDS * self._lanes.step
        totals = self._totals(tile.identities)
        with tile.b.loop(0, count, size) as block:
            sums = self._totals(tile.as_dtype(tile.identities, float32))
            taps = block, tile.xp.minimum(block + size, count)
            self._fold(sums, taps, lambda so_far, terms: tile.fold([so_far, tile.as_dtype(terms, float32)]))
            for total, narrow in zip(itertools.chain(*totals), itertools.chain(*sums)):
                total.set(total.get() + tile.xp.astype(narrow.get(), float64))
        return _joined(totals)

    def winning_block(self, count: Scalar) -> Range:
        """The taps among which an argmax lies, found without a look at their positions."""
        b, xp, size = self._tile.b, self._tile.xp, _BLOCK_ROUNDS * self._lanes.step
        lowest = self._tile.identities[0]
        best, start = Variable(lowest), Variable(b.constant(0))
        is_worth_it = b.constant(count) >= _LEAST_SKIMMED_ROUNDS * self._lanes.step
        with b.when(is_worth_it), b.loop(0, count, size) as block:
            maxima, taps = self._totals([lowest]), (block, xp.minimum(block + size, count))
            self._fold(maxima, taps, lambda so_far, values: [xp.maximum(values[0], so_far[0])])
            (largest,) = _joined(maxima)
            while half := largest.lanes // 2:
                largest = xp.maximum(largest.shuffle(range(half)), largest.shuffle(range(half, 2 * half)))
            kept = Folding((ARGMAX,), (lowest.dtype, int64)).combine(
                xp, [best.get(), start.get()], [largest, block], in_order=True
            )
            best.set(kept[0])
            start.set(kept[1])
        return start.get(), xp.where(is_worth_it, xp.minimum(start.get() + size, count), b.constant(count))

    def _totals(self, initial: Values) -> list[list[Variable]]:
        return [[Variable(x.splat(self._part)) for x in initial] for _ in self._parts]

    def _fold(
        self, totals: list[list[Variable]], taps: Range, combine: Callable[[Values, Values], Values]
    ) -> None:
        def body(sites: list[Site]) -> None:
            for values, variables in zip([values for site in sites for values in self._read(site)], totals):
                for variable, value in zip(variables, combine([v.get() for v in variables], values)):
                    variable.set(value)

        rounds(self._tile.b, [*self._outer, taps, (0, self._lanes.channels)], self._lanes, body)

    def _read(self, site: Site) -> list[Values]:
        tile, line, lanes = self._tile, self._tile.line, self._lanes
        dilation = tile.windows[line].dilation
        taps = site.moved(line, self._first + site.at[line] * dilation, dilation)
        if self._method.is_aligned:
            taps = taps._replace(multiples={**taps.multiples, line: lanes.step})
        values = tile.only_if(site.live(), self._step.read(taps, masked=dilation > 1))
        return list(zip(*[x.splat(lanes.width).split(self._part * x.dtype.itemsize) for x in values]))


def _joined(totals: list[list[Variable]]) -> Values:
    return [concatenated([variable.get() for variable in parts]) for parts in zip(*totals)]


@dataclass(frozen=True)
class Within(AlongWindow):
    """One window at a time. It suits any window, so it is the last resort along the line."""

    skims: bool = False  # an argmax first looks for the block that holds it
    starts_in_float32: bool = False

    @staticmethod
    def choose(axis: int, window: Window, lanes: Lanes, folding: Folding) -> Within:
        """More totals change the order of a sum. Narrower vectors only leave out lanes of the identity."""
        long = _LONG_WINDOW_VECTORS * lanes.width
        may_widen = lanes.channels.bit_count() == 1  # three channels have three totals as it is
        if folding.rounds:
            is_wide = may_widen and window.size >= long
        elif folding.reducers[0].gains_from_order and not window.adaptive:  # each step is slow, so guess long
            is_wide = not is_short(window.size, _TOTALS * lanes.width)
        else:
            is_wide = is_long(window.size, long)
        if is_wide and may_widen:
            width = _TOTALS * lanes.width
            may_skim = is_open(window.size) or window.size >= _LEAST_SKIMMED_ROUNDS * width
            skims = may_skim and folding.reducers == (ARGMAX,) and lanes.channels == 1
            return Within((axis,), window.is_whole, width, skims)
        return Within((axis,), window.is_whole, _lanes_for(window.size * lanes.channels, lanes.width))

    def _partial(self, step: Pass, at: Sequence[Vec], first: Vec, count: Scalar) -> Values:
        walk = _Walk(self, step, at, first)
        if self.starts_in_float32:
            return walk.summed_in_float32(count)
        return walk.folded(*walk.winning_block(count) if self.skims and self.in_order else (0, count))

    def write(self, tile: Tile, step: Pass) -> None:
        line, channels = tile.line, tile.pool.lanes.channels
        # Adaptive bounds take two divisions, so there the windows' own loop is the outermost.
        order = [line, *range(line)] if tile.windows[line].adaptive else list(range(line + 1))
        with loops(tile.b, [step.ranges[axis] for axis in order]) as coordinates:
            at = [coordinates[order.index(axis)] for axis in range(line + 1)]
            values = self._partial(step, at, *tile.bounds(line, at[line], self.whole))
            while values[0].lanes >= 2 * channels:
                values = halved(tile, values)
            pixel = Site((*at, 0), channels, {line + 1: tuple(range(channels))}, None, {line + 1: 0})
            step.keep(pixel, values)


@dataclass(frozen=True)
class Batched(AlongWindow):
    """Several short windows of one channel, whose lanes are folded by the same shuffles."""

    together: int  # how many windows
    batch_axis: int  # along which they lie

    @staticmethod
    def choose(alone: Within, window: Window, lanes: Lanes, task: WindowTask) -> Batched | None:
        """In place of `alone`, along the innermost axis that has enough windows."""
        if lanes.channels != 1 or alone.width > _MOST_BATCHED_LANES:
            return None
        if window.adaptive:  # most are short, so an open size is taken to be
            suits = not is_long(window.size, _MOST_BATCHED_ADAPTIVE_VECTORS * alone.width + 1)
        else:
            suits = is_short(window.size, _MOST_BATCHED_VECTORS * alone.width)
        if not suits:
            return None
        (line,) = alone.axes
        for axis in reversed(range(line + 1)):
            along = task.windows[axis]
            outputs = along.outputs if along else task.shape[axis]
            if not is_short(outputs, _LEAST_BATCHED - 1):
                together = _lanes_for(outputs, _MOST_BATCHED)
                return Batched(alone.axes, alone.whole, alone.width, together, axis)
            if along and along.adaptive:  # `write` finds adaptive bounds only for a batch along the line
                break
        return None

    def group(self, axis: int, window: Window | None) -> int:
        return self.together if axis == self.batch_axis else 1

    def write(self, tile: Tile, step: Pass) -> None:
        b, line, axis, size = tile.b, tile.line, self.batch_axis, self.together
        partials = [Buffer(tile.xp, identity.splat(size * self.width)) for identity in tile.identities]
        # Adaptive bounds take two divisions, so a batch's are found once, outside the other axes' loops.
        adaptive = tile.windows[line].adaptive
        bounds = [Buffer(tile.xp, b.constant(0).splat(size)) for _ in ("first", "count") if adaptive]
        others = [step.ranges[other] for other in range(line + 1) if other != axis]
        start, stop = step.ranges[axis]
        with loops(b, [] if adaptive else others) as outer, b.loop(start, stop, size) as leader:
            live = tile.xp.minimum(stop - leader, size)
            if adaptive:
                batch = leader + b.constants(range(size), int64)
                for buffer, value in zip(bounds, tile.bounds(line, batch)):
                    buffer.put(0, b.constant(value))
            with loops(b, others if adaptive else []) as inner:
                rest = [*outer, *inner]
                with b.loop(0, live) as number:
                    at = [*rest[:axis], leader + number, *rest[axis:]]
                    if adaptive:
                        partial = self._partial(step, at, *[buffer.get(number, 1) for buffer in bounds])
                    else:
                        partial = self._partial(step, at, *tile.bounds(line, at[line], self.whole))
                    for buffer, value in zip(partials, partial):
                        buffer.put(number * self.width, value)
                values: Values = [buffer.get(0, size * self.width) for buffer in partials]
                while values[0].lanes > size:
                    values = halved(tile, values, size)
                first: tuple[Scalar, ...] = (*rest[:axis], leader, *rest[axis:], 0)
                step.keep(Site(first, size, {axis: tuple(range(size))}, live), values)


def _lanes_for(count: int, most: int) -> int:
    """The power of two that holds `count`, up to `most`."""
    return 1 << plain((count - 1).bit_length()) if is_short(count, most // 2) else most
