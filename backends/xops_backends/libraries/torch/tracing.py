"""Guards for the graphs of `jit.trace`, `make_fx` and `torch.export`.

A plan is for one dtype and rank, and for the sizes that are no symbols, but a recorded graph may be run
on any. So it begins with checks. They are torch's own ops, so that it loads without xops, and have side
effects, so that no pass drops them.
"""

from __future__ import annotations

import functools
import sys
from collections.abc import Container, Sequence

import torch

from xops._broadcast.steps import Recorded
from xops._ir import graph, shortcuts
from xops._ir.graph import Node
from xops._ir.symbols import is_symbol
from xops._runtime.library import Words
from xops._runtime.plans import PortablePlan

# `jit.trace` drops an op whose result is unused, but never a call of a scripted function.
_scripted = functools.cache(torch.jit.script)


def _check_layout(x: torch.Tensor, shape: list[int], dtype: torch.dtype, message: str) -> torch.Tensor:
    same = x.dim() == len(shape) and x.dtype == dtype
    for found, size in zip(x.shape, shape):
        same = same and (size < 0 or found == size)
    if not same:
        raise ValueError(f"{message}, but got another dtype or shape: {x.shape}")
    return torch.empty(0)  # the tracer wants a tensor


def _check_integer(x: torch.Tensor, value: int) -> torch.Tensor:
    if int(x) != value:
        raise ValueError(f"a call was traced with an option of {value}, but it is {int(x)}")
    return torch.empty(0)


def is_recording() -> bool:
    """Whether one of these tracers is active, or torch.compile's."""
    fx = sys.modules.get("torch.fx.experimental.proxy_tensor")  # slow to import, and `vmap` has no need
    return torch.jit.is_tracing() or (fx is not None and fx.get_proxy_mode() is not None)


def guard_integer(x: torch.Tensor, value: int) -> None:
    """For an option that is a size, which `jit.trace` makes a tensor."""
    _scripted(_check_integer)(x, value)


class GuardedPlan(PortablePlan):
    """For calls under any transform or tracer, since those share their plans."""

    def __init__(self, portable: PortablePlan) -> None:
        super().__init__(portable.definition, portable.library, portable.results, portable.single)
        self._sizes_were_read = isinstance(self.definition, Recorded) and self.definition.read_sizes

    def run(self, operands: Sequence[object], words: Words, outs: Sequence[object]) -> object:
        if is_recording():
            is_fixed = bool(outs) or self._sizes_were_read or torch.compiler.is_exporting()
            for slot, x in enumerate((*operands, *outs)):
                if isinstance(x, torch.Tensor):
                    free = (
                        () if is_fixed else _free_axes(self.evaluation(shortcuts.unchecked, True).nodes, slot)
                    )
                    _guard(self.op, x, free)
        return super().run(operands, words, outs)


def _free_axes(nodes: Sequence[Node], slot: int) -> set[int]:
    """The axes of an operand along which the graph only repeats its work, as a pool does along the batch."""
    free: set[int] = set()
    derived: set[Node] = set()
    for node in nodes:
        if type(node.op) is graph.Input and node.op.slot == slot:
            free = set(range(node.ndim))
        elif derived.isdisjoint(node.args):
            continue
        elif type(node.op) in (graph.Apply, graph.Require, graph.Windows, graph.Folded):
            others = [arg for arg in node.args if arg.shape and arg not in derived]
            free = {axis for axis in free if all(other.shape[axis] == 1 for other in others)}
            if type(node.op) is graph.Windows:
                free = {axis for axis in free if node.op.windows[axis] is None}
        else:
            return set()
        derived.add(node)
    return free


def _guard(op: str, x: torch.Tensor, free: Container[int]) -> None:
    if (batch := torch.func.debug_unwrap(x)).ndim != x.ndim:  # `vmap` would drop the assertion
        x, free = batch, ()
    if torch.compiler.is_exporting():  # the program checks the guards on its symbols by itself
        free = [axis for axis, size in enumerate(x.shape) if is_symbol(size)]
    shape = [-1 if axis in free else int(size) for axis, size in enumerate(x.shape)]
    if torch.jit.is_tracing():
        sizes = ", ".join("any" if size < 0 else str(size) for size in shape)
        _scripted(_check_layout)(x, shape, x.dtype, f"{op} was traced for {x.dtype} of shape [{sizes}]")
        return
    # The assertion cannot leave a size open. These views can, and fail on another rank or size.
    probe = x.detach().permute(tuple(range(x.ndim)))
    for axis, size in enumerate(shape):
        if size >= 0:
            (probe,) = probe.split_with_sizes([size], axis)
    torch.ops.aten._assert_tensor_metadata(probe, dtype=x.dtype)
