"""A way around the index rule, for the usual index that is a position as it stands."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from xops._ir.dtypes import bool_, int64
from xops._ir.positions import AFTER_FROM_START, from_start
from xops._ir.program import Program
from xops_backends.codegen.builder import Builder, Variable, Vec
from xops_backends.codegen.frame import Frame
from xops_backends.codegen.sites import Site


def as_written(
    k: Frame, program: Program, positions: Iterable[int], site: Site, trusted: Vec | int = -1
) -> tuple[dict[int, Vec], Vec]:
    """Values for the instructions `positions`, and for each lane whether they are the right ones.

    `trusted` is a mask. Where it is 0, no index counts as right.
    """
    values, are_right = {}, k.b.constant(True, bool_)
    for position in positions:
        if args := _index_and_size(program, position):
            index, size = map(k.evaluate(program, args, site).__getitem__, args)
            values[position] = k.xp.astype(index, int64)
            are_right &= k.xp.below(values[position], size & trusted)
        else:
            values[position] = k.evaluate(program, [position], site)[position]
    return values, are_right


def in_groups(
    b: Builder, start: Vec, stop: Vec, group: int, move: Callable[[Vec, int, Callable[[Vec], None]], None]
) -> Vec:
    """``move(entry, its number in its group, leave_if)`` for whole groups. Gives the entry that is next."""
    entry = Variable(start)
    with b.repeat() as leave_if:
        leave_if(entry.get() > stop - group)
        for number in range(group):
            move(entry.get(), number, leave_if)
            entry.set(entry.get() + 1)
    return entry.get()


def is_ruled(program: Program, position: int) -> bool:
    return bool(_index_and_size(program, position))


def _index_and_size(program: Program, position: int) -> tuple[int, ...]:
    """Those instructions, if the rule makes `position` of an integer."""
    kind, _, args, detail = program.instructions[position]
    if kind in ("Require", "BroadcastMove") or (kind == "Apply" and detail.function in AFTER_FROM_START):
        return _index_and_size(program, args[0])
    is_first_step = kind == "Apply" and detail.function is from_start
    return args if is_first_step and program.instructions[args[0]].dtype.is_integer else ()
