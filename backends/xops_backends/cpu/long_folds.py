"""Cuts a fold over very many elements into blocks that threads can share. A second kernel folds the blocks.

That serves a fold of whole axes, and very long sliding windows, of which each takes in many blocks.
The blocks depend on the sizes alone, so a sum has the same bits on any number of threads.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from xops._ir.loops import FEW_CHANNELS, SHORT_ROW
from xops._ir.program import Instruction, Program, Task, WindowTask
from xops._ir.sizes import is_open, least
from xops._ir.windows import Window, pooled_shape
from xops_backends.codegen import axes
from xops_backends.codegen.machine import Machine
from xops_backends.codegen.partials import Temporaries
from xops_backends.cpu.pool.choice import choose
from xops_backends.cpu.pool.method import Sliding, overlaps_much
from xops_backends.cpu.pool.schedule import BlockedTask

_LEAST_BLOCK_ELEMENTS = 1 << 16
_LEAST_BLOCK_LENGTH = 64  # along the axis, so that the second pass is a small part of the work
_LEAST_BLOCK_ROWS = 8  # that is enough where the rows are folded too
_LEAST_BLOCKS, _MOST_BLOCKS = 4, 256
# Of a sliding window: the outputs in a group, whose suffixes should fit the cache and repay its set-up,
# and how many such blocks a window must span to repay their kernel. A line's suffixes take less room.
_FOR_PIXELS, _FOR_ROWS = (1024, 12), (128, 4)


def in_blocks(task: Task, temporaries: Temporaries, machine: Machine) -> Sequence[Task | BlockedTask]:
    if type(task) is not WindowTask:
        return [task]
    windows = [window for window in task.windows if window]
    if all(window.is_global for window in windows):
        return _whole_axes(task, temporaries)
    if any(_block(window, *_FOR_ROWS) for window in windows):
        return _sliding(task, temporaries, machine)
    return [task]


def _block(window: Window, shortest: int, fewest: int) -> int:
    """The outputs in a group, or 0 if `window` needs no blocks.

    It is at least the square root of the window, so that a group folds no more blocks than it has outputs.
    """
    if window.adaptive or is_open(window.size) or window.size < fewest * shortest:
        return 0
    if not overlaps_much(window) or window.dilation != 1:
        return 0
    block = max(shortest, 1 << (window.size // window.stride).bit_length() // 2)
    return block if window.most >= fewest * block * window.stride else 0


def _sliding(task: WindowTask, temporaries: Temporaries, machine: Machine) -> Sequence[Task | BlockedTask]:
    shape, windows, folding, load, store = simple = axes.simplify_windows(task)
    pooled = {axis: window for axis, window in enumerate(windows) if window}
    first, window = min(pooled.items())
    lanes, (method, *_) = choose(simple, pooled, machine, 0)
    is_along_vectors = len(pooled) == 1 and lanes.channels
    block = _block(window, *(_FOR_PIXELS if is_along_vectors else _FOR_ROWS))
    if not block or not isinstance(method, Sliding):
        return [task]
    size = block * window.stride
    shift = window.before % size
    blocks = Window(window.length, -(-(window.length + shift) // size), size, size, 1, shift)
    cut = tuple([blocks if axis == first else None for axis in range(len(shape))])
    saved, restored = temporaries.partials((*shape[:first], blocks.outputs, *shape[first + 1 :]), folding)
    return [
        WindowTask(shape, cut, folding, load, _watching_as(store, saved)),
        BlockedTask(simple._replace(store=_always_checking(store)), restored, block),
    ]


def _whole_axes(task: WindowTask, temporaries: Temporaries) -> list[Task]:
    shape, windows, folding, load, store = axes.simplify_windows(task)
    first, *others = [axis for axis, window in enumerate(windows) if window]
    length, elements = shape[first], math.prod(shape[first:])
    # A short last axis that does not merge with the others, such as an image's channels, is folded last.
    is_short = others and shape[-1] == 1 and shape[-2] <= (FEW_CHANNELS if windows[-3] else SHORT_ROW)
    is_image = is_short and math.prod([shape[axis] for axis in (first, *others[:-1])]) >= _LEAST_BLOCK_LENGTH
    later = others[-1:] if is_image else []
    cut = [None if axis in later else window for axis, window in enumerate(windows)]
    shortest = _LEAST_BLOCK_ROWS if others and not is_short else _LEAST_BLOCK_LENGTH
    blocks = least(least(elements // _LEAST_BLOCK_ELEMENTS, length // shortest), _MOST_BLOCKS)
    if blocks >= _LEAST_BLOCKS:
        size = length // (blocks * shortest) * shortest
        cut[first] = Window(length, -(-length // size), size, size)
        later.append(first)
    if not later:
        return [task]
    middle = pooled_shape(shape, cut)
    saved, restored = temporaries.partials(middle, folding)
    joined = tuple([Window(n, 1, n) if axis in later else None for axis, n in enumerate(middle)])
    return [
        WindowTask(shape, tuple(cut), folding, load, _watching_as(store, saved)),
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
