"""Joins folds over the same whole axes, and a pool with its count, so that they share a pass."""

from __future__ import annotations

from collections.abc import Sequence

from xops._ir import graph
from xops._ir.folds import Folding
from xops._ir.graph import Node
from xops._ir.rewriting import is_fold, rewritten
from xops._ir.sums import COUNT

_MOST_CHANNELS = 4  # more running results would not fit in registers


def joined(results: Sequence[Node]) -> Sequence[Node]:
    """`results`, with no two such folds left of which neither waits for the other."""
    while pair := _siblings(results):
        results = _with_one_fold(results, *pair)
    return results


def _siblings(results: Sequence[Node]) -> tuple[Node, Node] | None:
    depths: dict[Node, int] = {}  # the most folds on any way to a node
    folds: list[Node] = []
    sliding: list[Node] = []
    nodes = graph.in_order(results)
    awaited = set(graph.in_order([arg for node in nodes if is_fold(node) for arg in node.args]))  # by a fold
    for node in nodes:
        depths[node] = max([depths[arg] for arg in node.args], default=0) + is_fold(node)
        if type(node.op) in (graph.Windows, graph.Stencil):
            for other in sliding:
                if depths[other] == depths[node] and (_counts_for(other, node) or _counts_for(node, other)):
                    return (node, other) if _counts_for(other, node) else (other, node)
            sliding.append(node)
        if type(node.op) is not graph.Windows or any(r.width > 1 for r in node.op.folding.reducers):
            continue
        if not node.op.is_global:
            continue
        for other in folds:
            may_wait = depths[other] == depths[node] or awaited.isdisjoint((other, node))
            fits = may_wait and len(other.args) + len(node.args) <= _MOST_CHANNELS
            if fits and other.op.axes == node.op.axes and other.args[0].shape == node.args[0].shape:
                return other, node
        folds.append(node)
    return None


def _counts_for(count: Node, fold: Node) -> bool:
    """Whether `count` only counts elements, in the very windows of `fold`."""
    if count.op.folding.reducers != (COUNT,) or type(count.op) is not type(fold.op):
        return False
    return bool(count.op[1:] == fold.op[1:] and count.args[0].shape == fold.args[0].shape)


def _with_one_fold(results: Sequence[Node], first: Node, second: Node) -> list[Node]:
    a, b = first.op.folding, second.op.folding
    op = first.op._replace(folding=Folding(a.reducers + b.reducers, a.dtypes + b.dtypes))
    m, n = len(a.dtypes), len(b.dtypes)
    channels = graph.fold(
        op, first.args[:m] + second.args[:n] + first.args[m:] + second.args[n:], first.shape
    )
    starts = {first: 0, second: m}

    def moved(node: Node) -> Node:
        start = starts.get(node.args[0]) if type(node.op) is graph.Folded else None
        return node if start is None else channels[start + node.op.channel]

    return rewritten(results, moved)
