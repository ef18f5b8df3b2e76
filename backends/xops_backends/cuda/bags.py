"""The CUDA schedule of `gather_reduce`: a thread folds a few columns of one bag, or of a part of it."""

from __future__ import annotations

from typing import NamedTuple

from xops._ir.folds import Folding
from xops._ir.program import BagTask, Program
from xops_backends.codegen.arguments import Argument
from xops_backends.codegen.builder import Vec
from xops_backends.codegen.sites import Site
from xops_backends.codegen.sums import sum_in_blocks
from xops_backends.cuda.folds import fold_lanes, folded
from xops_backends.cuda.grid import Grid, lay_out
from xops_backends.cuda.kernel import AlignedArguments, Kernel, Scheduled, dividing
from xops_backends.cuda.passes import Fold, with_parts


class BagSchedule(NamedTuple):
    folding: Folding
    bounds: Program | None
    load: Program
    store: Program
    grid: Grid
    entries: Argument
    parts: Argument


def schedule(fold: Fold, arguments: AlignedArguments) -> Scheduled[BagSchedule]:
    assert isinstance(fold.task, BagTask)
    shape, _, entries, folding, bounds, load, store = fold.task
    last = len(shape) - 1
    lanes = dividing(fold_lanes(load, folding, last), shape[last])
    grid, blocks = lay_out(arguments, with_parts(shape, fold.parts), [1] * len(shape) + [lanes])
    bound = BagSchedule(
        folding,
        bounds and arguments.bind(bounds),
        arguments.bind(load, [last] * (lanes > 1), lanes),
        arguments.bind(store, grid.spanned, lanes),
        grid,
        arguments.integer(entries),
        arguments.integer(fold.parts),
    )
    return Scheduled(write, bound, blocks)


def write(k: Kernel, s: BagSchedule) -> None:
    with folded(k, s.grid, s.folding, s.store) as totals:
        site = totals.site
        first, count = k.run(s.bounds, Site(site.at)) if s.bounds else (0, k.size(s.entries))
        start, stop, step = first + totals.part, first + count, k.size(s.parts)

        def add(start: Vec, stop: Vec) -> None:
            totals.add(s.load, lambda entry: site._replace(at=(*site.at, entry)), start, stop, step)

        if s.bounds and s.folding.drifts:
            sum_in_blocks(k.xp, totals.variables, add, start, stop, step)
        else:
            add(start, stop)
