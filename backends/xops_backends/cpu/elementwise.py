"""The CPU schedule of a map: casts, fused programs, gathers and scatters."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from xops._core.program import LOADS, MapTask, Program, Term
from xops_backends.codegen import axes
from xops_backends.codegen.arguments import Arguments
from xops_backends.codegen.machine import Machine
from xops_backends.codegen.sites import Lanes, Range, Site, loops, sweep
from xops_backends.cpu import lookup
from xops_backends.cpu.kernel import (
    Kernel,
    Scheduled,
    Tiling,
    bytes_per_element,
    extents_within,
    fixed_steps,
    tiling,
)

_TILE_BYTES = 64 << 10
_WORTH_SPECIALISING = 4096  # elements; below it, one kernel serves every short last axis and transposition
_BLOCK = 8  # the side of the square that a transposition moves at once
_ROWS_AHEAD = 12


class MapSchedule(NamedTuple):
    program: Program
    tiled: Tiling
    lanes: Lanes
    style: str  # "plain", "gathered rows", "transposed" or "lookup"


def schedule(task: MapTask, arguments: Arguments, machine: Machine) -> Scheduled:
    shape, program, ordered = axes.simplify_map(task)
    rank, elements = len(shape), math.prod(shape)
    last, gathered = rank - 1, axes.gathered_axes(program)
    large = elements >= _WORTH_SPECIALISING
    short = large and rank > 1 and shape[last] <= 16
    width = _width(program, [last - 1, last] if short else [last], machine)
    lanes, style, fixed = Lanes(width, aligned=True), "plain", fixed_steps(rank, 0)
    multiples = [1] * last + [64 * width]
    per_tile = _TILE_BYTES // bytes_per_element(program)

    if last in gathered or ordered:
        lanes, short = Lanes(1 if ordered else min(width, 16), aligned=True), False
    elif short and last - 1 not in gathered and shape[last] // math.gcd(shape[last], width) <= 5:
        lanes, fixed = Lanes(width, shape[last], aligned=True), fixed_steps(rank, shape[last])
        multiples[last - 1] = lanes.step
    elif short:
        lanes = Lanes(shape[last], ragged=False, aligned=True)
    elif large and (across := _transposed_axis(program, shape)) is not None:
        groups = [[axis] for axis in (*(a for a in range(last) if a != across), across, last)]
        shape, program = axes.sizes_of(groups, shape), axes.regrouped(program, groups)
        style, fixed = "transposed", _is_unit
    elif lookup.applies(program, shape, machine):
        style, lanes = "lookup", Lanes(64)
    if last - 1 in gathered and last not in gathered and not ordered:
        style = "gathered rows"

    if style == "transposed":
        extents = [1] * (last - 1) + [min(shape[last - 1], 16 * _BLOCK), min(shape[last], 16 * _BLOCK)]
    else:
        for axis in ordered:
            multiples[axis] = shape[axis]
        extents = extents_within(shape, per_tile, multiples)
    tiled, tiles = tiling(arguments, shape, extents, fixed_last=short)
    bound = MapSchedule(arguments.program(program, fixed), tiled, lanes, style)
    return Scheduled(write, bound, tiles, elements * bytes_per_element(program))


def _width(program: Program, along: list[int], machine: Machine) -> int:
    """Enough lanes to fill a register with the narrowest value, if the widest then takes at most four."""
    sizes = axes.itemsizes(program, along) or [4]
    registers = 4 if len(program.instructions) < 24 else 2
    return max(min(machine.vector_bytes // min(sizes), registers * machine.vector_bytes // max(sizes)), 1)


def _is_unit(term: Term, itemsize: int) -> bool:
    return term.step == itemsize


def _transposed_axis(program: Program, shape: tuple[int, ...]) -> int | None:
    """An outer axis along which an input is contiguous, if it is far from that along the last."""
    for step, access in zip(program.instructions, program.data):
        if (
            step.kind in LOADS
            and not step.args
            and abs(access.step(len(shape) - 1)) > 4 * step.dtype.itemsize
        ):
            for term in access.terms:
                if term.step == step.dtype.itemsize and term.repeat == 1 and shape[term.axis] >= _BLOCK:
                    return term.axis
    return None


def write(k: Kernel, s: MapSchedule) -> None:
    body: Any = lookup.tabulated(k, s.program) if s.style == "lookup" else lambda site: k.run(s.program, site)
    with k.tiles(s.tiled) as ranges:
        if s.style == "transposed":
            _write_transposed(k, s, ranges)
        elif s.style == "gathered rows":
            _write_gathered_rows(k, s, ranges)
        else:
            sweep(k.b, ranges, s.lanes, body)


def _write_gathered_rows(k: Kernel, s: MapSchedule, ranges: list[Range]) -> None:
    (start, stop), rows = ranges[-1], k.size(s.tiled.axes[-2][0])
    with loops(k.b, ranges[:-1]) as at:
        ahead = k.xp.minimum(at[-1] + _ROWS_AHEAD, rows - 1)
        k.prefetch(s.program, Site((*at[:-1], ahead, start)), len(at), stop - start)
        sweep(k.b, [*((i, i + 1) for i in at), ranges[-1]], s.lanes, lambda site: k.run(s.program, site))


def _write_transposed(k: Kernel, s: MapSchedule, ranges: list[Range]) -> None:
    """Square blocks, whose rows one operand holds contiguously and whose columns another does."""
    b, last = k.b, len(ranges) - 1
    (top, bottom), (left, right) = ranges[-2:]
    down, along = zip(*[divmod(lane, _BLOCK) for lane in range(_BLOCK**2)])
    with loops(b, ranges[:-2]) as outer, b.loop(top, bottom, _BLOCK) as row:
        end = k.xp.minimum(row + _BLOCK, bottom)
        blocked = k.xp.where(end - row == _BLOCK, right - ((right - left) & _BLOCK - 1), left)
        with b.loop(left, blocked, _BLOCK) as column:
            k.run(s.program, Site((*outer, row, column), _BLOCK**2, {last - 1: down, last: along}))
        edge = [*((i, i + 1) for i in outer), (row, end), (blocked, right)]
        sweep(b, edge, Lanes(1), lambda site: k.run(s.program, site))
