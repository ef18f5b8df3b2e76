"""`Bags`: a fold over one axis, or over runs of it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from xops._ir import boxes, graph, movement, scatters
from xops._ir.boxes import Box, Cuts
from xops._ir.dtypes import bool_, int64
from xops._ir.functions import below, call, where
from xops._ir.graph import Node
from xops._ir.symbols import is_symbol
from xops._ir.windows import Window
from xops._passes.kinds import array_folds, symbolic_folds
from xops._passes.kinds.arrays import ArrayNamespace, Shaped, attached
from xops._passes.kinds.base import (
    Backward,
    Fold,
    rules_of,
    same_op,
)


@rules_of(graph.Bags)
class Bags(Fold):
    def evaluate(
        self, xp: ArrayNamespace, node: Node, args: Sequence[Shaped], operands: Sequence[object]
    ) -> object:
        folding, axis, ragged = node.op
        values, shape = args[: len(folding.dtypes)], tuple(args[0].shape)
        if ragged:
            first, count = args[-2:]
            if is_symbol(shape[axis]) and count.shape[0]:
                return symbolic_folds.fold_runs(xp, folding, values, axis, first, count)
            most = xp.largest(count, shape[axis]) if count.shape[0] else 0
            folded = array_folds.fold_runs(xp, folding, values, axis, first, count, 1, most)
            return folded if most else [attached(xp, *pair) for pair in zip(folded, values)]
        if shape[axis]:
            values = array_folds.fold_windows(xp, folding, values, axis, Window(shape[axis], 1, shape[axis]))
        else:
            nothing = array_folds.identities(xp, folding, shape, axis, 1)
            values = [attached(xp, *pair) for pair in zip(nothing, values)]
        return [xp.reshape(x, shape[:axis] + shape[axis + 1 :]) for x in values]

    def to_every_element(self, fold: Node, gradient: Node, backward: Backward) -> Node:
        return _for_each_entry(fold, gradient, 0.0)

    def to_the_winner(self, fold: Node, gradient: Node, backward: Backward) -> Node:
        winners = backward.winners[fold]
        entries = graph.coordinate(fold.args[0].shape, fold.op.axis, winners.dtype)
        won = call("equal", bool_, _for_each_entry(fold, winners, -1), entries)
        return where(won, _for_each_entry(fold, gradient, 0.0), graph.constant(0.0, gradient.dtype))

    def cuts(self, node: Node, known: Mapping[Node, Cuts]) -> Cuts:
        (folding, axis, ragged), args = node.op, [known[arg] for arg in node.args]
        entries = boxes.merged(args[: len(folding.dtypes)], node.args[0].shape)
        runs = boxes.merged(args[-2:], node.args[-1].shape) if ragged else ()
        return boxes.merged([[*entries[:axis], *runs, *entries[axis + 1 :]]], node.shape)

    def reads(self, node: Node, box: Box) -> list[Box]:
        folding, axis, ragged = node.op
        entries = (*box[:axis], range(node.args[0].shape[axis]), *box[axis + ragged :])
        return [entries] * len(folding.dtypes) + [box[axis : axis + 1]] * (2 * bool(ragged))

    def part(self, node: Node, box: Box, args: list[Node], read: list[Box]) -> Node:
        return same_op(node, box, args)

    def crosses_chunks(self, node: Node, known: Mapping[Node, Cuts]) -> bool:
        return False  # a task holds all the entries of its bags


def _for_each_entry(bags: Node, x: Node, outside: float) -> Node:
    """For every entry of `bags`, what `x` holds for its bag, or `outside` if it is in none."""
    axis, shape = bags.op.axis, bags.args[0].shape
    if not bags.op.ragged:
        return graph.spread(x, [i for i in range(len(shape)) if i != axis], shape)
    starts, counts = bags.args[-2:]
    run, first = scatters.stored(_run_of_each(starts, counts, shape[axis])), graph.constant(0)
    inside = graph.spread(call("greater_equal", bool_, run, first), (axis,), shape)
    taken = graph.take(x, axis, [call("maximum", int64, run, first)])
    return where(inside, taken, graph.constant(outside, x.dtype))


def _run_of_each(starts: Node, counts: Node, entries: int) -> Node:
    """For each entry the number of its run, or -1. That is how many runs end at or before it."""
    _, (ended, _) = scatters.sorted_by(call("add", int64, starts, counts), entries + 1)
    run = call("minimum", int64, movement.sliced(ended, 0, 1, entries), graph.constant(starts.shape[0] - 1))
    within = call("subtract", int64, graph.ramp((entries,), (1,)), graph.take(starts, 0, [run]))
    is_inside = graph.apply(below, bool_, within, graph.take(counts, 0, [run]))
    return where(is_inside, run, graph.constant(scatters.NOWHERE))
