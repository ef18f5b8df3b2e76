"""What a fused function can do besides elementwise functions and xops' ops."""

from __future__ import annotations

from types import EllipsisType
from typing import Any

from xops._ir import graph, symbols
from xops._ir.functions import FUNCTIONS
from xops._ir.graph import Node, Shape
from xops._ir.promotion import Operand, by_numpy
from xops._ir.sizes import Free, greatest, least, recorded
from xops._runtime.definitions import Op
from xops._runtime.options import holds_symbol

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


def _read(item: Any) -> Any:
    if isinstance(item, slice):
        return slice(
            symbols.read(item.start), symbols.read(item.stop), symbols.pinned(symbols.read(item.step))
        )
    return symbols.read(item)


def _place(size: int, index: int) -> int:
    if not holds_symbol((size, index)) or not -size <= index < size:
        return _position(size, index)
    return index + size if index < 0 else index


def _part(size: int, part: slice) -> tuple[int, int]:
    """The first position of a slice, and how many it has."""
    if not (holds_symbol((size, part)) or type(part.stop) is Free) or part.step == 0:
        return _start(size, part), _count(size, part)
    step = part.step or 1
    low, high = (0, size) if step > 0 else (-1, size - 1)

    def end(given: int | None, default: int) -> int:
        if given is None:
            return default
        if given < 0:
            return given + size if symbols.surely(given + size >= low) else greatest(given + size, low)
        return given if symbols.surely(given <= high) else least(given, high)

    start, stop = end(part.start, low if step > 0 else high), end(part.stop, high if step > 0 else low)
    distance = stop - start if step > 0 else start - stop
    count = (distance + abs(step) - 1) // abs(step)
    return start, count if symbols.surely(count >= 0) else greatest(count, 0)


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

    sizes = ("shape",)

    def define(self, x: Node) -> Node:
        shape = tuple(map(symbols.read, self.shape))
        if not symbols.same_shape(graph.broadcast_shapes([x.shape, shape]), shape):
            raise ValueError(f"shape {x.shape} does not broadcast to {shape}")
        return graph.broadcast(x, shape)


class BroadcastLike(Op):
    """To the shape of another operand, so that it holds no size."""

    name = "full_like"

    def define(self, x: Node, like: Node) -> Node:
        return BroadcastTo(like.shape).define(x)


class GetItem(Op):
    """Basic indexing: integers, slices, None and an ellipsis."""

    name = "getitem"
    key: Key

    sizes = ("key",)

    def define(self, x: Node) -> Node:
        key = tuple(map(_read, self.key))
        free = x.ndim - sum(item is not None and item is not ... for item in key)
        if free < 0 or sum(item is ... for item in key) > 1:
            raise IndexError(f"index {key!r} does not fit an array of shape {x.shape}")
        split = next((place for place, item in enumerate(key) if item is ...), len(key))
        coordinates: list[graph.Along] = []
        shape: list[int] = []
        for item in (*key[:split], *[slice(None)] * free, *key[split + 1 :]):
            if item is None:
                shape.append(1)
                continue
            size = x.shape[len(coordinates)]
            if item == slice(None):  # so that no tape need ask about its size
                coordinates.append(graph.Along(len(shape)))
                shape.append(size)
            elif isinstance(item, slice):
                start, count = _part(size, item)
                step = (item.step or 1) if symbols.maybe(count > 1) else 1
                coordinates.append(graph.Along(len(shape), step, start))
                shape.append(count)
            else:
                coordinates.append(graph.Along(None, start=_place(size, item)))
        return graph.view(x, coordinates, tuple(shape))
