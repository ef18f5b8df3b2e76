"""The CPU schedule of short, dense rows, such as the blocks of a quantized array.

A *group* has a row for each lane. Vectors run along its rows, as in `rows`. But the lanes of all its folds
are then folded at once, and whatever depends only on the row is computed once for the group.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from xops._ir.dtypes import bool_
from xops._ir.folds import Folding
from xops._ir.program import Program, RowTask
from xops._ir.sizes import is_short, plain
from xops_backends.codegen.arguments import Arguments
from xops_backends.codegen.builder import Scalar, Vec, concatenated
from xops_backends.codegen.machine import Machine
from xops_backends.codegen.memory import Memory
from xops_backends.codegen.sites import Lanes, Site, sweep
from xops_backends.cpu import rows
from xops_backends.cpu.kernel import (
    Kernel,
    Scheduled,
    Tiling,
    bytes_per_element,
    extents_within,
    fixed_steps,
    tiling,
)

_LENGTHS = (8, 16, 32, 64)
_FEW_ROWS = 7  # they would leave most of a group empty
_AHEAD = 8 << 10  # bytes to prefetch, which is a few groups, since only one pass asks
_TILE_BYTES = 64 << 10


class ShortRowSchedule(NamedTuple):
    program: Program
    tiled: Tiling
    length: int
    width: int  # the rows of a group
    passes: tuple[rows.Pass, ...]


def schedule(task: RowTask, arguments: Arguments, machine: Machine) -> Scheduled[ShortRowSchedule] | None:
    """None unless it suits. It folds in an order of its own, which must not show."""
    if any(step.kind == "Fold" and step.detail.rounds for step in task.program.instructions):
        return None
    shape, along, program = rows.simplified(task)
    last, width, work = len(shape) - 1, machine.vector_bytes // 4, bytes_per_element(program)
    if along != (last,) or not last or not is_short(shape[last], max(_LENGTHS)):
        return None
    if (length := plain(shape[last])) not in _LENGTHS or is_short(shape[last - 1], _FEW_ROWS):
        return None
    passes = rows.passes_of(program, {last}, saves=False)
    extents = extents_within(shape, _TILE_BYTES // work, [*[1] * (last - 1), width, length])
    tiled, tiles = tiling(arguments, shape, extents, fixed_last=True)
    program = arguments.program(program, fixed_steps([last - 1, last], channels=2 * length))
    bound = ShortRowSchedule(program, tiled, length, width, passes)
    return Scheduled(write, bound, tiles, math.prod(shape) * work)


def write(k: Kernel, s: ShortRowSchedule) -> None:
    def group(site: Site) -> None:
        firsts, known = site._replace(at=(*site.at, 0)), dict[int, Vec]()
        for step in s.passes:
            known = k.evaluate(s.program, step.before, firsts, known)
            with k.rereading(step is not s.passes[0]):
                known |= _pass(k, s, step, site, known)
        written = {number for step in s.passes for number in step.stores}
        k.evaluate(s.program, [n for n in s.program.results if n not in written], firsts, known)

    last = len(s.tiled.axes) - 1
    k.stream(s.program, {last - 1, last}, _AHEAD)
    with k.tiles(s.tiled) as ranges:
        sweep(k.b, ranges[:-1], Lanes(s.width, aligned=True), group)


def _pass(
    k: Kernel, s: ShortRowSchedule, step: rows.Pass, group: Site, known: dict[int, Vec]
) -> dict[int, Vec]:
    """One loop over the rows of a group. Gives the results of its folds, with a lane for each row."""
    steps, last = s.program.instructions, len(group.at)
    together, part = max(s.width // s.length, 1), min(s.width, s.length)  # rows in a vector; lanes of each
    down, along = zip(*[divmod(lane, s.length) for lane in range(together * s.length)])
    deltas = {last - 1: down, last: along} if together > 1 else {last: along}
    of_rows = {number: _Slot(k, known[number]) for number in step.before if known[number].lanes > 1}
    partial = {
        fold: [
            _Slot(k, x.splat(s.width * part), is_set=group.count is not None)
            for x in steps[fold].detail.identities(k.xp)
        ]
        for fold in step.folds
    }
    with k.b.loop(0, s.width if group.count is None else group.count, together) as row:
        count = None if group.count is None or together == 1 else (group.count - row) * s.length
        site = Site((*group.at[:-1], row + group.at[-1], 0), len(down), deltas, count, {last: 0})
        given = {number: known[number] for number in step.before}
        for number, slot in of_rows.items():
            given[number] = slot.get(row, together).shuffle(down) if together > 1 else slot.get(row, 1)
        wanted = [*step.stores, *[arg for fold in step.folds for arg in steps[fold].args]]
        values = k.evaluate(s.program, wanted, site, given)
        for fold, slots in partial.items():
            state = [values[arg].splat(site.width) for arg in steps[fold].args]
            while state[0].lanes > s.width:
                state = _halved(k, steps[fold].detail, state, state[0].lanes)
            for slot, value in zip(slots, state):
                slot.set(row * part, value)
    states = {}
    for fold, slots in partial.items():
        vectors = [[slot.get(first * s.width, s.width) for slot in slots] for first in range(part)]
        while len(vectors) > 1:
            pairs = [list(map(concatenated, zip(*pair))) for pair in zip(vectors[::2], vectors[1::2])]
            vectors = [_halved(k, steps[fold].detail, pair, len(vectors)) for pair in pairs]
        states[fold] = vectors[0]
    return {
        n: states[x.args[0]][x.detail]
        for n, x in enumerate(steps)
        if x.kind == "Folded" and x.args[0] in states
    }


def _halved(k: Kernel, folding: Folding, state: Sequence[Vec], run: int) -> list[Vec]:
    """With the two halves of each `run` of lanes folded together."""
    low = [lane for lane in range(state[0].lanes) if lane % run < run // 2]
    first, second = ([x.shuffle([lane + skip for lane in low]) for x in state] for skip in (0, run // 2))
    return folding.combine(k.xp, first, second)


class _Slot:
    """Lanes on the stack, where a loop can reach them by number."""

    def __init__(self, k: Kernel, value: Vec, is_set: bool = True) -> None:
        self._k, self._dtype = k, value.dtype
        self._memory = Memory(
            k.xp, k.b.stack_slot(f"<{value.lanes * value.dtype.itemsize} x i8>, align 64"), value.dtype
        )
        if is_set:
            self.set(0, value)

    def get(self, first: Scalar, lanes: int) -> Vec:
        value = self._memory.load_run(self._k.b.constant(first * self._dtype.itemsize), lanes)
        return value != 0 if self._dtype is bool_ else value

    def set(self, first: Scalar, value: Vec) -> None:
        stored = self._k.xp.astype(value, self._memory.stored)
        self._memory.store_run(self._k.b.constant(first * self._dtype.itemsize), stored)
