"""Calls under torch's autograd, with kernels for the forward and the backward pass."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Sequence
from typing import Any, TypeAlias

import torch

from xops._ir import shortcuts
from xops._ir.element import Unsupported
from xops._ir.graph import Shape, Shortcut
from xops._runtime.control import BACKWARD, current_route, route, routed
from xops._runtime.dispatch import identify, run, run_identified
from xops._runtime.library import Library, Sizes, Words
from xops._runtime.operands import check_operands, node_for
from xops._runtime.plans import PortablePlan
from xops._runtime.recipes import Run
from xops._runtime.tapes import for_any_shapes
from xops_backends.libraries.torch.private import plain_apply
from xops_backends.libraries.torch.training import Outline, Training

Argument: TypeAlias = "torch.Tensor | float | None"

_training = functools.lru_cache(1024)(Training)
_outline = for_any_shapes(Training.outline)


Identity = tuple[Any, Sizes]  # what `identify` gives


@dataclasses.dataclass(slots=True)
class _Call:
    """The calls of one plan, whose operands all have the same layouts."""

    library: Library
    training: Training
    single: bool
    shapes: tuple[Shape, ...]
    outline: Outline
    dtypes: tuple[torch.dtype | None, ...]  # None for what is no tensor
    orders: dict[int, list[int]]  # of the axes in memory, for each operand that is not contiguous
    # Each pass's operands as they were once found, which spares later calls the work.
    forward: Identity | None = None
    backward: Identity | None = None  # only if that pass is one call, which gives all the gradients
    blanks: dict[int, torch.Tensor] = dataclasses.field(default_factory=dict)

    def run(self, operands: Sequence[Any], words: Words | None, outs: Sequence[object] = ()) -> Any:
        try:
            results = _apply((self, words), *operands)
        except shortcuts.ShortcutFailed:
            with route("portable"):
                return run(self.training.definition, operands)
        return results[0] if self.single else results[: self.outline.results]

    def blank(self, slot: int, like: torch.Tensor) -> torch.Tensor:
        """For an operand of which only the shape counts. One that a tracer made serves only its trace."""
        if (blank := self.blanks.get(slot)) is None:
            shape, dtype = self.shapes[slot], self.dtypes[slot]
            blank = torch.empty_strided(shape, (0,) * len(shape), dtype=dtype, device=like.device)
            if self.library.is_concrete(blank):
                self.blanks[slot] = blank
        return blank


class TrainingPlan(PortablePlan):
    """Raises `Unsupported` if the gradient has no kernels."""

    is_final = True

    def __init__(self, portable: PortablePlan, operands: Sequence[Argument]) -> None:
        super().__init__(portable.definition, portable.library, portable.results, portable.single)
        nodes = [node_for(slot, x) for slot, x in enumerate(operands)]
        self._kinds = tuple(node and (node.op, node.dtype) for node in nodes)
        self._slots = tuple(slot for slot, x in enumerate(operands) if getattr(x, "requires_grad", False))
        self._checks = self.library.elements([x for x in operands if torch.is_tensor(x)]).checks_at_once()
        self._dtypes = tuple([getattr(x, "dtype", None) for x in operands])
        self._call = self._call_on(operands, tuple(node.shape if node else () for node in nodes))

    def _call_on(self, operands: Sequence[Argument], shapes: tuple[Shape, ...]) -> _Call:
        first = self._slots[0]
        x: torch.Tensor = operands[first]
        steps = [int(step) if size > 1 else math.inf for step, size in zip(x.stride(), shapes[first])]
        # Only a CPU's vectors care which axis is the densest.
        innermost = steps.index(min(steps)) if steps and str(self.library.device(x)) == "cpu" else -1
        training = _training(self.definition, self._kinds, self._slots, innermost, self._checks)
        orders = {slot: order for slot in self._slots if (order := _unusual_order(operands[slot]))}
        return _Call(
            self.library, training, self.single, shapes, _outline(training, shapes), self._dtypes, orders
        )

    def run(self, operands: Sequence[Any], words: Words, outs: Sequence[object]) -> object:
        if outs:  # the backward pass may read an input that is about to be replaced
            kept = [x.clone() if any(x is out for out in outs) else x for x in operands]
            return super().run(kept, words, outs)
        return self._call.run(operands, words)

    def compute(self, operands: Sequence[Argument]) -> list[torch.Tensor]:
        results = self._call.run(operands, None)
        return [results] if self.single else list(results)

    def for_other_sizes(self, operands: Sequence[Argument]) -> Run | None:
        try:
            return self._call_on(operands, _shapes_of(operands)).run
        except (Unsupported, TypeError, ValueError, IndexError, ArithmeticError):
            return None  # an exact plan says why

    def gradients_alone(
        self, operands: Sequence[Argument], seeds: Sequence[torch.Tensor]
    ) -> list[torch.Tensor] | None:
        """The backward pass for operands of any sizes, or None if it needs the forward pass."""
        try:
            call = self._call_on(operands, _shapes_of(operands))
        except Unsupported:
            return None
        is_linear = all(x.op.is_linear for x in self.nodes if type(x.op) is Shortcut)
        if call.outline.winners or not is_linear or sorted(call.outline.slots) != list(self._slots):
            return None
        with torch.no_grad(), routed(BACKWARD):
            found = dict(zip(call.outline.slots, _gradients(call, [*operands, *seeds], True)))
        return [found[slot] for slot in self._slots]

    def describe(self) -> str:
        return "route: kernel (forward and backward, under torch's autograd)"


def _shapes_of(operands: Sequence[Argument]) -> tuple[Shape, ...]:
    return tuple([tuple(getattr(x, "shape", ())) for x in operands])


def _unusual_order(x: torch.Tensor) -> list[int] | None:
    if x.is_contiguous() or 0 in x.stride():
        return None
    return sorted(range(x.ndim), key=x.stride().__getitem__, reverse=True)


class _Kernels(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(ctx: Any, subject: tuple[_Call, Words | None], *operands: Any) -> tuple[torch.Tensor, ...]:
        """The words are there if the operands have just been matched to the call's plan."""
        call, words = subject
        if words is None:
            results = run(call.training.forward, operands)
        else:
            kinds, sizes = call.forward = call.forward or identify(call.library, operands, (), [])
            results = run_identified(call.training.forward, operands, kinds, sizes, words)
        # What the backward pass does not read may be freed or changed. The graph holds a leaf anyway.
        outline, kept, saved = call.outline, list(operands), []
        for slot, dtype in enumerate(call.dtypes):
            if dtype:
                if slot in outline.saved:
                    saved.append(kept[slot])
                    kept[slot] = None
                elif not (kept[slot].requires_grad and kept[slot].is_leaf):
                    kept[slot] = call.blanks.get(slot)
        ctx.call = call, kept
        for number in outline.winners:
            saved.append(results[number])
        ctx.save_for_backward(*saved)
        if len(outline.varying) < len(results):
            ctx.mark_non_differentiable(*[x for n, x in enumerate(results) if n not in outline.varying])
        if len(outline.varying) == 1:
            ctx.set_materialize_grads(False)
        return results

    @staticmethod
    def backward(ctx: Any, *seeds: torch.Tensor) -> tuple[Argument, ...]:
        (call, kept), saved = ctx.call, ctx.saved_tensors
        outline = call.outline
        gradients: list[Argument] = [None] * (1 + len(kept))
        if len(outline.varying) < len(seeds):
            seeds = tuple([seeds[number] for number in outline.varying])
        if seeds[0] is None:
            return tuple(gradients)
        operands = [*kept, *seeds, *saved[len(outline.saved) :]]
        for slot, x in zip(outline.saved, saved):
            operands[slot] = x
        token = current_route.set(BACKWARD)  # quicker than `route`
        try:
            words: Words = []
            identity = identify(call.library, operands, (), words)
            if identity == call.backward or _is_one_call(call, operands, identity):
                found = run_identified(call.training.backward, operands, *identity, words)
            else:
                found = _gradients(call, operands, _is_plain(call, seeds))
        finally:
            current_route.reset(token)
        for slot, gradient in zip(outline.slots, found):
            gradients[1 + slot] = gradient
        return tuple(gradients)


_apply = plain_apply(_Kernels)


def _is_plain(call: _Call, seeds: Sequence[torch.Tensor]) -> bool:
    """If so a gradient gets its operand's layout. If not, torch has to follow how it is made."""
    return not torch.is_grad_enabled() and all(map(call.library.is_concrete, seeds))


def _is_one_call(call: _Call, operands: Sequence[Any], identity: Identity) -> bool:
    """Whether the backward pass is. It raises if an operand has changed since the forward pass."""
    for slot, (x, shape, dtype) in enumerate(zip(operands, call.shapes, call.dtypes)):
        if dtype and x is not None and (x.shape != shape or x.dtype is not dtype):
            now = [node_for(*pair) for pair in enumerate(operands)]
            check_operands(filter(None, call.training.nodes(call.shapes)[slot : slot + 1]), now)
    seed = operands[len(call.shapes)]
    if set(call.outline.sources) != {None} or call.orders or not _is_row_major(seed):
        return False
    is_whole = all(x is not None for x, dtype in zip(operands, call.dtypes) if dtype)
    if identity[0] is None or not is_whole or not _is_plain(call, [seed]):
        return False
    call.backward = identity
    return True


def _gradients(call: _Call, operands: list[Argument], keeps_layouts: bool) -> list[Argument]:
    """`operands` are the call's, the seeds and the winners. A tensor that is not read may be None."""
    seed: torch.Tensor = operands[len(call.shapes)]
    outline, computed = call.outline, iter(())
    if None in outline.sources:
        given, outs = list(operands), None
        for slot, dtype in enumerate(call.dtypes):
            if dtype and slot not in outline.saved:
                given[slot] = call.blank(slot, seed)
        if keeps_layouts and (call.orders or not _is_row_major(seed)):
            slots = [slot for slot, source in zip(outline.slots, outline.sources) if source is None]
            outs = tuple([_empty_like(call, slot, seed.device) for slot in slots])
        computed = iter(run(call.training.backward, given, outs))
    return [next(computed) if source is None else operands[source] for source in outline.sources]


def _is_row_major(x: torch.Tensor) -> bool:
    return x.is_contiguous() or not any(x.stride())


def _empty_like(call: _Call, slot: int, device: torch.device) -> torch.Tensor:
    shape = call.shapes[slot]
    order = call.orders.get(slot, range(len(shape)))
    return torch.empty_permuted(shape, tuple(order), dtype=call.dtypes[slot], device=device)
