"""Finds the values that a program would compute so often that it is quicker to store them."""

from __future__ import annotations

import math
from collections.abc import Container, Iterator, Sequence

from xops._ir import graph, movement
from xops._ir.element import Cost
from xops._ir.functions import FUNCTIONS
from xops._ir.graph import Node

_FEWEST_READS = 3  # of each element
# Of elements read. Fewer take less time than another kernel and its array.
_FEWEST_FOR_POLYNOMIALS = 1 << 13
_FEWEST_FOR_DIVISIONS = 1 << 15
_MOST_STEPS = 2
_LONG_ROW = 16  # LLVM lifts a division out of the loop along a row, which is enough from here on
# But memory may be in another order, as channels-last is. So one is stored anyway where that costs next to
# nothing: from these reads on, in all and of each element.
_FEWEST_IF_STEADY = (1 << 17, 128)
_DIVISIONS = {FUNCTIONS[name] for name in ("divide", "reciprocal", "sqrt", "floor_divide", "remainder")}


def behind(nodes: Sequence[Node], at_hand: Container[Node]) -> list[Node]:
    """The nodes that a program for `nodes` lowers, each after its args. It only loads a fold's results."""
    return graph.in_order(nodes, lambda node: node in at_hand or type(node.op) is graph.Folded)


def small_operands(readers: Sequence[Node], at_hand: Container[Node]) -> Iterator[Node]:
    """The costly arrays that `readers` broadcast or gather. Storing one makes those after it cheaper.

    Each threshold is a guard, since a shorter program may add up a row in another order.
    """
    for reader in readers:
        if type(reader.op) not in (graph.View, graph.Take) or reader in at_hand:
            continue
        small = reader.args[0]
        if not small.shape or small.dtype.bits < 8 or not _may_repeat(reader):
            continue
        work = {node.element for node in behind([small], at_hand) if node.shape and node not in at_hand}
        if any(function and function.cost is not Cost.STEP for function in work):
            fewest, each = _FEWEST_FOR_POLYNOMIALS, _FEWEST_READS
        elif _DIVISIONS.isdisjoint(work):
            continue
        elif _is_steady_along_rows(reader):
            fewest, each = _FEWEST_IF_STEADY
        else:
            fewest, each = _FEWEST_FOR_DIVISIONS, _FEWEST_READS
        reads = math.prod(reader.shape)
        if reads >= fewest and reads >= each * math.prod(small.shape):
            yield small


def stencil_steps(nodes: Sequence[Node], moved: Container[Node]) -> Iterator[Node]:
    """Every second step of a stencil that is applied again and again. Each multiplies work and pieces."""
    views: dict[Node, list[Node]] = {}
    read_whole: set[Node] = set()
    for node in nodes:
        if type(node.op) is not graph.View:
            read_whole.update([movement.unmarked(arg) for arg in node.args if arg in moved])
        elif node in moved and movement.unmarked(node) is node and not _may_repeat(node):
            views.setdefault(movement.unmarked(node.args[0]), []).append(node)
    steps: dict[Node, int] = {}
    for node in nodes:
        steps[node] = max([steps[arg] for arg in node.args], default=0)
        if len(views.get(node, ())) > 1:
            reads = sum([view.nbytes for view in views[node]]) + node.nbytes * (node in read_whole)
            steps[node] += reads >= 2 * node.nbytes
        if steps[node] == _MOST_STEPS:
            steps[node] = 0
            yield node


def _may_repeat(reader: Node) -> bool:
    if type(reader.op) is graph.Take:
        return True
    once = {along.axis for along in reader.op.coordinates if along.repeat == 1}
    return any(axis not in once and (type(n) is not int or n > 1) for axis, n in enumerate(reader.shape))


def _is_steady_along_rows(reader: Node) -> bool:
    if type(reader.op) is graph.Take:
        return False
    along = [along.repeat for along in reader.op.coordinates if along.axis == reader.ndim - 1]
    return (along[0] if along else reader.shape[-1]) >= _LONG_ROW
