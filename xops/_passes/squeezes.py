"""A result that only drops the axes of a fold is computed with them, in the kernel of that fold."""

from __future__ import annotations

from typing import NamedTuple

from xops._ir import graph, movement
from xops._ir.emitter import Buffer
from xops._ir.graph import Along, Node
from xops._ir.program import Allocation
from xops._ir.sizes import are_alike, is_one


class Unsqueezed(NamedTuple):
    """`node` is a result, with more axes of size 1. The result's own are those that are `kept`."""

    node: Node
    kept: tuple[int, ...]

    def buffer(self, out: Buffer) -> Buffer:
        strides = dict(zip(self.kept, out.strides))
        return out._replace(strides=tuple([strides.get(axis, 0) for axis in range(self.node.ndim)]))

    def squeezed(self, array: Allocation) -> Allocation:
        order = tuple([self.kept.index(axis) for axis in array.order if axis in self.kept])
        return Allocation(tuple([array.shape[axis] for axis in self.kept]), array.dtype, order)


def unsqueezed(result: Node) -> Unsqueezed:
    """Elementwise work after the squeeze moves before it."""
    nodes = graph.in_order([result], lambda node: not node.element and movement.unmarked(node) is node)
    squeezes = {node: kept for node in nodes if (kept := _kept_axes(node)) is not None}
    first = next((node for node in squeezes if node.ndim == result.ndim), None)
    if first is None:
        return Unsqueezed(result, tuple(range(result.ndim)))
    kept, shape, new = squeezes[first], first.args[0].shape, dict[Node, Node]()
    for node in nodes:
        if squeezes.get(node) == kept and node.args[0].ndim == len(shape):
            new[node] = node.args[0]
        elif movement.unmarked(node) is not node:
            new[node] = new[node.args[0]]
        elif node.element and (node.shape or any(new[arg].shape for arg in node.args)):
            new[node] = Node(node.op, tuple([new[arg] for arg in node.args]), shape, node.dtype)
        else:
            new[node] = graph.view(node, list(map(Along, kept)), shape) if node.shape else node
    return Unsqueezed(new[result], kept)


def _kept_axes(node: Node) -> tuple[int, ...] | None:
    """Those of its arg, if `node` only drops axes from the result of a fold."""
    if type(node.op) is not graph.View or node.ndim >= node.args[0].ndim:
        return None
    (source,), coordinates = node.args, node.op.coordinates
    kept = tuple([axis for axis, along in enumerate(coordinates) if along.axis is not None])
    if [coordinates[axis] for axis in kept] != list(map(Along, range(node.ndim))):
        return None
    if not any(type(x.op) is graph.Folded for x in graph.in_order([source], lambda x: not x.element)):
        return None
    drops_nothing = all(is_one(size) for axis, size in enumerate(source.shape) if axis not in kept)
    return kept if drops_nothing and are_alike(tuple([source.shape[a] for a in kept]), node.shape) else None
