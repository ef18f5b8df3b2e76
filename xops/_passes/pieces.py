"""Finds the loops in which a task's joins and reshapes fold into addresses."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import TypeVar

from xops._ir.emitter import Buffer
from xops._ir.graph import Node, Shape
from xops._ir.loops import FEW_CHANNELS, Loops
from xops._ir.program import MapTask
from xops._ir.sizes import is_short
from xops._passes.lowering import Lowering, NeedsLoops

_MOST_PIECES = 32  # a stencil in three dimensions has 27; past it, a join is stored
_MOST_IN_A_PROGRAM = 16

Own = TypeVar("Own", bound=Lowering)


def of(
    shape: Shape, begin: Callable[[], Own], lower: Callable[[Own], object], may_cut: bool
) -> list[tuple[Loops, Own]]:
    """Loops that together visit all of `shape`, each with what `lower` has made in them."""
    pending, found = [Loops.over(shape)], list[tuple[Loops, Own]]()
    while pending:
        lowering = begin()
        lowering.loops = loops = pending.pop()
        if may_cut:  # the first cut is never refused, since storing a join takes it too
            others = len(found) + len(pending)
            lowering.most_pieces = max(_MOST_PIECES - others, 1) if others else math.inf
        try:
            lower(lowering)
            lowering.ask_for(_unrolled(loops))
        except NeedsLoops as needs:
            pending += reversed(needs.finer)
        else:
            found.append((loops, lowering))
    return found


def maps(stores: Sequence[tuple[Node, Buffer]], begin: Callable[[], Lowering]) -> list[MapTask]:
    """The tasks that write each node to its buffer. Pieces of equal sizes share a program, and so loads."""
    if not stores:
        return []
    shape, tasks = stores[0][0].shape, []
    own = [store for store in stores if store[0].shape == shape]

    def lower(lowering: Lowering) -> list[int]:
        assert lowering.loops
        index = lowering.loops.at
        return [lowering.emitter.store(lowering.value(node, index), buffer, index) for node, buffer in own]

    for group in _alike(of(shape, begin, lower, may_cut=True)):
        (first, lowering), results = group[0], []
        lowering.most_pieces = 0
        for loops, _ in group:
            lowering.loops = loops
            results += lower(lowering)
        tasks.append(MapTask(first.sizes, lowering.emitter.finish(results)))
    return tasks + maps([store for store in stores if store[0].shape != shape], begin)


def _unrolled(loops: Loops) -> list[Loops]:
    """A piece for each turn of the last two loops, if both are short, as where pixels are repeated."""
    last, sizes = len(loops.each) - 1, loops.sizes
    if last < 2 or loops.each[last - 2].axis != loops.each[last - 1].axis:
        return []
    if not all(is_short(size, FEW_CHANNELS) and size > 1 for size in sizes[-2:]):
        return []
    return [piece for part in loops.unrolled(last - 1) for piece in part.unrolled(last)]


def _alike(pieces: Sequence[tuple[Loops, Own]]) -> list[list[tuple[Loops, Own]]]:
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
