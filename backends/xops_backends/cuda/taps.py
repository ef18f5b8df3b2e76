"""Short windows, unrolled: all of a thread's loads are in flight at once, and none is behind a branch.

A tap is one element of a window. The line is the last pooled axis. A column is all the taps at one
offset along the line, and a row is all those at one offset along each of the other pooled axes.
A thread folds each of its columns once, and then folds the columns of each window.

Lanes run along the channels. Where those are few, a thread takes several neighbouring windows of the
line, so that its first columns, the run, are one wide load in each row. For two windows of 3 taps,
with stride 2 and padding 1:

    offset      -1   0   1   2   3
    window 0     x   x   x
    window 1             x   x   x
    the run          -------------      -1 may be padding, so it is loaded alone and checked
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from xops._ir.folds import Folding
from xops._ir.program import Program, WindowTask, outputs_of
from xops._ir.sizes import least, may_specialise, plain
from xops._ir.windows import Window
from xops_backends.codegen.arguments import Argument
from xops_backends.codegen.builder import Vec, concatenated
from xops_backends.codegen.sites import Site
from xops_backends.cuda.folds import fold_lanes, folded, only_if
from xops_backends.cuda.grid import Grid, floor_power_of_two, lanes_along, lay_out
from xops_backends.cuda.kernel import AlignedArguments, Kernel, Scheduled, dividing
from xops_backends.cuda.passes import MOST_TAPS, with_parts

_MOST_CODE = 512  # taps times instructions: each tap is a copy of the load program, which must be compiled
_FEW_CHANNELS = 4  # so few make a narrow load, which a thread widens by taking several windows
# A thread holds all that it loads at once, and has at most 255 registers.
_MOST_ELEMENTS_OF_WINDOWS = 128  # with several windows, whose columns need registers too
_MOST_ELEMENTS_OF_CHANNELS = 256  # with one window


class AxisTaps(NamedTuple):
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
    outer: tuple[AxisTaps, ...]  # the pooled axes before the line
    line: AxisTaps
    run: tuple[int, ...]  # the offsets along the line that are loaded as one vector

    @property
    def channels(self) -> int:
        """How many a thread takes."""
        return self.grid.tile[-1]

    @property
    def singles(self) -> list[int]:
        """The offsets along the line that are loaded one by one."""
        return sorted(set().union(*self.line.windows) - set(self.run))


def applies(task: WindowTask) -> bool:
    windows = [window for window in task.windows if window]
    taps = math.prod([window.size for window in windows])
    is_short = taps <= MOST_TAPS and taps * len(task.load.instructions) <= _MOST_CODE
    if not is_short or any(window.adaptive for window in windows):
        return False
    return len(windows) > 1 or may_specialise(taps)  # along one axis, the loop folds in the same order


def schedule(task: WindowTask, arguments: AlignedArguments) -> Scheduled[TapSchedule]:
    shape, windows, folding, load, store = task
    pooled = [(axis, window) for axis, window in enumerate(windows) if window]
    line_axis, line_window = pooled[-1]
    last, channels = len(shape) - 1, shape[-1]
    taps = plain(math.prod([window.size for _, window in pooled]))

    tile = [1] * len(shape)  # the results of one thread
    has_run = (
        line_axis == last - 1
        and channels <= min(_FEW_CHANNELS, _MOST_ELEMENTS_OF_WINDOWS // taps)
        and may_specialise(channels)
    )
    if has_run:
        tile[line_axis] = _windows_at_once(task, line_axis, line_window, rows=taps // line_window.size)
        tile[last] = plain(channels)
    else:
        most_lanes = floor_power_of_two(_MOST_ELEMENTS_OF_CHANNELS // taps)
        tile[last] = dividing(min(fold_lanes(load, folding, last), most_lanes), channels)
    grid, blocks = lay_out(arguments, with_parts(outputs_of(task), 1), with_parts(tile, 1))

    *outer, line = [_axis_taps(axis, window, tile[axis], arguments) for axis, window in pooled]
    next_thread = tile[line_axis] * line.stride  # the offset at which its run starts
    run = [offset for offset in line.inside if offset < next_thread] if has_run else []
    spanned = [axis for axis, lanes in ((line_axis, len(run)), (last, tile[last])) if lanes > 1]
    load, store = (
        arguments.bind(load, spanned, max(len(run), 1) * tile[last]),
        arguments.bind(store, grid.spanned, grid.lanes),
    )
    return Scheduled(write, TapSchedule(folding, load, store, grid, tuple(outer), line, tuple(run)), blocks)


def _windows_at_once(task: WindowTask, line_axis: int, window: Window, rows: int) -> int:
    """The fewest that make each thread start on a boundary as wide as the rows themselves do."""
    channels = plain(task.shape[-1])
    aligned_lanes = dividing(lanes_along(task.load, line_axis), window.length * channels)
    count = aligned_lanes // math.gcd(aligned_lanes, window.stride * channels)
    count = dividing(count, window.outputs)  # so that no thread is left with fewer
    while count > 1:
        columns = len(set().union(*_offsets(window, count)))
        if rows * columns * channels <= _MOST_ELEMENTS_OF_WINDOWS:
            break
        count //= 2
    return count


def _offsets(window: Window, count: int) -> tuple[tuple[int, ...], ...]:
    """The taps of each of `count` neighbouring windows."""
    starts = [plain(i * window.stride - window.before) for i in range(count)]
    return tuple([tuple(range(start, start + window.span, window.dilation)) for start in starts])


def _axis_taps(axis: int, window: Window, count: int, arguments: AlignedArguments) -> AxisTaps:
    if window.outputs == 1:  # it starts at 0 whatever the stride, so all of it can be the run
        window = window._replace(stride=window.span)
    windows = _offsets(window, count)
    room = window.length - (window.outputs - count) * window.stride  # what is left for the last thread
    reach = windows[-1][-1] + 1
    if not may_specialise(least(room, reach)):  # then as much as every length leaves, unless it is ceil mode
        room = reach - window.after if room >= reach - window.after else 0
    inside = sorted({offset for offsets in windows for offset in offsets if 0 <= offset < room})
    return AxisTaps(axis, plain(window.stride), arguments.integer(window.length), windows, tuple(inside))


class _Position(NamedTuple):
    """A coordinate along one axis that is safe to read. Padding reads coordinate 0 and discards it."""

    at: Vec
    is_data: Vec | None = None  # None if it is never padding


class _Columns(NamedTuple):
    """Those that are one vector in each row: the run, or a single column."""

    start: _Position
    offsets: Sequence[int] = (0,)  # from `start`
    multiple: int = 1  # `start` is a multiple of it, which lets a load be wide


_Row = Sequence[_Position]  # one for each outer axis
_State = Sequence[Vec]  # the values that the reducers fold


def write(k: Kernel, s: TapSchedule) -> None:
    with folded(k, s.grid, s.folding, s.store) as totals:
        rows, groups = _rows(k, s, totals.site), _column_groups(k, s, totals.site)
        sites = [_site(s, totals.site, row, columns) for columns in groups for row in rows]
        loaded = k.run_together(s.load, sites)
        states = [
            _fold_rows(k, s, columns, rows, loaded[number * len(rows) : (number + 1) * len(rows)])
            for number, columns in enumerate(groups)
        ]
        totals.set(_fold_columns(k, s, states))


def _position(k: Kernel, taps: AxisTaps, results: Site, offset: int) -> _Position:
    """`results` is the site of the thread's results, so its coordinates are numbers of windows."""
    at = k.b.constant(results.at[taps.axis]) * taps.stride + offset
    if offset in taps.inside:
        return _Position(at)
    is_data = k.xp.below(at, k.size(taps.length))
    return _Position(k.xp.where(is_data, at, 0), is_data)


def _rows(k: Kernel, s: TapSchedule, results: Site) -> list[_Row]:
    # Along an outer axis a thread has only one window.
    by_axis = [[_position(k, taps, results, offset) for offset in taps.windows[0]] for taps in s.outer]
    return list(itertools.product(*by_axis))


def _column_groups(k: Kernel, s: TapSchedule, results: Site) -> list[_Columns]:
    """The run, if there is one, and then the single columns."""
    line = s.line
    start = _Position(k.b.constant(results.at[line.axis]) * line.stride)
    run = [_Columns(start, s.run, results.multiples[line.axis] * line.stride)] if s.run else []
    return run + [_Columns(_position(k, line, results, offset)) for offset in s.singles]


def _site(s: TapSchedule, results: Site, row: _Row, columns: _Columns) -> Site:
    """The elements of `columns` in one row, with the channels of each column side by side."""
    at, multiples = list(results.at), dict(results.multiples)
    for taps, position in zip(s.outer, row):
        at[taps.axis], multiples[taps.axis] = position.at, 1
    at[s.line.axis], multiples[s.line.axis] = columns.start.at, columns.multiple
    along_line, along_channels = zip(*itertools.product(columns.offsets, range(s.channels)))
    deltas = {s.line.axis: along_line, len(at) - 1: along_channels}
    return Site(tuple(at), len(along_line), deltas, multiples=multiples)


def _fold_rows(
    k: Kernel, s: TapSchedule, columns: _Columns, rows: Sequence[_Row], loaded: Sequence[_State]
) -> _State:
    """The state of each of `columns`, from what was `loaded` in each row."""
    states = (_without_padding(k, s, state, row) for state, row in zip(loaded, rows))
    return _without_padding(k, s, _fold(k, s, states), [columns.start])


def _fold_columns(k: Kernel, s: TapSchedule, groups: Sequence[_State]) -> _State:
    """The state of each window, from those of the groups of columns."""
    joined = [concatenated(values) for values in zip(*groups)]
    first_lane = {offset: number * s.channels for number, offset in enumerate([*s.run, *s.singles])}
    # Tap t of all the windows is one shuffle of the columns.
    lanes_by_tap = [
        [first_lane[offset] + channel for offset in offsets for channel in range(s.channels)]
        for offsets in zip(*s.line.windows)
    ]
    return _fold(k, s, ([value.shuffle(lanes) for value in joined] for lanes in lanes_by_tap))


def _without_padding(k: Kernel, s: TapSchedule, state: _State, positions: Iterable[_Position]) -> _State:
    """`state`, or the fold's identity if any of `positions` is padding."""
    for position in positions:
        if position.is_data is not None:
            state = only_if(k, s.folding, position.is_data, state)
    return state


def _fold(k: Kernel, s: TapSchedule, states: Iterable[_State]) -> _State:
    return functools.reduce(functools.partial(s.folding.combine, k.xp), states)
