"""Short windows, unrolled: all of a thread's loads are in flight at once, and none is behind a branch.

Lanes run along the channels. Where those are few, a thread takes several neighbouring windows of
the last pooled axis, the line, so that the columns which they start with are one wide load.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from xops._ir.folds import Folding
from xops._ir.program import Program, WindowTask
from xops._ir.windows import Window
from xops_backends.codegen.arguments import Argument
from xops_backends.codegen.builder import Vec, concatenated
from xops_backends.codegen.sites import Site
from xops_backends.cuda.folds import fold_lanes, folded, only_if
from xops_backends.cuda.grid import Grid, lanes_along, lay_out
from xops_backends.cuda.kernel import AlignedArguments, Kernel, Scheduled
from xops_backends.cuda.passes import MOST_TAPS, pooled_shape, with_parts

_MOST_CODE = 512  # taps times instructions
_MOST_ELEMENTS = 128  # that a thread loads


class Taps(NamedTuple):
    """A thread's windows along `axis`. Offsets count from ``stride`` times its first window's number."""

    axis: int
    stride: int
    length: Argument
    windows: tuple[tuple[int, ...], ...]  # the offsets of each
    inside: tuple[int, ...]  # the offsets that lie within the data for every thread


class TapSchedule(NamedTuple):
    folding: Folding
    load: Program
    store: Program
    grid: Grid
    axes: tuple[Taps, ...]
    run: tuple[int, ...]  # the offsets along the line that are loaded as one vector


def applies(task: WindowTask) -> bool:
    windows = [window for window in task.windows if window]
    taps = math.prod([window.size for window in windows])
    short = taps <= MOST_TAPS and taps * len(task.load.instructions) <= _MOST_CODE
    return short and not any(window.adaptive for window in windows)


def schedule(task: WindowTask, arguments: AlignedArguments) -> Scheduled:
    shape, windows, folding, load, store = task
    pooled = [(axis, window) for axis, window in enumerate(windows) if window]
    last, (line, window) = len(shape) - 1, pooled[-1]
    taps, tile = math.prod([w.size for _, w in pooled]), [1] * len(shape)
    few = line == last - 1 and shape[last] <= 4 and taps * shape[last] <= _MOST_ELEMENTS
    if few:
        tile[line], tile[last] = _windows_at_once(task, line, window, taps // window.size), shape[last]
    else:
        most = 1 << (2 * _MOST_ELEMENTS // taps).bit_length() - 1
        tile[last] = math.gcd(fold_lanes(load, folding, last), shape[last], most)
    grid, blocks = lay_out(arguments, with_parts(pooled_shape(task), 1), with_parts(tile, 1))
    along = [_taps(axis, window, tile[axis], arguments) for axis, window in pooled]
    run = [offset for offset in along[-1].inside if few and offset < tile[line] * along[-1].stride]
    spanned = [line] * (len(run) > 1) + [last] * (tile[last] > 1)
    programs = arguments.bind(load, spanned), arguments.bind(store, grid.spanned)
    return Scheduled(write, TapSchedule(folding, *programs, grid, tuple(along), tuple(run)), blocks)


def _windows_at_once(task: WindowTask, line: int, window: Window, rows: int) -> int:
    """The fewest that make each thread start on a boundary as wide as the rows themselves do."""
    channels = task.shape[-1]
    lanes = math.gcd(lanes_along(task.load, line), window.length * channels)
    count = math.gcd(lanes // math.gcd(lanes, window.stride * channels), window.outputs)
    while count > 1 and rows * channels * len(set().union(*_offsets(window, count))) > _MOST_ELEMENTS:
        count //= 2
    return count


def _offsets(window: Window, count: int) -> tuple[tuple[int, ...], ...]:
    starts = [i * window.stride - window.before for i in range(count)]
    return tuple([tuple(range(start, start + window.span, window.dilation)) for start in starts])


def _taps(axis: int, window: Window, count: int, arguments: AlignedArguments) -> Taps:
    if window.outputs == 1:  # it starts at 0 whatever the stride, so all of it can be the run
        window = window._replace(stride=window.span)
    windows, room = _offsets(window, count), window.length - (window.outputs - count) * window.stride
    inside = sorted({offset for offsets in windows for offset in offsets if 0 <= offset < room})
    return Taps(axis, window.stride, arguments.integer(window.length), windows, tuple(inside))


def write(k: Kernel, s: TapSchedule) -> None:
    *outer, line = s.axes
    xp, channels = k.xp, s.grid.tile[-1]
    singles = sorted(set().union(*line.windows) - set(s.run))
    column = {offset: number for number, offset in enumerate([*s.run, *singles])}

    def fold(parts: Iterable[Sequence[Vec]]) -> Sequence[Vec]:
        return functools.reduce(functools.partial(s.folding.combine, xp), parts)

    with folded(k, s.grid, s.folding, s.store) as totals:
        start = totals.site

        def tap(taps: Taps, offset: int) -> tuple[Vec, Vec | None]:
            """A coordinate that is safe to read, and whether it is the one meant, if that is in doubt."""
            at = start.at[taps.axis] * taps.stride + offset
            if offset in taps.inside:
                return at, None
            within = xp.below(at, k.size(taps.length))
            return xp.where(within, at, 0), within

        def site(row: Sequence[Any], at: Vec, offsets: Sequence[int], multiple: int) -> Site:
            coordinates, multiples = list(start.at), dict(start.multiples)
            for taps, (coordinate, _) in zip(outer, row):
                coordinates[taps.axis], multiples[taps.axis] = coordinate, 1
            coordinates[line.axis], multiples[line.axis] = at, multiple
            deltas = dict(
                zip((line.axis, len(start.at) - 1), zip(*itertools.product(offsets, range(channels))))
            )
            return Site(tuple(coordinates), len(offsets) * channels, deltas, None, multiples)

        def kept(values: Sequence[Vec], *conditions: Vec | None) -> Sequence[Vec]:
            for condition in conditions:
                values = values if condition is None else only_if(k, s.folding, condition, values)
            return values

        rows = list(itertools.product(*[[tap(taps, offset) for offset in taps.windows[0]] for taps in outer]))
        first = start.at[line.axis] * line.stride
        pieces: list[Any] = [(first, None, s.run, start.multiples[line.axis] * line.stride)] * bool(s.run)
        pieces += [(*tap(line, offset), (0,), 1) for offset in singles]
        sites = [site(row, at, offsets, multiple) for at, _, offsets, multiple in pieces for row in rows]
        loaded = iter(k.run_together(s.load, sites))
        columns = [
            kept(fold(kept(next(loaded), *(within for _, within in row)) for row in rows), within)
            for _, within, _, _ in pieces
        ]
        joined = [concatenated(channel) for channel in zip(*columns)]
        picks = [
            [column[offset] * channels + lane for offset in offsets for lane in range(channels)]
            for offsets in zip(*line.windows)
        ]
        totals.set(fold([x.shuffle(lanes) for x in joined] for lanes in picks))
