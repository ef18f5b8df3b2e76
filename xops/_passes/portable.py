"""The portable route: a graph, evaluated node by node through an array library."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from xops._ir import graph
from xops._ir.graph import Node
from xops._passes.kinds import kind_of
from xops._passes.kinds.arrays import ArrayNamespace


class Evaluation:
    """The steps that compute some results, and when each value is last needed."""

    def __init__(self, results: Sequence[Node]) -> None:
        self.results = results
        self.nodes = graph.in_order(results)

    @functools.cached_property
    def _expiring(self) -> dict[Node, list[Node]]:
        last_user = {arg: node for node in self.nodes for arg in node.args if arg not in self.results}
        expiring: dict[Node, list[Node]] = {node: [] for node in self.nodes}
        for arg, node in last_user.items():
            expiring[node].append(arg)
        return expiring

    def __call__(self, xp: ArrayNamespace, operands: Sequence[object]) -> list[Any]:
        values: dict[Node, Any] = {}
        owners: set[Node] = set()  # nodes whose value has memory of its own
        with xp.quietly():
            for node in self.nodes:
                kind, args = kind_of(node), [values[arg] for arg in node.args]
                value = values[node] = kind.evaluate(xp, node, args, operands)
                if kind.allocates and all(value is not arg for arg in args):
                    owners.add(node)
                for arg in self._expiring[node]:
                    del values[arg]
        results = []
        for node in self.results:
            results.append(xp.result(values[node], copy=node not in owners))
            owners.discard(node)
        return results
