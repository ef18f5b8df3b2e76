"""The methods that loop over whole rows, so that one kernel serves windows of any length."""

from __future__ import annotations

from dataclasses import dataclass

from xops._ir.windows import Window
from xops_backends.codegen.builder import Variable, Vec
from xops_backends.codegen.sites import Site, loops
from xops_backends.cpu.pool.method import Method, overlaps_much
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

    reads_own_results = True

    def write(self, tile: Tile, step: Pass) -> None:
        (axis,) = self.axes
        dilation = tile.windows[axis].dilation
        with loops(tile.b, step.ranges[: axis + 1]) as at:
            first, count = tile.bounds(axis, at[-1], self.whole)
            end = first + count * dilation
            with tile.b.loop(first, end, _ROWS_AT_ONCE * dilation) as start:
                stop = tile.xp.minimum(start + _ROWS_AT_ONCE * dilation, end)

                def body(site: Site) -> None:
                    seed = tile.only_if(start > first, step.kept(site))
                    step.keep(site, _with_rows(step, site, axis, start, stop, seed))

                with tile.fetching_rows(axis, _ROWS_AT_ONCE * dilation):
                    step.sweep(step.box(at), body, repeatable=False)


@dataclass(frozen=True)
class Running(Method):
    """Long windows that overlap (van Herk, Gil and Werman).

    The windows of a group all reach one row, the pivot. Each is a suffix of the rows before it, and a
    prefix of those from it on. Nothing is subtracted, so a NaN or a huge value stays in its own windows.
    The prefix so far is kept in a spare row after the stash's last.
    """

    reads_own_results = True

    @staticmethod
    def choose(axis: int, window: Window) -> Running | None:
        return Running((axis,), window.is_whole) if overlaps_much(window) and window.dilation == 1 else None

    def group(self, axis: int, window: Window | None) -> int:
        return window.size // window.stride + 1 if window and axis in self.axes else 1

    def write(self, tile: Tile, step: Pass) -> None:
        (axis,), b = self.axes, tile.b
        window, (top, bottom) = tile.windows[axis], step.ranges[axis]
        group = window.size // window.stride + 1
        with loops(b, step.ranges[:axis]) as outer, b.loop(top, bottom, group) as leader:
            end = tile.xp.minimum(leader + group, bottom)
            pivot, _ = tile.bounds(axis, end - 1, self.whole)
            reached = Variable(pivot)  # how far from the pivot the rows are folded
            with b.loop(1, end - leader + 1) as back:
                i = end - back
                start, stop = tile.bounds(axis, i, self.whole)[0], reached.get()
                reached.set(start)

                def suffix(site: Site) -> None:
                    seed = tile.only_if(back > 1, step.kept(site.moved(axis, i + 1)))
                    step.keep(site, _with_rows(step, site, axis, start, stop, seed))

                step.sweep(step.box([*outer, i]), suffix)
            reached.set(pivot)
            with b.loop(leader, end) as i:
                first, count = tile.bounds(axis, i, self.whole)
                start, stop = reached.get(), first + count
                reached.set(stop)

                def prefix(site: Site) -> None:
                    spare = site.moved(axis, bottom)
                    seed = tile.only_if(i > leader, step.kept(spare))
                    so_far = _with_rows(step, site, axis, start, stop, seed)
                    step.keep(spare, so_far)
                    step.keep(site, tile.fold([step.kept(site), so_far]))

                step.sweep(step.box([*outer, i]), prefix, repeatable=False)


def _with_rows(step: Pass, site: Site, axis: int, start: Vec, stop: Vec, seed: Values) -> Values:
    """`seed`, folded with the rows from `start` to `stop` along `axis`."""
    tile = step.tile
    totals = [Variable(value.splat(site.width)) for value in seed]
    with tile.b.loop(start, stop, tile.windows[axis].dilation) as row:
        folded = tile.fold([[total.get() for total in totals], step.read(site.moved(axis, row))])
        for total, value in zip(totals, folded):
            total.set(value)
    return [total.get() for total in totals]
