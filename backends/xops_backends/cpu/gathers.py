"""Gathers of rows or single elements, in two steps over each block of indices.

First vectors apply the index rule and leave the positions on the stack. Then a plain loop moves
one row for each. That loop is so short that the processor runs far ahead in it: measured, it beats
both gather instructions and prefetching.
"""

from __future__ import annotations

from typing import NamedTuple

from xops._core.program import LOADS, Program, Term
from xops_backends.codegen import axes
from xops_backends.codegen.builder import Vec
from xops_backends.codegen.frame import Frame
from xops_backends.codegen.memory import Memory, Offsets, offsets
from xops_backends.codegen.sites import Lanes, Range, Site, loops, sweep

_BLOCK = 512
_RULE_LANES = 16
_UNROLLED = 4


class Staging(NamedTuple):
    """The `values` of a program to compute ahead, along `axis`."""

    axis: int
    values: tuple[int, ...]
    shared: bool  # they are the same at every coordinate of the outer axes


def staging(program: Program, rank: int, ordered: bool) -> Staging | None:
    """How to run `program` in two steps, if it gathers rows, or moves single elements unchanged."""
    steps, varying, gathered = program.instructions, axes.varying_axes(program), axes.gathered_axes(program)
    axis = max(gathered, default=-1)
    if axis == rank - 1:
        late = {
            max(
                n
                for n, step in enumerate(steps)
                if step.kind in (*LOADS, "Store") and program.data[n].indexed
            )
        }
    elif axis == rank - 2 >= 0:
        late = {number for number, along in enumerate(varying) if rank - 1 in along}
    else:
        return None
    for number, step in enumerate(steps):
        if step.kind == "Store" or not late.isdisjoint(step.args):
            late.add(number)
    if axis == rank - 1 and sum(steps[number].kind == "Apply" for number in late) > 1:
        return None  # arithmetic on the elements is better done in vectors
    values = sorted(
        {arg for number in late for arg in steps[number].args if arg not in late and axis in varying[arg]}
    )
    return Staging(axis, tuple(values), not ordered and all(varying[number] == {axis} for number in values))


def write(k: Frame, program: Program, staged: Staging, ranges: list[Range], lanes: Lanes) -> None:
    """One tile."""
    b, axis = k.b, staged.axis
    row, buffers = ranges[axis + 1 :], {}
    for number in staged.values:
        dtype = program.instructions[number].dtype
        slot = b.stack_slot(f"[{(_BLOCK + _RULE_LANES) * dtype.itemsize} x i8], align 64")
        buffers[number] = Memory(k.xp, slot, dtype)

    def place(buffer: Memory, site: Site) -> tuple[Offsets, Site]:
        size, whole = buffer.dtype.itemsize, site._replace(count=None)
        return offsets(b, whole, -start * size, [Term(axis, 1, size)]), whole

    def apply_rule(site: Site) -> None:
        values = k.evaluate(program, staged.values, site)
        for number, buffer in buffers.items():
            buffer.store(*place(buffer, site), values[number])

    def move(at: list[Vec]) -> None:
        given = {number: buffer.load(*place(buffer, Site(tuple(at)))) for number, buffer in buffers.items()}
        if row:
            box = [*((i, i + 1) for i in at), *row]
            sweep(b, box, lanes, lambda site: k.evaluate(program, program.results, site, given))
        else:
            k.evaluate(program, program.results, Site(tuple(at)), given)

    outside, inside = ([], ranges[:axis]) if staged.shared else (ranges[:axis], [])
    with loops(b, outside) as fixed, b.loop(*ranges[axis], _BLOCK) as start:
        stop = k.xp.minimum(start + _BLOCK, ranges[axis][1])
        block = [*((i, i + 1) for i in fixed), *[(0, 1)] * len(inside), (start, stop)]
        sweep(b, block, Lanes(_RULE_LANES), apply_rule)
        with loops(b, inside) as sharing:
            rest = start
            if not row or not lanes.ragged:
                rest = stop - ((stop - start) & _UNROLLED - 1)
                with b.loop(start, rest, _UNROLLED) as first:
                    for offset in range(_UNROLLED):
                        move([*fixed, *sharing, first + offset])
            with b.loop(rest, stop) as i:
                move([*fixed, *sharing, i])
