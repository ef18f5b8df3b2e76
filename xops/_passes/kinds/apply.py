"""`Apply`: element logic. What differs between functions is in their `Element` records."""

from __future__ import annotations

from collections.abc import Sequence

from xops._ir import graph
from xops._ir.element import flat
from xops._ir.emitter import Index
from xops._ir.graph import Node
from xops._ir.program import Instruction
from xops._passes.kinds.arrays import ArrayNamespace, Shaped
from xops._passes.kinds.base import (
    Backward,
    ChunksLikeItsArgs,
    Lowerer,
    Parts,
    Steps,
    rules_of,
)
from xops._passes.kinds.view import summed_over_repeats


@rules_of(graph.Apply)
class Apply(ChunksLikeItsArgs):
    is_elementwise = True

    def allocates(self, node: Node) -> bool:
        return True

    def evaluate(
        self, xp: ArrayNamespace, node: Node, args: Sequence[Shaped], operands: Sequence[object]
    ) -> object:
        return xp.rounded(node.op.function(xp, *args, *node.op.options))

    def lower(self, program: Lowerer, node: Node, index: Index) -> Steps:
        args = []
        for arg in node.args:
            args.append((yield arg, index if arg.shape else ()))
        return program.emitter.emit(Instruction("Apply", node.dtype, tuple(args), node.op))

    def smooth_args(self, node: Node) -> Sequence[Node]:
        return () if node.op.function.slope is flat else node.args

    def gradients(self, node: Node, gradient: Node, backward: Backward) -> Parts:
        for number, arg in enumerate(node.args):
            if arg in backward.active and (part := node.op.function.slope(node, number, gradient)):
                yield arg, part if arg.shape == node.shape else summed_over_repeats(part, (), ())
