"""The nodes that have no args: operands, constants and ramps."""

from __future__ import annotations

from collections.abc import Sequence
from typing import cast

from xops._ir import graph
from xops._ir.boxes import Box
from xops._ir.dtypes import int64
from xops._ir.emitter import Index
from xops._ir.functions import call
from xops._ir.graph import Node
from xops._ir.program import Instruction
from xops._passes.kinds.arrays import ArrayNamespace, Shaped
from xops._passes.kinds.base import (
    Backward,
    ChunksLikeItsArgs,
    Lowerer,
    Parts,
    rules_of,
    same_op,
)


class _Leaf(ChunksLikeItsArgs):
    def smooth_args(self, node: Node) -> Sequence[Node]:
        return ()

    def gradients(self, node: Node, gradient: Node, backward: Backward) -> Parts:
        yield from ()


@rules_of(graph.Input)
class Input(_Leaf):
    def evaluate(
        self, xp: ArrayNamespace, node: Node, args: Sequence[Shaped], operands: Sequence[object]
    ) -> object:
        return xp.operand(operands[node.op.slot])

    def lower(self, program: Lowerer, node: Node, index: Index) -> int:
        return program.load(node, index)


@rules_of(graph.Number)
class Number(_Leaf):
    def evaluate(
        self, xp: ArrayNamespace, node: Node, args: Sequence[Shaped], operands: Sequence[object]
    ) -> object:
        return xp.constant(cast(float, operands[node.op.slot]), node.dtype)

    def lower(self, program: Lowerer, node: Node, index: Index) -> int:
        return program.emitter.emit(Instruction("Number", node.dtype, (), node.op.slot))


@rules_of(graph.Constant)
class Constant(_Leaf):
    def evaluate(
        self, xp: ArrayNamespace, node: Node, args: Sequence[Shaped], operands: Sequence[object]
    ) -> object:
        return xp.constant(node.op.value, node.dtype)

    def lower(self, program: Lowerer, node: Node, index: Index) -> int:
        # Equal constants stay apart, or a coincidence of sizes would change the structure.
        return program.emitter.emit(Instruction("Constant", node.dtype), node.op.value, identity=node)


@rules_of(graph.Ramp)
class Ramp(_Leaf):
    def evaluate(
        self, xp: ArrayNamespace, node: Node, args: Sequence[Shaped], operands: Sequence[object]
    ) -> object:
        total = xp.constant(0, int64)
        for axis, (size, step) in enumerate(zip(node.shape, node.op.steps)):
            if step:
                total = total + xp.reshape(xp.arange(size) * step, (size,) + (1,) * (node.ndim - axis - 1))
        return xp.broadcast_to(xp.astype(total, node.dtype), node.shape)

    def lower(self, program: Lowerer, node: Node, index: Index) -> int:
        return program.emitter.weighted_sum(node.dtype, node.op.steps, index)

    def part(self, node: Node, box: Box, args: list[Node], read: list[Box]) -> Node:
        corner = sum(step * along.start for step, along in zip(node.op.steps, box))
        return call("add", node.dtype, same_op(node, box, args), graph.constant(corner, node.dtype))
