"""The CPU schedule of a stencil: its axes, tiles and scratch, and its passes as tables of arguments."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from xops._ir.element import Unsupported
from xops._ir.folds import Folding
from xops._ir.program import Program, StencilTask
from xops._ir.sizes import greatest, is_short, least, plain
from xops._ir.sums import COUNT, SUM
from xops._ir.windows import Window, pooled_shape
from xops_backends.codegen import axes
from xops_backends.codegen.arguments import Arguments
from xops_backends.codegen.machine import Machine
from xops_backends.codegen.stencils import Axis
from xops_backends.cpu.kernel import Scheduled, bytes_per_element, even_extent, fixed_steps, tiling
from xops_backends.cpu.stencils.folding import BoundPass, Group
from xops_backends.cpu.stencils.passes import MOST_UNROLLED, Pass, Spacing, Term, planned
from xops_backends.cpu.stencils.rows import Walk
from xops_backends.cpu.stencils.writer import MOST_STORED_LANES, StencilSchedule, write

_FIRST_CACHE, _SECOND_CACHE = 32 << 10, 384 << 10  # the bytes of each that scratch may take
_SHORTEST_ROW = 1280  # bytes; shorter ones spend their time on borders, and waiting for memory
_MOST_SCRATCH = 256 << 20
_FEW_CHANNELS, _WHOLE_CHANNELS, _CHANNELS_IN_A_TILE = 4, 64, 128
_TILE_WORK = 1 << 20  # as bytes moved
_ROWS_PER_REREAD = 4  # a tile has this many rows for each that its neighbour loads too
_REGISTERS, _REGISTERS_IF_LONG = 4, 8  # of one running result; in a long pass each waits for its last step
_TERMS_PER_BYTE = 4  # how many bytes of terms are folded in the time that one is moved
_MOST_SHUFFLED, _FURTHEST_SHUFFLED = 16, 384  # terms, and bytes
_SLACK = 640  # elements after a unit, which the last vectors of a pass may touch


def schedule(task: StencilTask, arguments: Arguments, machine: Machine) -> Scheduled[StencilSchedule]:
    groups = _arranged(task)
    shape, folding = axes.sizes_of(groups, task.shape), task.folding
    windows = [task.windows[group[0]] if group else None for group in groups]
    load, store = axes.regrouped(task.load, groups), axes.regrouped(task.store, groups)
    rows, line = (w or Window(size, size, 1) for w, size in zip(windows[-3:-1], shape[-3:-1]))
    spacings = [Spacing(plain(w.stride), plain(w.dilation)) for w in (rows, line)]
    are_exact = not any(dtype.is_float for dtype in folding.dtypes)
    pooled = tuple([group[0] for group, window in zip(groups, windows) if window])
    subtracts = are_exact and all(reducer in (SUM, COUNT) for reducer in folding.reducers)
    plan = planned(task.taps, pooled, spacings[0], spacings[1], folding.is_idempotent, are_exact, subtracts)

    outputs = pooled_shape(shape, windows)
    is_whole = not groups[-1] or shape[-1] <= _WHOLE_CHANNELS
    pixel = plain(shape[-1]) if is_short(shape[-1], _FEW_CHANNELS) else 0
    channels = shape[-1] if is_whole else least(shape[-1], _CHANNELS_IN_A_TILE)
    nbytes, units = (
        sum(d.itemsize for d in folding.dtypes),
        plan.height * plan.slot + plan.together * plan.spare,
    )
    cache = _FIRST_CACHE if units * _SHORTEST_ROW <= _FIRST_CACHE else _SECOND_CACHE
    pixels = greatest(max(cache // units, _SHORTEST_ROW) // (nbytes * channels), max(4 * plan.extra, 1))
    pixels = even_extent(line.outputs, pixels, 16)
    pitch = ((pixels + plan.extra) * channels + _SLACK + 63) // 128 * 128 + 64  # odd, for the cache's sets
    if pitch * units * nbytes > _MOST_SCRATCH:
        raise Unsupported("the rows of one window would take too much scratch memory")
    terms = sum([step.copies * step.terms for step in (*plan.entering, plan.down, *plan.across)])
    each = bytes_per_element(load) + bytes_per_element(store) + terms * nbytes // _TERMS_PER_BYTE
    height = greatest(
        _TILE_WORK // (pixels * channels * each), _ROWS_PER_REREAD * plan.height // rows.stride + 1
    )
    extents = [1] * (len(shape) - 3) + [even_extent(rows.outputs, height, plan.together), pixels, channels]
    for axis in range(len(shape) - 3)[-1:]:  # small images go several to a tile
        extents[axis] = least(greatest(height // rows.outputs, 1), outputs[axis])
    tiled, tiles = tiling(arguments, outputs, extents, fixed_last=bool(pixel))

    def walk(program: Program, stride: int) -> tuple[Program, Walk]:
        """`stride` is along the line."""
        last, width = len(shape) - 1, machine.lanes(min([dtype.itemsize for dtype in folding.dtypes]))
        if not groups[-1]:
            found = Walk("line", width, stride)
        elif is_whole and stride == 1 and axes.is_contiguous(program.accesses, last - 1, last, channels):
            found = Walk("flat", width, stride)
        elif pixel:
            found = Walk("pixels", min(width, 16), stride, pixel)
        else:
            found = Walk("channels", width, stride)
        along = {"line": [last - 1], "pixels": [last - 1, last]}.get(found.lanes, [last])
        return arguments.program(program, fixed_steps(along, found.channels)), found

    def bound(passes: Sequence[Pass]) -> tuple[BoundPass, ...]:
        return tuple([_bound(step, folding, pixel, machine, arguments) for step in passes])

    found = StencilSchedule(
        folding,
        task.pad_mode,
        *walk(load, spacings[1].stride),
        *walk(store, 1),
        tuple([w and Axis.of(w, arguments) for w in (*windows[:-3], rows, line, None)]),
        tiled,
        arguments.integer(pitch),
        arguments.integer(plan.extra),
        arguments.integer(plan.height),
        arguments.integer(plan.slot),
        arguments.integer(plan.spare),
        plan.phases,
        plan.together,
        plan.lead,
        bound(plan.entering),
        bound([plan.down])[0],
        bound(plan.across),
    )
    return Scheduled(write, found, tiles, math.prod(outputs) * each)


def _arranged(task: StencilTask) -> axes.Groups:
    """Any other axes, then the planes', the rows' (which need not be pooled), the line and the channels."""
    written = task.store.data[task.store.results[0]]
    kept = [axis for axis, size in enumerate(task.shape) if task.windows[axis] or not is_short(size, 1)]
    groups = axes.merged_unless_pooled(task, sorted(kept, key=lambda axis: -abs(written.step(axis))))
    channels = [] if task.windows[groups[-1][0]] else groups.pop()
    groups.sort(key=lambda group: bool(task.windows[group[0]]))
    return [*[[]] * (len(groups) == 1), *groups, channels]


def _bound(step: Pass, folding: Folding, pixel: int, machine: Machine, arguments: Arguments) -> BoundPass:
    """`pixel` is the number of channels, if that is compiled in, and else 0."""
    together = 1 + max([max(group.rows) for group in step.groups], default=0)
    registers = machine.registers // 2 // together // len(folding.dtypes)
    is_long = step.terms > MOST_UNROLLED
    registers = min(max(registers, 1), _REGISTERS_IF_LONG if is_long else _REGISTERS)
    lanes = machine.vector_bytes // max(d.itemsize for d in folding.dtypes) << registers.bit_length() - 1
    groups = []
    for terms, in_ring, rows in step.groups:
        units, shifts, weights = zip(*terms)
        shuffled: tuple[tuple[int, int], ...] = ()
        if together == 1 and pixel and _gains_from_shuffles(terms, pixel, folding, machine):
            shuffled = tuple([(units.index(unit), shift * pixel) for unit, shift in zip(units, shifts)])
        is_unrolled = shuffled or len(terms) <= (MOST_UNROLLED if together == 1 else 1)
        count = len(terms) if is_unrolled else arguments.integer(len(terms))
        places = arguments.table(np.array([units, shifts], np.int64).T)
        tables = [arguments.table(np.array(weights).astype(d.numpy)) for d in folding.dtypes if weights[0]]
        groups.append(Group(rows, in_ring, count, places, tuple(tables), shuffled))
    if not (is_long or step.extra):  # it may write the result
        lanes = min(lanes, MOST_STORED_LANES)
    target, extra = map(arguments.integer, (step.target, step.extra))
    return BoundPass(tuple(groups), target, extra, step.copies, lanes)


def _gains_from_shuffles(terms: Sequence[Term], pixel: int, folding: Folding, machine: Machine) -> bool:
    """In AVX-512 every shifted load straddles two cache lines, which is slower than a shuffle."""
    sizes, shifts = [dtype.itemsize for dtype in folding.dtypes], [term.shift for term in terms]
    has_shuffle = machine.vector_bytes == 64 and (min(sizes) > 2 or "avx512vbmi" in machine.features)
    is_near = (max(shifts) - min(*shifts, 0)) * pixel * max(sizes) <= _FURTHEST_SHUFFLED
    return has_shuffle and is_near and 2 * len({term.unit for term in terms}) <= len(terms) <= _MOST_SHUFFLED
