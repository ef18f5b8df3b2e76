"""`Folded`: one channel of a fold. Its reducer says where the gradient goes, and the fold how."""

from __future__ import annotations

from collections.abc import Sequence
from typing import assert_never, cast

from xops._ir import graph
from xops._ir.boxes import Box, shape_of
from xops._ir.element import Unsupported
from xops._ir.emitter import Index
from xops._ir.folds import Folding, Gradient
from xops._ir.graph import Node
from xops._ir.rewriting import is_fold
from xops._ir.symbols import is_symbol
from xops._passes.kinds.arrays import ArrayNamespace, Shaped
from xops._passes.kinds.base import (
    Backward,
    ChunksLikeItsArgs,
    Fold,
    Lowerer,
    Parts,
    Steps,
    kind_of,
    rules_of,
)


@rules_of(graph.Folded)
class Folded(ChunksLikeItsArgs):
    def allocates(self, node: Node) -> bool:
        op = node.args[0].op  # windows of one tap are slices
        return (
            type(op) is graph.Windows
            and len(op.folding.dtypes) == 1
            and all(not is_symbol(w.size) and w.size > 1 for w in op.windows if w)
        )

    def evaluate(
        self, xp: ArrayNamespace, node: Node, args: Sequence[Shaped], operands: Sequence[object]
    ) -> object:
        return cast(Sequence[Shaped], args[0])[node.op.channel]

    def lower(self, program: Lowerer, node: Node, index: Index) -> int | Steps:
        return program.folded(node, index)

    def part(self, node: Node, box: Box, args: list[Node], read: list[Box]) -> Node:
        given = Node(node.op, tuple(args), args[0].shape, node.dtype)
        if given.shape == shape_of(box):
            return given
        # Along adaptive windows, `Ranks` gives all its results.
        starts = [0 if size == len(along) else along.start for size, along in zip(given.shape, box)]
        return graph.view(given, [graph.Along(axis, 1, at) for axis, at in enumerate(starts)], shape_of(box))

    def smooth_args(self, node: Node) -> Sequence[Node]:
        (fold,) = node.args
        return [fold.args[node.op.channel]] if is_fold(fold) else kind_of(fold).smooth_args(fold)

    def gradients(self, node: Node, gradient: Node, backward: Backward) -> Parts:
        (fold,), (elements,) = node.args, self.smooth_args(node)
        if not is_fold(fold):
            raise Unsupported("there is no kernel for the gradient of a median, quantile or mode")
        rules, reducer = cast(Fold, kind_of(fold)), cast(Folding, fold.op.folding).reducer_of(node.op.channel)
        match reducer.gradient:
            case Gradient.TO_EVERY_ELEMENT:
                yield elements, rules.to_every_element(fold, gradient, backward)
            case Gradient.TO_THE_WINNER:
                yield elements, rules.to_the_winner(fold, gradient, backward)
            case Gradient.BY_LIBRARY:
                raise Unsupported(f"there is no kernel for the gradient of a {type(reducer).__name__}")
            case unknown:
                assert_never(unknown)
