"""Sparse gradients of a table.

The call reads a table that has no gradient. Each row that it reads passes its own to a *probe*: an array
that takes no memory, with a row for each index. The probe's dense gradient holds the values of the table's
sparse one.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Literal, Protocol

from xops._ir import arguments, graph
from xops._ir.element import element
from xops._ir.graph import Node
from xops._ir.namespace import Namespace, Value
from xops._runtime.adapters import library_of
from xops._runtime.definitions import Definition, Op
from xops._runtime.dispatch import run
from xops._runtime.naming import naming
from xops._runtime.symbolic import Symbolic


def with_probe(rows: Node, probe: Node | None) -> Node:
    return graph.apply(_probed, rows.dtype, rows, probe) if probe else rows


@element(lambda node, number, gradient: gradient)
def _probed(xp: Namespace, rows: Value, probe: Value) -> Value:
    return rows + probe if xp.differentiated else rows  # the probe holds -0.0


class ReadsRows(Definition, Protocol):
    @property
    def probed(self) -> Callable[..., tuple[Node, Node]]:
        """As `define`, but given a probe or None first. It also gives the row of each index, or -1."""


class _Part(Op):
    op: ReadsRows
    part: Literal["rows", "result"]

    @property
    def name(self) -> str:  # type: ignore[override]
        return self.op.name

    def define(self, *operands: Any) -> Node:
        if self.part == "rows":
            return self.op.probed(None, *operands)[1]
        return self.op.probed(operands[-1], *operands[:-1])[0]


def run_sparsely(op: ReadsRows, operands: Sequence[Any], sparse_grad: object, out: object) -> Any:
    """``run(op, operands, out)``, where the first operand is a table."""
    (x, *others), library = operands, library_of(operands[0])
    with naming(op.name):
        is_sparse = arguments.flag(sparse_grad, "sparse_grad")
        if is_sparse and isinstance(x, Symbolic):
            raise TypeError("sparse_grad cannot be used inside a fused function")
    if not (is_sparse and library and library.has_sparse_gradient(x)):
        return run(op, operands, out)
    table = x.detach()
    probe = library.probe(x, run(_Part.of(op, "rows"), (table, *others)))
    return run(_Part.of(op, "result"), (table, *others, probe), out)
