"""The passes that fold whole rows into each other, so that each lane of a vector stays in its own window."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence
from typing import Any

from xops_backends.codegen.builder import Variable, Vec
from xops_backends.codegen.sites import Site, loops
from xops_backends.cpu.pool.lines import shuffled_windows
from xops_backends.cpu.pool.tile import Pass, Tile, Values

_ROWS_AT_ONCE = 8


def copy(t: Tile, step: Pass) -> None:
    t.sweep(t.ranges, lambda site: t.keep(site, t.read(site)))


def taps(t: Tile, step: Pass) -> None:
    def taps_along(axis: int, i: Any) -> list[tuple[int, Any, Vec | None]]:
        window, (first, count) = t.windows[axis], t.bounds(step, axis, i)
        if step.whole:
            return [(axis, first + tap * window.dilation, None) for tap in range(window.size)]
        # A tap that is cut off reads the last real one again, which only a sum must then discard.
        counts = not t.s.folding.is_idempotent
        return [
            (
                axis,
                first + t.xp.minimum(count - 1, tap) * window.dilation,
                count > tap if counts else None,
            )
            if tap
            else (axis, first, None)
            for tap in range(window.size)
        ]

    def read_tap(site: Site, tap: Sequence[tuple[int, Any, Vec | None]]) -> Values:
        for axis, coordinate, _ in tap:
            site = site.moved(axis, coordinate, t.windows[axis].stride)
        return functools.reduce(lambda values, part: t.only_if(part[2], values), tap, t.read(site))

    def across(site: Site, axes: Sequence[int]) -> Values:
        places = itertools.product(*[taps_along(axis, site.at[axis]) for axis in axes])
        return t.fold([read_tap(site, tap) for tap in places], step.in_order)

    def body(site: Site) -> None:
        if step.shuffles:
            t.keep(site, shuffled_windows(t, site, lambda run: across(run, step.axes[:-1]), padded=False))
        else:
            t.keep(site, across(site, step.axes))

    t.sweep(t.ranges, body)


def shared(t: Tile, step: Pass) -> None:
    (axis,), b, xp = step.axes, t.b, t.xp
    window, (start, stop) = t.windows[axis], t.outputs[axis]
    size, stride, (low, high) = window.size, window.stride, t.inputs(window, start, stop)
    core = (step.together - 1) * stride  # the taps from here to `size` are in all the windows

    def body(site: Site) -> None:
        i = start + site.at[axis] * step.together

        def tap(number: int) -> Values:
            # A tap that is cut off reads the nearest real one, which only a sum must then discard.
            wanted = i * stride - window.before + number
            at = xp.clip(wanted, low, high - 1)
            with t.k.rereading(number < size - stride):
                values = t.read(site.moved(axis, at))
            return t.only_if(None if step.whole or t.s.folding.is_idempotent else at == wanted, values)

        def run_of(first: int, count: int) -> list[Values]:
            return [tap(number) for number in range(first, first + count)]

        suffixes = [t.fold(run_of(core, size - core), step.in_order)]
        for first in reversed(range(0, core, stride)):
            suffixes.append(t.fold([*run_of(first, stride), suffixes[-1]], step.in_order))
        t.keep(site.moved(axis, i), suffixes.pop())
        prefix: list[Values] = []
        for later, first in enumerate(range(size, size + core, stride), 1):
            prefix = [t.fold([*prefix, *run_of(first, stride)], step.in_order)]
            with b.when(i + later < stop):
                t.keep(site.moved(axis, i + later), t.fold([suffixes.pop(), *prefix], step.in_order))

    groups = (0, (stop - start + (step.together - 1)) // step.together)
    t.sweep([*t.ranges[:axis], groups, *t.ranges[axis + 1 :]], body)


def accumulate(t: Tile, step: Pass) -> None:
    (axis,) = step.axes
    dilation = t.windows[axis].dilation
    with loops(t.b, t.ranges[: axis + 1]) as at:
        first, count = t.bounds(step, axis, at[-1])
        end = first + count * dilation
        with t.b.loop(first, end, _ROWS_AT_ONCE * dilation) as start:
            stop = t.xp.minimum(start + _ROWS_AT_ONCE * dilation, end)

            def body(site: Site) -> None:
                seed = t.only_if(start > first, t.kept.read(site))
                t.keep(site, _with_rows(t, site, axis, start, stop, seed))

            t.sweep(t.box(at), body, repeatable=False)


def running(t: Tile, step: Pass) -> None:
    (axis,), b, xp = step.axes, t.b, t.xp
    window, (top, bottom) = t.windows[axis], t.ranges[axis]
    group = window.size // window.stride + 1  # this many neighbours all reach one row, the pivot
    with loops(b, t.ranges[:axis]) as outer, b.loop(top, bottom, group) as leader:
        end = xp.minimum(leader + group, bottom)
        pivot = t.bounds(step, axis, end - 1)[0]
        reached = Variable(pivot)
        with b.loop(1, end - leader + 1) as back:
            i = end - back
            start, stop = t.bounds(step, axis, i)[0], reached.get()
            reached.set(start)

            def suffix(site: Site) -> None:
                seed = t.only_if(back > 1, t.kept.read(site.moved(axis, i + 1)))
                t.keep(site, _with_rows(t, site, axis, start, stop, seed))

            t.sweep(t.box([*outer, i]), suffix)
        reached.set(pivot)
        with b.loop(leader, end) as i:
            first, count = t.bounds(step, axis, i)
            start, stop = reached.get(), first + count
            reached.set(stop)

            def prefix(site: Site) -> None:
                spare = site.moved(axis, bottom)
                so_far = _with_rows(t, site, axis, start, stop, t.only_if(i > leader, t.kept.read(spare)))
                t.keep(spare, so_far)
                t.keep(site, t.fold([t.kept.read(site), so_far]))

            t.sweep(t.box([*outer, i]), prefix, repeatable=False)


def _with_rows(t: Tile, site: Site, axis: int, start: Any, stop: Any, seed: Values) -> Values:
    """`seed`, folded with the rows from `start` to `stop` along `axis`."""
    totals = [Variable(value.splat(site.width)) for value in seed]
    with t.b.loop(start, stop, t.windows[axis].dilation) as row:
        folded = t.fold([[total.get() for total in totals], t.read(site.moved(axis, row))])
        for total, value in zip(totals, folded):
            total.set(value)
    return [total.get() for total in totals]
