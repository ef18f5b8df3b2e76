"""How the arrays that tasks write lie in memory, and which reshapes need only other strides."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence

from xops._ir import graph, movement
from xops._ir.emitter import Buffer
from xops._ir.graph import Node, Shape
from xops._ir.program import Access, Term
from xops._ir.sizes import is_one


def order_of(loads: Sequence[Access], shape: Shape, axes: range) -> tuple[int, ...]:
    """The memory order of the first load that spans `shape`, so that channels-last stays so."""
    order = list(range(len(shape)))
    for load in loads:
        if load.indexed:
            return _order_of_gather(load, shape, axes)
    if all(map(_is_row_major, loads)):
        return tuple(order)  # whichever sizes are 1, so that no guard asks
    long = [axis for axis, size in enumerate(shape) if size != 1]
    for load in loads:
        steps = {axis: abs(load.step(axes[axis])) for axis in long}
        if all(steps.values()) and all(term.repeat == 1 for term in load.terms):
            for place, axis in zip(long, sorted(long, key=lambda axis: -steps[axis])):
                order[place] = axis
            break
    return tuple(order)


def _order_of_gather(load: Access, shape: Shape, axes: range) -> tuple[int, ...]:
    """Row-major, except that an axis which lies within the gathered ones in memory stays within them."""
    kept = {term.axis for term in load.terms}
    gathered = next((axis for axis, size in zip(axes, shape) if axis not in kept and not is_one(size)), -1)

    def is_within(place: int) -> bool:
        if axes[place] >= gathered or axes[place] not in kept:
            return False
        return all(abs(load.step(axes[place])) < abs(term.step) for term in load.indexed)

    return tuple(sorted(range(len(axes)), key=is_within))


def _is_row_major(load: Access) -> bool:
    steps = [abs(load.step(axis)) for axis in sorted({term.axis for term in load.terms})]
    return all(map(operator.ge, steps, steps[1:]))


def order_after_movement(node: Node, stored: Callable[[Node], Buffer]) -> tuple[int, ...]:
    """Row-major, except that a mere join keeps the order of its first input, as does a norm of groups."""
    nodes, axes = graph.in_order([node]), range(node.ndim)
    inputs = [x for x in nodes if type(x.op) is graph.Input and x.ndim == node.ndim]
    if not inputs or any(type(x.op) is graph.Transpose for x in nodes):
        return tuple(axes)
    reshapes = [x for x in nodes if type(x.op) is graph.Reshape]
    if reshapes and not _only_groups(node, inputs[0], reshapes):
        return tuple(axes)
    terms = [Term(axis, 1, stride) for axis, stride in enumerate(stored(inputs[0]).strides)]
    return order_of([Access(0, 0, tuple(terms))], inputs[0].shape, axes)


def _only_groups(result: Node, x: Node, reshapes: Sequence[Node]) -> bool:
    """Whether `result` splits axes of `x`, folds, and merges them again."""
    splits = [node for node in reshapes if movement.unmarked(node.args[0]) is x]
    has_folds = any(type(node.op) is graph.Folded for node in graph.in_order([result]))
    if not splits or not has_folds or result.shape != x.shape:
        return False
    return all(len(old) == 1 for node in splits for old, _ in movement.matched_axes(x.shape, node.shape))


def reshaped(buffer: Buffer, old: Shape, new: Shape) -> Buffer | None:
    """`buffer` in the `new` shape, if its strides allow."""
    strides = movement.reshaped_strides(old, buffer.strides, new)
    return None if strides is None else buffer._replace(strides=strides)


def viewed(node: Node, found: Callable[[Node], Buffer | None]) -> Buffer | None:
    """Where `node` lies, if it is `found` in memory or is a strided view of such an array."""
    *views, source = reversed(
        graph.in_order([node], lambda x: bool(found(x)) or type(x.op) not in (graph.View, graph.Transpose))
    )
    if (buffer := found(source)) is None:
        return None
    for view in reversed(views):
        start, strides = buffer.start, [0] * view.ndim
        if type(view.op) is graph.Transpose:
            strides = [buffer.strides[axis] for axis in view.op.axes]
        else:
            for along, stride in zip(view.op.coordinates, buffer.strides):
                if along.repeat != 1:
                    return None
                start += along.start * stride
                if along.axis is not None:
                    strides[along.axis] = along.step * stride
        buffer = buffer._replace(start=start, strides=tuple(strides))
    return buffer


def reshaped_first(reshape: Node, in_place: Callable[[Node], bool]) -> Node | None:
    """The value of `reshape`, with the elementwise work before it done after it.

    None unless each array that this work reads can be reshaped `in_place`.
    """

    def is_work(node: Node) -> bool:
        return bool(node.shape and node.element) or movement.unmarked(node) is not node

    new: dict[Node, Node] = {}
    for node in graph.in_order(reshape.args, lambda node: not is_work(node)):
        if not node.shape:
            new[node] = node
        elif node.element:
            new[node] = Node(node.op, tuple([new[arg] for arg in node.args]), reshape.shape, node.dtype)
        elif is_work(node):
            new[node] = new[node.args[0]]
        elif not in_place(new.setdefault(node, Node(graph.Reshape(), (node,), reshape.shape, node.dtype))):
            return None
    return new[reshape.args[0]]
