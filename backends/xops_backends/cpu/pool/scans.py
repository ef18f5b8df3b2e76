"""The method for long windows that slide along a line of few channels. Its totals stay in registers."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from xops._ir.program import WindowTask
from xops._ir.sizes import least
from xops._ir.windows import Window
from xops_backends.codegen.builder import Scalar, Vec
from xops_backends.codegen.sites import Lanes, Range, Site, loops, sweep
from xops_backends.cpu.pool.method import Sliding, overlaps_much
from xops_backends.cpu.pool.rounds import Carried, Rounds
from xops_backends.cpu.pool.scratch import Values
from xops_backends.cpu.pool.tile import Pass, Tile

# A shorter window is folded sooner from runs, which need no shuffles.
_LEAST_ROUNDS = 4
_LEAST_TAPS_OF_ONE_VALUE = 256  # the runs of a state of one value stay in the first cache for longer
_MOST_COLUMNS = 8  # vectors in a pixel; to walk down more of them would defeat the prefetcher
# Dealing pixels out takes shuffles too, which only a state of many values repays, such as a variance's.
_DEPTH, _LEAST_DEEP_VALUES = 4, 4


@dataclass(frozen=True)
class Scanned(Sliding):
    """Suffixes and prefixes are scans of a few `Rounds` at a time, folded with the total of those before.

    If vectors run along the channels alone, a round is one vector of one pixel, and its scan is nothing.
    """

    pixels: int  # in a round
    depth: int  # the rounds that are scanned together

    has_workspace = True

    @staticmethod
    def choose(axis: int, window: Window, lanes: Lanes, task: WindowTask) -> Scanned | None:
        pixels = lanes.step if lanes.channels else 1
        fewest = _LEAST_TAPS_OF_ONE_VALUE if lanes.channels and len(task.folding.dtypes) == 1 else 0
        if not (
            overlaps_much(window)
            and window.stride == window.dilation == 1
            and window.size > max(_LEAST_ROUNDS * pixels, fewest)
            and task.shape[-1] <= _MOST_COLUMNS * lanes.width
        ):
            return None
        is_heavy = lanes.channels == 1 and len(task.folding.dtypes) >= _LEAST_DEEP_VALUES
        is_deep = is_heavy and window.size > 2 * _DEPTH * pixels
        return Scanned((axis,), window.is_whole, 0, pixels, _DEPTH if is_deep else 1)

    @property
    def _stretch(self) -> int:
        return self.pixels * self.depth

    def group(self, axis: int, window: Window | None) -> int:
        if not window or axis not in self.axes:
            return 1
        return self.block or (window.size - 1) // self._stretch * self._stretch

    def workspace(self, window: Window, lanes: Lanes) -> int:
        pixels = least(self.group(self.axes[0], window), window.outputs + self._stretch)
        return pixels * (lanes.channels or lanes.width)

    def write(self, tile: Tile, step: Pass) -> None:
        b, line, lanes = tile.b, tile.line, Lanes(tile.pool.lanes.width, tile.pool.lanes.channels)
        top, bottom = step.ranges[line]
        group = self.block or (tile.windows[line].size - 1) // self._stretch * self._stretch
        with loops(b, step.ranges[:line]) as outer, b.loop(top, bottom, group) as leader:

            def windows(sites: Callable[[Scalar, Vec | None], list[Site]]) -> None:
                rounds = Rounds(step, self.pixels, self.depth, sites)
                self._group(tile, rounds, leader, tile.xp.minimum(bottom - leader, group))

            def column(site: Site) -> None:
                windows(lambda at, _: [site.moved(line, at)])

            if lanes.channels:
                windows(lambda at, count: lanes.sites([*outer, at, 0], count))
            else:
                sweep(b, step.box([*outer, leader]), lanes._replace(overlaps=True), column)

    def _group(self, tile: Tile, rounds: Rounds, leader: Vec, count: Vec) -> None:
        b, window, stretch = tile.b, tile.windows[tile.line], self._stretch
        start, rounded = window.start(leader), (count + (stretch - 1)) & -stretch
        last = start + (window.size - 1)  # of the leader's taps

        total = Carried(rounds, rounds.identities())
        with b.loop(stretch, rounded + 1, stretch) as back, tile.k.rereading(True):
            at = rounded - back
            rounds.put(at, rounds.scanned(rounds.read(start + at), total, backward=True))

        total = Carried(rounds, self._core(tile, rounds, start + rounded, last))
        # A scan and then a division make a chain too long for the processor to overlap with the next.
        finishes_later = self.pixels > 1 and self.depth == 1 and len(tile.identities) > 1
        with b.loop(0, count, stretch) as at:
            prefixes = rounds.scanned(rounds.read(last + at), total, backward=False)
            windows = list(map(tile.fold, zip(rounds.get(at), prefixes)))
            if finishes_later:
                rounds.put(at, windows)
            else:
                rounds.keep(leader + at, count - at, windows)
        if finishes_later:
            with b.loop(0, count, stretch) as at:
                rounds.keep(leader + at, count - at, rounds.get(at))

    def _core(self, tile: Tile, rounds: Rounds, start: Vec, stop: Vec) -> Values:
        """The fold of the taps that all the windows of a group have, in every pixel of a round."""
        totals, (low, high) = Carried(rounds, rounds.identities()), rounds.bounds
        start, stop = tile.xp.clip(start, low, high), tile.xp.clip(stop, low, high)

        def add(read: Callable[[Site], Values], start: Scalar, stop: Scalar) -> None:
            with tile.b.loop(start, stop, self.pixels) as at:
                totals.set(tile.fold([totals.get(), rounds.leading(read, at, stop - at)]))

        rest: Range = start, stop
        if self.block:
            head, blocks, rest = self.split(tile, start, stop)
            add(rounds.step.read, *head)
            add(tile.read_blocks, *blocks)
        add(rounds.step.read, *rest)
        values = totals.get()
        for level in range(self.pixels.bit_length() - 1):
            values = tile.fold([values, rounds.moved(values, [p ^ 1 << level for p in range(self.pixels)])])
        return values
