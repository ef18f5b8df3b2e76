"""The CUDA schedule of a scatter: a thread for each update, since `_passes.scatters` leaves no order."""

from __future__ import annotations

from typing import NamedTuple

from xops._ir.program import Program, ScatterTask
from xops_backends.codegen import axes
from xops_backends.cuda.grid import Grid, lay_out, own_tiles
from xops_backends.cuda.kernel import AlignedArguments, Kernel, Scheduled


class ScatterSchedule(NamedTuple):
    program: Program
    grid: Grid


def schedule(task: ScatterTask, arguments: AlignedArguments) -> Scheduled[ScatterSchedule]:
    shape, program, *_ = axes.simplify_scatter(task)
    grid, blocks = lay_out(arguments, shape, [1] * len(shape))
    return Scheduled(write, ScatterSchedule(arguments.bind(program), grid), blocks)


def write(k: Kernel, s: ScatterSchedule) -> None:
    store, inside = s.program.results
    with own_tiles(k, s.grid) as [(site, _)]:
        values = k.evaluate(s.program, [inside], site)
        with k.b.when(values[inside]):
            k.evaluate(s.program, [store], site, values)
