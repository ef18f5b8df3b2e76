"""Long float32 sums, which would lose most of their digits if every term went onto one total."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from xops._ir.folds import BLOCK_ENTRIES
from xops._ir.sums import SUM
from xops_backends.codegen.builder import Scalar, Variable, Vec
from xops_backends.codegen.vectors import Vectors


def sum_in_blocks(
    xp: Vectors,
    totals: Sequence[Variable],
    add: Callable[[Vec, Vec], None],
    start: Scalar,
    stop: Scalar,
    step: Scalar = 1,
) -> None:
    """``add(start, stop)``, which adds to `totals`, but with each block summed on its own first."""
    with xp.builder.loop(start, stop, step * BLOCK_ENTRIES) as block:
        before = [total.get() for total in totals]
        for total, value in zip(totals, before):
            total.set(xp.constant(SUM.identity([value.dtype])[0], value.dtype))
        add(block, xp.minimum(block + step * BLOCK_ENTRIES, stop))
        for total, value in zip(totals, before):
            total.set(value + total.get())
