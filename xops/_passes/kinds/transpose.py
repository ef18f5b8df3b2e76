"""`Transpose`: axes in another order. In a kernel it only reorders the terms of an address."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import TypeVar

from xops._ir import graph, movement
from xops._ir.boxes import Box, Cuts
from xops._ir.emitter import Index
from xops._ir.graph import Node
from xops._passes.kinds.arrays import ArrayNamespace, Shaped
from xops._passes.kinds.base import Backward, ChunksLikeItsArgs, Lowerer, Parts, Steps, rules_of

Item = TypeVar("Item")


@rules_of(graph.Transpose)
class Transpose(ChunksLikeItsArgs):
    def evaluate(
        self, xp: ArrayNamespace, node: Node, args: Sequence[Shaped], operands: Sequence[object]
    ) -> object:
        # By way of one axis, so that it is C-contiguous, as a kernel's result is.
        return xp.reshape(
            xp.reshape(xp.permute_dims(args[0], node.op.axes), (math.prod(node.shape),)), node.shape
        )

    def lower(self, program: Lowerer, node: Node, index: Index) -> Steps:
        return (yield node.args[0], _undone(node, index))

    def smooth_args(self, node: Node) -> Sequence[Node]:
        return node.args

    def gradients(self, node: Node, gradient: Node, backward: Backward) -> Parts:
        yield node.args[0], movement.transposed(gradient, _undone(node, range(node.ndim)))

    def cuts(self, node: Node, known: Mapping[Node, Cuts]) -> Cuts:
        return tuple([known[node.args[0]][axis] for axis in node.op.axes])

    def reads(self, node: Node, box: Box) -> list[Box]:
        return [_undone(node, box)]


def _undone(node: Node, items: Sequence[Item]) -> tuple[Item, ...]:
    """`items`, one for each axis of `node`, in the order of the axes of its arg."""
    return tuple([items[node.op.axes.index(axis)] for axis in range(node.ndim)])
