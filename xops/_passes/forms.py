"""Forms: a library's own ways to compute a node, or a pattern of nodes, on the portable route."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from xops._ir.graph import Node
from xops._ir.rewriting import with_args

# Given a node, another with the same value and gradient, or None if the form does not apply.
# It sees the graph as the op built it, and is asked once for each plan.
Form = Callable[[Node], Node | None]
Forms = tuple[Form, ...]


class Own(NamedTuple):
    """``function(xp, *args)``. Where that looks at the arrays and gives None, `replaced` runs after all."""

    function: Callable[..., object]
    replaced: Node
    given: tuple[Node, ...]  # the args, as `replaced` knows them
    allocates: bool  # whether the value has memory of its own


def own(replaced: Node, function: Callable[..., object], *args: Node, allocates: bool = True) -> Node:
    op = Own(function, replaced, args, allocates)
    return Node(op, args, replaced.shape, replaced.dtype)  # type: ignore[arg-type]


def with_forms(results: Sequence[Node], forms: Sequence[Form]) -> list[Node]:
    """`results`, with each node in the first form that applies. Users go before their args."""
    chosen: dict[Node, Node | None] = {}
    new: dict[Node, Node] = {}
    pending = list(results)
    while pending:
        node = pending[-1]
        if node not in chosen:
            chosen[node] = next(filter(None, (form(node) for form in forms)), None)
        other = chosen[node]
        if missing := [arg for arg in ([other] if other else node.args) if arg not in new]:
            pending += missing
        elif pending.pop() not in new:
            new[node] = new[other] if other else with_args(node, tuple([new[arg] for arg in node.args]))
    return [new[node] for node in results]
