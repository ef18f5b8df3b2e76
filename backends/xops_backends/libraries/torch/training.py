"""A call's forward and backward passes, as definitions that hold no size, so that their plans replay."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from xops._ir import cast_rules, graph, shortcuts
from xops._ir.dtypes import DType, int64
from xops._ir.element import Unsupported
from xops._ir.folds import Gradient
from xops._ir.graph import Node, NodeOp, Shape
from xops._ir.rewriting import as_input, is_fold
from xops._passes.differentiable import differentiable, on_the_way
from xops._passes.gradients import gradients, varying
from xops._runtime.definitions import Definition, Linear


class Outline(NamedTuple):
    """How the passes fit together for some shapes.

    The operands of the backward pass are the call's, the gradients of the results, and the winners.
    """

    results: int  # of the call; the forward pass may give more
    varying: tuple[int, ...]  # the results that have a gradient
    winners: tuple[int, ...]  # the results that say where each maximum was
    slots: tuple[int, ...]  # the operands that get a gradient
    sources: tuple[int | None, ...]  # for each gradient the operand that it is, or None if it is computed
    saved: tuple[int, ...]  # the arrays among the call's operands that the backward pass reads


class _Graphs(NamedTuple):
    outline: Outline
    forward: list[Node]
    backward: list[Node]


class Training:
    """A definition on operands of certain `kinds`, of which those in `slots` need a gradient.

    `innermost` is the axis along which the first of those is densest, or -1. `checks` is whether a
    shortcut's check can be seen at once.
    """

    def __init__(
        self,
        definition: Definition,
        kinds: tuple[tuple[NodeOp, DType] | None, ...],
        slots: tuple[int, ...],
        innermost: int,
        checks: bool,
    ) -> None:
        self.definition, self.kinds, self._slots = definition, kinds, slots
        self._innermost, self._checks = innermost, checks
        self.forward, self.backward = _Pass(self, is_forward=True), _Pass(self, is_forward=False)

    def nodes(self, shapes: Sequence[Shape]) -> list[Node | None]:
        return [kind and Node(kind[0], (), shape, kind[1]) for kind, shape in zip(self.kinds, shapes)]

    def outline(self, shapes: Sequence[Shape]) -> Outline:
        return self.graphs(self.nodes(shapes)).outline

    def graphs(self, given: Sequence[Node | None]) -> _Graphs:
        defined = self.definition.define(*given)
        exact = [defined] if isinstance(defined, Node) else defined
        if any(0 in node.shape for node in graph.in_order(exact)):
            raise Unsupported("an array is empty")
        # A linear shortcut stays, for the forward pass to resolve. Any other decides the gradient too.
        way = shortcuts.taken if self._checks else shortcuts.unchecked
        results = differentiable(shortcuts.resolved(exact, lambda x: x if x.op.is_linear else way(x)))
        nodes = graph.in_order(results)
        active = varying(nodes, self._slots)
        smooth = tuple(number for number, node in enumerate(results) if node in active)

        seeds = [as_input(results[number], len(given) + i) for i, number in enumerate(smooth)]
        reached = on_the_way(results, nodes) & active
        folds = [node.args[0] for node in nodes if node in reached and type(node.op) is graph.Folded]
        argmaxes = [
            x
            for x in dict.fromkeys(folds)
            if is_fold(x) and x.op.folding.reducers[0].gradient is Gradient.TO_THE_WINNER
        ]
        winners = tuple(_add_winners(results, fold) for fold in argmaxes)
        count = len(given) + len(seeds)
        saved = [as_input(results[number], count + i) for i, number in enumerate(winners)]
        found = self._by_own_rule(seeds, given) or gradients(
            [results[i] for i in smooth], seeds, self._slots, dict(zip(argmaxes, saved)), self._innermost
        )
        values = list(found.values())
        sources = tuple(node.op.slot if type(node.op) is graph.Input else None for node in values)
        read = {node.op.slot for node in graph.in_order(values) if type(node.op) is graph.Input}
        kept = tuple(slot for slot in range(len(given)) if slot in read)
        outline = Outline(len(exact), smooth, winners, tuple(found), sources, kept)
        return _Graphs(outline, results, [node for node in values if type(node.op) is not graph.Input])

    def _by_own_rule(self, seeds: Sequence[Node], given: Sequence[Node | None]) -> dict[int, Node]:
        if not (seeds and isinstance(self.definition, Linear)):
            return {}
        gradient = self.definition.transposed(*seeds, *given)
        return {0: gradient} if gradient else {}


def check_gain(results: Sequence[Node], slots: Sequence[int]) -> None:
    """Raises `Unsupported` for a lone cast, which torch's own op does more quickly."""
    (step, *others), active = results, varying(graph.in_order(results), slots)
    if others or step not in active or len(active) != 2:
        return
    if step.element is cast_rules.convert and step.op.options[-1] == "ieee":
        raise Unsupported("a tensor requires gradients")


class _Pass:
    def __init__(self, training: Training, is_forward: bool) -> None:
        self._training, self._is_forward, self.name = training, is_forward, training.definition.name

    def define(self, *given: Node | None) -> tuple[Node, ...]:
        graphs = self._training.graphs(given[: len(self._training.kinds)])
        return tuple(graphs.forward if self._is_forward else graphs.backward)


def _add_winners(results: list[Node], fold: Node) -> int:
    """Makes the positions that `fold` finds a result, unless they are one. Gives its number."""
    for number, node in enumerate(results):
        inner = node.args[0] if node.element is cast_rules.convert and node.dtype is int64 else node
        if type(inner.op) is graph.Folded and inner.op.channel == 1 and inner.args[0] is fold:
            return number
    results.append(Node(graph.Folded(1), (fold,), fold.shape, fold.args[1].dtype))
    return len(results) - 1
