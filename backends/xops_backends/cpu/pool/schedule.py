"""The CPU schedule of a pool: which passes fold its axes, and how large a tile is.

A window is folded one axis at a time, from the outermost. The first pass reads the input, the last
writes the result, and between them a tile's partial results stay in scratch that fits the cache.
`passes` writes the code.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any

from xops._ir.program import WindowTask
from xops._ir.windows import Window
from xops_backends.codegen import axes
from xops_backends.codegen.arguments import Arguments, Size
from xops_backends.codegen.machine import Machine
from xops_backends.codegen.sites import Lanes
from xops_backends.cpu.kernel import Scheduled, bytes_per_element, fixed_steps, tiling
from xops_backends.cpu.pool import passes
from xops_backends.cpu.pool.tile import Pass, PoolSchedule, Stash

_MOST_TAPS = 7  # unrolled in one pass
_MOST_SHARED_TAPS = 14
_MOST_LINE_TAPS = 16
_MOST_TOGETHER = 4  # windows that share their taps
_MOST_BATCHED = 16
_SMALL_PLANE_BYTES = 4 << 10
_SCRATCH_BYTES = 12 << 10
_RUNNING_SCRATCH_BYTES = 256 << 10
_TILE_BYTES = 128 << 10


def schedule(task: WindowTask, arguments: Arguments, machine: Machine) -> Scheduled:
    task = axes.simplify_windows(task)
    shape, windows, folding, load, store = task
    rank, line, channels = len(shape), _pooled(task)[-1], shape[-1]
    outputs = tuple(window.outputs if window else size for window, size in zip(windows, shape))
    work = math.prod(shape) * bytes_per_element(load) + math.prod(outputs) * bytes_per_element(store)

    lanes = _choose_lanes(task, machine)
    pixel = channels if not lanes.channels and channels < lanes.width and work > _TILE_BYTES else 0
    steps = _choose_passes(task, lanes, machine)
    if (
        folding.reducers[0].gains_from_order
        and steps[0].method in ("taps", "shared")
        and load.data[load.results[1]]
    ):
        order = [load.data[load.results[1]].step(axis) for axis in steps[0].axes]
        steps[0] = steps[0]._replace(in_order=order == sorted(order, reverse=True))
    extents = _choose_extents(task, steps, lanes, outputs, work)
    tiled, tiles = tiling(arguments, outputs, extents, fixed_last=bool(lanes.channels or pixel))
    steps, scratch = _with_stashes(task, steps, lanes, extents, arguments)

    # A line's channels and pixels are one run, unless the load program tells them apart.
    flat = line == rank - 2 and channels > 1 and extents[-1] == channels
    is_fixed = fixed_steps(range(rank - 1 - bool(lanes.channels), rank), lanes.channels)
    bound = PoolSchedule(
        folding,
        arguments.program(load, is_fixed),
        arguments.program(store, is_fixed),
        tuple(window and _bound(window, axis, steps, arguments) for axis, window in enumerate(windows)),
        tuple(steps),
        tiled,
        lanes,
        pixel,
        flat,
        flat and axes.is_contiguous(load.accesses, line, line + 1, channels),
        arguments.integer(scratch),
    )
    return Scheduled(passes.write, bound, tiles, work)


def _pooled(task: WindowTask) -> list[int]:
    return [axis for axis, window in enumerate(task.windows) if window]


def _choose_lanes(task: WindowTask, machine: Machine) -> Lanes:
    shape, (first, *_), line = task.shape, _pooled(task), _pooled(task)[-1]
    itemsize = max(dtype.itemsize for dtype in task.folding.dtypes)
    lanes = Lanes(machine.vector_bytes // itemsize, overlaps=True)
    few = shape[-1] <= 4 or (shape[-1] in (6, 8, 16) and shape[-1] * itemsize <= 16)
    if line != len(shape) - 2 or not few:
        return lanes
    lanes, row = lanes._replace(channels=shape[-1]), shape[line] * shape[-1]
    small = math.prod(shape[first:]) * itemsize <= _SMALL_PLANE_BYTES and row <= 3 * lanes.width
    if not (first and small and shape[first - 1] >= 16):
        return lanes
    # Many small planes: a row is too short to pay for its set-up, so each is done for all planes at once.
    half = row * itemsize <= 32 < machine.vector_bytes
    return lanes._replace(width=lanes.width >> half, innermost=first - 1)


def _with_stashes(
    task: WindowTask, steps: list[Pass], lanes: Lanes, extents: list[int], arguments: Arguments
) -> tuple[list[Pass], int]:
    """`steps` with their places in scratch, and its size in elements of each channel of the fold."""
    placed, used, line = [], 0, _pooled(task)[-1]
    for number, (step, following) in enumerate(itertools.pairwise(steps)):
        strides, size = _stash_layout(task, steps, number, lanes, extents)
        # Vectors that start within a stash may read on past it, by up to one round of a line's taps.
        slack = _rounded_up(lanes.width * max(lanes.channels, 1) * (following.stride + 1), 64)
        starts = []
        for length in (size, *[strides[line - 1] if line else size] * following.levels):
            starts.append(arguments.integer(used))
            used += length + slack
        fixed: list[Size] = [*map(arguments.integer, strides[:-1]), 1]
        if lanes.channels:
            fixed[-2] = lanes.channels
        placed.append(step._replace(stash=Stash(tuple(starts), tuple(fixed), arguments.integer(size))))
    return [*placed, steps[-1]], used


def _bound(window: Window, axis: int, steps: Sequence[Pass], arguments: Arguments) -> Any:
    """`window` with arguments for its sizes, except those that shape the code."""
    unrolled = any(axis in step.axes and step.method in ("taps", "shared", "line") for step in steps)
    length, outputs, size, stride, dilation, before, _, adaptive = window
    fields: Any = (size, stride) if unrolled else (arguments.integer(size), arguments.integer(stride))
    sized: Any = (*map(arguments.integer, (length, outputs)), *fields, dilation, arguments.integer(before))
    return Window._make((*sized, 0, adaptive))


def _choose_passes(task: WindowTask, lanes: Lanes, machine: Machine) -> list[Pass]:
    pooled = [(axis, window) for axis, window in enumerate(task.windows) if window]
    costly = sum(step.kind == "Apply" for step in task.load.instructions) > 3
    if lanes.channels == 1 and machine.masks(1) and not costly and _is_direct([w for _, w in pooled]):
        line = pooled[-1][1]
        abut = line.size == line.stride == line.span
        return [Pass("taps", tuple(axis for axis, _ in pooled), shuffles=abut)]
    steps: list[Pass] = []
    for axis, window in pooled:
        step = _pass_for(axis, window, lanes, is_line=axis == pooled[-1][0])
        if step.method == "within" and lanes.channels == 1:
            step = _batched(step, task)
        previous = steps[-1] if steps else None
        if previous and previous.method == step.method == "taps":
            together = [task.windows[a] for a in (*previous.axes, axis)]
            # Windows that do not overlap gain nothing from passes of their own.
            if math.prod(w.size for w in together if w) <= 8 and all(
                w and w.size <= w.stride for w in together
            ):
                steps[-1] = previous._replace(
                    axes=(*previous.axes, axis), whole=previous.whole and step.whole
                )
                continue
        steps.append(step)
    window = pooled[0][1]
    if steps[0].method == "line" or (
        costly and steps[0].method in ("taps", "shared") and window.size > 2 * window.stride
    ):
        steps.insert(0, Pass("copy"))
    if steps[-1].method in ("accumulate", "running"):
        steps.append(Pass("copy"))
    return steps


def _batched(step: Pass, task: WindowTask) -> Pass:
    """`step` for several windows at once, along the innermost axis that has enough of them."""
    (line,) = step.axes
    along: Any = task.windows[line]
    if step.width > _MOST_BATCHED or along.size > (8 if along.adaptive else 2) * step.width:
        return step  # the fold across the lanes is a small part of a long window
    for axis in reversed(range(line + 1)):
        window = task.windows[axis]
        if (outputs := window.outputs if window else task.shape[axis]) >= 4:
            together = min(_MOST_BATCHED, 1 << (outputs - 1).bit_length())
            return step._replace(method="batched", together=together, batch_axis=axis)
        if window and window.adaptive:
            break
    return step


def _is_direct(windows: Sequence[Window]) -> bool:
    """Whether scratch would save no work: the windows are short and whole, and share no rows."""
    *outer, line = windows
    return (
        all(window.is_whole for window in windows)
        and all(window.size <= window.stride for window in outer)
        and math.prod(window.size for window in windows) <= 8
        and line.stride <= 4 < line.outputs
    )


def _pass_for(axis: int, window: Window, lanes: Lanes, is_line: bool) -> Pass:
    size, stride = window.size, window.stride
    in_lanes = is_line and bool(lanes.channels)
    overlapping = size >= 4 * stride and window.outputs >= 4 and not window.adaptive
    together = min((size - 1) // stride + 1, _MOST_TOGETHER)
    unrolls = not in_lanes and not window.adaptive
    shares = together > (2 if window.is_whole else 1)  # its clamps cost nothing more where there is padding
    if unrolls and shares and size <= _MOST_SHARED_TAPS and window.dilation == 1:
        return Pass("shared", (axis,), window.is_whole, together=together)
    if unrolls and size <= _MOST_TAPS:
        return Pass("taps", (axis,), window.is_whole)
    if is_line and not window.adaptive and window.before + window.overhang <= 2 * window.length + 64:
        most = _MOST_LINE_TAPS if window.outputs < 8 * lanes.width or not overlapping else 8
        if size <= most and (stride <= 8 and window.outputs > 1 if in_lanes else overlapping):
            shuffles = in_lanes and window.span <= lanes.step + stride
            return Pass("line", (axis,), window.is_whole, stride=stride, shuffles=shuffles)
        if overlapping:
            return Pass("line", (axis,), window.is_whole, levels=(size.bit_length() - 1) // 2, stride=stride)
    if in_lanes:
        lanes_for_size = 1 << (size * lanes.channels - 1).bit_length()
        width = (
            4 * lanes.width
            if size >= 32 * lanes.width and lanes.channels < 3
            else min(lanes.width, lanes_for_size)
        )
        return Pass("within", (axis,), window.is_whole, width=width)
    return Pass("running" if overlapping and window.dilation == 1 else "accumulate", (axis,), window.is_whole)


def _choose_extents(
    task: WindowTask, steps: list[Pass], lanes: Lanes, outputs: tuple[int, ...], work: int
) -> list[int]:
    """Halve a tile's axes, outermost first, until its scratch fits the cache and threads can share."""
    rank, element = len(outputs), sum(dtype.itemsize for dtype in task.folding.dtypes)
    running = [step.axes[0] for step in steps if step.method == "running"]
    budget = (_RUNNING_SCRATCH_BYTES if running else _SCRATCH_BYTES) // element
    budget *= 1 if lanes.innermost is None else 2
    extents = list(outputs)

    def scratch() -> int:
        return sum(_stash_layout(task, steps, number, lanes, extents)[1] for number in range(len(steps) - 1))

    def tiles() -> int:
        return math.prod([-(-size // extent) for size, extent in zip(outputs, extents)])

    vector_axis = rank - 2 if lanes.channels else rank - 1
    for axis, window in enumerate(task.windows[: vector_axis + 1]):
        multiple, least, wanted = 1, 1, work // _TILE_BYTES
        if axis in running and window:
            multiple = window.size // window.stride + 1
        elif window and axis not in steps[0].axes:  # the rows that neighbouring tiles share are folded twice
            least = 8 * (window.span - window.stride) // window.stride
        multiple = max([multiple, *(step.together for step in steps if axis == _grouped_axis(step))])
        if axis == vector_axis and steps[-1].method not in ("within", "batched"):
            multiple, least = lanes.width, max(least, 16 * lanes.width if tiles() > 1 else 1)
            wanted = wanted if lanes.channels else min(wanted, 8)
        while extents[axis] >= 2 * least and (tiles() < wanted or scratch() > budget):
            half = _rounded_up(-(-extents[axis] // 2), multiple)
            if half >= extents[axis]:
                break
            extents[axis] = half
    return extents


def _grouped_axis(step: Pass) -> int | None:
    return step.batch_axis if step.method == "batched" else step.axes[0] if step.method == "shared" else None


def _stash_layout(
    task: WindowTask, steps: list[Pass], number: int, lanes: Lanes, extents: list[int]
) -> tuple[list[int], int]:
    """The strides and size, in elements, of what pass `number` leaves in scratch."""
    folded = {axis for step in steps[: number + 1] for axis in step.axes}
    following = steps[number + 1]
    line = _pooled(task)[-1]
    strides, size = [0] * len(extents), 1
    for axis in reversed(range(len(extents))):
        window, extent = task.windows[axis], extents[axis]
        if window and axis not in folded:
            reach = (
                extent * window.length // window.outputs + 2
                if window.adaptive
                else (extent - 1) * window.stride + window.span
            )
            extent = reach if following.method == "line" and axis == line else min(reach, window.length)
        elif steps[number].method == "running" and axis in steps[number].axes:
            extent += 1  # for the running result
        strides[axis] = size
        size *= extent
        if axis == line:
            size = _rounded_up(size, lanes.width)
    return strides, size


def _rounded_up(size: int, multiple: int) -> int:
    return -(-size // multiple) * multiple
