"""The methods that unroll a short window. Each lane of a vector stays in a window of its own."""

from __future__ import annotations

import contextlib
import functools
import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from xops._ir.sizes import is_short
from xops._ir.windows import Window
from xops_backends.codegen.builder import Scalar, Vec
from xops_backends.codegen.sites import Site
from xops_backends.cpu.pool.method import Method
from xops_backends.cpu.pool.scratch import Values
from xops_backends.cpu.pool.shuffles import shuffled_windows
from xops_backends.cpu.pool.tile import Pass, Tile

# Each unrolled tap takes an address and more code, which bounds these three.
_MOST_TAPS = 7  # along one axis
_MOST_JOINT_TAPS = 8  # along several together, which admits 2 x 2 x 2
_MOST_SHARED_TAPS = 14  # more, since several windows are served by each
_MOST_TOGETHER = 4  # windows that share taps; each holds a partial fold in registers
# Without scratch, vectors run along the input's line. Their lanes must lie close, and not be mostly empty.
_MOST_DIRECT_STRIDE = 4
_FEW_OUTPUTS = 4


class _Tap(NamedTuple):
    axis: int
    coordinate: Vec
    is_real: Vec | None = None  # None if it is, or if folding a stand-in does no harm


@dataclass(frozen=True)
class Taps(Method):
    """Reads every tap of every window, along one axis or several."""

    shuffles: bool = False  # the line's taps come from one read
    in_order: bool = False  # the taps' positions ascend
    in_turn: bool = False  # they are folded one by one as `Accumulate` does, which serves any length

    unrolls = True

    @staticmethod
    def choose(axis: int, window: Window) -> Taps | None:
        return Taps((axis,), window.is_whole, in_turn=window.is_global) if window.size <= _MOST_TAPS else None

    @staticmethod
    def choose_direct(windows: dict[int, Window], rounds: bool) -> Taps | None:
        """One pass for all axes, if scratch saves nothing: the windows are short, whole and share no rows."""
        *outer, line = windows.values()
        if (
            not line.is_global
            and all(window.is_whole for window in windows.values())
            and all(window.size <= window.stride for window in outer)
            and math.prod(window.size for window in windows.values()) <= _MOST_JOINT_TAPS
            and line.stride <= _MOST_DIRECT_STRIDE
            and (line.outputs > _FEW_OUTPUTS if rounds else not is_short(line.outputs, _FEW_OUTPUTS))
        ):
            return Taps(tuple(windows), whole=True, shuffles=line.size == line.stride == line.span)
        return None

    def joined(self, following: Taps, windows: dict[int, Window]) -> Taps | None:
        """One pass for both, if their windows do not overlap and so gain nothing from passes of their own."""
        if self.in_turn or following.in_turn:
            return None
        axes = self.axes + following.axes
        is_short = math.prod(windows[axis].size for axis in axes) <= _MOST_JOINT_TAPS
        if is_short and all(windows[axis].size <= windows[axis].stride for axis in axes):
            return Taps(axes, self.whole and following.whole)
        return None

    def write(self, tile: Tile, step: Pass) -> None:
        def across_rows(run: Site) -> Values:
            return self._across(tile, step, run, self.axes[:-1])

        def body(site: Site) -> None:
            if self.shuffles:
                step.keep(site, shuffled_windows(tile, site, across_rows, padded=False))
            else:
                step.keep(site, self._across(tile, step, site, self.axes))

        # Measured, only images with a few channels gain from it.
        axis, is_image = self.axes[0], tile.pool.lanes.channels > 1
        ahead = tile.fetching_rows(axis, tile.unrolled(axis).stride)
        with ahead if is_image else contextlib.nullcontext():
            step.sweep(step.ranges, body)

    def _across(self, tile: Tile, step: Pass, site: Site, axes: Sequence[int]) -> Values:
        """The windows at `site`, folded along `axes`."""
        parts = []
        for taps in itertools.product(*[self._taps(tile, axis, site.at[axis]) for axis in axes]):
            moved = site
            for tap in taps:
                moved = moved.moved(tap.axis, tap.coordinate, tile.unrolled(tap.axis).stride)
            values = step.read(moved)
            for tap in taps:
                values = tile.only_if(tap.is_real, values)
            parts.append(values)
        if self.in_turn:
            return functools.reduce(lambda *pair: tile.fold(pair, self.in_order), parts)
        return tile.fold(parts, self.in_order)

    def _taps(self, tile: Tile, axis: int, i: Scalar) -> list[_Tap]:
        window, (first, count) = tile.unrolled(axis), tile.bounds(axis, i, self.whole)
        if self.whole:
            return [_Tap(axis, first + tap * window.dilation) for tap in range(window.size)]
        taps, count = [_Tap(axis, first)], tile.b.constant(count)
        for tap in range(1, window.size):
            # A tap that is cut off reads the last real one again, which only a sum must then discard.
            coordinate = first + tile.xp.minimum(count - 1, tap) * window.dilation
            taps.append(_Tap(axis, coordinate, None if tile.pool.folding.is_idempotent else count > tap))
        return taps


@dataclass(frozen=True)
class Shared(Method):
    """Overlapping windows, a few at once: the taps that they have in common are read and folded once."""

    together: int  # how many windows
    in_order: bool = False  # the taps' positions ascend

    unrolls = True

    @staticmethod
    def choose(axis: int, window: Window) -> Shared | None:
        if window.outputs == 1 or window.size > _MOST_SHARED_TAPS or window.dilation != 1:
            return None
        together, whole = min((window.size - 1) // window.stride + 1, _MOST_TOGETHER), window.is_whole
        # Sharing clamps every tap. Two windows do not repay that, unless padding needs the clamps anyway.
        return Shared((axis,), whole, together) if together > (2 if whole else 1) else None

    def group(self, axis: int, window: Window | None) -> int:
        return self.together if axis in self.axes else 1

    def write(self, tile: Tile, step: Pass) -> None:
        (axis,), xp = self.axes, tile.xp
        window, (start, stop), (low, high) = tile.unrolled(axis), tile.outputs[axis], tile.inputs(axis)
        size, stride = window.size, window.stride
        # Taps count from the start of a group's first window. All windows have those from here to `size`.
        core = (self.together - 1) * stride
        may_repeat = self.whole or tile.pool.folding.is_idempotent

        def body(site: Site) -> None:
            leader = start + site.at[axis] * self.together

            def tap(number: int) -> Values:
                # A tap that is cut off reads the nearest real one, which only a sum must then discard.
                wanted = window.start(leader) + number
                at = xp.clip(wanted, low, high - 1)
                with tile.k.rereading(number < size - stride):
                    values = step.read(site.moved(axis, at))
                return tile.only_if(None if may_repeat else at == wanted, values)

            def taps(first: int, count: int) -> list[Values]:
                return [tap(number) for number in range(first, first + count)]

            # Each window is a suffix of the first one, and a prefix of the taps after that.
            suffixes = [tile.fold(taps(core, size - core), self.in_order)]
            for first in reversed(range(0, core, stride)):
                suffixes.append(tile.fold([*taps(first, stride), suffixes[-1]], self.in_order))
            step.keep(site.moved(axis, leader), suffixes.pop())
            prefix: list[Values] = []
            for later, first in enumerate(range(size, size + core, stride), 1):
                prefix = [tile.fold([*prefix, *taps(first, stride)], self.in_order)]
                with tile.b.when(leader + later < stop):
                    output = site.moved(axis, leader + later)
                    step.keep(output, tile.fold([suffixes.pop(), *prefix], self.in_order))

        groups = (0, (stop - start + (self.together - 1)) // self.together)
        step.sweep([*step.ranges[:axis], groups, *step.ranges[axis + 1 :]], body)
