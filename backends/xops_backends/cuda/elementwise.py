"""The CUDA schedule of a map: casts, fused programs and gathers."""

from __future__ import annotations

import math
from typing import NamedTuple

from xops._ir.dtypes import int64
from xops._ir.graph import Shape
from xops._ir.program import LOADS, MapTask, Program
from xops._ir.sizes import may_specialise, plain
from xops_backends.codegen import axes
from xops_backends.codegen.arguments import Argument
from xops_backends.cuda.grid import (
    USUAL_ITEMSIZE,
    Grid,
    box,
    floor_power_of_two,
    lanes_along,
    lay_out,
    own_tiles,
)
from xops_backends.cuda.kernel import MOST_CHANNELS, AlignedArguments, Kernel, Scheduled, dividing
from xops_backends.cuda.memory import WIDEST

_BYTES_IN_FLIGHT = 32  # for each thread; a full GPU then has several megabytes under way
_MOST_ROUNDS = 4  # tiles for each thread; each is a copy of the code, and holds registers
_MOST_CODE = 256  # lanes times instructions: a GPU has no vector arithmetic, so each lane is compiled
_LEAST_LANES = 2  # however long the program, so that a thread still moves more than one element
_MOST_SIDE = 4  # of a tile with two axes, since its registers grow with their product


class MapSchedule(NamedTuple):
    program: Program
    grid: Grid
    rest: tuple[Argument, Argument] | None  # the part of the first axis that whole tiles leave


def schedule(task: MapTask, arguments: AlignedArguments) -> Scheduled[MapSchedule]:
    shape, program = axes.simplify_map(task)
    most = floor_power_of_two(max(_MOST_CODE // len(program.instructions), _LEAST_LANES))
    across = axes.transposed_axis(program, shape)
    tile = _tile(program, shape, across, most)
    lanes = math.prod(tile)
    sizes = [step.dtype.itemsize for step in program.instructions if step.kind in LOADS]
    loaded = max(sizes, default=USUAL_ITEMSIZE)
    if len(shape) - 1 not in axes.gathered_axes(program):
        loaded = min(loaded, WIDEST // lanes_along(program, len(shape) - 1))
    rounds = max(min(_BYTES_IN_FLIGHT // (lanes * loaded), _MOST_ROUNDS, most // lanes), 1)
    grid, blocks = lay_out(arguments, shape, tile, rounds, across)
    rest = None
    if tile[0] > 1 and across is None:
        rest = arguments.integer(shape[0] - shape[0] % tile[0]), arguments.integer(shape[0])
    return Scheduled(write, MapSchedule(arguments.bind(program, grid.spanned, lanes), grid, rest), blocks)


def _tile(program: Program, shape: Shape, across: int | None, most: int) -> list[int]:
    """Extents that divide `shape`, except that the first may leave a rest if the others are whole axes."""
    last, tile = len(shape) - 1, [1] * len(shape)
    lanes = min(lanes_along(program, last), most)
    if across is not None:
        side = min(lanes, _MOST_SIDE)
        tile[last], tile[across] = dividing(side, shape[last]), dividing(side, shape[across])
        return tile
    tile[last] = dividing(lanes, shape[last]) if last else lanes
    if tile[last] < lanes and shape[last] <= MOST_CHANNELS and may_specialise(shape[last]):
        tile[last] = plain(shape[last])  # such as pixels of three channels
        if last - 1 not in axes.gathered_axes(program):
            pixels = min(lanes // math.gcd(lanes, tile[last]), _MOST_SIDE)
            tile[last - 1] = dividing(pixels, shape[last - 1]) if last > 1 else pixels
    return tile


def write(k: Kernel, s: MapSchedule) -> None:
    program = s.program
    operands = [arg for store in program.results for arg in program.instructions[store].args]
    with own_tiles(k, s.grid) as tiles:
        computed = k.evaluate_together(program, operands, [site for site, _ in tiles])
        for (site, live), values in zip(tiles, computed):
            with k.b.when(live):
                k.evaluate(program, program.results, site, values)
    if s.rest:
        (start, stop), inner = map(k.size, s.rest), s.grid.tile[1:]
        row = start + k.xp.astype(k.thread, int64)
        with k.b.when((k.block == 0) & (row < stop)):
            k.run(program, box((row, *[0] * len(inner)), (1, *inner), {a + 1: 0 for a in range(len(inner))}))
