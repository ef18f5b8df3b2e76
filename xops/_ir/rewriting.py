"""Tools for the code that takes a call's graph apart: gradients, chunks and compilers."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

from xops._ir import graph
from xops._ir.graph import Node


def rewritten(results: Sequence[Node], change: Callable[[Node], Node]) -> list[Node]:
    """`results`, with ``change(node)`` in place of every node, args first."""
    new: dict[Node, Node] = {}
    for node in graph.in_order(results):
        new[node] = change(with_args(node, tuple([new[arg] for arg in node.args])))
    return [new[node] for node in results]


def with_args(node: Node, args: tuple[Node, ...]) -> Node:
    return node if args == node.args else Node(node.op, args, node.shape, node.dtype)


def substituted(result: Node, values: Mapping[Node, Node]) -> Node:
    """`result` is computed element by element from the keys of `values`. This is its value for those."""
    if result in values or not result.shape:
        return values.get(result, result)
    args = tuple([substituted(arg, values) for arg in result.args])
    return args[0] if type(result.op) is graph.View else Node(result.op, args, (), result.dtype)


def as_input(node: Node, slot: int) -> Node:
    """An operand that holds the value of `node`."""
    return Node(graph.Input(slot), (), node.shape, node.dtype)


def is_fold(node: Node) -> bool:
    return type(node.op) in (graph.Windows, graph.Stencil, graph.Bags)
