"""Pools and bags under torch's autograd, with kernels for the forward and the backward pass."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import torch

from xops._ir import cast_rules, graph, shortcuts
from xops._ir.dtypes import int64
from xops._ir.element import Unsupported
from xops._ir.folds import Gradient
from xops._ir.graph import External, Node, Routine, Shape
from xops._ir.rewriting import as_input, is_fold, rewritten
from xops._passes.differentiable import differentiable, rereads_halves
from xops._passes.gradients import gradients, varying
from xops._runtime.control import route
from xops._runtime.definitions import FinishedGraph
from xops._runtime.dispatch import run
from xops._runtime.plans import PortablePlan

Argument: TypeAlias = "torch.Tensor | float | None"


class TrainingPlan(PortablePlan):
    """Raises `Unsupported` if the gradient has no kernels or, unless `forced`, torch is as quick."""

    is_final = True

    def __init__(self, portable: PortablePlan, operands: Sequence[Argument], forced: bool) -> None:
        super().__init__(portable.definition, portable.library, portable.results, portable.single)
        # A linear shortcut stays, for the forward pass to resolve. Any other decides the gradient too.
        checks = self.library.elements([x for x in operands if torch.is_tensor(x)]).checks_at_once()
        way = shortcuts.taken if checks else shortcuts.unchecked
        results = differentiable(shortcuts.resolved(self.results, lambda x: x if x.op.is_linear else way(x)))
        nodes = graph.in_order(results)
        slots = [slot for slot, x in enumerate(operands) if getattr(x, "requires_grad", False)]
        active = varying(nodes, slots)
        if not (forced or any(is_fold(node) or rereads_halves(node) for node in varying(self.nodes, slots))):
            raise Unsupported("a tensor requires gradients")
        self.varying = [number for number, node in enumerate(results) if node in active]

        # The backward pass reads the operands, the results' gradients, and where each maximum was.
        seeds = [as_input(results[number], len(operands) + i) for i, number in enumerate(self.varying)]
        argmaxes = [
            node
            for node in nodes
            if is_fold(node) and node.op.folding.reducers[0].gradient is Gradient.TO_THE_WINNER
        ]
        self.winners = [_add_winners(results, fold) for fold in argmaxes]
        count = len(operands) + len(seeds)
        saved = [as_input(results[number], count + i) for i, number in enumerate(self.winners)]
        x: torch.Tensor = operands[slots[0]]
        steps = [int(step) if size > 1 else math.inf for step, size in zip(x.stride(), x.shape)]
        innermost = steps.index(min(steps)) if steps else 0
        found = gradients(
            [results[i] for i in self.varying], seeds, slots, dict(zip(argmaxes, saved)), innermost
        )
        self.slots = list(found)
        self.forward = FinishedGraph(self.op, results)
        self.backward = _Steps(self.op, list(found.values()), count + len(saved))

    def compute(self, operands: Sequence[Argument]) -> list[torch.Tensor]:
        try:
            return list(_Kernels.apply(self, *operands)[: len(self.results)])
        except shortcuts.ShortcutFailed:
            return super().compute(operands)

    def describe(self) -> str:
        return "route: kernel (forward and backward, under torch's autograd)"


def _add_winners(results: list[Node], fold: Node) -> int:
    """Makes the positions that `fold` finds a result, unless they are one. Gives its number."""
    for number, node in enumerate(results):
        inner = node.args[0] if node.element is cast_rules.convert and node.dtype is int64 else node
        if type(inner.op) is graph.Folded and inner.op.channel == 1 and inner.args[0] is fold:
            return number
    results.append(Node(graph.Folded(1), (fold,), fold.shape, fold.args[1].dtype))
    return len(results) - 1


class _Kernels(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(ctx: Any, plan: TrainingPlan, *operands: Argument) -> tuple[torch.Tensor, ...]:
        results = run(plan.forward, operands)
        ctx.plan = plan
        ctx.numbers = [None if isinstance(x, torch.Tensor) else x for x in operands]
        tensors = [x if isinstance(x, torch.Tensor) else None for x in operands]
        ctx.save_for_backward(*tensors, *(results[number] for number in plan.winners))
        ctx.mark_non_differentiable(*(x for number, x in enumerate(results) if number not in plan.varying))
        ctx.set_materialize_grads(len(plan.varying) > 1)
        return results

    @staticmethod
    def backward(ctx: Any, *seeds: torch.Tensor | None) -> tuple[torch.Tensor | None, ...]:
        plan, saved, count = ctx.plan, ctx.saved_tensors, len(ctx.numbers)
        operands = [number if x is None else x for x, number in zip(saved, ctx.numbers)]
        seeds = tuple(seeds[number] for number in plan.varying)
        if seeds[0] is None:
            return (None,) * (count + 1)
        # A gradient gets its operand's layout, unless torch has to follow how it is made.
        plain = not torch.is_grad_enabled() and all(map(plan.library.is_concrete, seeds))
        with route("auto"):
            likes = [operands[slot] for slot in plan.slots] if plain else None
            found = dict(zip(plan.slots, plan.backward([*operands, *seeds, *saved[count:]], likes)))
        return None, *map(found.get, range(count))


class _Steps:
    """A graph with `External` nodes, which run in turn and join the first `count` operands."""

    def __init__(self, op: str, results: Sequence[Node], count: int) -> None:
        self._externals: list[tuple[External, _Values]] = []

        def as_operand(node: Node) -> Node:
            if type(node.op) is not External:
                return node
            self._externals.append((node.op, _Values(op, node.args)))
            return as_input(node, count + len(self._externals) - 1)

        self._results = _Values(op, rewritten(results, as_operand))

    def __call__(self, operands: list[Argument], likes: Sequence[torch.Tensor] | None) -> list[Argument]:
        for (routine, options), args in self._externals:
            operands.append(ROUTINES[routine](*args(operands), *options))
        return self._results(operands, likes)


class _Values:
    """The values of some nodes. One that is an operand is not copied."""

    def __init__(self, op: str, nodes: Sequence[Node]) -> None:
        self._slots = [node.op.slot if type(node.op) is graph.Input else None for node in nodes]
        self._computed = FinishedGraph(op, [node for node, slot in zip(nodes, self._slots) if slot is None])
        self._read = {
            node.op.slot for node in graph.in_order(nodes) if type(node.op) in (graph.Input, graph.Number)
        }

    def __call__(
        self, operands: Sequence[Argument], likes: Sequence[torch.Tensor] | None = None
    ) -> list[Argument]:
        # An input that is not read may have been freed since the forward pass. The last operand is newer.
        operands = [x if slot in self._read else operands[-1] for slot, x in enumerate(operands)]
        outs = likes and tuple(torch.empty_like(x) for x, slot in zip(likes, self._slots) if slot is None)
        computed = iter(run(self._computed, operands, outs) if self._computed.results else ())
        return [next(computed) if slot is None else operands[slot] for slot in self._slots]


def _added_at(
    values: torch.Tensor, positions: torch.Tensor, shape: Shape, axes: tuple[int, ...]
) -> torch.Tensor:
    # The memory order of `positions`, which is the input's, but with the pooled axes side by side.
    kept = sorted(set(range(len(shape))) - set(axes), key=lambda axis: -positions.stride(axis))
    first = sum(positions.stride(axis) > max(map(positions.stride, axes)) for axis in kept)
    order = [*kept[:first], *axes, *kept[first:]]
    outer, inner = [shape[axis] for axis in kept[:first]], [shape[axis] for axis in kept[first:]]
    values, positions = (x.permute(order).reshape(*outer, -1, *inner) for x in (values, positions))
    zeros = values.new_zeros((*outer, math.prod(shape[axis] for axis in axes), *inner))
    added = zeros.scatter_add_(first, positions.long(), values).view([shape[axis] for axis in order])
    return added.permute([order.index(axis) for axis in range(len(shape))])


def _run_starts(keys: torch.Tensor, size: int) -> torch.Tensor:
    keys = keys.reshape(-1)
    return keys.new_zeros(size + 1).index_add_(0, keys + 1, torch.ones_like(keys)).cumsum(0)


def _run_of_entry(starts: torch.Tensor, entries: int) -> torch.Tensor:
    return _run_starts(starts, entries + 1)[1:-1] - 1


ROUTINES: dict[Routine, Callable[..., torch.Tensor]] = {
    Routine.STORED: lambda x: x,
    Routine.ADDED_AT: _added_at,
    Routine.STABLE_ORDER: lambda keys: keys.reshape(-1).sort(stable=True).indices,
    Routine.RUN_STARTS: _run_starts,
    Routine.RUN_OF_ENTRY: _run_of_entry,
}
