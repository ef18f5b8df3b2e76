"""Finds the loops in which a task's joins and reshapes fold into addresses."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import TypeVar

from xops._ir.graph import Shape
from xops._ir.loops import Loops
from xops._passes.lowering import Lowering, NeedsLoops

_MOST_PIECES = 32  # a stencil in three dimensions has 27; past it, a join is stored
_MOST_IN_A_PROGRAM = 16

Own = TypeVar("Own", bound=Lowering)


def of(
    shape: Shape, begin: Callable[[Loops], Own], lower: Callable[[Own], object], may_cut: bool
) -> list[tuple[Loops, Own]]:
    """Loops that together visit all of `shape`, each with what `lower` has made in them."""
    pending, found = [Loops.over(shape)], list[tuple[Loops, Own]]()
    while pending:
        lowering = begin(loops := pending.pop())
        if may_cut:  # the first cut is never refused, since storing a join takes it too
            others = len(found) + len(pending)
            lowering.most_pieces = max(_MOST_PIECES - others, 1) if others else math.inf
        try:
            lower(lowering)
        except NeedsLoops as needs:
            pending += reversed(needs.finer)
        else:
            found.append((loops, lowering))
    return found


def alike(pieces: Sequence[tuple[Loops, Own]]) -> list[list[tuple[Loops, Own]]]:
    """`pieces`, in groups that one program can compute."""
    groups: list[list[tuple[Loops, Own]]] = []  # no dict, since a key would pin its sizes
    for piece in pieces:
        for group in groups:
            if len(group) < _MOST_IN_A_PROGRAM and group[0][0].sizes == piece[0].sizes:
                group.append(piece)
                break
        else:
            groups.append([piece])
    return groups
