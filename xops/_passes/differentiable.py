"""Rewrites a graph so that any differentiation of it follows xops' rules. No value changes."""

from __future__ import annotations

import math
from collections.abc import Container, Sequence

from xops._ir import cast_rules, graph
from xops._ir.conversions import convert
from xops._ir.dtypes import float32
from xops._ir.extremes import MAX, MIN, first_of_two
from xops._ir.functions import MAXIMUM, MINIMUM, WHERE, detached
from xops._ir.graph import Node
from xops._ir.rewriting import is_fold, rewritten, with_args
from xops._passes import scatters
from xops._passes.kinds import kind_of
from xops._passes.shifts import cancels


def differentiable(results: Sequence[Node]) -> list[Node]:
    """The same values, in a form whose gradient follows xops' rules."""
    nodes = graph.in_order(results)
    shifts = {node for node in nodes if _is_extreme(node) and cancels(node, nodes, results)}
    reached = on_the_way(results, nodes, shifts)
    new: dict[Node, Node] = {}
    for node in nodes:
        own = with_args(node, tuple([new[arg] for arg in node.args]))
        new[node] = detached(own) if node in shifts else _with_one_winner(own) if node in reached else own
    return _with_wide_reads([new[node] for node in results])


def on_the_way(results: Sequence[Node], nodes: Sequence[Node], ends: Container[Node] = ()) -> set[Node]:
    """Those of `nodes`, which are in order, that a gradient of `results` reaches. It stops at the `ends`."""
    reached = {node for node in results if node.dtype.kind in "fc"}
    for node in reversed(nodes):
        if node in reached and node not in ends:
            reached.update([arg for arg in kind_of(node).smooth_args(node) if arg.dtype.kind in "fc"])
    return reached


def _is_extreme(node: Node) -> bool:
    if type(node.op) is not graph.Folded or not node.dtype.is_float:
        return False
    return is_fold(node.args[0]) and node.args[0].op.folding.reducers in ((MAX,), (MIN,))


def _with_one_winner(node: Node) -> Node:
    """The gradient of a max or min goes to the first element that attains it. A library would split it."""
    if not node.dtype.is_float:
        return node
    if node.element in (MAXIMUM, MINIMUM):
        extreme = MAX if node.element is MAXIMUM else MIN
        return graph.apply(first_of_two, node.dtype, *node.args, options=(extreme, node.dtype))
    if type(node.op) is graph.Scatter:
        return scatters.differentiable(node)
    if type(node.op) is graph.Folded and is_fold(node.args[0]):
        return node.args[0].op.folding.reducer_of(node.op.channel).differentiable(node)
    return node


def rereads_halves(node: Node) -> bool:
    """Whether `node` may read one 16-bit float many times."""
    if not _is_half(node):
        return False
    if type(node.op) is graph.View:
        return math.prod(node.shape) > math.prod(node.args[0].shape)
    return type(node.op) is graph.Take


def _with_wide_reads(results: Sequence[Node]) -> list[Node]:
    """Those reads, from a float32 copy. Their gradient is a sum, and in bfloat16 one of ones stops at 256."""
    wide: dict[Node, Node] = {}  # for a 16-bit node, the float32 one that it was narrowed from

    def widened(node: Node) -> Node:
        return wide.get(node) or convert(node, float32) if _is_half(node) else node

    def changed(node: Node) -> Node:
        follows = any(arg in wide for arg in node.args)
        only_moves = type(node.op) is graph.View or node.element is WHERE
        if rereads_halves(node) or (follows and only_moves):
            moved = Node(node.op, tuple(map(widened, node.args)), node.shape, float32)
            narrow = convert(moved, node.dtype)
            wide[narrow] = moved
            return narrow
        if follows and node.element is cast_rules.convert:
            _, target, rounding, overflow = node.op.options
            if overflow == "ieee":  # by way of 16 bits, each gradient would be rounded before the sum
                return convert(wide[node.args[0]], target, rounding, overflow)
        return node

    return rewritten(results, changed)


def _is_half(node: Node) -> bool:
    return node.dtype.is_float and node.dtype.bits == 16
