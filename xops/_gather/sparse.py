"""Sparse gradients of a table.

The call reads a table that has no gradient. Each row that it reads passes its own to a *probe*: an array
that takes no memory, with a row for each distinct one. The probe's dense gradient holds the values of the
table's sparse one, which is thus coalesced.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple, Protocol

from xops._ir import arguments, graph, scatters
from xops._ir.graph import Node
from xops._runtime.adapters import library_of
from xops._runtime.definitions import Definition, Op
from xops._runtime.dispatch import run
from xops._runtime.naming import naming
from xops._runtime.symbolic import Symbolic


class Probe(NamedTuple):
    rows: Node
    numbers: Node  # for each index, which of those is its own


def with_probe(rows: Node, probe: Probe | None) -> Node:
    if probe is None:
        return rows
    return graph.apply(scatters.probed, rows.dtype, rows, graph.take(probe.rows, 0, [probe.numbers]))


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
        return self.op.probed(Probe(*operands[-2:]), *operands[:-2])[0]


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
    return run(_Part.of(op, "result"), (table, *others, *probe), out)
