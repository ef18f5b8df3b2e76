"""Rows, and a fold down their columns, in one pass over memory, as the backward pass of a norm has them.

A tile is a block of rows. Once they are done it folds their columns, while they are still in the cache, and
a second task folds the blocks. The blocks depend on the sizes alone, as those of `long_folds` do.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from xops._ir.folds import Folding
from xops._ir.program import LOADS, Program, RowTask, Task, WindowTask
from xops._ir.sizes import greatest
from xops._ir.windows import Window
from xops_backends.codegen import axes
from xops_backends.codegen.arguments import Arguments
from xops_backends.codegen.builder import Variable
from xops_backends.codegen.machine import Machine
from xops_backends.codegen.partials import Temporaries
from xops_backends.codegen.sites import Lanes, Range, Site, sweep
from xops_backends.cpu import rows
from xops_backends.cpu.kernel import Kernel, Scheduled, bytes_per_element, fixed_steps

_LEAST_ELEMENTS = 1 << 20  # fewer stay in the cache for a second kernel
_LEAST_ROWS, _LEAST_COLUMNS = 256, 128
_BLOCK_ELEMENTS = 1 << 15
_LEAST_BLOCK_ROWS = 32  # so that the blocks' results are a small part of the memory


class RowsAndColumns(NamedTuple):
    """`load` gives what to fold down each `block` of rows, and `save` stores the block's results."""

    rows: RowTask
    block: int
    folding: Folding
    load: Program
    save: Program


def merged(tasks: Sequence[Task], temporaries: Temporaries) -> list[Task | RowsAndColumns]:
    found: list[Task | RowsAndColumns] = []
    for task in tasks:
        before = found[-1] if found else None
        if (
            type(before) is RowTask
            and type(task) is WindowTask
            and (both := _both(before, task, temporaries))
        ):
            found[-1:] = both
        else:
            found.append(task)
    return found


def _both(first: RowTask, second: WindowTask, temporaries: Temporaries) -> list[Task | RowsAndColumns]:
    if first.shape != second.shape or not all(window.is_global for window in second.windows if window):
        return []
    if any(step.kind == "Require" for x in (second.load, second.store) for step in x.instructions):
        return []
    if math.prod(first.shape) < _LEAST_ELEMENTS:
        return []
    first, (shape, windows, folding, load, store) = rows.simplified(first), axes.simplify_windows(second)
    if list(map(bool, windows)) != [True, False] or first.shape != shape or tuple(first.axes) != (1,):
        return []
    length, width = shape
    if length < _LEAST_ROWS or width < _LEAST_COLUMNS or not _reads_its_own_rows(load, first.program):
        return []
    block = greatest(_BLOCK_ELEMENTS // width, _LEAST_BLOCK_ROWS)
    blocks = -(-length // block)
    save, restore = temporaries.partials((blocks, width), folding)
    return [
        RowsAndColumns(first, block, folding, load, save),
        WindowTask((blocks, width), (Window(blocks, 1, blocks), None), folding, restore, store),
    ]


def _reads_its_own_rows(load: Program, before: Program) -> bool:
    """Whether `load` reads the results of the program `before` it only where those have just been written."""
    written = {before.data[number].slot: before.data[number] for number in before.results}
    reads = [access for step, access in zip(load.instructions, load.data) if step.kind in LOADS]
    return all(access == written[access.slot] for access in reads if access.slot in written)


class ColumnSchedule(NamedTuple):
    rows: rows.RowSchedule
    folding: Folding
    load: Program
    save: Program


def schedule(task: RowsAndColumns, arguments: Arguments, machine: Machine) -> Scheduled[ColumnSchedule]:
    _, own, tiles, work, _ = rows.schedule(task.rows, arguments, machine, task.block)
    load, save = (arguments.program(program, fixed_steps([1])) for program in (task.load, task.save))
    work += math.prod(task.rows.shape) * bytes_per_element(task.load)
    return Scheduled(write, ColumnSchedule(own, task.folding, load, save), tiles, work)


def write(k: Kernel, s: ColumnSchedule) -> None:
    k.written = {s.rows.program.data[number].slot for number in s.rows.program.results}
    width, block = s.rows.width, k.size(s.rows.tiled.axes[0][1])

    def fold_columns(ranges: Sequence[Range]) -> None:
        (top, bottom), columns = ranges

        def fold(site: Site) -> None:
            totals = [Variable(x.splat(width)) for x in s.folding.identities(k.xp)]
            with k.b.loop(top, bottom) as row:
                elements = [x.splat(width) for x in k.run(s.load, site.moved(0, row))]
                combined = s.folding.combine(k.xp, [total.get() for total in totals], elements)
                for total, value in zip(totals, combined):
                    total.set(value)
            k.run(s.save, site, [total.get() for total in totals])

        number = k.b.constant(top) // block
        sweep(k.b, [(number, number + 1), columns], Lanes(width, aligned=True), fold)

    rows.write(k, s.rows, fold_columns)
