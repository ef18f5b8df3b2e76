"""`Scatter`: writes at computed positions. It is a task of its own."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

from xops._ir import boxes, graph
from xops._ir.boxes import Box, Cuts
from xops._ir.dtypes import int64
from xops._ir.element import Unsupported
from xops._ir.emitter import Index
from xops._ir.graph import Node
from xops._passes.kinds.arrays import ArrayNamespace, Shaped, attached
from xops._passes.kinds.base import (
    Backward,
    Kind,
    Lowerer,
    Parts,
    rules_of,
    same_op,
)


@rules_of(graph.Scatter)
class Scatter(Kind):
    def evaluate(
        self, xp: ArrayNamespace, node: Node, args: Sequence[Shaped], operands: Sequence[object]
    ) -> object:
        (values, positions), axis = args, node.op.axis
        outer, size, inner = math.prod(node.shape[:axis]), node.shape[axis], math.prod(node.shape[axis + 1 :])
        written, zeros = math.prod(values.shape), xp.zeros(node.shape, node.dtype)
        if not written:
            return attached(xp, zeros, values)
        rows = xp.reshape(xp.arange(outer), (outer, 1, 1)) * size + xp.reshape(positions, (outer, -1, inner))
        writer = xp.last_writer(xp.reshape(rows * inner + xp.arange(inner), (written,)), outer * size * inner)
        taken = xp.take(xp.reshape(values, (written,)), xp.maximum(writer, xp.constant(0, int64)), 0)
        return xp.where(xp.reshape(writer >= 0, node.shape), xp.reshape(taken, node.shape), zeros)

    def lower(self, program: Lowerer, node: Node, index: Index) -> int:
        return program.load(node, index)

    def smooth_args(self, node: Node) -> Sequence[Node]:
        return node.args[:1]

    def gradients(self, node: Node, gradient: Node, backward: Backward) -> Parts:
        raise Unsupported("there is no kernel for the gradient of a scatter")

    def cuts(self, node: Node, known: Mapping[Node, Cuts]) -> Cuts:
        values, axis = boxes.merged([known[arg] for arg in node.args], node.args[0].shape), node.op.axis
        after = values[len(values) - (node.ndim - axis - 1) :]
        return boxes.merged([[*values[:axis], (), *after]], node.shape)

    def reads(self, node: Node, box: Box) -> list[Box]:
        values, axis = node.args[0], node.op.axis
        written = boxes.whole(values.shape[axis : axis + values.ndim - node.ndim + 1])
        return [(*box[:axis], *written, *box[axis + 1 :])] * 2

    def part(self, node: Node, box: Box, args: list[Node], read: list[Box]) -> Node:
        return same_op(node, box, args)

    def crosses_chunks(self, node: Node, known: Mapping[Node, Cuts]) -> bool:
        return False  # a task holds all of the axis that it writes along
