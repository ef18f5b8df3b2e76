"""The CUDA schedule of a stencil: a thread for each result, which loops over a table of the taps."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator
from typing import NamedTuple

from xops._ir.dtypes import uint8
from xops._ir.folds import Folding
from xops._ir.program import Program, StencilTask, outputs_of
from xops._ir.taps import Taps
from xops_backends.codegen import axes
from xops_backends.codegen.arguments import Argument
from xops_backends.codegen.builder import Variable
from xops_backends.codegen.partials import Temporaries
from xops_backends.codegen.stencils import Axis, Place
from xops_backends.cuda.grid import Grid, box, lay_out, own_tiles
from xops_backends.cuda.kernel import AlignedArguments, Kernel, Scheduled

_MOST_IN_ONE_PASS = 36  # taps that separate; beyond it, a temporary for each axis moves less


class StencilSchedule(NamedTuple):
    folding: Folding
    pad_mode: str | None
    load: Program
    store: Program
    grid: Grid
    windows: tuple[tuple[int, Axis], ...]  # by axis
    marks: Argument | None  # a table of the taps that are read, unless all are
    weights: tuple[Argument, ...]  # a table for each channel


def axis_by_axis(task: StencilTask, temporaries: Temporaries) -> Iterator[StencilTask]:
    """A later pass would not know what the earlier ones made of constant padding."""
    *first, last = factors = task.taps.factors
    if math.prod([x.size for x in factors]) > _MOST_IN_ONE_PASS and task.pad_mode != "constant":
        for factor in first:
            own = tuple([w if size > 1 else None for w, size in zip(task.windows, factor.shape)])
            step = task._replace(windows=own, taps=Taps([factor]))
            store, load = temporaries.partials(outputs_of(step), task.folding)
            yield step._replace(store=store)
            rest = tuple([None if done else w for w, done in zip(task.windows, own)])
            task = task._replace(shape=outputs_of(step), windows=rest, taps=Taps([last]), load=load)
    yield task


def schedule(task: StencilTask, arguments: AlignedArguments) -> Scheduled[StencilSchedule]:
    written, dense = task.store.data[task.store.results[0]], task.taps.dense
    order = sorted(range(len(task.shape)), key=lambda axis: -abs(written.step(axis)))
    groups, dense = [[axis] for axis in order], dense.transpose(order)
    grid, blocks = lay_out(arguments, axes.sizes_of(groups, outputs_of(task)), [1] * len(order))
    windows = [task.windows[axis] for axis in order]
    bound = StencilSchedule(
        task.folding,
        task.pad_mode,
        arguments.bind(axes.regrouped(task.load, groups)),
        arguments.bind(axes.regrouped(task.store, groups)),
        grid,
        tuple([(axis, Axis.of(w, arguments)) for axis, w in enumerate(windows) if w]),
        None if task.taps.are_weights or dense.all() else arguments.table(dense),
        tuple([arguments.table(dense.astype(d.numpy)) for d in task.folding.dtypes if task.taps.are_weights]),
    )
    return Scheduled(write, bound, blocks)


def write(k: Kernel, s: StencilSchedule) -> None:
    b, xp, dtypes = k.b, k.xp, s.folding.dtypes
    with own_tiles(k, s.grid) as [(site, _)]:
        nothing = s.folding.identities(xp)
        totals = list(map(Variable, nothing))
        with contextlib.ExitStack() as nest:
            at, place, number = list(site.at), Place.inside(k), b.constant(0)
            for axis, window in s.windows:
                tap = nest.enter_context(b.loop(0, k.size(window.size)))
                position = window.start(k, at[axis]) + tap * k.size(window.dilation)
                at[axis], place = place.at(k, window, position, s.pad_mode)
                number = number * k.size(window.size) + tap
            if s.marks:
                nest.enter_context(b.when(k.entry(s.marks, number, uint8) != 0))
            found = k.run(s.load, box(at, s.grid.tile, {}))
            outside = [
                xp.where(place.has_value, *pair) for pair in zip(found[len(dtypes) :] or nothing, nothing)
            ]
            values = [xp.where(place.is_loaded, *pair) for pair in zip(found, outside)]
            values = [x * k.entry(table, number, x.dtype) for x, table in zip(values, s.weights)] or values
            for total, value in zip(totals, s.folding.combine(xp, [total.get() for total in totals], values)):
                total.set(value)
        k.run(s.store, site, [total.get() for total in totals])
