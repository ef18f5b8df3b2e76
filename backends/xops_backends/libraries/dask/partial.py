"""The graph that folds one chunk for all the windows that reach into it. The rest of each is padding."""

from __future__ import annotations

from collections.abc import Callable
from typing import cast

from xops._ir import graph
from xops._ir.boxes import Box, window_part
from xops._ir.dtypes import int64
from xops._ir.element import element, flat
from xops._ir.folds import Folding
from xops._ir.graph import Node
from xops._ir.namespace import Namespace, Value
from xops._ir.windows import Window, bounds


def partial_fold(fold: Node, outputs: Box, elements: Box) -> Callable[[list[Node]], list[Node]]:
    """A function from the channels of `fold` at `elements` to what they add to its `outputs`."""
    folding, windows = fold.op

    def over(channels: list[Node]) -> list[Node]:
        parts: list[Window | None] = []
        for axis, (window, cells, held) in enumerate(zip(windows, outputs, elements)):
            if window and window.adaptive and len(held) < window.length:
                channels, window = _uneven_part(folding, channels, axis, window, cells, held), None
            parts.append(window if not window or window.adaptive else window_part(window, cells, held))
        return folding.over_windows(channels, parts)

    return over


def _uneven_part(
    folding: Folding, channels: list[Node], axis: int, window: Window, cells: range, held: range
) -> list[Node]:
    """Some of an axis' adaptive windows are no longer an even division of anything, so they are runs."""
    fields = (window.length, window.outputs, cells.start, held.start, held.stop)
    args = (graph.ramp((len(cells),), (1,)), *map(graph.constant, fields))
    runs = [graph.apply(_run, int64, *args, options=(counted,)) for counted in (False, True)]
    shape = (*channels[0].shape[:axis], len(cells), *channels[0].shape[axis + 1 :])
    return graph.fold(graph.Bags(folding, axis, True), [*channels, *runs], shape)


@element(flat)
def _run(
    xp: Namespace,
    i: Value,
    length: Value,
    outputs: Value,
    first_cell: Value,
    start: Value,
    stop: Value,
    counted: bool,
) -> Value:
    first, count = bounds(xp, i + first_cell, Window(cast(int, length), cast(int, outputs), 0, adaptive=True))
    inside = xp.maximum(first, start)
    return xp.minimum(first + count, stop) - inside if counted else inside - start
