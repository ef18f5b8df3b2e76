"""The backward pass of a graph, as another graph that kernels can run.

Each kind of node, element function and reducer has its own rule. Where one has no kernel, the whole
call is left to the library, which differentiates the portable route.
"""

from __future__ import annotations

from collections.abc import Container, Mapping, Sequence

from xops._ir import cast_rules, graph
from xops._ir.conversions import convert, widened
from xops._ir.dtypes import float32
from xops._ir.element import Unsupported
from xops._ir.functions import call
from xops._ir.graph import Node
from xops._ir.rewriting import is_fold, rewritten, with_args
from xops._ir.sums import SUM
from xops._passes.factoring import factored
from xops._passes.kinds import Backward, kind_of

_MOST_SUMS_IN_A_ROW = 8  # each is planned within the next, by recursion


def gradients(
    results: Sequence[Node],
    seeds: Sequence[Node],
    slots: Container[int],
    winners: Mapping[Node, Node],
    innermost: int,
) -> dict[int, Node]:
    """The gradient of each operand in `slots`, given the `seeds` of `results`. Raises `Unsupported`.

    The graph has been made `differentiable`. `Backward` explains the last two arguments.
    """
    nodes = graph.in_order(results)
    backward = Backward(varying(nodes, slots), winners, innermost)
    of_node: dict[Node, Node] = {}
    of_slot: dict[int, Node] = {}
    for result, seed in zip(results, seeds):
        of_node[result] = _plus(of_node.get(result), seed)
    for node in reversed(nodes):  # so each has all its parts before it passes them on
        if node not in of_node or node not in backward.active:
            continue
        if node.dtype.kind == "c" or node.dtype.bits < 16:
            raise Unsupported(f"there is no kernel for a gradient of dtype {node.dtype}")
        if type(node.op) is graph.Input:
            of_slot[node.op.slot] = _plus(of_slot.get(node.op.slot), of_node[node])
        for arg, part in kind_of(node).gradients(node, of_node[node], backward):
            of_node[arg] = _plus(of_node.get(arg), part)
    forward = set(nodes)
    found = rewritten(
        list(of_slot.values()), lambda node: node if node in forward else _unrounded(node, forward)
    )
    return dict(zip(of_slot, factored(found, forward)))


def _unrounded(node: Node, forward: Container[Node]) -> Node:
    """A gradient that would be narrowed to 16 bits only to be widened again stays float32."""
    if node.element is not cast_rules.convert or node.dtype is not float32:
        return node
    (narrow,) = node.args
    is_narrowed = (
        narrow.element is cast_rules.convert and narrow.dtype.is_small_float and narrow not in forward
    )
    return narrow.args[0] if is_narrowed and narrow.args[0].dtype is float32 else node


def varying(nodes: Sequence[Node], slots: Container[int]) -> set[Node]:
    """Those of `nodes`, which are in order, that change smoothly with the operands in `slots`."""
    active: set[Node] = set()
    for node in nodes:
        is_source = type(node.op) is graph.Input and node.op.slot in slots
        depends = is_source or not active.isdisjoint(kind_of(node).smooth_args(node))
        if depends and (node.dtype.kind in "fc" or is_fold(node)):
            active.add(node)
    return active


def _plus(total: Node | None, part: Node) -> Node:
    if total is None:
        return part
    if _sums_in_a_row(part) == 1 and 0 < _sums_in_a_row(total) < _MOST_SUMS_IN_A_ROW:
        return with_args(part, (total, *part.args[1:]))  # they fill one array
    total, wide = widened(total), widened(part)  # small floats have no arithmetic
    return convert(call("add", wide.dtype, total, wide), part.dtype)


def _sums_in_a_row(node: Node) -> int:
    """How many scatters, one after another, make `node` by adding to zeros. 0 if it is anything else."""
    count = 0
    while type(node.op) is graph.Scatter and node.op.reducer is SUM and node.args[1].dtype is node.dtype:
        node, count = node.args[0], count + 1
    start = node.args[0] if type(node.op) is graph.View else node
    return count if type(start.op) is graph.Constant and start.op.value == 0 else 0
