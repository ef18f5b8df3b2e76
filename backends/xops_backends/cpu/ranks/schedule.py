"""Chooses the method of a median, quantile or mode, and its tiles. All methods give the same bits."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from xops._ir.element import Unsupported
from xops._ir.program import RankTask, outputs_of
from xops._ir.sizes import greatest, is_open, is_short, least
from xops._ir.windows import Window
from xops._runtime import threads
from xops_backends.codegen import axes
from xops_backends.codegen.arguments import Arguments
from xops_backends.codegen.machine import Machine
from xops_backends.codegen.ranks import tasks
from xops_backends.codegen.ranks.keys import Keyed
from xops_backends.codegen.sites import Lanes
from xops_backends.cpu.kernel import (
    Kernel,
    Scheduled,
    bytes_per_element,
    even_extent,
    extents_within,
    fixed_steps,
    tiling,
)
from xops_backends.cpu.ranks import each, histogram, network, sorting, tree
from xops_backends.cpu.ranks.tile import RankSchedule

_MOST_NETWORK_TAPS = 125  # more take too long to compile
_MOST_RAGGED_TAPS, _MOST_MODE_TAPS = 81, 64  # these drop fewer comparisons; a count must fit int8
_MOST_UNSHARED_VECTORS = 6  # of a window that slides along one axis; a tree is quicker for more
_MOST_TAPS_FOR_FOUR_ROWS = 25  # larger networks do two rows at once, which halves their code
_MOST_NETWORK_REACH = 1 << 14  # keys that a window and its stride span, so that a tile fits the cache
_MOST_WASTE = 4  # keys that a tile may stage for each that its windows hold, given their strides or dilations
_MOST_CHANNELS = 4  # that vectors run over together with the line
_MOST_FLAT_CHANNELS = 256  # likewise, where both are one run in memory; more fill vectors by themselves
_WIDEST_REGISTERS = 4  # that a vector of a program's widest dtype may take
_ROW_BYTES = 8 << 10  # of a network's keys; the prefetcher needs long runs
_WINDOW_ROWS_BYTES = 24 << 10  # of the rows that one window lies in, which should fit the first cache
_TILE_BYTES = 8 << 10  # short rows are done together up to it
_HALOS_IN_A_TILE = 4  # its rows, at least, for each that it shares with the next and so stages twice
_HISTOGRAM_COLUMNS, _HISTOGRAM_ROWS = 128, 128  # of results in a tile, at least
_SPANS_IN_A_TILE = 3  # the results along each axis of a tree's tile, in windows; fewer sort too much twice
_MOST_PARTS = 4  # tiles within the span of one window, which each sort all of it
_FEWEST_TREE_KEYS = 900  # fewer do not pay for the tallies of their sort
_FEWEST_OVERLAPS = 4  # windows along the line that hold each key, for a tree to gain from sorting it once
_TAPS_IN_A_TILE = 1 << 14  # of windows that are done one by one
_WORK_OF_A_STEP = 64  # a sort's or a tree's for one key, as the bytes that could be moved meanwhile


class _Choice(NamedTuple):
    write: Callable[[Kernel, RankSchedule], None]
    task: RankTask  # with its axes as the method wants them
    extents: Sequence[int]
    work: int  # for each result
    depth: int = 0
    channels: int = 0  # as in `Lanes`
    is_flat: bool = False


def schedule(task: RankTask, arguments: Arguments, machine: Machine) -> Scheduled[RankSchedule]:
    task = tasks.simplified(task)
    keyed = Keyed(task.ranking, task.load, task.store)
    itemsize, lanes = keyed.dtype.itemsize, machine.vector_bytes // keyed.dtype.itemsize
    choice = _network(task, itemsize, lanes) or _histogram(task, itemsize) or _tree(task) or _each(task)
    (shape, windows, ranking, load, store), outputs = choice.task, outputs_of(choice.task)
    along = range(len(shape) - 1 - bool(choice.channels), len(shape))
    if choice.write is each.write:
        along = range(line := tasks.pooled_axes(choice.task)[-1], line + 1)
    widest = max(axes.itemsizes(load, along) + axes.itemsizes(store, along), default=1)
    width = min(lanes, _WIDEST_REGISTERS * machine.vector_bytes // widest)
    tiled, tiles = tiling(arguments, outputs, choice.extents, fixed_last=bool(choice.channels))
    is_fixed = fixed_steps(along, choice.channels)
    bound = RankSchedule(
        Keyed(ranking, arguments.program(load, is_fixed), arguments.program(store, is_fixed)),
        tuple([tasks.as_arguments(window, arguments, choice.write is network.write) for window in windows]),
        tiled,
        Lanes(width, choice.channels, overlaps=True),
        choice.write is not each.write and ranking.lacks_taps(windows),
        choice.depth,
        choice.is_flat,
    )
    work = math.prod(shape) * bytes_per_element(load)
    return Scheduled(
        choice.write, bound, tiles, work + math.prod(outputs) * (bytes_per_element(store) + choice.work)
    )


def _is_regular(window: Window) -> bool:
    return not window.adaptive and not is_open(window.size) and window.stride <= _MOST_WASTE * window.span


def _evenly(size: int, most: int, multiple: int = 1) -> int:
    return least(size, even_extent(size, most, multiple))


def _suits_a_network(task: RankTask, lanes: int) -> bool:
    ranking, pooled = task.ranking, [window for window in task.windows if window]
    is_ragged, taps = len(task.load.results) > 1 or ranking.lacks_taps(pooled), ranking.most(pooled)
    most = _MOST_MODE_TAPS if ranking.q is None else _MOST_RAGGED_TAPS if is_ragged else _MOST_NETWORK_TAPS
    if any(w.adaptive for w in pooled) or not is_short(taps, most) or not all(map(_is_regular, pooled)):
        return False
    if len(pooled) == 1 and taps > _MOST_UNSHARED_VECTORS * lanes and _tree(task):
        return False
    return math.prod([w.span + w.stride for w in pooled]) <= _MOST_NETWORK_REACH


def _network(task: RankTask, itemsize: int, lanes: int) -> _Choice | None:
    if not _suits_a_network(task, lanes):
        return None
    free, pooled = [axis for axis, w in enumerate(task.windows) if not w], tasks.pooled_axes(task)
    if len(task.shape) - pooled[-1] > 2:  # only one axis may follow the line
        task = tasks.regrouped(task, [[axis] for axis in (*free[:-1], *pooled, free[-1])])
    elif free and task.windows[-1] and is_short(task.windows[-1].outputs, lanes // 8 or 1):
        task = tasks.with_last(task, free[-1])  # or most lanes would be idle
    line, taps = tasks.pooled_axes(task)[-1], task.ranking.most(task.windows)
    above, window = (None, *task.windows)[line : line + 2]
    shares = above and above.dilation == 1 and above.size > above.stride
    rows = 1 if not shares else 4 if taps <= _MOST_TAPS_FOR_FOUR_ROWS and task.ranking.q is not None else 2

    channels, is_flat = 0, False
    if window and line < len(task.shape) - 1:
        count, accesses = task.shape[-1], task.load.accesses + task.store.accesses
        is_flat = window.stride == 1 and count <= _MOST_FLAT_CHANNELS
        is_flat = is_flat and axes.is_contiguous(accesses, line, line + 1, count)
        channels = count if not is_flat and is_short(count, _MOST_CHANNELS) else 0
    extents = _network_extents(task, itemsize, lanes, rows, is_flat or bool(channels))
    return _Choice(network.write, task, extents, taps * itemsize // 2, rows, channels, is_flat)


def _network_extents(task: RankTask, itemsize: int, lanes: int, rows: int, has_pixels: bool) -> list[int]:
    """With `has_pixels`, a tile has all the channels."""
    outputs, line = outputs_of(task), tasks.pooled_axes(task)[-1]
    *outer, last = pooled = [window for window in task.windows if window]
    row = max(min(_ROW_BYTES, _WINDOW_ROWS_BYTES // math.prod([w.size for w in outer])) // itemsize, lanes)
    most_channels = max(row // last.span, lanes)
    extents = [size if has_pixels else _evenly(size, most_channels, lanes) for size in outputs[line + 1 :]]
    cells = greatest(row // math.prod(extents), 2 * last.span)
    extents.insert(0, _evenly(outputs[line], cells, 1 if extents else lanes))
    room = _TILE_BYTES // (itemsize * math.prod(extents) * math.prod([w.stride for w in pooled]))
    for axis in reversed(range(line)):
        w = task.windows[axis]
        fewest = max(_HALOS_IN_A_TILE * (w.span - w.stride) // w.stride, 1) if w else 1
        extents.insert(0, _evenly(outputs[axis], greatest(room, fewest), rows if axis == line - 1 else 1))
        room //= extents[0]
    return extents


def _pooled_last(task: RankTask, line: int) -> RankTask:
    order = sorted(range(len(task.shape)), key=lambda axis: (bool(task.windows[axis]), axis == line))
    return tasks.regrouped(task, [[axis] for axis in order])


def _histogram(task: RankTask, itemsize: int) -> _Choice | None:
    pooled = [window for window in task.windows if window]
    if itemsize > 1 or len(pooled) != 2 or task.ranking.footprint or not all(map(_is_regular, pooled)):
        return None
    if any(w.stride > 1 or w.dilation > 1 or w.is_global for w in pooled):
        return None
    if pooled[0].size > histogram.MOST_ROWS or task.ranking.most(pooled) > histogram.MOST_TAPS:
        return None
    task = _pooled_last(task, tasks.pooled_axes(task)[-1])
    fewest = _HISTOGRAM_ROWS, _HISTOGRAM_COLUMNS
    extents = [_evenly(w.outputs, max(count, 8 * w.size)) for w, count in zip(pooled, fewest)]
    return _Choice(histogram.write, task, [*[1] * (len(task.shape) - 2), *extents], 4 * _WORK_OF_A_STEP)


def _tree(task: RankTask) -> _Choice | None:
    pooled = {axis: window for axis, window in enumerate(task.windows) if window}
    if task.ranking.q is None or not all(map(_is_regular, pooled.values())):
        return None
    overlaps = {axis: w.size // w.stride for axis, w in pooled.items() if w.dilation == 1 and not w.is_global}
    line = max(reversed(overlaps), key=overlaps.__getitem__, default=None)
    if line is None or overlaps[line] < _FEWEST_OVERLAPS:
        return None
    if math.prod([w.dilation for w in pooled.values()]) > _MOST_WASTE:
        return None
    if any(w.span > _MOST_WASTE * w.length * w.outputs for w in pooled.values()):  # nearly all is padding
        return None
    task = _pooled_last(task, line)
    *outer, last = windows = [window for window in task.windows if window]
    # Each row of results fills the tree anew, so a tile is longest along the line.
    wanted = [1 if w.is_global or w.dilation > 1 else max(w.span // w.stride, 1) for w in outer]
    across = math.prod([(count - 1) * w.stride + w.span for count, w in zip(wanted, outer)])
    wanted.append(max(_SPANS_IN_A_TILE * last.span, _FEWEST_TREE_KEYS // across - last.span) // last.stride)
    keys = across * ((wanted[-1] - 1) * last.stride + last.span)
    if keys > tree.MOST_KEYS:
        return None
    # With few tiles, threads would be idle. Shorter ones sort more in all, but finish sooner.
    share = -(-math.prod(outputs_of(task)) // (threads.allowed() * math.prod(wanted[:-1])))
    shortest = max(last.span // (_MOST_PARTS * last.stride), _FEWEST_TREE_KEYS)
    wanted[-1] = least(wanted[-1], greatest(share, shortest))
    extents = [
        *[1] * (len(task.shape) - len(windows)),
        *[_evenly(w.outputs, n) for w, n in zip(windows, wanted)],
    ]
    moves = task.ranking.most(windows) // overlaps[line]
    return _Choice(tree.write, task, extents, (8 + moves) * _WORK_OF_A_STEP, tree.levels_for(keys))


def _each(task: RankTask) -> _Choice:
    outputs = outputs_of(task)
    taps = math.prod([w.size if task.ranking.pad_mode else w.most for w in task.windows if w])
    if task.ranking.q is None and taps > sorting.MOST_KEYS:
        raise Unsupported("a window has too many elements for a kernel's sort")
    extents = extents_within(outputs, _TAPS_IN_A_TILE // taps, [1] * len(outputs))
    return _Choice(each.write, task, extents, (taps + 64) * _WORK_OF_A_STEP // 2)
