"""Gives the gradient of a max or min to the first element that attains it.

A library would split it among ties, and padding would take it from an infinite element. A fold
that carries each element's position has neither fault.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from xops._core import graph
from xops._core.dtypes import DType, bool_
from xops._core.graph import Node
from xops._core.rewriting import called, is_fold, rewritten
from xops._pool.folds import Folding, beats, identity

_EXTREMES = ("max", "min", "nanmax", "nanmin")


def with_first_winners(results: Sequence[Node]) -> list[Node]:
    """The same values, with every max and min of floats as an argmax or a choice."""
    return rewritten(results, _with_one_winner)


def _with_one_winner(node: Node) -> Node:
    if node.dtype.is_float and (name := called(node)) in ("maximum", "minimum"):
        return graph.apply(_first_of_two, node.dtype, *node.args, options=(name[:3], node.dtype))
    return _first_winner(node) if _is_extreme(node) else node


def _first_of_two(xp: Any, a: Any, b: Any, kind: str, dtype: DType) -> Any:
    return xp.where(beats(xp, b, a, kind, dtype), b, a)


def _is_extreme(node: Node) -> bool:
    return (
        type(node.op) is graph.Folded
        and node.dtype.is_float
        and is_fold(node.args[0])
        and node.args[0].op.folding.kinds[node.op.channel] in _EXTREMES
        and "sum" not in node.args[0].op.folding.kinds  # a mean's largest element has no gradient
    )


def _first_winner(folded: Node) -> Node:
    (fold,), dtype = folded.args, folded.dtype
    op, x = fold.op, fold.args[folded.op.channel]
    kind = op.folding.kinds[folded.op.channel]
    axes = [op.axis] if type(op) is graph.Bags else [axis for axis, w in enumerate(op.windows) if w]
    positions = graph.positions_in(x.shape, axes)
    nowhere = graph.constant(positions.dtype.max, positions.dtype)

    def signed(node: Node) -> Node:
        return graph.call("negative", dtype, node) if kind.endswith("min") else node

    keys = signed(x)
    if kind.startswith("nan"):
        missing = graph.call("isnan", bool_, x)
        keys = graph.where(missing, graph.constant(-math.inf, dtype), keys)
        positions = graph.where(missing, nowhere, positions)
    elif called(x) == "where" and x.args[2].op == graph.Constant(identity(kind, dtype)):
        positions = graph.where(x.args[0], positions, nowhere)  # entries that a bag skips
    argmax = op._replace(folding=Folding(("argmax", "position"), (dtype, positions.dtype)))
    best, position = graph.fold(argmax, [keys, positions, *fold.args[len(op.folding.kinds) :]], fold.shape)
    if not kind.startswith("nan"):
        return signed(best)
    return graph.where(
        graph.call("equal", bool_, position, nowhere), graph.constant(math.nan, dtype), signed(best)
    )
