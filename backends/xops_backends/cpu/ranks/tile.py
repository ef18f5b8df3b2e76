"""A tile's keys in scratch, and the way from a row of picks to the result."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import NamedTuple

from xops._ir.dtypes import DType, int8
from xops._ir.windows import Window
from xops_backends.codegen.builder import Scalar, Vec
from xops_backends.codegen.ranks import tasks
from xops_backends.codegen.ranks.keys import Keyed, Picks
from xops_backends.codegen.sites import Lanes, Range, Site, loops, single, sweep
from xops_backends.cpu.kernel import Kernel, Tiling
from xops_backends.cpu.pool.scratch import Scratch
from xops_backends.cpu.ranks.arrays import Array


class RankSchedule(NamedTuple):
    keyed: Keyed
    windows: tuple[Window | None, ...]
    tiling: Tiling
    lanes: Lanes  # of the programs
    is_padded: bool
    depth: int = 0  # the rows that a network does at once, or the levels of a tree
    is_flat: bool = False  # whether the line and its channels are one run, in the inputs and the results

    @property
    def is_ragged(self) -> bool:
        """Whether windows may differ in their counts."""
        return self.is_padded or self.keyed.is_masked


class Tile:
    """The keys for some `outputs`, row-major. One more axis may follow the line: the channels.

    The line is dealt into `phases`, so that a tap of neighbouring windows is a run even with a stride.
    Rows start at a multiple of `alignment`. The axis before the line has room for whole groups of `rows`.
    """

    def __init__(
        self,
        k: Kernel,
        s: RankSchedule,
        outputs: Sequence[Range] | None = None,
        phases: int = 1,
        alignment: int = 1,
        rows: int = 1,
    ) -> None:
        """Without `outputs`, it is the largest tile."""
        self._k, self._s, self._phases = k, s, phases
        self.windows = tasks.as_values(k, s.windows)
        self.line = line = max(self.windows)
        self.outputs = outputs or [(0, k.size(extent)) for _, extent, _ in s.tiling.axes]
        counts = [stop - start for start, stop in self.outputs]
        self.length, self.channels = counts[line], counts[-1] if line < len(counts) - 1 else 1
        cells = (self._reach(line, self.length) + (phases - 1)) // phases
        self.pitch = (cells * self.channels + (alignment - 1)) & -alignment  # from one phase to the next
        self.steps: list[Scalar] = []  # along the axes before the line
        self.size = self.pitch * phases
        for axis in reversed(range(line)):
            self.steps.insert(0, self.size)
            self.size *= self._reach(axis, counts[axis] + (rows - 1) * (axis == line - 1))

    def _reach(self, axis: int, count: Scalar) -> Scalar:
        w = self.windows.get(axis)
        return count if w is None else (count - 1) * w.stride + w.span

    def planes(self, weights: DType = int8) -> list[tuple[DType, Scalar]]:
        """The arrays for `stage`."""
        return [(self._s.keyed.dtype, self.size), (weights, self.size * self._s.is_ragged)]

    def rows_of_picks(self, length: Scalar, count: DType) -> list[tuple[DType, Scalar]]:
        """The arrays for `keep` and `store`."""
        return [(dtype, length) for dtype in (self._s.keyed.dtype, self._s.keyed.dtype, count)]

    def corner(self, at: Sequence[Scalar]) -> Scalar:
        """Where the first window starts, of the row of results `at` these coordinates."""
        strides = [self.windows[axis].stride if axis in self.windows else 1 for axis in range(self.line)]
        moves = zip(at, self.outputs, strides, self.steps)
        return sum([(i - first) * stride * step for i, (first, _), stride, step in moves])

    def stage(self, keys: Array, weights: Array) -> None:
        """If counts differ, `weights` gets 1 for a valid key and 0 for any other."""
        k, s, line, phases = self._k, self._s, self.line, self._phases
        box, inside = list(self.outputs), list(self.outputs)
        for axis, w in self.windows.items():
            first, stop = self.outputs[axis]
            start = k.b.constant(first * w.stride - w.before)
            box[axis] = start, start + self._reach(axis, stop - first)
            inside[axis] = tuple([k.xp.clip(k.b.constant(end), *box[axis]) for end in (0, w.length)])  # type: ignore[assignment]
        if s.is_padded:
            cut = [ours != whole for axis in self.windows for ours, whole in zip(inside[axis], box[axis])]
            with k.b.when(functools.reduce(operator.or_, cut)):
                keys.fill(self.size, keys.dtype.max)
                weights.fill(self.size, 0)
        has_border, planes = s.keyed.ranking.pad_mode, [keys, weights][: 1 + s.is_ragged]
        steps = [*self.steps, self.channels, 1][: len(box)]
        origin = [0 if axis == line else start for axis, (start, _) in enumerate(box)]
        with loops(k.b, (box if has_border else inside)[:line]) as outer, k.b.loop(0, phases) as phase:
            row = [
                s.keyed.source(k, self.windows[a], i) if a in self.windows else i for a, i in enumerate(outer)
            ]
            target, first = Scratch(planes, phase * self.pitch, steps, origin), box[line][0] + phase
            low, high, cells = (
                (end - first + (phases - 1)) // phases for end in (*inside[line], box[line][1])
            )

            def copy(site: Site, is_border: bool = False) -> None:
                place = first + site.at[line] * phases
                place = s.keyed.source(k, self.windows[line], place) if is_border else place
                read = site._replace(at=(*row, *site.at[line:])).moved(line, place, phases)
                key, valid = s.keyed.read(k, read)
                weight = (
                    k.b.constant(1, weights.dtype) if valid is None else k.xp.astype(valid, weights.dtype)
                )
                target.write(site, [key, weight])

            self._sweep([*map(single, outer), (low, high), *box[line + 1 :]], copy)
            if has_border:
                lanes = s.lanes if box[line + 1 :] and not s.lanes.channels else Lanes(1)
                with k.b.loop(0, low + cells - high) as i:
                    cell = k.xp.where(i < low, i, i - low + high)
                    ranges = [*map(single, (*outer, cell)), *box[line + 1 :]]
                    sweep(k.b, ranges, lanes, functools.partial(copy, is_border=True))

    def keep(self, rows: Sequence[Array], index: Scalar, picks: Picks) -> None:
        for channel in self._s.keyed.channels:
            rows[channel].put(index, picks[channel])

    def store(
        self, rows: Sequence[Array], start: Scalar, at: Sequence[Vec], part: Range | None = None
    ) -> None:
        """Run the store for the results `at` these coordinates, or a `part` of their line.

        Their picks are in `rows` from `start` on.
        """
        ranges = [*map(single, at), part or self.outputs[self.line], *self.outputs[self.line + 1 :]]
        steps = [*[0] * self.line, self.channels, 1][: len(ranges)]
        kept, k = Scratch(rows, start, steps, [first for first, _ in ranges]), self._k
        self._sweep(ranges, lambda site: self._s.keyed.write(k, site, kept.read(site)))

    def _sweep(self, ranges: Sequence[Range], body: Callable[[Site], None]) -> None:
        if self._s.is_flat:
            *outer, (start, stop), _ = ranges
            ranges = [*outer, single(start), (0, (stop - start) * self.channels)]
        sweep(self._k.b, ranges, self._s.lanes, body)
