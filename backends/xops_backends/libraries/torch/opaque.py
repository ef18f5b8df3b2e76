"""A call as one op of a compiled graph, which runs the same kernels as an eager call.

So its bits, its errors and its speed do not depend on what the compiler would make of the graph. The op
holds the call's definition, which has no sizes, and so serves any. It is told the layouts of its results.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch.fx.experimental.symbolic_shapes import optimization_hint

from xops._ir import shortcuts, symbols
from xops._ir.emitter import Buffer
from xops._ir.graph import Node, Shape
from xops._passes.gradients import varying
from xops._passes.stages import Stages
from xops._runtime.operands import node_for
from xops._runtime.plans import PortablePlan
from xops_backends.libraries.torch import opaque_ops
from xops_backends.libraries.torch.autograd import Argument


def has_symbols(plan: PortablePlan, operands: Sequence[Argument]) -> bool:
    """Whether the graph of a call depends on sizes that will vary."""
    return any(map(symbols.is_symbol, operands)) or _example(plan, operands).has_symbols


class _Example(NamedTuple):
    """A call at the sizes that it is being traced with, which make no guard."""

    results: Sequence[Node]
    buffers: list[Buffer | None]
    options: list[int]  # the symbols among the options
    has_symbols: bool


def _example(plan: PortablePlan, operands: Sequence[Argument]) -> _Example:
    options: dict[int, int] = {}
    nodes = [node_for(slot, x) for slot, x in enumerate(operands)]
    buffers = [
        Buffer(slot, tuple(optimization_hint(n) * x.itemsize for n in x.stride()))
        if isinstance(x, torch.Tensor)
        else None
        for slot, x in enumerate(operands)
    ]
    hinted = [x and Node(x.op, (), tuple(map(optimization_hint, x.shape)), x.dtype) for x in nodes]
    with symbols.read_by(lambda symbol: optimization_hint(options.setdefault(id(symbol), symbol))):
        results = plan.definition.define(*hinted)
    varies = any(symbols.is_symbol(size) for x in nodes if x for size in x.shape)
    several = [results] if isinstance(results, Node) else results
    return _Example(several, buffers, list(options.values()), varies or bool(options))


class OpaquePlan(PortablePlan):
    """Raises `Unsupported` if it has no kernels."""

    is_final = True

    def __init__(self, portable: PortablePlan, operands: Sequence[Argument], training: bool) -> None:
        super().__init__(portable.definition, portable.library, portable.results, portable.single)
        results, buffers, self._options, _ = _example(portable, operands)
        slots = [slot for slot, x in enumerate(operands) if training and getattr(x, "requires_grad", False)]
        active = varying(self.nodes, slots)
        stages = Stages(shortcuts.resolved(results, shortcuts.unchecked), buffers, has_out=False)
        orders = [stages.allocations[slot - len(buffers)].order for slot in stages.result_slots]
        self._layouts = [
            number
            for x, order in zip(self.results, orders)
            for number in (*x.shape, *_strides(x.shape, order))
        ]
        kinds = [torch.Tensor if torch.is_tensor(x) else None if x is None else type(x) for x in operands]
        described = [(x.ndim, getattr(torch, x.dtype.name)) for x in self.results]
        smooth = [number for number, x in enumerate(self.results) if x in active]
        call = opaque_ops.Call(
            self.definition, tuple(map(id, self._options)), kinds, described, slots, smooth
        )
        self._key = opaque_ops.entered(call)

    def compute(self, operands: Sequence[object]) -> list[torch.Tensor]:
        return opaque_ops.apply(self._key, operands, self._options, self._layouts)

    def describe(self) -> str:
        return "route: kernel (one op of the graph that torch.compile makes)"


def _strides(shape: Shape, order: Sequence[int]) -> list[int]:
    strides, stride = [0] * len(shape), 1
    for axis in reversed(order):
        strides[axis], stride = stride, stride * shape[axis]
    return strides
