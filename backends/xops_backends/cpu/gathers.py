"""Gathers of rows or single elements, in two steps over each block of indices.

First vectors apply the index rule and leave the positions on the stack. Then a plain loop moves
one row for each. That loop is so short that the processor runs far ahead in it: measured, it beats
gather instructions. Copies of single elements or short rows skip the first step, for as long as their indices
need no rule.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from xops._ir.program import LOADS, Program, Term
from xops_backends.codegen import axes
from xops_backends.codegen.builder import Scalar, Vec, concatenated
from xops_backends.codegen.frame import Frame
from xops_backends.codegen.memory import Memory, Offsets, offsets
from xops_backends.codegen.sites import Lanes, Range, Site, loops, single, sweep
from xops_backends.cpu.indices import as_written, in_groups, is_ruled

MOST_UNROLLED = 12  # elements of a gathered last axis that are each written out
_BLOCK = 512
_RULE_LANES = 16
_SHORT_ROW = 64  # bytes; the processor fetches enough of those at once by itself
_UNROLLED_ROWS, _UNROLLED_ELEMENTS = 4, 8
_ROWS_AHEAD, _WHOLE_ROWS_AHEAD = 16, 3  # for the start of a row, and for the rest of a long one


class Staging(NamedTuple):
    """The `values` of a program to compute ahead, along `axis`."""

    axis: int
    values: tuple[int, ...]
    shared: bool  # they are the same at every coordinate of the outer axes


def staging(program: Program, rank: int) -> Staging | None:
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
    return Staging(axis, tuple(values), all(varying[number] == {axis} for number in values))


def write(k: Frame, program: Program, staged: Staging, ranges: list[Range], lanes: Lanes) -> None:
    """One tile."""
    b, axis = k.b, staged.axis
    outside, inside = ([], ranges[:axis]) if staged.shared else (ranges[:axis], [])
    row = ranges[axis + 1 :]
    with loops(b, outside) as fixed, b.loop(*ranges[axis], _BLOCK) as start:
        stop = k.xp.minimum(start + _BLOCK, ranges[axis][1])
        if not inside and _is_short_copy(program, staged, lanes if row else None):
            start = _copy_at_once(k, program, staged, [*map(single, fixed), (start, stop), *row], lanes)
        block = _Block(k, program, staged, start)
        box = [*map(single, fixed), *[(0, 1)] * len(inside), (start, stop)]
        sweep(b, box, Lanes(_RULE_LANES), block.apply_rule)
        with loops(b, inside) as sharing:
            outer, rest, unrolled = [*fixed, *sharing], start, _UNROLLED_ROWS if row else _UNROLLED_ELEMENTS
            if not row or not lanes.ragged:
                rest = stop - ((stop - start) & unrolled - 1)
                with b.loop(start, rest, unrolled) as first:
                    group = [(*outer, first + offset) for offset in range(unrolled)]
                    if not inside and (row or len(staged.values) > 1):  # a flat gather only loses by it
                        _prefetch_indices(k, program, staged, Site((*outer, first + _BLOCK)))
                    if row or not block.gathers:
                        for at in group:
                            block.move(at, row, lanes)
                    else:
                        block.move_together(group)
            with b.loop(rest, stop) as i:
                block.move((*outer, i), row, lanes)


def _is_short_copy(program: Program, staged: Staging, row: Lanes | None) -> bool:
    steps = [program.instructions[number] for number in program.needed_by(program.results, staged.values)]
    is_short = row is None or (not row.ragged and row.width * steps[-1].dtype.itemsize <= _SHORT_ROW)
    is_copy = [step.kind for step in steps] == ["Load", "Store"]
    return is_short and is_copy and all(is_ruled(program, number) for number in staged.values)


def _copy_at_once(k: Frame, program: Program, staged: Staging, box: list[Range], lanes: Lanes) -> Vec:
    """Whole groups of entries, up to one whose index needs the rule. Gives the next entry."""
    outer, (start, stop), row = box[: staged.axis], box[staged.axis], box[staged.axis + 1 :]

    def copy(entry: Vec, number: int, leave_if: Callable[[Vec], None]) -> None:
        site = Site((*[first for first, _ in outer], entry))
        if not number:
            _prefetch_indices(k, program, staged, site.moved(staged.axis, entry + _BLOCK // 2))
        values, are_right = as_written(k, program, staged.values, site)
        leave_if(~are_right)
        one = [*outer, single(entry), *row]
        sweep(
            k.b, one, lanes if row else Lanes(1), lambda at: k.evaluate(program, program.results, at, values)
        )

    return in_groups(k.b, k.b.constant(start), k.b.constant(stop), _UNROLLED_ELEMENTS, copy)


def _prefetch_indices(k: Frame, program: Program, staged: Staging, site: Site) -> None:
    """Later ones then arrive while rows are moved."""
    arrays = {}
    for number in program.needed_by(staged.values):
        step, access = program.instructions[number], program.data[number]
        if step.kind == "Load" and not step.args and any(term.axis == staged.axis for term in access.terms):
            arrays[access.slot] = access, step.dtype
    for access, dtype in arrays.values():
        k.memory(access, dtype, is_input=True).prefetch(k.locate(access, site, []).base)


class _Block:
    """The staged values for the coordinates from `start` on."""

    def __init__(self, k: Frame, program: Program, staged: Staging, start: Vec) -> None:
        self._k, self._program, self._staged, self._start = k, program, staged, start
        steps, varying = program.instructions, axes.varying_axes(program)
        room = _BLOCK + _RULE_LANES + _ROWS_AHEAD
        self._buffers = {number: Memory.on_stack(k.xp, steps[number].dtype, room) for number in staged.values}
        self.gathers = [
            number
            for number in program.needed_by(program.results, staged.values)
            if steps[number].kind in LOADS and any(staged.axis in varying[arg] for arg in steps[number].args)
        ]

    def apply_rule(self, site: Site) -> None:
        values = self._k.evaluate(self._program, self._staged.values, site)
        for number, buffer in self._buffers.items():
            buffer.store(*self._place(buffer, site), values[number])

    def move(self, at: tuple[Scalar, ...], row: list[Range], lanes: Lanes) -> None:
        k, program, given = self._k, self._program, self._values(Site(at))
        if not row:
            k.evaluate(program, program.results, Site(at), given)
            return
        if lanes.ragged or lanes.width * program.instructions[program.results[0]].dtype.itemsize > _SHORT_ROW:
            ahead = Site((*at[:-1], at[-1] + _ROWS_AHEAD, row[0][0]))
            self._prefetch(ahead, 1 if lanes.ragged else lanes.width)

        def body(site: Site) -> None:
            if lanes.ragged:
                self._prefetch(Site((*at[:-1], at[-1] + _WHOLE_ROWS_AHEAD, site.at[-1])), lanes.width)
            k.evaluate(program, program.results, site, given)

        sweep(k.b, [*map(single, at), *row], lanes, body)

    def move_together(self, group: Sequence[tuple[Scalar, ...]]) -> None:
        """Single elements, with one store for them all."""
        k, program = self._k, self._program
        loaded = [k.evaluate(program, self.gathers, Site(at), self._values(Site(at))) for at in group]
        site = Site(group[0], len(group), {self._staged.axis: tuple(range(len(group)))})
        vectors = {number: concatenated([values[number] for values in loaded]) for number in self.gathers}
        k.evaluate(program, program.results, site, self._values(site) | vectors)
        if len(site.at) > 1:  # the next row is likely to be read at the same places, or near them
            self._prefetch(Site(site.at).moved(len(site.at) - 2, site.at[-2] + 1))

    def _prefetch(self, site: Site, elements: int = 1) -> None:
        """A prefetch cannot fault, so `site` may lie past the block or the array."""
        k, program = self._k, self._program
        for number in self.gathers:
            step, access = program.instructions[number], program.data[number]
            if set(step.args) <= self._buffers.keys():
                indices = [self._values(site)[arg] for arg in step.args]
                first = k.locate(access, site, indices).base
                for line in range(0, elements * step.dtype.itemsize, 64):
                    k.memory(access, step.dtype, is_input=True).prefetch(first + line)

    def _values(self, site: Site) -> dict[int, Vec]:
        return {number: buffer.load(*self._place(buffer, site)) for number, buffer in self._buffers.items()}

    def _place(self, buffer: Memory, site: Site) -> tuple[Offsets, Site]:
        size, whole = buffer.dtype.itemsize, site._replace(count=None)
        return offsets(self._k.b, whole, -self._start * size, [Term(self._staged.axis, 1, size)]), whole
