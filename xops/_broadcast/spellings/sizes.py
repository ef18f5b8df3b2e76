"""Keeps the sizes that users write, as in ``x.view(B, T, H, D)``, out of the steps.

A size that an array has is recorded as that array's axis. If the two are equal only by chance, the
call is still right, since a trace holds only for its own sizes; it just costs one more step. The bounds of a
crop are seldom the size of an array, so each gets a blank operand of that length (`blanks`).
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from xops._broadcast.stand_in import Traced
from xops._ir import symbols
from xops._ir.graph import Node
from xops._ir.sizes import Free
from xops._runtime.definitions import Op

Build = Callable[..., Node]  # of the node, the sizes, and any settings


class _Axis(NamedTuple):
    operand: int
    axis: int


class _WithSizes(Op):
    name = "broadcast"
    build: Build
    shape: tuple[Any, ...]
    settings: tuple[object, ...]

    sizes = ("shape",)

    def define(self, *operands: Node) -> Node:
        shape = [operands[n[0]].shape[n[1]] if isinstance(n, tuple) else symbols.read(n) for n in self.shape]
        return self.build(operands[0], tuple(shape), *self.settings)


def with_sizes(
    build: Build,
    x: Traced,
    shape: Sequence[Any],
    *settings: object,
    infers_one: bool = False,
    adds_blanks: bool = False,
) -> Traced:
    """``build(x, shape, *settings)``. If it `infers_one`, it takes -1 for the size that the others leave.

    If it `adds_blanks`, a size that no operand has gets one of its own.
    """
    entries, operands, trace = list(shape), [x], x._trace
    rank = min(len(entries), len(x._shape))
    for places in (range(rank), range(-1, -rank - 1, -1)):  # the axes that stay, from either end
        for place in places:
            if type(entries[place]) is _Axis or not symbols.surely(entries[place] == x._shape[place]):
                break
            entries[place] = _Axis(0, place)
    written = [place for place, size in enumerate(entries) if type(size) in (int, Free) and size > 1]
    for place in written[:] if trace.read_sizes else ():  # else they are constants
        found = trace.operand_with(entries[place])
        if not found and adds_blanks and (blank := trace.blank((entries[place],))) is not None:
            found = blank, 0
        if found:
            entries[place] = _Axis(len(operands), found[1])
            operands.append(found[0])
            written.remove(place)
    if infers_one and written:
        entries[written[0]] = -1
    return trace.moved(x, _WithSizes.of(build, tuple(entries), settings), *operands[1:])
