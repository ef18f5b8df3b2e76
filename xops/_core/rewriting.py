"""Tools for the code that takes a call's graph apart: gradients, chunks and compilers."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from xops._core import graph
from xops._core.graph import Node


class Definition:
    """A finished graph, as a definition for `run`. Its errors carry the name `op`."""

    def __init__(self, op: str, results: Sequence[Node]) -> None:
        self.__name__ = op
        self.results = tuple(results)

    def __call__(self, *operands: Any) -> tuple[Node, ...]:
        return self.results

    def __reduce__(self) -> tuple[Any, ...]:
        # Args before their users, or pickle would recurse once for each step of a long chain.
        return _unpickled, (graph.in_order(self.results), self.__name__, self.results)


def _unpickled(nodes: list[Node], op: str, results: Sequence[Node]) -> Definition:
    return Definition(op, results)


def rewritten(results: Sequence[Node], change: Callable[[Node], Node]) -> list[Node]:
    """`results`, with ``change(node)`` in place of every node, args first."""
    new: dict[Node, Node] = {}
    for node in graph.in_order(results):
        args = tuple([new[arg] for arg in node.args])
        new[node] = change(node if args == node.args else Node(node.op, args, node.shape, node.dtype))
    return [new[node] for node in results]


def as_input(node: Node, slot: int) -> Node:
    """An operand that holds the value of `node`."""
    return Node(graph.Input(slot), (), node.shape, node.dtype)


def called(node: Node) -> str | None:
    """The name of the namespace's function that `node` calls, or else of its element function."""
    if type(node.op) is not graph.Apply:
        return None
    return node.op.options[0] if node.op.function is graph._call else node.op.function.__name__


def is_fold(node: Node) -> bool:
    return type(node.op) in (graph.Windows, graph.Bags)
