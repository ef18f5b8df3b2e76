"""The CPU schedule of rows: a loop over the row for each level of folds, and one for the results.

Vectors run *along* a row if it is dense in memory, and their lanes are then folded together. Otherwise they
run *across* the rows, one in each lane.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from xops._ir.dtypes import int64
from xops._ir.element import Cost
from xops._ir.folds import Folding
from xops._ir.graph import Shape
from xops._ir.program import LOADS, Access, Program, RowTask
from xops._ir.sizes import greatest, is_long
from xops_backends.codegen import axes
from xops_backends.codegen.arguments import Arguments
from xops_backends.codegen.builder import Scalar, Variable, Vec
from xops_backends.codegen.machine import Machine
from xops_backends.codegen.memory import Memory
from xops_backends.codegen.sites import Lanes, Range, Site, loops, rounds
from xops_backends.cpu.kernel import (
    Kernel,
    Scheduled,
    Tiling,
    bytes_per_element,
    extents_within,
    fixed_steps,
    overflows_caches,
    tiling,
)

_TILE_BYTES = 64 << 10
_LINE_BYTES = 64
_WIDEST_BYTES = 8  # of a saved element
_LEAST_DENSE_ROW = 5  # a shorter one would leave most lanes empty
_LONG_ROW = 128  # from here on, two registers are folded side by side
_LEAST_UNCACHED_ROW = 640  # the ends of a row go through the caches anyway


class Pass(NamedTuple):
    """One loop over a row. Each field lists instructions."""

    before: tuple[int, ...]  # those that it reads and that do not change along the row
    folds: tuple[int, ...]
    stores: tuple[int, ...]
    saved: tuple[int, ...]  # the costly ones that it leaves in scratch
    restored: tuple[int, ...]


class RowSchedule(NamedTuple):
    program: Program
    tiled: Tiling
    first: int  # the first axis of a row
    is_across: bool  # then the last axis is not one of the row's
    width: int
    passes: tuple[Pass, ...]
    bypasses_caches: bool


def simplified(task: RowTask) -> RowTask:
    return axes.simplify_rows(task, _LEAST_DENSE_ROW)


def schedule(
    task: RowTask, arguments: Arguments, machine: Machine, block: int | None = None
) -> Scheduled[RowSchedule]:
    """With a `block`, the task is a `simplified` matrix, and a tile has that many of its rows."""
    shape, along, program = simplified(task) if block is None else task
    last, length = len(shape) - 1, math.prod([shape[axis] for axis in along])
    is_across = last not in along
    passes = passes_of(program, set(along), saves=len(along) == 1)

    folded = [step.dtype.itemsize for step in program.instructions if step.kind == "Folded"]
    width = machine.lanes(min(max(folded, default=4), 4))
    if not is_across and shape[last] >= _LONG_ROW:  # a guard, since it decides the order of a sum
        width *= 2

    work = bytes_per_element(program)
    multiples = [
        size if axis in along else 4 * width if axis == last else 1 for axis, size in enumerate(shape)
    ]
    budget = greatest(_TILE_BYTES // work, length * (4 * width if is_across else 1))
    outer = [axis for axis in range(len(shape)) if axis not in along]
    cut = extents_within(tuple([shape[a] for a in outer]), budget // length, [multiples[a] for a in outer])
    extents = [size if axis in along else cut[outer.index(axis)] for axis, size in enumerate(shape)]
    tiled, tiles = tiling(arguments, shape, extents if block is None else [block, length], fixed_last=False)
    bypass = machine.is_x86 and along[0] == last and _is_past_the_caches(program, shape, passes[-1].stores)
    program = arguments.program(program, fixed_steps([last]))
    bound = RowSchedule(program, tiled, along[0], is_across, width, passes, bypass)
    return Scheduled(write, bound, tiles, math.prod(shape) * work)


def _is_past_the_caches(program: Program, shape: Shape, stores: Sequence[int]) -> bool:
    if not stores or any(term.repeat > 1 for access in program.accesses for term in access.terms):
        return False
    return overflows_caches(program, shape) and is_long(shape[-1], _LEAST_UNCACHED_ROW)


def passes_of(program: Program, along: set[int], saves: bool) -> tuple[Pass, ...]:
    steps = program.instructions
    varies: list[bool] = []
    levels: list[int] = []  # how many passes must come before each instruction
    for step, item in zip(steps, program.data):
        moves = type(item) is Access and any(term.axis in along for term in item.terms)
        varies.append(step.kind != "Fold" and (moves or any(varies[arg] for arg in step.args)))
        levels.append(max([levels[arg] for arg in step.args], default=0) + (step.kind == "Fold"))
    steady = {number for number in range(len(steps)) if not varies[number]}
    folds = [number for number, step in enumerate(steps) if step.kind == "Fold"]
    stores = tuple(number for number in program.results if varies[number])
    work = [(tuple(n for n in folds if levels[n] == level), ()) for level in range(1, max(levels) + 1)]

    passes: list[Pass] = []
    computed: dict[int, int] = {}  # by which pass
    for own, written in [*work, *[((), stores)] * bool(stores)]:
        wanted = [*written, *[arg for fold in own for arg in steps[fold].args]]
        at_hand = {
            n for n in computed if saves and steps[n].dtype.kind in "iuf" and _is_costly(program, n, steady)
        }
        needed = program.needed_by(wanted, steady | at_hand)
        read = {*wanted, *[arg for number in needed for arg in steps[number].args]}
        for number in sorted(read & at_hand):
            earlier = passes[computed[number]]
            passes[computed[number]] = earlier._replace(saved=tuple(sorted({*earlier.saved, number})))
        computed = dict.fromkeys(needed, len(passes)) | computed
        passes.append(Pass(tuple(sorted(read & steady)), own, written, (), tuple(sorted(read & at_hand))))
    return tuple(passes)


def _is_costly(program: Program, number: int, steady: set[int]) -> bool:
    steps = [program.instructions[n] for n in program.needed_by([number], steady)]
    return any(step.kind == "Apply" and step.detail.function.cost is not Cost.STEP for step in steps)


def write(k: Kernel, s: RowSchedule, after_tile: Callable[[Sequence[Range]], None] | None = None) -> None:
    row = _Row(k, s)
    k.bypasses_caches = s.bypasses_caches
    with k.tiles(s.tiled) as ranges:
        if s.is_across:
            along, lanes = ranges[s.first : -1], Lanes(s.width)

            def across(sites: list[Site]) -> None:
                (site,) = sites
                *outer, lane = site.at
                (row_site,) = lanes.sites([*outer, *[0] * len(along), lane], site.count)
                row.write(row_site, along)

            rounds(k.b, [*ranges[: s.first], ranges[-1]], lanes, across)
        else:
            with loops(k.b, ranges[: s.first]) as outer:
                row.write(Site((*outer, *[0] * (len(ranges) - s.first))), ranges[s.first :])
        if after_tile:
            after_tile(ranges)


class _Row:
    """Writes the passes over one row, or over as many as a vector has lanes."""

    def __init__(self, k: Kernel, s: RowSchedule) -> None:
        self._k, self._s = k, s
        saved = [number for step in s.passes for number in step.saved]
        self._scratch: dict[int, Memory] = {}
        if saved:
            length = k.b.constant(k.size(s.tiled.axes[s.first][0]))
            elements = length * s.width if s.is_across else length + s.width
            room = (elements * _WIDEST_BYTES + 63) & -64
            for number, start in zip(saved, k.scratch_parts([room] * len(saved))):
                self._scratch[number] = Memory(k.xp, start, s.program.instructions[number].dtype)

    def write(self, row: Site, along: Sequence[Range]) -> None:
        """`row` is the site of its first element."""
        k, s, program = self._k, self._s, self._s.program
        known: dict[int, Vec] = {}
        for step in s.passes:
            known = k.evaluate(program, step.before, row, known)
            known |= self._pass(step, row, along, known)
        written = {number for step in s.passes for number in step.stores}
        k.evaluate(program, [number for number in program.results if number not in written], row, known)

    def _pass(self, step: Pass, row: Site, along: Sequence[Range], known: dict[int, Vec]) -> dict[int, Vec]:
        """Gives the results of its folds."""
        k, s, steps = self._k, self._s, self._s.program.instructions
        foldings: dict[int, Folding] = {fold: steps[fold].detail for fold in step.folds}
        totals = {
            fold: [Variable(x.splat(s.width)) for x in foldings[fold].identities(k.xp)] for fold in foldings
        }
        wanted = [*step.stores, *step.saved, *[arg for fold in step.folds for arg in steps[fold].args]]

        def body(site: Site, place: Scalar) -> None:
            def offset(number: int) -> Vec:
                return k.b.constant(place * steps[number].dtype.itemsize)

            restored = {n: self._scratch[n].load_run(offset(n), s.width) for n in step.restored}
            values = k.evaluate(s.program, wanted, site, known | restored)
            for number in step.saved:
                self._scratch[number].store_run(offset(number), values[number].splat(s.width))
            self._fetch_next_row(step, site)
            live = None if s.is_across else site.live()
            for fold, folding in foldings.items():
                elements = [values[arg].splat(s.width) for arg in steps[fold].args]
                if live is not None:
                    elements = [k.xp.where(live, x, y) for x, y in zip(elements, folding.identities(k.xp))]
                combined = folding.combine(k.xp, [total.get() for total in totals[fold]], elements)
                for total, value in zip(totals[fold], combined):
                    total.set(value)

        if step.stores and s.bypasses_caches:
            self._loop_over_lines(row, along[0], step.stores[0], body)
        else:
            self._loop(row, along, body)
        states = {fold: [total.get() for total in totals[fold]] for fold in foldings}
        for fold, state in states.items():
            while not s.is_across and (half := state[0].lanes // 2):
                low, high = ([x.shuffle(range(first, first + half)) for x in state] for first in (0, half))
                state = states[fold] = foldings[fold].combine(k.xp, low, high)
        return {
            number: states[x.args[0]][x.detail]
            for number, x in enumerate(steps)
            if x.kind == "Folded" and x.args[0] in states
        }

    def _loop(self, row: Site, along: Sequence[Range], body: Callable[[Site, Scalar], None]) -> None:
        """``body(site, place)`` for each vector of a row, whose lanes have that place in scratch."""
        b, s, outer = self._k.b, self._s, row.at[: self._s.first]
        if s.is_across:
            with loops(b, along) as at:
                body(row._replace(at=(*outer, *at, row.at[-1])), at[-1] * s.width)
            return
        lanes = Lanes(s.width, aligned=True)

        def each(sites: list[Site]) -> None:
            (site,) = lanes.sites([*outer, *sites[0].at], sites[0].count)
            body(site, site.at[-1])

        rounds(b, along, lanes, each)

    def _loop_over_lines(
        self, row: Site, along: Range, store: int, body: Callable[[Site, Scalar], None]
    ) -> None:
        """As `_loop`, but whole vectors start where a cache line of that `store` does."""
        k, s, (_, length) = self._k, self._s, along
        access, dtype = s.program.data[store], s.program.instructions[store].dtype
        address = k.memory(access, dtype, is_input=False).address(k.locate(access, row, []).base)
        line, lanes = min(_LINE_BYTES, s.width * dtype.itemsize), Lanes(s.width)
        skipped = (-k.b.value(f"ptrtoint {address} to i64", int64) & line - 1) // dtype.itemsize
        head = k.xp.minimum(skipped, length)
        with k.b.when(head > 0):
            body(lanes.sites(row.at, head)[0], 0)

        def each(sites: list[Site]) -> None:
            (site,) = lanes.sites([*row.at[:-1], *sites[0].at], sites[0].count)
            body(site, site.at[-1])

        rounds(k.b, [(head, length)], lanes, each)

    def _fetch_next_row(self, during: Pass, site: Site) -> None:
        """A costly pass leaves the memory idle. Else the first fetches inputs, and the last results."""
        k, s, last = self._k, self._s, len(site.at) - 1
        if not s.first or s.is_across:
            return
        costly = [step for step in s.passes if step.saved]
        kinds = [*LOADS] if during is (costly or s.passes)[0] else []
        if during is (costly or s.passes)[-1] and not s.bypasses_caches:
            kinds.append("Store")
        ahead = site.first_lane().moved(s.first - 1, site.at[s.first - 1] + 1)
        for step, access in zip(s.program.instructions, s.program.data):
            if (
                step.kind in kinds
                and not access.indexed
                and {last, s.first - 1} <= {t.axis for t in access.terms}
            ):
                memory, start = k.memory(access, step.dtype, is_input=True), k.locate(access, ahead, []).base
                for line in range(0, s.width * step.dtype.itemsize, _LINE_BYTES):
                    memory.prefetch(start + line)
