"""`Require`, which checks values, and `Shortcut`, which becomes one or the other of its args."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence

from xops._ir import graph, shortcuts
from xops._ir.boxes import Box, Cuts
from xops._ir.element import Unsupported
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
    same_op,
)


@rules_of(graph.Require)
class Require(ChunksLikeItsArgs):
    is_elementwise = True

    def evaluate(
        self, xp: ArrayNamespace, node: Node, args: Sequence[Shaped], operands: Sequence[object]
    ) -> object:
        return xp.require(node.op, *args)

    def lower(self, program: Lowerer, node: Node, index: Index) -> Steps:
        if any(at.skips for at in index):  # this loop would not see every element, so a pass of its own must
            return program.load(node, index)
        args, watch = [(yield node.args[0], index)], _watch(node, program.fused)
        if watch != "overflow":  # which the processor notes by itself
            args.append((yield node.args[1], index))
        return program.emitter.emit(Instruction("Require", node.dtype, tuple(args), watch))

    def smooth_args(self, node: Node) -> Sequence[Node]:
        return node.args[:1]

    def gradients(self, node: Node, gradient: Node, backward: Backward) -> Parts:
        yield node.args[0], gradient

    def part(self, node: Node, box: Box, args: list[Node], read: list[Box]) -> Node:
        error = functools.partial(_error_at, node.op.error, [along.start for along in box])
        return same_op(node, box, args, node.op._replace(error=error))


def _watch(check: Node, fused: Node | None) -> str | None:
    """What would fail `check`, if it is that of a shortcut whose sums this very kernel adds up."""
    if not shortcuts.is_check(check.op):
        return None
    source = check.args[1]
    while source.element:
        source = source.args[0]
    return check.op.argument if source.args[:1] == (fused,) else None


def _error_at(
    error: Callable[..., Exception], corner: list[int], position: tuple[int, ...], *values: float
) -> Exception:
    return error(tuple(start + i for start, i in zip(corner, position)), *values)


@rules_of(graph.Shortcut)
class Shortcut(ChunksLikeItsArgs):
    def evaluate(
        self, xp: ArrayNamespace, node: Node, args: Sequence[Shaped], operands: Sequence[object]
    ) -> object:
        raise AssertionError("a shortcut is resolved before a graph runs")

    def lower(self, program: Lowerer, node: Node, index: Index) -> int:
        raise AssertionError("a shortcut is resolved before a graph runs")

    def cuts(self, node: Node, known: Mapping[Node, Cuts]) -> Cuts:
        return known[node.args[1]]  # the quick way may read shifted views, which would make chunks uneven

    def smooth_args(self, node: Node) -> Sequence[Node]:
        return node.args[:2]

    def gradients(self, node: Node, gradient: Node, backward: Backward) -> Parts:
        if not node.op.is_linear:
            raise Unsupported("the gradient depends on which way the shortcut goes")
        yield node.args[0], gradient
