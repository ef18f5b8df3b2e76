"""A call as one op of a compiled graph, which runs the same kernels as an eager call.

So its bits, its errors and its speed do not depend on what the compiler would make of the graph.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import torch

from xops._ir import shortcuts
from xops._ir.emitter import Buffer
from xops._passes.stages import Stages
from xops._runtime.definitions import FinishedGraph
from xops._runtime.dispatch import run
from xops._runtime.plans import PortablePlan


class _Call(NamedTuple):
    definition: FinishedGraph
    kinds: list[type | None]  # of each operand: Tensor, a Python number's type, or None
    results: list[tuple[tuple[int, ...], tuple[int, ...], torch.dtype]]  # shape, strides and dtype


# Compiled code holds only the key, for as long as it likes, so entries stay.
_calls: dict[str, _Call] = {}
_numbers = itertools.count()


class OpaquePlan(PortablePlan):
    is_final = True

    def __init__(self, portable: PortablePlan, operands: Sequence[torch.Tensor | float | None]) -> None:
        super().__init__(portable.definition, portable.library, portable.results, portable.single)
        kinds = [torch.Tensor if torch.is_tensor(x) else None if x is None else type(x) for x in operands]
        buffers = [
            Buffer(slot, tuple(map(int, self.library.strides(x)[0]))) if torch.is_tensor(x) else None
            for slot, x in enumerate(operands)
        ]
        stages = Stages(shortcuts.resolved(self.results, shortcuts.unchecked), buffers, has_out=False)
        results = [
            (x.shape, tuple(stride // x.dtype.itemsize for stride in x.strides), getattr(torch, x.dtype.name))
            for x in (stages.allocations[slot - len(buffers)] for slot in stages.result_slots)
        ]
        # torch caches compiled code on disk by the graph's text, so that has to tell the layouts.
        self._key = f"{self.op} {next(_numbers)} {results}"
        _calls[self._key] = _Call(FinishedGraph(self.op, self.results), kinds, results)

    def compute(self, operands: Sequence[object]) -> list[torch.Tensor]:
        tensors = [x.detach() for x in operands if isinstance(x, torch.Tensor)]
        numbers = [
            x.hex() if isinstance(x, float) else hex(x) for x in operands if isinstance(x, int | float)
        ]
        return torch.ops.xops.call(tensors, " ".join(numbers), self._key)

    def describe(self) -> str:
        return "route: kernel (one op of the graph that torch.compile makes)"


def _call(tensors: list[torch.Tensor], numbers: str, key: str) -> list[torch.Tensor]:
    definition, kinds, layouts = _calls[key]
    arrays, words = iter(tensors), iter(numbers.split())
    operands = [
        kind and (next(arrays) if kind is torch.Tensor else _number(kind, next(words))) for kind in kinds
    ]
    return [
        x if x.stride() == strides else x.new_empty_strided(shape, strides).copy_(x)
        for x, (shape, strides, _) in zip(run(definition, operands), layouts)
    ]


def _number(kind: type, word: str) -> float:
    """Text keeps a number's every bit, where the compilers mangle lists of mixed scalars and NaN."""
    return float.fromhex(word) if kind is float else kind(int(word, 16))


def _layouts(tensors: list[torch.Tensor], numbers: str, key: str) -> list[torch.Tensor]:
    return [tensors[0].new_empty_strided(*layout, dtype=dtype) for *layout, dtype in _calls[key].results]


torch.library.define("xops::call", "(Tensor[] tensors, str numbers, str key) -> Tensor[]")
torch.library.impl("xops::call", "default", _call)
torch.library.register_fake("xops::call", _layouts)
