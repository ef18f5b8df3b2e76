"""The CPU schedule of a map: casts, fused programs and gathers."""

from __future__ import annotations

import itertools
import math
from typing import Any, NamedTuple

from xops._ir.graph import Shape
from xops._ir.loops import FEW_CHANNELS
from xops._ir.program import LOADS, MapTask, Program
from xops._ir.sizes import greatest, is_open, is_short, least, plain
from xops_backends.codegen import axes, maths
from xops_backends.codegen.arguments import Arguments
from xops_backends.codegen.builder import Scalar, Vec
from xops_backends.codegen.machine import Machine
from xops_backends.codegen.sites import Lanes, Range, Site, loops, sweep
from xops_backends.cpu import gathers, line_gathers, lookup, pair_gathers
from xops_backends.cpu.kernel import (
    Kernel,
    Scheduled,
    Tiling,
    bytes_per_element,
    extents_within,
    fixed_steps,
    overflows_caches,
    tiling,
)

_TILE_BYTES = 64 << 10
_WORTH_SPECIALISING = 4096  # elements; below it, one kernel serves every short last axis and transposition
_BLOCK = 8  # the side of the square that a transposition moves at once
_MOST_PIXEL_BYTES = 16  # in such a square; larger pixels are worth moving one by one
_MOST_JOINED = 32
_WIDEST_STEP = 8  # elements; up to it, shuffling whole vectors beats a gather


class MapSchedule(NamedTuple):
    program: Program
    tiled: Tiling
    lanes: Lanes
    style: str  # "plain", "unrolled", "transposed" or "lookup"
    staged: gathers.Staging | None
    bypasses_caches: bool
    stores: tuple[tuple[int, ...], ...]  # in groups that are written as one
    joined: int  # if the last two axes are one loop, the size of the second; else 0


def schedule(task: MapTask, arguments: Arguments, machine: Machine) -> Scheduled[Any]:
    task = axes.simplify_map(task)
    if axes.gathered_axes(task.program):
        for special in (line_gathers.schedule, pair_gathers.schedule):
            if scheduled := special(task, arguments, machine):
                return scheduled
    return _schedule(task, arguments, machine)


def _schedule(task: MapTask, arguments: Arguments, machine: Machine) -> Scheduled[MapSchedule]:
    shape, program = task
    last, gathered = len(shape) - 1, axes.gathered_axes(program)
    large = is_open(count := math.prod(shape)) or count >= _WORTH_SPECIALISING
    lanes = _choose_lanes(program, shape, large, gathered, machine)
    whole_rows = bool(lanes.channels) or not lanes.ragged
    style, staged, joined, vector_axes = "plain", None, 0, [last - 1, last] if whole_rows else [last]
    if large and last and last in gathered and is_short(shape[last], gathers.MOST_UNROLLED):
        style, whole_rows = "unrolled", True
    elif large and not gathered and (moved := _transposed(task, pixel := _pixel(shape))):
        (shape, program), style, whole_rows = moved, "transposed", bool(pixel)
        lanes = Lanes(1, pixel, overlaps=not _may_be_in_place(program))
        vector_axes = [last - 2, last - 1, last] if whole_rows else [last - 1, last]
    elif large and not gathered and (joined := _joined(shape)):
        shape, last, vector_axes = (
            (*shape[:-2], plain(shape[-2]) * joined),
            last - 1,
            [last - 2, *vector_axes],
        )
        lanes = _choose_lanes(program, shape, large, gathered, machine)
    elif not whole_rows and len(program.results) == 1 and lookup.applies(program, machine):
        style, lanes = "lookup", Lanes(lookup.width(machine))
    elif not lanes.channels and (staged := gathers.staging(program, len(shape))):
        vector_axes.append(staged.axis)

    work = bytes_per_element(program)
    if style == "transposed":
        extents = [least(size, 16 * _BLOCK) if axis in vector_axes else 1 for axis, size in enumerate(shape)]
    else:
        multiples = [1] * last + [shape[last] if whole_rows else 16 * lanes.width]
        if lanes.channels:
            multiples[last - 1] = lanes.step
        # Gathered rows are fetched ahead only within a tile, so they get larger ones if enough remain.
        nbytes = least(greatest(count * work // 8, _TILE_BYTES), 4 * _TILE_BYTES) if staged else _TILE_BYTES
        extents = extents_within(shape, nbytes // work, multiples)
    tiled, tiles = tiling(arguments, shape, extents, fixed_last=whole_rows)
    bypass = machine.is_x86 and style != "transposed" and _is_past_the_caches(program, shape)
    rows = staged.axis if staged and staged.axis != last else None
    stores = axes.interleaved_stores(program, len(task.shape) - 1)
    channels = max(
        plain(shape[last] * whole_rows), *map(len, stores), _WIDEST_STEP * (large and style == "plain")
    )
    program = arguments.program(program, fixed_steps(vector_axes, channels, rows))
    bound = MapSchedule(program, tiled, lanes, style, staged, bypass, stores, joined)
    return Scheduled(write, bound, tiles, count * work)


def _joined(shape: Shape) -> int:
    """The size of the last axis, if it is short even with the one before, as a repeated pixel is. Else 0."""
    if len(shape) < 3 or not is_short(shape[-1], _MOST_JOINED // 2):
        return 0
    return plain(shape[-1]) if is_short(shape[-2], _MOST_JOINED // plain(shape[-1])) else 0


def _parted(site: Site, inner: int) -> Site:
    """`site` spans all of its last axis. Here that is two, of which the second has size `inner`."""
    last = len(site.at) - 1
    middle, within = zip(*[divmod(delta, inner) for delta in site.deltas[last]])
    deltas = {**site.deltas, last: middle, last + 1: within}
    return site._replace(at=(*site.at, 0), deltas=deltas, multiples={**site.multiples, last: 0, last + 1: 0})


def _pixel(shape: Shape) -> int:
    """The size of the last axis if that is so short that blocks take all of it, and else 0."""
    return plain(shape[-1]) if len(shape) > 1 and is_short(shape[-1], _BLOCK - 1) else 0


def _transposed(task: MapTask, pixel: int) -> MapTask | None:
    """With the axis along which an input is dense just before the result's own, or that of its pixels."""
    shape, program = task
    own = len(shape) - 1 - bool(pixel)
    if is_short(shape[own], _BLOCK - 1):
        return None
    if pixel and (pixel * max(axes.itemsizes(program, [own])) > _MOST_PIXEL_BYTES or maths.calls_in(program)):
        return None
    if (across := axes.transposed_axis(program, shape[: own + 1], max(pixel, FEW_CHANNELS))) is None:
        return None
    groups = [[axis] for axis in (*(a for a in range(own) if a != across), across, *range(own, len(shape)))]
    return MapTask(axes.sizes_of(groups, shape), axes.regrouped(program, groups))


def _is_past_the_caches(program: Program, shape: Shape) -> bool:
    """Whether the work is that large, and the result's rows are whole cache lines."""
    itemsize = program.instructions[program.results[0]].dtype.itemsize
    if not overflows_caches(program, shape):
        return False
    return len(shape) == 1 or shape[-1] * itemsize % 64 == 0 or shape[-1] < 16


def _may_be_in_place(program: Program) -> bool:
    loads = [access for step, access in zip(program.instructions, program.data) if step.kind in LOADS]
    return any(load.terms == program.data[program.results[0]].terms for load in loads)


def _choose_lanes(program: Program, shape: Shape, large: bool, gathered: set[int], machine: Machine) -> Lanes:
    last, row = len(shape) - 1, shape[-1]
    if last in gathered:
        return Lanes(min(_width(program, [last], machine), 16), aligned=True)
    if (
        large
        and last - 1 in gathered
        and is_short(row, 8 * machine.vector_bytes // max(axes.itemsizes(program, [last])))
    ):
        return Lanes(plain(row), ragged=False, aligned=True)
    if large and last and is_short(row, 32 if machine.masks(1) else 64):
        row, width = plain(row), _width(program, [last - 1, last], machine)
        few_vectors = row <= 16 and row // math.gcd(row, width) <= 5
        return Lanes(width, row, aligned=True) if few_vectors else Lanes(row, ragged=False, aligned=True)
    width = _width(program, [last], machine)
    # A vector that never straddles the edge of a block of scales reads just one of them.
    block = math.lcm(
        *[term.repeat for access in program.accesses for term in access.terms if term.axis == last]
    )
    if block % width and width % block:
        width = max(
            size for size in range(1, 2 * width) if block % size == 0 or (size % block == 0 and size <= width)
        )
    return Lanes(width if width > 4 else _width(program, [last], machine), aligned=True)


def _width(program: Program, along: list[int], machine: Machine) -> int:
    """Enough lanes to fill a register with the narrowest value, if the widest then takes at most four."""
    sizes = axes.itemsizes(program, along) or [4]
    is_brief = len(program.instructions) < 24
    most = max((4 if is_brief else 2) * machine.vector_bytes // max(sizes), 1)
    # A polynomial is one long chain of steps, so several run side by side where the registers allow.
    if is_brief and 0 < maths.calls_in(program) <= 2:
        return most if machine.vector_bytes == 64 else max(most // 2, 1)
    return min(machine.lanes(min(sizes)), most)


def write(k: Kernel, s: MapSchedule) -> None:
    def compute(site: Site) -> None:
        site, values = _parted(site, s.joined) if s.joined else site, dict[int, Vec]()
        for group in s.stores:
            if len(group) == 1:
                values = k.evaluate(s.program, group, site, values)
                continue
            stored = [s.program.instructions[store].args[-1] for store in group]
            values = k.evaluate(s.program, stored, site, values)
            k.store_interleaved(s.program.data[group[0]], [values[number] for number in stored], site)

    body = lookup.tabulated(k, s.program) if s.style == "lookup" else compute
    k.bypasses_caches = s.bypasses_caches
    if s.style in ("plain", "unrolled"):
        k.stream(s.program, set(range(len(s.tiled.axes))))
    with k.tiles(s.tiled) as ranges:
        if s.style == "transposed":
            _write_transposed(k, s, ranges)
        elif s.style == "unrolled":  # a few elements gathered along the last axis, such as RGB to BGR
            _, columns = ranges[-1]
            assert isinstance(columns, int)
            with loops(k.b, ranges[:-1]) as outer:
                for column in range(columns):
                    body(Site((*outer, column)))
        elif s.staged:
            gathers.write(k, s.program, s.staged, ranges, s.lanes)
        else:
            sweep(k.b, ranges, s.lanes, body)


def _write_transposed(k: Kernel, s: MapSchedule, ranges: list[Range]) -> None:
    """Square blocks, whose rows one operand holds contiguously and whose columns another does.

    If the lanes may overlap, so does the last block with the one before. What is left goes pixel by pixel.
    """
    b, xp, channels = k.b, k.xp, s.lanes.channels
    first, pixel = len(ranges) - 2 - bool(channels), [0] * bool(channels)
    (top, bottom), (left, right) = ranges[first : first + 2]

    def run(at: list[Scalar], side: int) -> None:
        lanes = list(itertools.product(range(side), range(side), *[range(channels)] * bool(channels)))
        k.run(s.program, Site((*at, *pixel), len(lanes), dict(enumerate(zip(*lanes), first))))

    with loops(b, ranges[:first]) as outer, b.loop(top, bottom, _BLOCK) as row:
        end = xp.minimum(row + _BLOCK, bottom)
        whole = right - ((right - left) & _BLOCK - 1)
        if s.lanes.overlaps:
            blocked = xp.where(xp.minimum(bottom - top, right - left) >= _BLOCK, right, left)
        else:
            blocked = xp.where(end - row == _BLOCK, whole, left)
        # The last block has a turn of its own, so that the others' addresses advance by constants.
        with b.loop(left, blocked, xp.maximum(whole - left, 1)) as turn:
            start, stop = xp.minimum(turn, right - _BLOCK), xp.where(turn < whole, whole, right)
            with b.loop(start, stop, _BLOCK) as column:
                run([*outer, end - _BLOCK, column], _BLOCK)
        with loops(b, [(row, end), (blocked, right)]) as edge:
            run([*outer, *edge], 1)
