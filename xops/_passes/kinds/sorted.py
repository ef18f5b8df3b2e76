"""`Sorted`, which puts entries in the order of their keys, and `Stored`. Each is a task of its own."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from xops._ir import boxes, graph, movement
from xops._ir.boxes import Box, Cuts
from xops._ir.emitter import Index
from xops._ir.graph import Node
from xops._passes.kinds.array_scatters import sorted_runs
from xops._passes.kinds.arrays import ArrayNamespace, Shaped
from xops._passes.kinds.base import Backward, ChunksLikeItsArgs, Kind, Lowerer, Parts, rules_of, same_op


@rules_of(graph.Sorted)
class Sorted(Kind):
    def evaluate(
        self, xp: ArrayNamespace, node: Node, args: Sequence[Shaped], operands: Sequence[object]
    ) -> object:
        return xp.concat(sorted_runs(xp, args[0], node.op.size), axis=0)

    def lower(self, program: Lowerer, node: Node, index: Index) -> int:
        return program.load(node, index)

    def smooth_args(self, node: Node) -> Sequence[Node]:
        return ()

    def gradients(self, node: Node, gradient: Node, backward: Backward) -> Parts:
        yield from ()

    def cuts(self, node: Node, known: Mapping[Node, Cuts]) -> Cuts:
        return ((),)

    def reads(self, node: Node, box: Box) -> list[Box]:
        return [boxes.whole(node.args[0].shape)]

    def part(self, node: Node, box: Box, args: list[Node], read: list[Box]) -> Node:
        return movement.sliced(same_op(node, boxes.whole(node.shape), args), 0, box[0].start, len(box[0]))

    def crosses_chunks(self, node: Node, known: Mapping[Node, Cuts]) -> bool:
        return False  # a task holds all the keys


@rules_of(graph.Stored)
class Stored(ChunksLikeItsArgs):
    def evaluate(
        self, xp: ArrayNamespace, node: Node, args: Sequence[Shaped], operands: Sequence[object]
    ) -> object:
        return args[0]

    def lower(self, program: Lowerer, node: Node, index: Index) -> int:
        return program.load(node.args[0], index)

    def smooth_args(self, node: Node) -> Sequence[Node]:
        return node.args

    def gradients(self, node: Node, gradient: Node, backward: Backward) -> Parts:
        yield node.args[0], gradient
