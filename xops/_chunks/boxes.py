"""The part of a graph that computes one box of its results."""

from __future__ import annotations

import functools
from collections.abc import Callable, Container, Sequence
from typing import Any

from xops._core import graph
from xops._core.graph import Node, Shape
from xops._pool.window import Window

Box = tuple[range, ...]
Piece = tuple[Node, Box]


def whole(shape: Shape) -> Box:
    return tuple(map(range, shape))


def shape_of(box: Box) -> Shape:
    return tuple(map(len, box))


def common(a: range, b: range) -> range:
    return range(max(a.start, b.start), min(a.stop, b.stop))


def within(box: Box, outer: Box) -> tuple[Any, ...]:
    """The index of `box` in an array that holds `outer`."""
    return (*(slice(a.start - b.start, a.stop - b.start) for a, b in zip(box, outer)), ...)


def followed_axis(position: Node) -> int | None:
    """The axis of a gather's `position` whose coordinate it is, if it is one: a batch axis."""
    ramp = position.args[0] if type(position.op) is graph.View else position
    if ramp.op != graph.Ramp((1,)) or type(ramp.op) is not graph.Ramp:
        return None
    if ramp is position:
        return 0
    (along,) = position.op.coordinates
    return along.axis if along[1:] == (1, 0, 1) else None


def reach(window: Window, outputs: range) -> range:
    """The elements from the first that `outputs` read to the last."""
    if window.adaptive:
        return range(
            outputs.start * window.length // window.outputs,
            -(-outputs.stop * window.length // window.outputs),
        )
    start = outputs.start * window.stride - window.before
    return common(
        range(start, start + (len(outputs) - 1) * window.stride + window.span), range(window.length)
    )


def readers(window: Window, elements: range) -> range:
    """The outputs whose `reach` meets `elements`."""
    if window.adaptive:
        return reach(window._replace(length=window.outputs, outputs=window.length), elements)
    first = -(-(elements.start + window.before - window.span + 1) // window.stride)
    return common(
        range(first, (elements.stop - 1 + window.before) // window.stride + 1), range(window.outputs)
    )


def window_part(window: Window, outputs: range, elements: range) -> Window:
    """The sliding windows `outputs`, over an array that holds only `elements` of their reach."""
    before = elements.start - (outputs.start * window.stride - window.before)
    part = window._replace(length=len(elements), outputs=len(outputs), before=before)
    return part._replace(after=part.overhang, stride=window.stride if len(outputs) > 1 else 1)


def arg_boxes(node: Node, box: Box) -> list[Box]:
    """What `box` of `node` reads of each of its args."""
    if box == whole(node.shape) and type(node.op) is not graph.View and 0 in node.shape:
        return [whole(arg.shape) for arg in node.args]
    match node.op:
        case graph.View(coordinates):
            return [tuple(_viewed(along, box) for along in coordinates)]
        case graph.Take(axis):
            source, *positions = node.args
            inner = box[axis : axis + positions[0].ndim]
            addressed = [
                range(size) if (along := followed_axis(position)) is None else inner[along]
                for position, size in zip(positions, source.shape[axis:])
            ]
            return [(*box[:axis], *addressed, *box[axis + len(inner) :]), *[inner] * len(positions)]
        case graph.Windows(_, windows):
            return [tuple(reach(w, part) if w else part for w, part in zip(windows, box))] * len(node.args)
        case graph.Bags(folding, axis, ragged):
            entries = (*box[:axis], range(node.args[0].shape[axis]), *box[axis + ragged :])
            return [entries] * len(folding.kinds) + [box[axis : axis + 1]] * (2 * ragged)
        case graph.Scatter(axis):
            values = node.args[0]
            pooled = whole(values.shape[axis : axis + values.ndim - node.ndim + 1])
            return [(*box[:axis], *pooled, *box[axis + 1 :])] * 2
    return [box if arg.shape else () for arg in node.args]


def _viewed(along: graph.Along, box: Box) -> range:
    part = range(1) if along.axis is None else box[along.axis]
    if not part:
        return range(0)
    ends = [(i * along.step + along.start) // along.repeat for i in (part[0], part[-1])]
    return range(min(ends), max(ends) + 1)


def restricted(wanted: Sequence[Piece], stored: Container[Node]) -> tuple[list[Node], list[Piece]]:
    """Nodes that compute the `wanted` pieces, and the pieces of `stored` nodes that are their operands."""
    operands: list[Piece] = []
    made: dict[Piece, Node] = {}
    pending = list(wanted)
    while pending:
        node, box = piece = pending[-1]
        if piece in made:
            pending.pop()
        elif node in stored:
            kind = graph.Number if type(node.op) is graph.Number else graph.Input
            made[piece] = Node(kind(len(operands)), (), shape_of(box), node.dtype)
            operands.append(piece)
        else:
            read = list(zip(node.args, arg_boxes(node, box)))
            if missing := [arg for arg in read if arg not in made]:
                pending += missing
            else:
                made[piece] = _part(node, box, [made[arg] for arg in read], [inner for _, inner in read])
    return [made[piece] for piece in wanted], operands


def _part(node: Node, box: Box, args: list[Node], read: list[Box]) -> Node:
    op, shape = node.op, shape_of(box)
    match op:
        case graph.Ramp(steps):
            offset = sum(step * part.start for step, part in zip(steps, box))
            return _shifted(graph.ramp(shape, steps, node.dtype), offset)
        case graph.Require(error, argument):
            op = graph.Require(functools.partial(_error_at, error, [part.start for part in box]), argument)
        case graph.View(coordinates):
            op = graph.View(tuple(_moved(along, box, part) for along, part in zip(coordinates, read[0])))
        case graph.Take(axis):
            for number, position in enumerate(node.args[1:]):
                if (along := followed_axis(position)) is not None:
                    args[1 + number] = graph.coordinate(shape[axis : axis + position.ndim], along)
        case graph.Windows(folding, windows):
            parts = [
                w if not w or w.adaptive else window_part(w, outputs, elements)
                for w, outputs, elements in zip(windows, box, read[0])
            ]
            op = graph.Windows(folding, tuple(parts))
    return Node(op, tuple(args), shape, node.dtype)


def _shifted(x: Node, offset: int) -> Node:
    return graph.call("add", x.dtype, x, graph.constant(offset, x.dtype))


def _moved(along: graph.Along, box: Box, source: range) -> graph.Along:
    first = 0 if along.axis is None else box[along.axis].start
    return along._replace(start=first * along.step + along.start - source.start * along.repeat)


def _error_at(
    error: Callable[..., Exception], corner: list[int], position: tuple[int, ...], *values: Any
) -> Any:
    return error(tuple(start + i for start, i in zip(corner, position)), *values)
