"""The CPU schedule of short, dense rows, such as the blocks of a quantized array.

A *group* has a row for each lane. Vectors run along its rows, as in `rows`. But the lanes of all its folds
are then folded at once, and whatever depends only on the row is computed once for the group.
A sum adds in the same order as in `rows`: vector after vector, and then the lanes by halves.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from xops._ir.dtypes import DType, bool_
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

_LONGEST = 64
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
    """None unless it suits."""
    shape, along, program = rows.simplified(task)
    last, width, work = len(shape) - 1, machine.lanes(4), bytes_per_element(program)
    if along != (last,) or not last or not is_short(shape[last], _LONGEST):
        return None
    if is_short(shape[last - 1], _FEW_ROWS):
        return None
    length, passes = plain(shape[last]), rows.passes_of(program, {last}, saves=True)
    extents = extents_within(shape, _TILE_BYTES // work, [*[1] * (last - 1), width, length])
    tiled, tiles = tiling(arguments, shape, extents, fixed_last=True)
    program = arguments.program(program, fixed_steps([last - 1, last], channels=2 * length))
    bound = ShortRowSchedule(program, tiled, length, width, passes)
    return Scheduled(write, bound, tiles, math.prod(shape) * work)


def write(k: Kernel, s: ShortRowSchedule) -> None:
    def group(site: Site) -> None:
        firsts, known, saved = site._replace(at=(*site.at, 0)), dict[int, Vec](), dict[int, _Slot]()
        for step in s.passes:
            known = k.evaluate(s.program, step.before, firsts, known)
            with k.rereading(step is not s.passes[0]):
                known |= _pass(k, s, step, site, known, saved)
        written = {number for step in s.passes for number in step.stores}
        k.evaluate(s.program, [n for n in s.program.results if n not in written], firsts, known)

    last = len(s.tiled.axes) - 1
    k.stream(s.program, {last - 1, last}, _AHEAD)
    with k.tiles(s.tiled) as ranges:
        sweep(k.b, ranges[:-1], Lanes(s.width, aligned=True), group)


def _pass(
    k: Kernel,
    s: ShortRowSchedule,
    step: rows.Pass,
    group: Site,
    known: dict[int, Vec],
    saved: dict[int, _Slot],
) -> dict[int, Vec]:
    """One loop over the rows of a group. Gives the results of its folds, with a lane for each row."""
    steps, last = s.program.instructions, len(group.at)
    part = min(s.width, 1 << (s.length - 1).bit_length())  # the lanes that a row is folded into
    together, room = s.width // part, -(-s.length // part) * part  # the rows of a turn; the lanes of a row
    down, along = zip(*[divmod(lane, s.length) for lane in range(together * s.length)])
    deltas = {last - 1: down, last: along} if together > 1 else {last: along}
    of_rows = {number: _Slot.of(k, known[number]) for number in step.before if known[number].lanes > 1}
    saved |= {number: _Slot(k, steps[number].dtype, s.width * room) for number in step.saved}
    partial = {
        fold: [
            _Slot(k, x.dtype, s.width * part) if group.count is None else _Slot.of(k, x.splat(s.width * part))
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
        for number in step.restored:
            given[number] = saved[number].get(row * room, together * room).shuffle(range(site.width))
        wanted = [*step.stores, *step.saved, *[arg for fold in step.folds for arg in steps[fold].args]]
        values = k.evaluate(s.program, wanted, site, given)
        for number in step.saved:
            picks = [*range(site.width), *[-1] * (together * room - site.width)]
            saved[number].set(row * room, values[number].splat(site.width).shuffle(picks))
        for fold, slots in partial.items():
            elements = [values[arg].splat(site.width) for arg in steps[fold].args]
            for slot, value in zip(slots, _in_one_vector(k, s, steps[fold].detail, elements, part)):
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


def _in_one_vector(
    k: Kernel, s: ShortRowSchedule, folding: Folding, elements: Sequence[Vec], part: int
) -> list[Vec]:
    """Each row of `elements`, folded into `part` lanes or filled up with the identity."""
    state: list[Vec] = []
    for first in range(0, s.length, part):
        places = [(lane // part, first + lane % part) for lane in range(s.width)]
        vector = [
            x.shuffle([row * s.length + i if i < s.length else -1 for row, i in places]) for x in elements
        ]
        if first + part > s.length:
            live = k.b.constants([i < s.length for _, i in places], bool_)
            vector = [k.xp.where(live, x, y) for x, y in zip(vector, folding.identities(k.xp))]
        state = folding.combine(k.xp, state, vector) if state else vector
    return state


def _halved(k: Kernel, folding: Folding, state: Sequence[Vec], run: int) -> list[Vec]:
    """With the two halves of each `run` of lanes folded together."""
    low = [lane for lane in range(state[0].lanes) if lane % run < run // 2]
    first, second = ([x.shuffle([lane + skip for lane in low]) for x in state] for skip in (0, run // 2))
    return folding.combine(k.xp, first, second)


class _Slot:
    """Lanes on the stack, where a loop can reach them by number."""

    def __init__(self, k: Kernel, dtype: DType, lanes: int) -> None:
        self._k, self._dtype = k, dtype
        self._memory = Memory.on_stack(k.xp, dtype, lanes)

    @staticmethod
    def of(k: Kernel, value: Vec) -> _Slot:
        slot = _Slot(k, value.dtype, value.lanes)
        slot.set(0, value)
        return slot

    def get(self, first: Scalar, lanes: int) -> Vec:
        value = self._memory.load_run(self._k.b.constant(first * self._dtype.itemsize), lanes)
        return value != 0 if self._dtype is bool_ else value

    def set(self, first: Scalar, value: Vec) -> None:
        stored = self._k.xp.astype(value, self._memory.stored)
        self._memory.store_run(self._k.b.constant(first * self._dtype.itemsize), stored)
