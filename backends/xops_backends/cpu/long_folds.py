"""Cuts a fold over very many elements into blocks that threads can share. A second pass folds the blocks.

The blocks depend on the sizes alone, so a sum has the same bits on any number of threads.
"""

from __future__ import annotations

import math

from xops._ir.program import Instruction, Program, Task, WindowTask
from xops._ir.sizes import least
from xops._ir.windows import Window
from xops_backends.codegen import axes
from xops_backends.codegen.partials import Temporaries

_LEAST_BLOCK_ELEMENTS = 1 << 16
_LEAST_BLOCK_LENGTH = 64  # along the axis, so that the second pass is a small part of the work
_LEAST_BLOCKS, _MOST_BLOCKS = 4, 256


def in_blocks(task: Task, temporaries: Temporaries) -> list[Task]:
    if type(task) is not WindowTask or not all(window.is_global for window in task.windows if window):
        return [task]
    shape, windows, folding, load, store = axes.simplify_windows(task)
    first = next(axis for axis, window in enumerate(windows) if window)
    length, elements = shape[first], math.prod(shape[first:])
    blocks = least(least(elements // _LEAST_BLOCK_ELEMENTS, length // _LEAST_BLOCK_LENGTH), _MOST_BLOCKS)
    if blocks < _LEAST_BLOCKS:
        return [task]
    size = length // (blocks * _LEAST_BLOCK_LENGTH) * _LEAST_BLOCK_LENGTH
    blocks = -(-length // size)
    cut = tuple(
        [Window(length, blocks, size, size) if axis == first else w for axis, w in enumerate(windows)]
    )
    middle = tuple([window.outputs if window else n for window, n in zip(cut, shape)])
    saved, restored = temporaries.partials(middle, folding)
    joined = tuple([Window(blocks, 1, blocks) if axis == first else None for axis in range(len(shape))])
    return [
        WindowTask(shape, cut, folding, load, _watching_as(store, saved)),
        WindowTask(middle, joined, folding, restored, _always_checking(store)),
    ]


# A kernel sees only its own overflows and underflows, on which the checks of shortcuts rely.


def _watching_as(store: Program, saved: Program) -> Program:
    if not any(step.kind == "Require" and step.detail == "overflow" for step in store.instructions):
        return saved
    watch = Instruction("Require", saved.instructions[0].dtype, (0,), "overflow")
    return Program((*saved.instructions, watch), (*saved.data, None), (*saved.results, len(saved.data)))


def _always_checking(store: Program) -> Program:
    steps = [
        x._replace(detail=None) if (x.kind, x.detail) == ("Require", "range") else x
        for x in store.instructions
    ]
    return store._replace(instructions=tuple(steps))
