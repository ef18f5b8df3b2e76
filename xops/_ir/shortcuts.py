"""Resolves a graph's `Shortcut` nodes, one way or the other.

Where a failed check can be seen at once, as on a CPU, a call takes its shortcuts, and starts again
without them in the rare case that one fails. A GPU or a tracer takes none that needs a check.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from xops._ir import graph
from xops._ir.graph import Node, Shortcut
from xops._ir.rewriting import rewritten


class ShortcutFailed(Exception):
    """A sum left the range of its dtype. It never reaches the user."""


def _failure(position: tuple[int, ...], *values: Any) -> Exception:
    return ShortcutFailed()


def is_check(requirement: graph.Require) -> bool:
    """Whether it is that of a shortcut that was taken."""
    return requirement.error is _failure


def resolved(results: Sequence[Node], way: Callable[[Node], Node]) -> list[Node]:
    """`results` with ``way(node)`` in place of each `Shortcut`."""
    return rewritten(results, lambda node: way(node) if type(node.op) is Shortcut else node)


def taken(node: Node) -> Node:
    """The quick way, which raises `ShortcutFailed` where it does not hold."""
    if node.op.holds != "if checked":
        return unchecked(node)
    quick, _, check = node.args
    return graph.require(quick, check, _failure, "overflow" if node.op.is_linear else "range")


def unchecked(node: Node) -> Node:
    """The quickest way that needs no check."""
    return node.args[0] if node.op.holds == "always" else node.args[1]


def for_gradient(node: Node, has_float64: bool) -> Node:
    """The quickest way whose gradient is right, whatever its value."""
    if node.op.is_linear:
        return node.args[0]
    return unchecked(node) if has_float64 else node.args[1]
