"""`External`: a step of a backward pass that the array library takes."""

from __future__ import annotations

from collections.abc import Sequence

from xops._ir import graph
from xops._ir.element import Unsupported
from xops._ir.graph import Node
from xops._passes.kinds.base import (
    Backward,
    Parts,
    ReplacedFirst,
    rules_of,
)


@rules_of(graph.External)
class External(ReplacedFirst):
    def smooth_args(self, node: Node) -> Sequence[Node]:
        return node.args

    def gradients(self, node: Node, gradient: Node, backward: Backward) -> Parts:
        raise Unsupported(f"there is no kernel for the gradient of {node.op.routine.name}")
