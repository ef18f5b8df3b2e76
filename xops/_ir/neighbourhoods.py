"""`Neighbourhoods`: which elements each window of a pool reads, and what its padding holds."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from xops._ir import boundaries, graph
from xops._ir.dtypes import int64
from xops._ir.functions import call
from xops._ir.graph import Node, Shape
from xops._ir.movement import joined, with_size
from xops._ir.symbols import is_symbol, maybe
from xops._ir.taps import Taps
from xops._ir.windows import Window, including_padding, pooled_shape

if TYPE_CHECKING:
    from xops._ir.folds import Folding

# A stencil's work grows with its window. Past this, a padded copy and a plain fold are quicker.
_LONGEST_BOX = 70


class Neighbourhoods(NamedTuple):
    """With no `pad_mode`, padding has no value. The overhang of `ceil_mode` never has one."""

    windows: tuple[Window | None, ...]
    taps: Taps | None = None  # None if each window reads all of its box
    pad_mode: str | None = None  # "constant" or one of `boundaries.MODES`; None if there is no padding
    # Under "constant": given a node that was computed from the elements one by one, its value in the padding.
    outside: Callable[[Node], Node] | None = None

    def result_shape(self, shape: Shape) -> Shape:
        return pooled_shape(shape, self.windows)

    @property
    def over_padded(self) -> tuple[Window | None, ...]:
        """The same windows, over what `padded` gives."""
        return tuple([w and including_padding(w) for w in self.windows]) if self.pad_mode else self.windows

    def padded(self, x: Node) -> Node:
        """`x`, which has a value for each element, with those of the padding around it."""
        value = self.outside(x) if self.outside else None
        return with_padding(x, self.windows, self.pad_mode, value) if self.pad_mode else x

    def fold(self, folding: Folding, channels: Sequence[Node]) -> list[Node]:
        sizes = [window.size if window else 1 for window in self.windows]
        if self.taps is None and (not self.pad_mode or any(is_symbol(n) or n > _LONGEST_BOX for n in sizes)):
            return folding.over_windows(list(map(self.padded, channels)), self.over_padded)
        taps = self.taps or Taps(
            np.ones(with_size((1,) * len(sizes), axis, window.size), bool)
            for axis, window in enumerate(self.windows)
            if window
        )
        values = list(map(self.outside, channels)) if self.outside else []
        op = graph.Stencil(folding, self.windows, taps, self.pad_mode)
        return graph.fold(op, [*channels, *values], self.result_shape(channels[0].shape))


def with_padding(x: Node, windows: Sequence[Window | None], mode: str, value: Node | None) -> Node:
    """`x`, with the padding of `windows` around it. The 0-d `value` is that of the mode "constant"."""

    def border(axis: int, start: int, count: int) -> Node:
        if value is not None:
            return graph.broadcast(value, with_size(x.shape, axis, count))
        positions = call("add", int64, graph.ramp((count,), (1,)), graph.constant(start))
        return graph.take(x, axis, [boundaries.inside(positions, x.shape[axis], mode)])

    for axis, w in reversed(list(enumerate(windows))):
        if w and maybe(w.before + w.after != 0):
            x = joined([border(axis, -w.before, w.before), x, border(axis, w.length, w.after)], axis)
    return x
