"""A call as one op of a compiled graph, which runs the same kernels as an eager call.

So its bits, its errors and its speed do not depend on what the compiler would make of the graph. The op
holds the call's definition, which has no sizes, and so serves any. It is told the layouts of its results.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import torch
from torch.fx.experimental.symbolic_shapes import optimization_hint

from xops._ir import graph, shortcuts, symbols
from xops._ir.element import Unsupported
from xops._ir.emitter import Buffer
from xops._ir.graph import Node, Shape
from xops._ir.rewriting import is_fold
from xops._passes.differentiable import rereads_halves
from xops._passes.gradients import varying
from xops._passes.stages import Stages
from xops._runtime.definitions import Definition, WithSizes
from xops._runtime.dispatch import run
from xops._runtime.operands import node_for
from xops._runtime.plans import PortablePlan
from xops_backends.libraries.torch.private import with_autograd

Operand: TypeAlias = "torch.Tensor | float | None"
Tensors = list[torch.Tensor]


class _Call(NamedTuple):
    definition: Definition
    options: tuple[int, ...]  # the ids of the symbols among its options
    kinds: list[type | None]  # of each operand: Tensor, the type of a number or of a symbol, or None
    results: list[tuple[int, torch.dtype]]  # each one's rank and dtype
    slots: list[int]  # of the operands that need gradients
    varying: list[int]  # the results that have gradients


# Compiled code holds only the key, for as long as it likes, so entries stay.
_calls: dict[str, _Call] = {}
_numbers = itertools.count()


def has_symbols(plan: PortablePlan, operands: Sequence[Operand]) -> bool:
    """Whether the graph of a call depends on sizes that will vary."""
    return any(map(symbols.is_symbol, operands)) or _example(plan, operands).has_symbols


class _Example(NamedTuple):
    """A call at the sizes that it is being traced with, which make no guard."""

    results: Sequence[Node]
    buffers: list[Buffer | None]
    options: list[int]  # the symbols among the options
    has_symbols: bool


def _example(plan: PortablePlan, operands: Sequence[Operand]) -> _Example:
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
    """Raises `Unsupported` if no kernel can run it or, in `training` and unless `forced`, torch is as quick."""

    is_final = True

    def __init__(
        self, portable: PortablePlan, operands: Sequence[Operand], training: bool, forced: bool
    ) -> None:
        super().__init__(portable.definition, portable.library, portable.results, portable.single)
        results, buffers, self._options, _ = _example(portable, operands)
        slots = [slot for slot, x in enumerate(operands) if training and getattr(x, "requires_grad", False)]
        active = varying(self.nodes, slots)
        if training and not (forced or any(map(is_fold, active)) or _rereads_halves(results, slots)):
            raise Unsupported("a tensor requires gradients")
        stages = Stages(shortcuts.resolved(results, shortcuts.unchecked), buffers, has_out=False)
        orders = [stages.allocations[slot - len(buffers)].order for slot in stages.result_slots]
        self._layouts = [
            number
            for x, order in zip(self.results, orders)
            for number in (*x.shape, *_strides(x.shape, order))
        ]
        self._call = _Call(
            self.definition,
            tuple(map(id, self._options)),
            [torch.Tensor if torch.is_tensor(x) else None if x is None else type(x) for x in operands],
            [(x.ndim, getattr(torch, x.dtype.name)) for x in self.results],
            slots,
            [number for number, x in enumerate(self.results) if x in active],
        )
        # torch caches compiled code on disk by the graph's text, so that has to tell the dtypes.
        self._key = f"{self.op} {next(_numbers)} {self._call.results}"
        _calls[self._key] = self._call

    def compute(self, operands: Sequence[object]) -> Tensors:
        tensors = [
            x if isinstance(x, torch.Tensor) else torch.scalar_tensor(x, dtype=torch.float64, device="cpu")
            for x in operands
            if isinstance(x, torch.Tensor | torch.SymFloat)
        ]
        numbers = " ".join(
            x.hex() if isinstance(x, float) else hex(x) for x in operands if isinstance(x, int | float)
        )
        integers = [*self._options, *[x for x in operands if isinstance(x, torch.SymInt)]]
        if self._call.varying:
            return list(_Differentiated.apply(self._key, numbers, integers, self._layouts, *tensors))
        return torch.ops.xops.call([x.detach() for x in tensors], numbers, integers, self._layouts, self._key)

    def describe(self) -> str:
        return "route: kernel (one op of the graph that torch.compile makes)"


def _rereads_halves(results: Sequence[Node], slots: Sequence[int]) -> bool:
    return any(map(rereads_halves, varying(graph.in_order(results), slots)))


def _strides(shape: Shape, order: Sequence[int]) -> list[int]:
    strides, stride = [0] * len(shape), 1
    for axis in reversed(order):
        strides[axis], stride = stride, stride * shape[axis]
    return strides


class _Differentiated(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(
        ctx: Any, key: str, numbers: str, integers: list[int], layouts: list[int], *tensors: torch.Tensor
    ) -> tuple[torch.Tensor, ...]:
        results = torch.ops.xops.call(list(tensors), numbers, integers, layouts, key)
        ctx.arguments = numbers, integers, key
        ctx.save_for_backward(*tensors)
        ctx.mark_non_differentiable(*(x for i, x in enumerate(results) if i not in _calls[key].varying))
        return tuple(results)

    @staticmethod
    def backward(ctx: Any, *seeds: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        call, tensors = _calls[ctx.arguments[-1]], list(ctx.saved_tensors)
        found = torch.ops.xops.gradients(tensors, [seeds[i] for i in call.varying], *ctx.arguments)
        by_place = dict(zip(_places(call), found))
        return None, None, None, None, *map(by_place.get, range(len(tensors)))


def _places(call: _Call) -> list[int]:
    """Where the operands that need gradients are among the op's tensors."""
    passed = [slot for slot, kind in enumerate(call.kinds) if kind in (torch.Tensor, torch.SymFloat)]
    return list(map(passed.index, call.slots))


def _results(call: _Call, tensors: Tensors, numbers: str, integers: list[int]) -> Sequence[torch.Tensor]:
    definition, options, kinds = call[:3]
    if options:
        definition = WithSizes(definition, options, tuple(integers[: len(options)]))
    operands: Sequence[Operand] = tensors
    if len(kinds) > len(tensors) or torch.SymFloat in kinds:
        arrays, words, rest = iter(tensors), iter(numbers.split()), iter(integers[len(options) :])
        operands = [
            kind and (next(arrays) if kind is torch.Tensor else _number(kind, arrays, words, rest))
            for kind in kinds
        ]
    results = run(definition, operands)
    return results if type(results) is tuple else (results,)


def _number(kind: type, arrays: Any, words: Any, integers: Any) -> float:
    """Text keeps a number's every bit, where the compilers mangle lists of mixed scalars and NaN."""
    if kind is torch.SymInt or kind is torch.SymFloat:
        return next(integers) if kind is torch.SymInt else next(arrays).item()
    return float.fromhex(next(words)) if kind is float else kind(int(next(words), 16))


def _call(tensors: Tensors, numbers: str, integers: list[int], layouts: list[int], key: str) -> Tensors:
    results, found = list(_results(_calls[key], tensors, numbers, integers)), []
    for x in results:
        found += x.shape
        found += x.stride()
    if found == layouts:
        return results
    wanted = _empty_results(tensors, numbers, integers, layouts, key)
    if [x.shape for x in results] != [x.shape for x in wanted]:  # compiled code would read past them
        raise RuntimeError(f"xops: {key} was compiled for results of other shapes than it gives")
    return [x if _is_laid_out_as(x, like) else like.copy_(x) for x, like in zip(results, wanted)]


def _is_laid_out_as(x: torch.Tensor, like: torch.Tensor) -> bool:
    return all(size == 1 or a == b for size, a, b in zip(x.shape, x.stride(), like.stride()))


def _empty_results(
    tensors: Tensors, numbers: str, integers: list[int], layouts: list[int], key: str
) -> Tensors:
    rest, results = iter(layouts), []
    like = next(x for x, kind in zip(tensors, _tensor_kinds(_calls[key])) if kind is torch.Tensor)
    for rank, dtype in _calls[key].results:
        shape, strides = list(itertools.islice(rest, rank)), list(itertools.islice(rest, rank))
        results.append(like.new_empty_strided(shape, strides, dtype=dtype))
    return results


def _tensor_kinds(call: _Call) -> list[type]:
    return [kind for kind in call.kinds if kind is torch.Tensor or kind is torch.SymFloat]


def _gradients(tensors: Tensors, seeds: Tensors, numbers: str, integers: list[int], key: str) -> Tensors:
    """Those of the eager call, which runs again: what it saves for them depends on the sizes."""
    call, places = _calls[key], _places(_calls[key])
    with with_autograd():
        tensors = [x.detach().requires_grad_(place in places) for place, x in enumerate(tensors)]
        results, leaves = _results(call, tensors, numbers, integers), [tensors[place] for place in places]
        found = torch.autograd.grad([results[i] for i in call.varying], leaves, seeds, materialize_grads=True)
    taken = {x.untyped_storage().data_ptr() for x in seeds}  # the results of an op share no memory
    gradients = []
    for x, like in zip(found, _empty_gradients(tensors, seeds, numbers, integers, key)):
        is_usable = (
            x.stride() == like.stride() and x.data_ptr() == x.untyped_storage().data_ptr() not in taken
        )
        gradients.append(x if is_usable else like.copy_(x))
        taken.add(x.data_ptr())
    return gradients


def _empty_gradients(
    tensors: Tensors, seeds: Tensors, numbers: str, integers: list[int], key: str
) -> Tensors:
    return [torch.empty_like(tensors[place]) for place in _places(_calls[key])]


torch.library.define(
    "xops::call", "(Tensor[] tensors, str numbers, SymInt[] integers, SymInt[] layouts, str key) -> Tensor[]"
)
torch.library.impl("xops::call", "default", _call)
torch.library.register_fake("xops::call", _empty_results)
torch.library.define(
    "xops::gradients",
    "(Tensor[] tensors, Tensor[] seeds, str numbers, SymInt[] integers, str key) -> Tensor[]",
)
torch.library.impl("xops::gradients", "default", _gradients)
torch.library.register_fake("xops::gradients", _empty_gradients)
