"""The methods that loop over whole rows, so that one kernel serves windows of any length."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from xops._ir.dtypes import float32, float64
from xops._ir.windows import Window
from xops_backends.codegen.builder import Variable, Vec
from xops_backends.codegen.sites import Range, Site, loops
from xops_backends.cpu.pool.method import Method, Sliding, overlaps_much
from xops_backends.cpu.pool.scratch import Values
from xops_backends.cpu.pool.tile import Pass, Tile

_ROWS_AT_ONCE = 8  # more would spare trips through scratch, but each is a stream for the prefetcher to follow


@dataclass(frozen=True)
class Copy(Method):
    """Folds nothing: it brings the input into scratch, or scratch to the result."""

    def write(self, tile: Tile, step: Pass) -> None:
        step.sweep(step.ranges, lambda site: step.keep(site, step.read(site)))


COPY = Copy(axes=(), whole=True)


@dataclass(frozen=True)
class Accumulate(Method):
    """Folds a window's rows into scratch, a few at a time. It suits any window, so it is the last resort."""

    starts_in_float32: bool = False  # only the sums of those few rows are widened
    writes_rows_out: bool = False  # they take no loop, unless fewer are left

    reads_own_results = True

    def write(self, tile: Tile, step: Pass) -> None:
        (axis,) = self.axes
        dilation = tile.windows[axis].dilation
        with loops(tile.b, step.ranges[: axis + 1]) as at:
            first, count = tile.bounds(axis, at[-1], self.whole)
            end = first + count * dilation
            with tile.b.loop(first, end, _ROWS_AT_ONCE * dilation) as start:
                stop = tile.xp.minimum(start + _ROWS_AT_ONCE * dilation, end)

                def sweep(is_full: bool = False) -> None:
                    def body(site: Site) -> None:
                        seed = tile.only_if(start > first, step.kept(site))
                        step.keep(site, self._added(step, site, (start, stop), seed, is_full))

                    with tile.fetching_rows(axis, _ROWS_AT_ONCE * dilation):
                        step.sweep(step.box(at), body, repeatable=False)

                if self.writes_rows_out:
                    tile.b.either(stop - start == _ROWS_AT_ONCE * dilation, lambda: sweep(True), sweep)
                else:
                    sweep()

    def _added(self, step: Pass, site: Site, rows: Range, seed: Values, is_full: bool) -> Values:
        tile, (axis,) = step.tile, self.axes

        def read(at: Site) -> Values:
            return tile.as_dtype(step.read(at), float32) if self.starts_in_float32 else step.read(at)

        total = tile.as_dtype(tile.identities, float32) if self.starts_in_float32 else seed
        if is_full:
            for row in range(_ROWS_AT_ONCE):
                total = tile.fold(
                    [total, read(site.moved(axis, rows[0] + row * tile.windows[axis].dilation))]
                )
        else:
            total = _with_rows(tile, read, site, axis, rows, total)
        return tile.fold([seed, tile.as_dtype(total, float64)]) if self.starts_in_float32 else total


@dataclass(frozen=True)
class Running(Sliding):
    """Suffixes and prefixes grow a row at a time. The prefix so far is in a spare row after the stash's last.

    With dilation, a group holds that many sets of windows, in turn, and no two sets share a row.
    """

    reads_own_results = True

    @staticmethod
    def choose(axis: int, window: Window) -> Running | None:
        return Running((axis,), window.is_whole, 0) if overlaps_much(window) else None

    def group(self, axis: int, window: Window | None) -> int:
        if not window or axis not in self.axes:
            return 1
        return self.block or (window.size // window.stride + 1) * window.dilation

    def write(self, tile: Tile, step: Pass) -> None:
        (axis,), b = self.axes, tile.b
        window, (top, bottom) = tile.windows[axis], step.ranges[axis]
        apart = window.dilation
        group = self.block or (window.size // window.stride + 1) * apart
        with loops(b, step.ranges[:axis]) as outer, b.loop(top, bottom, group) as first:
            end = tile.xp.minimum(first + group, bottom)
            with b.loop(0, tile.xp.minimum(end - first, apart) if apart > 1 else 1) as phase:
                leader = first + phase
                last = leader + (end - 1 - leader) // apart * apart
                pivot, _ = tile.bounds(axis, last, self.whole)
                self._suffixes(step, outer, leader, last, pivot)
                self._prefixes(step, outer, leader, last, pivot)

    def _suffixes(self, step: Pass, outer: Sequence[Vec], leader: Vec, last: Vec, pivot: Vec) -> None:
        (axis,), tile = self.axes, step.tile
        apart, reached = tile.windows[axis].dilation, Variable(pivot)  # how far the rows are folded
        with tile.b.loop(0, last - leader + 1, apart) as back:
            i = last - back
            start, stop = tile.bounds(axis, i, self.whole)[0], reached.get()
            reached.set(start)

            def suffix(site: Site) -> None:
                seed = tile.only_if(back > 0, step.kept(site.moved(axis, tile.xp.minimum(i + apart, last))))
                step.keep(site, _with_rows(tile, step.read, site, axis, (start, stop), seed))

            step.sweep(step.box([*outer, i]), suffix)

    def _prefixes(self, step: Pass, outer: Sequence[Vec], leader: Vec, last: Vec, pivot: Vec) -> None:
        (axis,), tile = self.axes, step.tile
        apart, reached, bottom = tile.windows[axis].dilation, Variable(pivot), step.ranges[axis][1]
        if self.block:
            first, count = tile.bounds(axis, leader, self.whole)
            head, blocks, (tail, _) = self.split(tile, pivot, first + count)
            reached.set(tail)

            def core(spare: Site) -> None:
                seed = _with_rows(tile, step.read, spare, axis, head, tile.identities)
                step.keep(spare, _with_rows(tile, tile.read_blocks, spare, axis, blocks, seed))

            step.sweep(step.box([*outer, bottom]), core)
        with tile.b.loop(leader, last + 1, apart) as i:
            first, count = tile.bounds(axis, i, self.whole)
            start, stop = reached.get(), first + count * apart
            reached.set(stop)

            def prefix(site: Site) -> None:
                spare = site.moved(axis, bottom)
                seed = tile.only_if(None if self.block else i > leader, step.kept(spare))
                so_far = _with_rows(tile, step.read, site, axis, (start, stop), seed)
                step.keep(spare, so_far)
                step.keep(site, tile.fold([step.kept(site), so_far]))

            step.sweep(step.box([*outer, i]), prefix, repeatable=False)


def _with_rows(
    tile: Tile, read: Callable[[Site], Values], site: Site, axis: int, rows: Range, seed: Values
) -> Values:
    """`seed`, folded with `rows` along `axis`."""
    # LLVM would carry a vector of any other length through the loop lane by lane.
    lanes = [*range(site.width), *[0] * ((1 << (site.width - 1).bit_length()) - site.width)]

    def widened(values: Values) -> Values:
        return [value.splat(site.width).shuffle(lanes) for value in values]

    totals = list(map(Variable, widened(seed)))
    with tile.b.loop(*rows, tile.windows[axis].dilation) as row:
        folded = tile.fold([[total.get() for total in totals], widened(read(site.moved(axis, row)))])
        for total, value in zip(totals, folded):
            total.set(value)
    return [total.get().shuffle(range(site.width)) for total in totals]
