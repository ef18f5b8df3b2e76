"""Puts the axes of a ranking in order, and turns its windows into arguments."""

from __future__ import annotations

from xops._ir.program import LOADS, RankTask
from xops._ir.sizes import is_short
from xops._ir.windows import Window
from xops_backends.codegen import axes
from xops_backends.codegen.arguments import Arguments
from xops_backends.codegen.frame import Frame


def pooled_axes(task: RankTask) -> list[int]:
    return [axis for axis, window in enumerate(task.windows) if window]


def regrouped(task: RankTask, groups: axes.Groups) -> RankTask:
    """`task` over new axes. One that has a window is a group by itself."""
    shape, windows, ranking, load, store = task
    if ranking.footprint:
        order = [pooled_axes(task).index(group[0]) for group in groups if windows[group[0]]]
        taps = sorted(tuple([tap[i] for i in order]) for tap in ranking.footprint)
        ranking = ranking._replace(footprint=tuple(taps))
    moved = tuple([windows[group[0]] for group in groups])
    load, store = axes.regrouped(load, groups), axes.regrouped(store, groups)
    return RankTask(axes.sizes_of(groups, shape), moved, ranking, load, store)


def with_last(task: RankTask, last: int) -> RankTask:
    return regrouped(task, [[axis] for axis in sorted(range(len(task.shape)), key=last.__eq__)])


def simplified(task: RankTask) -> RankTask:
    """With its axes in memory order, and neighbours merged if they have no window."""
    shape, windows, _, load, store = task
    order = [axis for axis, size in enumerate(shape) if windows[axis] or not is_short(size, 1)]
    reads = [item for step, item in zip(load.instructions, load.data) if step.kind in LOADS]
    for access in (*reads, store.data[store.results[0]]):
        if all(access.step(axis) for axis in order):
            order.sort(key=lambda axis: -abs(access.step(axis)))
            break
    return regrouped(task, axes.merged_unless_pooled(task, order))


def as_arguments(window: Window | None, arguments: Arguments, is_unrolled: bool) -> Window | None:
    """`window` with `Size`s for fields. If it `is_unrolled`, its size and stride are compiled in."""
    if window is None:
        return None
    names = ["length", "outputs", "before", *([] if is_unrolled else ["size", "stride"])]
    fields = {name: arguments.integer(getattr(window, name)) for name in names}
    return window._replace(after=0, **fields)  # type: ignore[arg-type]


def as_values(k: Frame, windows: tuple[Window | None, ...]) -> dict[int, Window]:
    """Those of `as_arguments` by their axes, with values of the kernel for fields."""
    return {
        axis: Window._make([*map(k.size, window[:-1]), window.adaptive])
        for axis, window in enumerate(windows)
        if window
    }
