"""The ops that stand for a call in a compiled graph: ``xops::call``, and ``xops::gradients`` for training.

Their arguments are the call's tensors; its Python `numbers` as text; the `integers` that were symbols while
tracing; and the `key` of a `Call`, which holds no size.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch

from xops._runtime.cache import BoundedCache
from xops._runtime.control import BACKWARD, routed
from xops._runtime.definitions import Definition, WithSizes
from xops._runtime.dispatch import run
from xops._runtime.operands import library_for
from xops._runtime.plans import Plan, make_plan
from xops_backends.libraries.torch.autograd import Argument, TrainingPlan
from xops_backends.libraries.torch.private import with_autograd

Tensors = list[torch.Tensor]


class Call(NamedTuple):
    definition: Definition
    options: tuple[int, ...]  # the ids of the symbols among its options, whose values are the first integers
    kinds: list[type | None]  # of each operand: Tensor, the type of a number or of a symbol, or None
    results: list[tuple[int, torch.dtype]]  # each one's rank and dtype
    slots: list[int]  # of the operands that need gradients
    varying: list[int]  # the results that have gradients

    @property
    def tensor_slots(self) -> list[int]:
        """The operands that travel as tensors. No op can take a symbol for a float."""
        return [slot for slot, kind in enumerate(self.kinds) if kind in (torch.Tensor, torch.SymFloat)]


# Compiled code holds only the key, for as long as it likes, so entries stay.
_calls: dict[str, Call] = {}
_numbers = itertools.count()
_training_plans: BoundedCache[tuple[str, Definition], Plan] = BoundedCache(256)


def entered(call: Call) -> str:
    """The key of `call`. torch caches compiled code on disk by the graph's text, so it tells the dtypes."""
    key = f"{call.definition.name} {next(_numbers)} {call.results}"
    _calls[key] = call
    return key


def apply(key: str, operands: Sequence[object], options: Sequence[int], layouts: list[int]) -> Tensors:
    """Put the op in the graph. `layouts` holds the shape and then the strides of each result."""
    tensors = [
        x if isinstance(x, torch.Tensor) else torch.scalar_tensor(x, dtype=torch.float64, device="cpu")
        for x in operands
        if isinstance(x, torch.Tensor | torch.SymFloat)
    ]
    # Text keeps a number's every bit, where the compilers mangle lists of mixed scalars and NaN.
    words = [x.hex() if isinstance(x, float) else hex(x) for x in operands if isinstance(x, int | float)]
    integers = [*options, *[x for x in operands if isinstance(x, torch.SymInt)]]
    if _calls[key].varying:
        return list(_Differentiated.apply(" ".join(words), integers, layouts, key, *tensors))
    return torch.ops.xops.call([x.detach() for x in tensors], " ".join(words), integers, layouts, key)


class _Differentiated(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(
        ctx: Any, numbers: str, integers: list[int], layouts: list[int], key: str, *tensors: torch.Tensor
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
        return None, None, None, None, *map(dict(zip(call.slots, found)).get, call.tensor_slots)


def _opened(call: Call, tensors: Tensors, numbers: str, integers: list[int]) -> tuple[Definition, list[Any]]:
    """The definition and the operands of the eager call."""
    definition, options, kinds, _, _, _ = call
    if options:
        definition = WithSizes(definition, options, tuple(integers[: len(options)]))
    if len(kinds) == len(tensors) and torch.SymFloat not in kinds:
        return definition, tensors
    arrays, words, rest = iter(tensors), iter(numbers.split()), iter(integers[len(options) :])
    return definition, [kind and _operand(kind, arrays, words, rest) for kind in kinds]


def _operand(
    kind: type, arrays: Iterator[torch.Tensor], words: Iterator[str], integers: Iterator[int]
) -> Argument:
    if kind is torch.Tensor:
        return next(arrays)
    if kind is torch.SymInt or kind is torch.SymFloat:
        return next(integers) if kind is torch.SymInt else next(arrays).item()
    return float.fromhex(next(words)) if kind is float else kind(int(next(words), 16))


def _results(definition: Definition, operands: Sequence[Argument]) -> Tensors:
    results = run(definition, operands)
    return list(results) if type(results) is tuple else [results]


def _call(tensors: Tensors, numbers: str, integers: list[int], layouts: list[int], key: str) -> Tensors:
    results, found = _results(*_opened(_calls[key], tensors, numbers, integers)), list[int]()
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
    call, rest, results = _calls[key], iter(layouts), []
    like = tensors[call.tensor_slots.index(call.kinds.index(torch.Tensor))]
    for rank, dtype in call.results:
        shape, strides = list(itertools.islice(rest, rank)), list(itertools.islice(rest, rank))
        results.append(like.new_empty_strided(shape, strides, dtype=dtype))
    return results


def _gradients(tensors: Tensors, seeds: Tensors, numbers: str, integers: list[int], key: str) -> Tensors:
    """Those of the eager call. It runs again if they need what it saves, which depends on the sizes."""
    call = _calls[key]
    with with_autograd(), routed(BACKWARD):
        tensors = [x.detach().requires_grad_(i in call.slots) for i, x in zip(call.tensor_slots, tensors)]
        definition, operands = _opened(call, tensors, numbers, integers)
        plan = _training_plans.get((key, definition)) or _training_plans.put(
            (key, definition), make_plan(definition, library_for(seeds[0]), operands, (), BACKWARD)
        )
        found = plan.gradients_alone(operands, seeds) if type(plan) is TrainingPlan else None
        if found is None:
            results, leaves = _results(definition, operands), [operands[slot] for slot in call.slots]
            smooth = [results[number] for number in call.varying]
            found = torch.autograd.grad(smooth, leaves, seeds, materialize_grads=True)
    gradients, taken = [], {x.untyped_storage().data_ptr() for x in seeds}  # an op's results share no memory
    for x, slot in zip(found, call.slots):
        like = operands[slot]
        is_whole = x.untyped_storage().nbytes() == x.nbytes  # and so dense, as `empty_like` is
        is_own = is_whole and 0 not in x.stride() and x.data_ptr() not in taken
        gradients.append(x if is_own and _is_laid_out_as(x, like) else torch.empty_like(like).copy_(x))
        taken.add(x.data_ptr())
    return gradients


def _empty_gradients(
    tensors: Tensors, seeds: Tensors, numbers: str, integers: list[int], key: str
) -> Tensors:
    call = _calls[key]
    return [torch.empty_like(x) for slot, x in zip(call.tensor_slots, tensors) if slot in call.slots]


_SHARED = "str numbers, SymInt[] integers"
torch.library.define("xops::call", f"(Tensor[] tensors, {_SHARED}, SymInt[] layouts, str key) -> Tensor[]")
torch.library.impl("xops::call", "default", _call)
torch.library.register_fake("xops::call", _empty_results)
torch.library.define("xops::gradients", f"(Tensor[] tensors, Tensor[] seeds, {_SHARED}, str key) -> Tensor[]")
torch.library.impl("xops::gradients", "default", _gradients)
torch.library.register_fake("xops::gradients", _empty_gradients)
