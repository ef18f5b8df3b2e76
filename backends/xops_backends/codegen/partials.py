"""The arrays in which one pass of a fold leaves its partial results for the next."""

from __future__ import annotations

from xops._ir.folds import Folding
from xops._ir.graph import Shape
from xops._ir.program import Access, Allocation, Instruction, Program, Term
from xops._ir.sizes import is_one


class Temporaries:
    """Arrays that a device adds after the `slots` words of a call."""

    def __init__(self, slots: int) -> None:
        self.allocations: list[Allocation] = []
        self._slots = slots

    def slot_for(self, array: Allocation) -> int:
        self.allocations.append(array)
        return self._slots + len(self.allocations) - 1

    def partials(self, shape: Shape, folding: Folding) -> tuple[Program, Program]:
        """Programs that store a fold's channels in new arrays, and that load them again."""
        accesses = []
        for dtype in folding.dtypes:
            array = Allocation(shape, dtype, tuple(range(len(shape))))
            terms = [
                Term(axis, 1, step) for axis, step in enumerate(array.strides) if not is_one(shape[axis])
            ]
            accesses.append(Access(self.slot_for(array), 0, tuple(terms)))
        count, channels = len(accesses), list(enumerate(folding.dtypes))
        folded = [Instruction("Folded", dtype, (), channel) for channel, dtype in channels]
        stores = [Instruction("Store", dtype, (channel,)) for channel, dtype in channels]
        loads = [Instruction("Load", dtype) for dtype in folding.dtypes]
        return (
            Program((*folded, *stores), (*[None] * count, *accesses), tuple(range(count, 2 * count))),
            Program(tuple(loads), tuple(accesses), tuple(range(count))),
        )
