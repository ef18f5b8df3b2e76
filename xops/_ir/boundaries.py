"""The boundary rule: which element stands for a position outside an axis. The modes are `numpy.pad`'s."""

from __future__ import annotations

from xops._ir import graph
from xops._ir.dtypes import int64
from xops._ir.element import element, flat
from xops._ir.graph import Node
from xops._ir.namespace import Namespace, Value

MODES = ("edge", "reflect", "symmetric", "wrap")


def inside(position: Node, size: int, mode: str) -> Node:
    """For any int64 `position`, one below `size`, which is not 0."""
    return graph.apply(source, int64, position, graph.constant(size), options=(mode,))


@element(flat)
def source(xp: Namespace, position: Value, size: Value, mode: str) -> Value:
    if mode == "edge":
        return xp.clip(position, xp.constant(0, int64), size - 1)

    def within(period: Value) -> Value:
        rest = xp.remainder(xp.where(position < 0, ~position, position), period)
        return xp.where(position < 0, period - 1 - rest, rest)

    def outside() -> Value:
        if mode == "wrap":
            return within(size)
        period = size * 2 if mode == "symmetric" else xp.maximum(size * 2 - 2, xp.constant(1, int64))
        rest = within(period)
        return xp.where(rest < size, rest, period - rest - int(mode == "symmetric"))

    return xp.where_rare(~xp.below(position, size), outside, position)
