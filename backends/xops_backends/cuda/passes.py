"""Splits tasks into passes whose threads are many and independent. Temporary arrays link the passes.

The passes decide the order in which floats are added, so no choice here may depend on whether a size is open.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple, TypeVar

from xops._ir.graph import Shape
from xops._ir.program import (
    BagTask,
    MapTask,
    Program,
    RankTask,
    RowTask,
    ScatterTask,
    SortTask,
    StencilTask,
    Task,
    WindowTask,
    outputs_of,
)
from xops._ir.sizes import greatest, least
from xops._ir.windows import Window
from xops_backends.codegen import axes
from xops_backends.codegen.partials import Temporaries
from xops_backends.cuda import sorts
from xops_backends.cuda.grid import floor_power_of_two
from xops_backends.cuda.stencils import axis_by_axis

# These are estimates, not measurements. An input's rereads are the windows that hold each element.
MOST_TAPS = 36  # of a window that is unrolled, since code and registers grow with them
_ENOUGH = 1 << 19  # results, to keep a large GPU busy
_LONG = 128  # taps, from which a pass of their own pays
_REREADS_FOR_AXES = 3  # above it, writing and reading a temporary for each axis moves less
_REREADS_FOR_CHUNKS = 16  # from here on, enough windows share a chunk to pay for the pass that folds it
_SHORTEST_PART = 32  # elements, so that storing a part's result is little of its work
_FEWEST_PARTS = 4  # fewer do not pay for the pass that joins them
# Threads whose windows lie far apart would each read a cache line of their own. Parts are neighbours.
_REREADS_WHEN_APART = 2  # below it, windows hardly overlap
_CHANNELS_WHEN_APART = 8  # below it, the elements after the pooled axes fill no 32-byte sector of float32
_SHORTEST_PART_WHEN_APART = 12  # shorter than otherwise, because these parts also save memory traffic
_WARP = 32  # threads whose loads are served together, so more parts than that gain nothing

_Entry = TypeVar("_Entry")
_FoldTask = TypeVar("_FoldTask", WindowTask, BagTask)


class Fold(NamedTuple):
    """A simplified task, whose `store` runs over an extra axis of `parts` before the last.

    Part p folds the elements p, p + parts, ... of a bag, or of a window along the last pooled axis.
    `chunks` loads the folds of `chunk` taps along that axis, if an earlier pass made them.
    """

    task: WindowTask | BagTask
    parts: int = 1
    chunks: Program | None = None
    chunk: int = 1


Pass = MapTask | ScatterTask | sorts.Step | StencilTask | RankTask | Fold


def with_parts(shape: Sequence[_Entry], parts: _Entry) -> tuple[_Entry, ...]:
    """`shape`, or anything else with an entry for each axis, with the axis of parts put in."""
    return (*shape[:-1], parts, shape[-1])


class Passes:
    """The `temporaries` follow the call's `slots` operands."""

    def __init__(self, tasks: Sequence[Task], slots: int) -> None:
        self.temporaries = Temporaries(slots)
        self.passes: list[Pass] = []
        for task in tasks:
            if isinstance(task, WindowTask):
                self.passes += self._windows(task)
            elif isinstance(task, StencilTask):
                self.passes += axis_by_axis(task, self.temporaries)
            elif isinstance(task, BagTask):
                self.passes += self._bags(task)
            elif isinstance(task, SortTask):
                self.passes += sorts.passes(task, self.temporaries)
            elif isinstance(task, RowTask):
                raise AssertionError("a GPU gets each fold as a task of its own")
            else:
                self.passes.append(task)

    def _windows(self, task: WindowTask) -> Iterator[Pass]:
        task = axes.simplify_windows(task)
        pooled = {axis: window for axis, window in enumerate(task.windows) if window}
        outputs, (line, window) = outputs_of(task), max(pooled.items())
        results, taps = math.prod(outputs), math.prod([window.most for window in pooled.values()])
        rereads = results * taps / math.prod(task.shape)
        few_and_long = results < _ENOUGH and taps > 2 * _LONG
        if len(pooled) > 1 and taps > MOST_TAPS and (rereads > _REREADS_FOR_AXES or few_and_long):
            yield from self._axis_by_axis(task, pooled)
        elif whole := _chunks(window, rereads):
            first = task._replace(windows=tuple([w and whole for w in task.windows]))
            store, load = self.temporaries.partials(outputs_of(first), task.folding)
            yield from self._windows(first._replace(store=store))
            yield Fold(_over_parts(task), 1, load, whole.size)
        else:
            apart = (
                rereads < _REREADS_WHEN_APART
                and math.prod(task.shape[line + 1 :]) < _CHANNELS_WHEN_APART
                and results * taps >= _ENOUGH
            )
            fewest = least(window.most // _SHORTEST_PART_WHEN_APART, _WARP) if apart else 1
            yield from self._in_parts(task, outputs, window.most, fewest)

    def _axis_by_axis(self, task: WindowTask, pooled: dict[int, Window]) -> Iterator[Pass]:
        """The axis that shrinks most goes first, which keeps the temporaries small."""
        order = sorted(pooled, key=lambda axis: pooled[axis].outputs / pooled[axis].length)
        shape, load = task.shape, task.load
        for axis in order:
            windows = tuple([pooled[axis] if a == axis else None for a in range(len(shape))])
            step = WindowTask(shape, windows, task.folding, load, task.store)
            shape = outputs_of(step)
            if axis != order[-1]:
                store, load = self.temporaries.partials(shape, task.folding)
                step = step._replace(store=store)
            yield from self._windows(step)

    def _bags(self, task: BagTask) -> Iterator[Pass]:
        task = axes.simplify_bags(task)
        typical = task.entries // math.prod(task.shape[: task.bag_rank]) if task.bounds else task.entries
        yield from self._in_parts(task, task.shape, typical, fewest=1)

    def _in_parts(self, task: _FoldTask, outputs: Shape, length: int, fewest: int) -> Iterator[Pass]:
        wanted = greatest(least(_ENOUGH // math.prod(outputs), length // _SHORTEST_PART), fewest)
        if wanted < _FEWEST_PARTS:
            yield Fold(_over_parts(task))
            return
        parts = floor_power_of_two(wanted)
        shape = with_parts(outputs, parts)
        store, load = self.temporaries.partials(shape, task.folding)
        yield Fold(task._replace(store=store), parts)
        windows = with_parts([None] * len(outputs), Window(parts, 1, parts))
        yield from self._windows(WindowTask(shape, windows, task.folding, load, _over_parts(task).store))


def _chunks(window: Window, rereads: float) -> Window | None:
    """The runs of taps to fold first, if that pays. Under a dilation, one starts at every element."""
    if window.most < _LONG or rereads < _REREADS_FOR_CHUNKS:
        return None
    size = 1 << (window.most.bit_length() - 1) // 2  # near the square root, for the fewest loads
    if window.dilation == 1:
        return Window(window.length, window.length // size, size, size)
    runs = Window(window.length, window.length - (size - 1) * window.dilation, size, 1, window.dilation)
    return runs if rereads >= 2 * size else None


def _over_parts(task: _FoldTask) -> _FoldTask:
    groups = with_parts([[axis] for axis in range(len(task.shape))], [])
    return task._replace(store=axes.regrouped(task.store, list(groups)))
