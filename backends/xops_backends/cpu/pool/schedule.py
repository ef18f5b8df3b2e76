"""The CPU schedule of a pool: its methods and tiles, with every size turned into an argument."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from xops._ir.program import Program, WindowTask
from xops._ir.sizes import is_one, is_open, is_short, least
from xops._ir.windows import Window, pooled_shape
from xops_backends.codegen import axes
from xops_backends.codegen.arguments import Arguments, Size
from xops_backends.codegen.machine import Machine
from xops_backends.codegen.sites import Lanes
from xops_backends.cpu.kernel import Scheduled, bytes_per_element, fixed_steps, tiling
from xops_backends.cpu.pool.choice import choose
from xops_backends.cpu.pool.extents import TILE_WORK, StashShape, choose_extents, rounded_up, stash_shapes
from xops_backends.cpu.pool.lines import Pieced
from xops_backends.cpu.pool.passes import PoolSchedule, write
from xops_backends.cpu.pool.scratch import Stash
from xops_backends.cpu.pool.tile import Pool, WindowArguments

_SLACK_MULTIPLE = 64  # elements: whole cache lines of any dtype, so that slack misaligns no stash
_AHEAD_IN_LONG_ROWS, _UNCACHED_WORK = 512, 8 << 20  # bytes; a prefetch only slows a smaller call


class BlockedTask(NamedTuple):
    """A simplified task. Along its first pooled axis, `blocks` loads the folds of every `block` strides."""

    task: WindowTask
    blocks: Program | None = None
    block: int = 0


def schedule(
    given: WindowTask | BlockedTask, arguments: Arguments, machine: Machine
) -> Scheduled[PoolSchedule]:
    task, blocks, block = (
        given if isinstance(given, BlockedTask) else BlockedTask(axes.simplify_windows(given))
    )
    shape, windows, folding, load, store = task
    pooled = {axis: window for axis, window in enumerate(windows) if window}
    rank, line, channels = len(shape), max(pooled), shape[-1]
    outputs = pooled_shape(shape, windows)
    work = math.prod(shape) * bytes_per_element(load) + math.prod(outputs) * bytes_per_element(store)

    lanes, methods = choose(task, pooled, machine, block)
    # Compiling the channels in spares their masks, but takes a kernel for each count. Small calls do without.
    is_narrow = not lanes.channels and is_short(channels, lanes.width - 1)
    pixel = channels if is_narrow and (is_open(work) or work > TILE_WORK) else 0
    shapes = stash_shapes(task, line, lanes, methods)
    extents = choose_extents(task, lanes, methods, shapes, outputs, work)

    tiled, tiles = tiling(arguments, outputs, extents, fixed_last=bool(lanes.channels or pixel))
    workspace = rounded_up(methods[-1].workspace(pooled[line], lanes), _SLACK_MULTIPLE)
    stashes, scratch = _placed(shapes, extents, line, pooled[line], lanes, arguments, workspace)
    is_fixed = fixed_steps(range(rank - (2 if lanes.channels else 1), rank), lanes.channels)
    unrolled = [axis for method in methods if method.unrolls for axis in method.axes]
    pool = Pool(
        folding,
        arguments.program(load, is_fixed),
        arguments.program(store, is_fixed),
        tuple([w and _as_arguments(w, axis in unrolled, arguments) for axis, w in enumerate(windows)]),
        lanes,
        pixel,
        arguments.integer(least(work // _UNCACHED_WORK, 1) * _AHEAD_IN_LONG_ROWS),
        blocks and arguments.program(blocks, is_fixed),
    )
    keeps_line = any(line not in method.axes for method in methods[:-1])
    flat_scratch = keeps_line and line == rank - 2 and not is_one(channels) and extents[-1] == channels
    flat_input = flat_scratch and axes.is_contiguous(load.accesses, line, line + 1, channels)
    bound = PoolSchedule(
        pool, tuple(methods), stashes, tiled, flat_scratch, flat_input, arguments.integer(scratch)
    )
    return Scheduled(write, bound, tiles, work)


def _placed(
    shapes: Sequence[StashShape],
    extents: Sequence[int],
    line: int,
    window: Window,
    lanes: Lanes,
    arguments: Arguments,
    used: int,
) -> tuple[tuple[Stash, ...], int]:
    """The stashes in scratch after `used` elements, and its size in elements. `window` is the line's."""
    stashes = []
    for shape in shapes:
        reader, (strides, size) = shape.reader, shape.layout(extents)
        slack = rounded_up(reader.overreach(window, lanes) * max(lanes.channels, 1), _SLACK_MULTIPLE)
        start = arguments.integer(used)
        used += size + slack
        run_starts = []
        for _ in range(reader.levels if type(reader) is Pieced else 0):
            run_starts.append(arguments.integer(used))
            used += (strides[line - 1] if line else size) + slack
        steps: list[Size] = [*map(arguments.integer, strides[:-1]), 1]
        if lanes.channels:
            steps[-2] = lanes.channels
        stashes.append(Stash(start, tuple(steps), arguments.integer(size), tuple(run_starts)))
    return tuple(stashes), used


def _as_arguments(window: Window, is_unrolled: bool, arguments: Arguments) -> WindowArguments:
    size = window.size if is_unrolled else arguments.integer(window.size)
    stride = window.stride if is_unrolled else arguments.integer(window.stride)
    length, outputs, before = map(arguments.integer, (window.length, window.outputs, window.before))
    return WindowArguments(length, outputs, size, stride, window.dilation, before, window.adaptive)
