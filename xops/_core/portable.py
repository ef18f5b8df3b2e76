"""The portable route: a graph, evaluated node by node through an array library."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

from xops._core import graph
from xops._core.dtypes import int64
from xops._core.graph import Node
from xops._pool.portable import attached, fold_bags, fold_windows, scatter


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

    def __call__(self, xp: Any, operands: Sequence[Any]) -> list[Any]:
        values: dict[Node, Any] = {}
        owners: set[Node] = set()  # nodes whose value has memory of its own
        with xp.quietly():
            for node in self.nodes:
                args = [values[arg] for arg in node.args]
                value = values[node] = _evaluate(xp, node, args, operands)
                if type(node.op) in (graph.Apply, graph.Take) and all(value is not arg for arg in args):
                    owners.add(node)
                for arg in self._expiring[node]:
                    del values[arg]
        results = []
        for node in self.results:
            results.append(xp.result(values[node], copy=node not in owners))
            owners.discard(node)
        return results


def _evaluate(xp: Any, node: Node, args: list[Any], operands: Sequence[Any]) -> Any:
    match node.op:
        case graph.Apply(function, options):
            return xp.rounded(function(xp, *args, *options))
        case graph.Input(slot):
            return xp.operand(operands[slot])
        case graph.Number(slot):
            return xp.constant(operands[slot], node.dtype)
        case graph.Constant(value):
            return xp.constant(value, node.dtype)
        case graph.Ramp(steps):
            return _ramp(xp, node, steps)
        case graph.View(coordinates):
            return _view(xp, args[0], coordinates, node.shape)
        case graph.Take(axis):
            return _take(xp, node, args[0], axis, args[1:])
        case graph.Require() as requirement:
            return xp.require(requirement, *args)
        case graph.Windows(folding, windows):
            return fold_windows(xp, folding, windows, args)
        case graph.Bags(folding, axis, ragged):
            return fold_bags(xp, folding, axis, ragged, args)
        case graph.Folded(channel):
            return args[0][channel]
        case graph.Scatter(axis):
            return scatter(xp, node, axis, *args)
    raise AssertionError(node.op)


def _ramp(xp: Any, node: Node, steps: tuple[int, ...]) -> Any:
    total = xp.constant(0, int64)
    for axis, (size, step) in enumerate(zip(node.shape, steps)):
        if step:
            total = total + xp.reshape(xp.arange(size) * step, (size,) + (1,) * (node.ndim - axis - 1))
    return xp.broadcast_to(xp.astype(total, node.dtype), node.shape)


def _view(xp: Any, x: Any, coordinates: tuple[graph.Along, ...], shape: graph.Shape) -> Any:
    placed = [1] * len(shape)
    cuts = []
    for source, (axis, step, start, repeat) in enumerate(coordinates):
        size = 1 if axis is None else shape[axis]
        if axis is not None:
            placed[axis] = size
        if repeat != 1 or step < 0:
            x = xp.take(x, (xp.arange(size) * step + start) // repeat, source)
            step, start = 1, 0
        cuts.append(slice(start, start + (size - 1) * step + 1, step) if size else slice(0, 0))
    if math.prod(placed) != math.prod(x.shape):
        x = x[tuple(cuts)]
    return xp.broadcast_to(xp.reshape(x, tuple(placed)), shape)


def _take(xp: Any, node: Node, x: Any, axis: int, positions: list[Any]) -> Any:
    source = node.args[0].shape
    if 0 in source:  # nothing is read: any position was out of range, and is being filled
        return attached(xp, xp.zeros(node.shape, node.dtype), x)
    addressed = source[axis : axis + len(positions)]
    flat = positions[0]
    for size, position in zip(addressed[1:], positions[1:]):
        flat = flat * size + position
    x = xp.reshape(x, (*source[:axis], math.prod(addressed), *source[axis + len(positions) :]))
    return xp.reshape(xp.take(x, xp.reshape(flat, (math.prod(node.args[1].shape),)), axis), node.shape)
