"""`Reshape`. Splitting an axis adds up coordinates, and merging axes splits a loop."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

from xops._ir import boxes, graph, movement
from xops._ir.boxes import Box, Cuts
from xops._ir.emitter import Coordinate, Index, linear
from xops._ir.graph import Along, Node, Shape
from xops._passes.kinds.arrays import ArrayNamespace, Shaped
from xops._passes.kinds.base import Backward, Kind, Lowerer, Parts, Steps, rules_of


@rules_of(graph.Reshape)
class Reshape(Kind):
    def evaluate(
        self, xp: ArrayNamespace, node: Node, args: Sequence[Shaped], operands: Sequence[object]
    ) -> object:
        return xp.reshape(args[0], node.shape)

    def lower(self, program: Lowerer, node: Node, index: Index) -> Steps:
        (source,) = node.args
        read = [Coordinate()] * source.ndim
        for old, new in movement.matched_axes(source.shape, node.shape):
            at = _position([index[axis] for axis in new], movement.weights(node.shape, new))
            for axis in reversed(old[1:]):
                if at is None or (both := _divided(program, at, source.shape[axis])) is None:
                    return program.load(node, index)
                at, read[axis] = both
            if at is None:
                return program.load(node, index)
            read[old[0]] = at
        return (yield source, tuple(read))

    def smooth_args(self, node: Node) -> Sequence[Node]:
        return node.args

    def gradients(self, node: Node, gradient: Node, backward: Backward) -> Parts:
        yield node.args[0], movement.reshaped(gradient, node.args[0].shape)

    # A run of axes is cut only along its first, and a chunk reads whole slices along the arg's first.

    def cuts(self, node: Node, known: Mapping[Node, Cuts]) -> Cuts:
        (source,), found = node.args, [list[int]() for _ in node.shape]
        for old, new in _runs(node):
            ours, theirs = _slice_size(source.shape, old), _slice_size(node.shape, new)
            found[new[0]] = [cut * ours // theirs for cut in known[source][old[0]]]
        return boxes.merged([found], node.shape)

    def reads(self, node: Node, box: Box) -> list[Box]:
        (source,), read = node.args, list(boxes.whole(node.args[0].shape))
        for old, new in _runs(node):
            ours, theirs = _slice_size(source.shape, old), _slice_size(node.shape, new)
            read[old[0]] = range(box[new[0]].start * theirs // ours, -(-box[new[0]].stop * theirs // ours))
        return [tuple(read)]

    def part(self, node: Node, box: Box, args: list[Node], read: list[Box]) -> Node:
        (x,), runs, shape = args, _runs(node), list(node.shape)
        starts = [along.start for along in box]
        if not all(box):
            return movement.reshaped(x, boxes.shape_of(box)) if 0 in x.shape else _nothing(node, box)
        x = movement.reshaped(x, tuple([math.prod([x.shape[axis] for axis in old]) for old, _ in runs]))
        for number, (old, new) in enumerate(runs):
            ours, theirs = _slice_size(node.args[0].shape, old), _slice_size(node.shape, new)
            first, shape[new[0]], starts[new[0]] = starts[new[0]] * theirs, len(box[new[0]]), 0
            x = movement.sliced(x, number, first - read[0][old[0]].start * ours, shape[new[0]] * theirs)
        coordinates = [Along(axis, start=start) for axis, start in enumerate(starts)]
        return graph.view(movement.reshaped(x, tuple(shape)), coordinates, boxes.shape_of(box))

    def crosses_chunks(self, node: Node, known: Mapping[Node, Cuts]) -> bool:
        return False


def _position(index: Sequence[Coordinate], weights: Sequence[int]) -> Coordinate | None:
    """The row-major position of `index`, if that is one coordinate."""
    if len(index) == 1:
        return index[0]
    if not all(at.is_linear for at in index):
        return None
    scaled = [at.scaled(weight) for at, weight in zip(index, weights)]
    terms = [term for at in scaled for term in at.terms]
    return linear(terms, sum([at.start for at in scaled]), any(at.skips for at in index))


def _divided(program: Lowerer, at: Coordinate, size: int) -> tuple[Coordinate, Coordinate] | None:
    """``divmod(at, size)``, if both are linear in the program's loops or in finer ones."""
    if not at.is_linear:
        return None
    whole = [(number, step // size) for number, step in at.terms if step % size == 0]
    rest = [(number, step) for number, step in at.terms if step % size != 0]
    if rest:
        if (loops := program.loops) is None:
            return None
        low, high = loops.reach(rest, at.start % size)
        if low < 0 or high >= size:
            for number, step in rest:
                inner, length = size // abs(step), loops.sizes[number]
                if size % step == 0 and length % inner == 0 and length > inner:
                    program.ask_for([loops.split(number, inner)])
            return None
    return linear(whole, at.start // size, at.skips), linear(rest, at.start % size, at.skips)


def _runs(node: Node) -> list[tuple[list[int], list[int]]]:
    return [] if 0 in node.shape else movement.matched_axes(node.args[0].shape, node.shape)


def _slice_size(shape: Shape, run: Sequence[int]) -> int:
    return movement.weights(shape, run)[0]


def _nothing(node: Node, box: Box) -> Node:
    return graph.broadcast(graph.constant(0, node.dtype), boxes.shape_of(box))
