"""A stencil's kernel: for each row of a tile, load the rows that it newly needs, and run the passes."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from typing import NamedTuple

from xops._ir.folds import Folding
from xops._ir.program import Program
from xops_backends.codegen.arguments import Argument
from xops_backends.codegen.builder import Scalar, Variable, Vec
from xops_backends.codegen.memory import Memory, offsets
from xops_backends.codegen.sites import Lanes, Range, Site, loops, sweep
from xops_backends.codegen.stencils import Axis, Place
from xops_backends.cpu.kernel import Kernel, Tiling
from xops_backends.cpu.stencils.folding import BoundPass, Group, Values, folded
from xops_backends.cpu.stencils.rows import Walk

MOST_STORED_LANES = 64
_BORDER_LANES = 16


class StencilSchedule(NamedTuple):
    """`passes.Plan` explains the fields from `extra` on."""

    folding: Folding
    pad_mode: str | None
    load: Program
    reading: Walk
    store: Program
    writing: Walk
    axes: tuple[Axis | None, ...]
    tiled: Tiling
    pitch: Argument  # the elements of a unit
    extra: Argument
    height: Argument
    slot: Argument
    spare: Argument
    phases: int
    together: int
    lead: int
    entering: tuple[BoundPass, ...]
    down: BoundPass
    across: tuple[BoundPass, ...]


def write(k: Kernel, s: StencilSchedule) -> None:
    k.before_folding(s.store)
    k.stream(s.load, {len(s.axes) - 2})
    elements = (k.size(s.height) * k.size(s.slot) + s.together * k.size(s.spare)) * k.size(s.pitch)
    arrays = k.scratch_arrays(s.folding.dtypes, elements)
    with k.tiles(s.tiled) as ranges, loops(k.b, ranges[:-3]) as outer:
        _Tile(k, s, arrays, outer, ranges[-3:]).write()


class _Tile:
    """The results within the last three `ranges`, at the coordinates `outer` of the other axes."""

    def __init__(
        self,
        k: Kernel,
        s: StencilSchedule,
        arrays: Sequence[Memory],
        outer: Sequence[Vec],
        ranges: Sequence[Range],
    ) -> None:
        self.k, self.b, self.s, self.arrays, self.outer = k, k.b, s, arrays, outer
        self.rows, (self.first, stop), self.channels = ranges
        self.pixels, self.pixel = stop - self.first, self.channels[1] - self.channels[0]
        self.pitch, self.slot = k.size(s.pitch), k.size(s.slot)
        self.ring = k.size(s.height) * self.slot  # its units, which the spare slots follow
        self.oldest = Variable(k.b.constant(0))  # the first unit of the slot that is loaded next
        self.nothing: Values = s.folding.identities(k.xp)
        self.constant = self.nothing
        if given := s.load.results[len(arrays) :]:
            found = k.evaluate(s.load, given, Site((0,) * len(s.axes)))
            self.constant = [found[number] for number in given]

    def write(self) -> None:
        k, b, s, axis = self.k, self.b, self.s, self.s.axes[-3]
        assert axis
        height, (start, stop) = k.size(s.height), self.rows
        loaded, oldest = Variable(axis.start(k, start) - s.lead), self.oldest
        with b.loop(start, stop, s.together) as row:
            top = axis.start(k, row) - s.lead
            with b.loop(k.xp.maximum(loaded.get(), top), top + height) as position:
                self._load_slot(position, oldest.get())
                for step in s.entering:
                    self._run(step, oldest.get())
                oldest.set(self._wrapped(oldest.get() + self.slot))
            loaded.set(top + height)
            if not s.across and self._stores(s.down):
                self._run(s.down, self.ring, row)
                return
            self._run(s.down, self.ring)
            with b.loop(0, k.xp.minimum(stop - row, s.together) if s.together > 1 else 1) as later:
                self._finish(row + later, self.ring + later * k.size(s.spare))

    def _stores(self, last: BoundPass) -> bool:
        """Whether the `last` pass can write the result itself."""
        is_one_row = all(group.rows == (0,) for group in last.groups)
        return self.s.writing.is_one_run and is_one_row and last.lanes <= MOST_STORED_LANES

    def _finish(self, row: Vec, spare: Vec) -> None:
        k, s = self.k, self.s
        *others, last = s.across or [s.down]
        for step in others:
            self._run(step, spare)
        if s.across and self._stores(last):
            self._run(last, spare, row)
            return
        if s.across:
            self._run(last, spare)
        start = (spare + k.size(last.target)) * self.pitch

        def store(site: Site, i: Scalar) -> None:
            k.run(s.store, site, self._read(start + i, site.width))

        s.writing.sweep(self.b, (*self.outer, row), self.first, self.pixels, self.channels, store)

    def _wrapped(self, unit: Vec) -> Vec:
        return self.k.xp.where(unit < self.ring, unit, unit - self.ring)

    def _read(self, element: Vec, lanes: int) -> Values:
        return [array.load_run(element * array.dtype.itemsize, lanes) for array in self.arrays]

    def _keep(self, element: Vec, values: Values, lanes: int) -> None:
        for array, value in zip(self.arrays, values):
            array.store_run(element * array.dtype.itemsize, value.splat(lanes))

    # Loading.

    def _load_slot(self, position: Vec, slot: Vec) -> None:
        k, b, s = self.k, self.b, self.s
        at: list[Scalar] = list(self.outer)
        place, plane = Place.inside(k), b.constant(0)
        with contextlib.ExitStack() as nest:
            for number, axis in enumerate(s.axes[:-3]):
                if axis:
                    tap = nest.enter_context(b.loop(0, k.size(axis.size)))
                    along = axis.start(k, at[number]) + tap * k.size(axis.dilation)
                    at[number], place = place.at(k, axis, along, s.pad_mode)
                    plane = plane * k.size(axis.size) + tap
            assert s.axes[-3]
            row, place = place.at(k, s.axes[-3], position, s.pad_mode)
            with b.loop(0, s.phases) as phase:
                self._load_unit((*at, row), place, phase, (slot + plane * s.phases + phase) * self.pitch)

    def _load_unit(self, outer: Sequence[Scalar], place: Place, phase: Vec, start: Vec) -> None:
        k, b, s, line = self.k, self.b, self.s, self.s.axes[-2]
        assert line
        stride, count = s.reading.stride, self.pixels + k.size(s.extra)
        left = line.start(k, self.first) + phase
        low, high = (
            k.xp.minimum((k.xp.maximum(end - left, 0) + (stride - 1)) // stride, count)
            for end in (b.constant(0), k.size(line.length))
        )
        inside = start + low * self.pixel

        def load(site: Site, i: Scalar) -> None:
            self._keep(inside + i, self._loaded(site), site.width)

        with b.when(place.is_loaded):
            s.reading.sweep(b, outer, left + low * stride, high - low, self.channels, load)
        with b.when(~place.is_loaded), b.loop(0, (high - low) * self.pixel, s.reading.width) as i:
            self._keep(inside + i, self._unloaded(place), s.reading.width)
        with b.loop(0, low + count - high) as number:  # last, since those loops write past their ends
            i = k.xp.where(number < low, number, number - low + high)
            source, own = place.at(k, line, left + i * stride, s.pad_mode)
            self._load_pixel((*outer, source), own, start + i * self.pixel)

    def _load_pixel(self, at: Sequence[Scalar], place: Place, start: Vec) -> None:
        b, xp, first = self.b, self.k.xp, self.channels[0]
        has_many = self.s.reading.lanes == "channels"

        def load(run: Site) -> None:
            values = self._unloaded(place)
            if self.s.pad_mode not in (None, "constant"):
                site = Site((*at, first + run.at[0]), run.width, {len(at): run.deltas[0]}, run.count)
                values = [xp.where(place.is_loaded, *pair) for pair in zip(self._loaded(site), values)]
            for array, value in zip(self.arrays, values):
                size = array.dtype.itemsize
                array.store(offsets(b, run, start * size, [(0, 1, size)]), run, value)

        sweep(b, [(0, self.pixel)], Lanes(_BORDER_LANES if has_many else 1), load)

    def _loaded(self, site: Site) -> Values:
        wanted = self.s.load.results[: len(self.arrays)]
        found = self.k.evaluate(self.s.load, wanted, site)
        return [found[number] for number in wanted]

    def _unloaded(self, place: Place) -> Values:
        return [self.k.xp.where(place.has_value, *pair) for pair in zip(self.constant, self.nothing)]

    # Folding.

    def _run(self, step: BoundPass, slot: Vec, row: Vec | None = None) -> None:
        """Within `slot`. Given a `row` of the result, it writes that instead."""
        k, b, lanes = self.k, self.b, step.lanes
        length, oldest = (self.pixels + k.size(step.extra)) * self.pixel, self.oldest.get()
        with b.loop(0, step.copies) as copy, b.loop(0, length, lanes) as i:

            def read(group: Group, unit: Vec, shift: Scalar, lanes: int) -> Values:
                unit = self._wrapped(oldest + unit + copy) if group.in_ring else slot + unit + copy
                return self._read(unit * self.pitch + shift + i, lanes)

            for later, values in enumerate(folded(k, self.s.folding, step, self.pixel, read)):
                if row is None:
                    unit = slot + k.size(step.target) + copy + later * k.size(self.s.spare)
                    self._keep(unit * self.pitch + i, values, lanes)
                else:
                    self._store(row, i, length - i, values, lanes)

    def _store(self, row: Vec, i: Vec, remaining: Vec, values: Values, lanes: int) -> None:
        def store(count: Vec | None) -> None:
            (run,) = Lanes(lanes).sites([i], count)
            self.k.run(self.s.store, self.s.writing.placed(run, (*self.outer, row), self.first), values)

        self.b.either(remaining >= lanes, lambda: store(None), lambda: store(remaining))
