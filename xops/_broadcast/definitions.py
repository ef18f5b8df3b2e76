"""What a fused function can do besides elementwise functions and xops' ops."""

from __future__ import annotations

from types import EllipsisType

from xops._ir import graph
from xops._ir.functions import FUNCTIONS
from xops._ir.graph import Node, Shape
from xops._ir.promotion import Operand, by_numpy
from xops._ir.sizes import recorded
from xops._runtime.definitions import Op

Key = tuple[int | slice | EllipsisType | None, ...]


@recorded
def _position(size: int, index: int) -> int:
    return range(size)[index]


@recorded
def _start(size: int, part: slice) -> int:
    return range(size)[part].start


@recorded
def _count(size: int, part: slice) -> int:
    return len(range(size)[part])


class _Unary(Op):
    def define(self, x: Node) -> Node:
        return by_numpy(FUNCTIONS[self.name], [Operand(x)])


class Erf(_Unary):
    name = "erf"


class Sigmoid(_Unary):
    name = "sigmoid"


class BroadcastTo(Op):
    name = "broadcast_to"
    shape: Shape

    def define(self, x: Node) -> Node:
        if graph.broadcast_shapes([x.shape, self.shape]) != self.shape:
            raise ValueError(f"shape {x.shape} does not broadcast to {self.shape}")
        return graph.broadcast(x, self.shape)


class GetItem(Op):
    """Basic indexing: integers, slices, None and an ellipsis."""

    name = "getitem"
    key: Key

    def define(self, x: Node) -> Node:
        key = self.key
        free = x.ndim - sum(item is not None and item is not ... for item in key)
        if free < 0 or key.count(...) > 1:
            raise IndexError(f"index {key!r} does not fit an array of shape {x.shape}")
        split = key.index(...) if ... in key else len(key)
        coordinates: list[graph.Along] = []
        shape: list[int] = []
        for item in (*key[:split], *[slice(None)] * free, *key[split + 1 :]):
            if item is None:
                shape.append(1)
                continue
            size = x.shape[len(coordinates)]
            if isinstance(item, slice):
                count = _count(size, item)
                step = (item.step or 1) if count > 1 else 1
                coordinates.append(graph.Along(len(shape), step, _start(size, item)))
                shape.append(count)
            else:
                coordinates.append(graph.Along(None, start=_position(size, item)))
        return graph.view(x, coordinates, tuple(shape))
