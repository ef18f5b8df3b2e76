"""`Take`: a read at computed positions, which is what every gather comes down to."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

from xops._ir import boxes, graph, scatters
from xops._ir.boxes import Box, Cuts
from xops._ir.dtypes import int8
from xops._ir.element import by_library, element
from xops._ir.emitter import Coordinate, Emitter, Index
from xops._ir.graph import Node
from xops._ir.loops import FEW_CHANNELS
from xops._ir.namespace import Namespace, Value
from xops._ir.program import Instruction
from xops._ir.scatters import counts_up, followed_axis
from xops._ir.sums import SUM
from xops._passes.kinds.arrays import ArrayNamespace, Shaped, attached
from xops._passes.kinds.base import (
    Backward,
    Kind,
    Lowerer,
    Parts,
    Steps,
    rules_of,
    same_op,
)
from xops._passes.kinds.view import viewed_index


@rules_of(graph.Take)
class Take(Kind):
    def allocates(self, node: Node) -> bool:
        return True

    def evaluate(
        self, xp: ArrayNamespace, node: Node, args: Sequence[Shaped], operands: Sequence[object]
    ) -> object:
        (x, *positions), source, axis = args, node.args[0].shape, node.op.axis
        if 0 in source:  # nothing is read: any position was out of range, and is being filled
            return attached(xp, xp.zeros(node.shape, node.dtype), x)
        addressed = source[axis : axis + len(positions)]
        flat: Value = positions[0]
        for size, position in zip(addressed[1:], positions[1:]):
            flat = flat * size + position
        if len(positions) > 1:
            x = xp.reshape(x, (*source[:axis], math.prod(addressed), *source[axis + len(positions) :]))
        if node.args[1].ndim == 1:
            return xp.take(x, flat, axis)
        return xp.reshape(xp.take(x, xp.reshape(flat, (math.prod(node.args[1].shape),)), axis), node.shape)

    def lower(self, program: Lowerer, node: Node, index: Index) -> Steps:
        (source, *positions), first = node.args, node.op.axis
        last = first + positions[0].ndim
        taken = []
        for position, size in zip(positions, source.shape[first:]):
            plain, at = position, index[first:last]
            while type(plain.op) is graph.View:
                plain, at = plain.args[0], viewed_index(program.emitter, plain, at)
            if counts_up(plain):  # a batch axis
                taken.append(at[0]._replace(skips=at[0].skips or plain.shape != (size,)))
            else:
                taken.append(Coordinate(value=(yield position, index[first:last]), skips=True))
        if taken[0].value is not None and _has_few_channels(source, first):
            return (yield from _selected(program.emitter, source, index[:first], taken[0].value))
        value = yield source, (*index[:first], *taken, *index[last:])
        if type(source.op) is not graph.Input:  # a broadcast reads no position, whose check must still run
            for unread in program.emitter.unread([at.value for at in taken if at.value is not None], value):
                tied = Instruction("Apply", node.dtype, (value, unread), graph.Apply(_first, ()))
                value = program.emitter.emit(tied)
        return value

    def smooth_args(self, node: Node) -> Sequence[Node]:
        return node.args[:1]

    def gradients(self, node: Node, gradient: Node, backward: Backward) -> Parts:
        source, *positions = node.args
        yield source, scatters.into_zeros(graph.Scatter(node.op.axis, SUM), source.shape, gradient, positions)

    def cuts(self, node: Node, known: Mapping[Node, Cuts]) -> Cuts:
        (source, *positions), axis = node.args, node.op.axis
        inner = [list(cuts) for cuts in boxes.merged([known[x] for x in positions], positions[0].shape)]
        for position, cuts in zip(positions, known[source][axis:]):
            if (along := followed_axis(position)) is not None:
                inner[along] += cuts
        return boxes.merged(
            [[*known[source][:axis], *inner, *known[source][axis + len(positions) :]]], node.shape
        )

    def reads(self, node: Node, box: Box) -> list[Box]:
        (source, *positions), axis = node.args, node.op.axis
        inner = box[axis : axis + positions[0].ndim]
        addressed = [
            range(size) if (along := followed_axis(position)) is None else inner[along]
            for position, size in zip(positions, source.shape[axis:])
        ]
        return [(*box[:axis], *addressed, *box[axis + len(inner) :]), *[inner] * len(positions)]

    def part(self, node: Node, box: Box, args: list[Node], read: list[Box]) -> Node:
        for number, position in enumerate(node.args[1:], 1):
            if (along := followed_axis(position)) is not None:  # it counts from the start of the part
                args[number] = graph.coordinate(boxes.shape_of(read[number]), along)
        return same_op(node, box, args)

    def crosses_chunks(self, node: Node, known: Mapping[Node, Cuts]) -> bool:
        addressed = known[node.args[0]][node.op.axis :]
        return any(
            cuts and followed_axis(position) is None for position, cuts in zip(node.args[1:], addressed)
        )


def _has_few_channels(source: Node, axis: int) -> bool:
    is_last = 0 < axis == source.ndim - 1
    return is_last and 1 < source.shape[axis] <= FEW_CHANNELS


def _selected(emitter: Emitter, source: Node, outer: Index, position: int) -> Steps:
    """Every channel, and a choice among them. Unlike a computed address, that works on whole vectors."""
    value = yield source, (*outer, Coordinate())
    for channel in range(1, source.shape[-1]):
        args = (position, (yield source, (*outer, Coordinate(start=channel))), value)
        value = emitter.emit(Instruction("Apply", source.dtype, args, graph.Apply(_if_at, (channel,))))
    return value


@element(by_library)
def _if_at(xp: Namespace, position: Value, chosen: Value, otherwise: Value, channel: int) -> Value:
    # In bytes, since a kernel repeats the comparison for each vector.
    return xp.where(xp.rounded(xp.astype(position, int8)) == channel, chosen, otherwise)


@element(by_library)
def _first(xp: Namespace, value: Value, other: Value) -> Value:
    return value
