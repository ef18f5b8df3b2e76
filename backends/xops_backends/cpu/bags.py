"""The CPU schedule of `gather_reduce`: a bag's running result stays in registers."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable
from typing import NamedTuple

from xops._ir.dtypes import int64
from xops._ir.folds import Folding
from xops._ir.program import LOADS, BagTask, Program
from xops._ir.sizes import greatest, is_short, plain
from xops._ir.sums import SUM
from xops_backends.codegen import axes
from xops_backends.codegen.arguments import Arguments, Size
from xops_backends.codegen.builder import Variable, Vec
from xops_backends.codegen.machine import Machine
from xops_backends.codegen.sites import Lanes, Range, Site, loops
from xops_backends.codegen.sums import sum_in_blocks
from xops_backends.cpu.indices import as_written, is_ruled
from xops_backends.cpu.kernel import (
    Kernel,
    Scheduled,
    Tiling,
    bytes_per_element,
    extents_within,
    fixed_steps,
    tiling,
)

_REGISTERS = 8
_TAIL_PARTS = (1, 2, 4)  # of those registers, for the end of a row; each is more code
# By the bytes of a register. Shuffles bound such rows, so more would only take longer to compile.
_REGISTERS_IF_SPACED = {16: 2, 32: 2, 64: 1}
# Fewer would not cover the wait for memory, and more would slow a table that is in the cache.
_ELEMENTS_AHEAD, _ENTRIES_AHEAD = 2560, (16, 48)
_LEAST_ENTRIES_AHEAD = 20  # where bags have one length, and whole bags are fetched ahead
_MOST_PREFETCHED = 1023  # bytes of a row; by then the processor has seen the pattern
_TILE_BYTES = 64 << 10


class BagSchedule(NamedTuple):
    folding: Folding
    bounds: Program | None
    load: Program
    store: Program
    tiled: Tiling
    widths: tuple[int, ...]  # of the vectors that are folded side by side
    bag_axis: int
    entries: Size
    bags_ahead: Size


def schedule(task: BagTask, arguments: Arguments, machine: Machine) -> Scheduled[BagSchedule]:
    shape, bag_rank, entries, folding, bounds, load, store = axes.simplify_bags(task)
    is_spaced = _has_spaced_bytes(load, len(shape) - 1)
    registers = _REGISTERS_IF_SPACED[machine.vector_bytes] if is_spaced else _REGISTERS
    most = registers * machine.vector_bytes // sum(dtype.itemsize for dtype in folding.dtypes)
    most = 1 << most.bit_length() - 1
    fits = is_short(shape[-1], most * (2 if machine.vector_bytes == 64 else 1))  # it has twice the registers
    widths = _widths(plain(shape[-1]), most // registers or 1) if fits else (most,)
    per_bag = greatest(entries // math.prod(shape[:bag_rank]), 1) if bounds else entries
    work = per_bag * (bytes_per_element(load) + 64 // shape[-1]) + bytes_per_element(store)
    if fits:
        extents = [
            *extents_within(shape[:-1], _TILE_BYTES // shape[-1] // work, [1] * (len(shape) - 1)),
            shape[-1],
        ]
    else:
        extents = extents_within(shape, _TILE_BYTES // work, [1] * (len(shape) - 1) + [8 * most])
    tiled, tiles = tiling(arguments, shape, extents, fixed_last=fits)
    fixed = fixed_steps([len(shape) - 1])
    bound = BagSchedule(
        folding,
        bounds and arguments.program(bounds, fixed),
        arguments.program(load, fixed),
        arguments.program(store, fixed),
        tiled,
        widths,
        bag_rank - 1,
        arguments.integer(entries),
        arguments.integer(-(-_LEAST_ENTRIES_AHEAD // entries)),
    )
    return Scheduled(write, bound, tiles, work * math.prod(shape))


def _has_spaced_bytes(load: Program, axis: int) -> bool:
    """Whether the rows that it gathers are of bytes that lie apart along `axis`, as one channel's do."""
    return any(
        term.axis == axis and term.repeat == 1 and term.step != 1
        for step, access in zip(load.instructions, load.data)
        if step.kind in LOADS and step.args and step.dtype.itemsize == 1
        for term in access.terms
    )


def _widths(length: int, register: int) -> tuple[int, ...]:
    """Registers that cover a row. The last is a power of two, or LLVM would carry its lanes one by one."""
    whole, rest = divmod(length, register)
    return (register,) * whole + (1 << (rest - 1).bit_length(),) * bool(rest)


def write(k: Kernel, s: BagSchedule) -> None:
    b, xp, entries = k.b, k.xp, k.size(s.entries)
    k.before_folding(s.store)
    last, bags = len(s.tiled.axes) - 1, k.size(s.tiled.axes[s.bag_axis][0])
    length = k.size(s.tiled.axes[last][0])
    fewest, most = _ENTRIES_AHEAD
    entries_ahead = min(max(_ELEMENTS_AHEAD // sum(s.widths), fewest), most)
    trusted = Variable(b.constant(-1))

    def add(totals: list[Variable], site: Site, positions: dict[int, Vec]) -> None:
        values = k.evaluate(s.load, s.load.results, site, positions)
        row, before = [values[n] for n in s.load.results], [total.get() for total in totals]
        if s.folding.reducers == (SUM,) and row[0].factors:  # weighted or quantized rows
            after = [b.intrinsic("fmuladd", *row[0].factors, before[0])]
        else:
            after = s.folding.combine(xp, before, row)
        for total, value in zip(totals, after):
            total.set(value)

    def fold_bag(sites: list[Site]) -> None:
        at = sites[0].at
        totals = [[Variable(x.splat(site.width)) for x in s.folding.identities(xp)] for site in sites]
        later_bag = xp.minimum(at[s.bag_axis] + k.size(s.bags_ahead), bags - 1)

        def add_entries(start: Vec, stop: Vec) -> None:
            distance = xp.minimum(entries - stop, entries_ahead)
            with b.loop(start, stop) as entry:
                if s.bounds:
                    ahead = Site((*at, entry + distance))
                else:
                    ahead = Site((*at, entry)).moved(s.bag_axis, later_bag)
                _prefetch(k, s.load, ahead, last, length if type(length) is int else sites[0].width)
                positions = _positions(k, s.load, Site((*at, entry)), last, trusted)
                for site, variables in zip(sites, totals):
                    add(variables, site._replace(at=(*site.at, entry)), positions)

        first, count = k.run(s.bounds, Site(at)) if s.bounds else (b.constant(0), entries)
        if s.bounds and s.folding.drifts:
            sum_in_blocks(
                xp, [x for variables in totals for x in variables], add_entries, first, first + count
            )
        else:
            add_entries(first, first + count)
        for site, variables in zip(sites, totals):
            k.run(s.store, site, [total.get() for total in variables])

    k.stream(s.store, {s.bag_axis, last})
    with k.tiles(s.tiled) as ranges:
        if type(length) is not int:
            _cover_any_row(k, ranges, s.widths[0], fold_bag)
            return
        with loops(b, ranges[:-1]) as outer:
            sites = []
            for start, width in zip(itertools.accumulate(s.widths, initial=0), s.widths):
                remaining = b.constant(length - start) if start + width > length else None
                sites += Lanes(width, aligned=True).sites((*outer, start), remaining)
            fold_bag(sites)


def _positions(k: Kernel, program: Program, site: Site, row_axis: int, trusted: Variable) -> dict[int, Vec]:
    """Those of the rows at `site`. A branch around the index rule is quicker than its steps.

    Once an index needs the rule, all the later ones get it, since the branch might be hard to predict.
    """
    varying = axes.varying_axes(program)
    read = {arg for step in program.instructions if step.kind in LOADS for arg in step.args}
    ruled = [n for n in sorted(read) if is_ruled(program, n) and row_axis not in varying[n]]
    indices = {n for n in program.needed_by(ruled) if program.instructions[n].kind in LOADS}
    if not indices.isdisjoint(program.needed_by(program.results, ruled)):
        return {}  # it looks for padding or fills, so odd indices are to be expected
    values, are_right = as_written(k, program, ruled, site, trusted.get())
    positions = {number: Variable(value) for number, value in values.items()}
    with k.b.when(~are_right):
        trusted.set(k.b.constant(0))
        values = k.evaluate(program, ruled, site)
        for number, position in positions.items():
            position.set(values[number])
    return {number: position.get() for number, position in positions.items()}


def _cover_any_row(k: Kernel, ranges: list[Range], most: int, body: Callable[[list[Site]], None]) -> None:
    """Vectors of `most` lanes, and for the rest of the row the narrowest of a few that holds it."""
    b, (start, stop) = k.b, ranges[-1]
    rest = b.constant((stop - start) & most - 1)
    widths = sorted({max(most // part, 1) for part in _TAIL_PARTS})
    with loops(b, ranges[:-1]) as outer:
        with b.loop(start, stop - rest, most) as first:
            body(Lanes(most, aligned=True).sites((*outer, first), None))
        for narrower, width in itertools.pairwise([0, *widths]):
            with b.when((rest > narrower) & (rest <= width)):
                body(Lanes(width, aligned=True).sites((*outer, stop - rest), rest))


def _prefetch(k: Kernel, program: Program, site: Site, axis: int, length: int) -> None:
    """Ask for the rows that `program` gathers at `site`, which run `length` along `axis`."""
    steps, varying, entry = program.instructions, axes.varying_axes(program), len(site.at) - 1
    for step, access in zip(steps, program.data):
        if step.kind not in LOADS or len(step.args) != 1:
            continue
        # A prefetch cannot fault, so the index as stored will do: the rule rarely changes it.
        stored = [n for n in program.needed_by(step.args) if steps[n].kind in LOADS and entry in varying[n]]
        stored = stored or list(step.args)  # it is computed from the coordinates, as in a resize
        if len(stored) != 1 or not steps[stored[0]].dtype.is_integer:
            continue
        index = k.xp.astype(k.evaluate(program, stored, site)[stored[0]], int64)
        memory, first = k.memory(access, step.dtype, is_input=True), k.locate(access, site, [index]).base
        along = [
            term for term in access.terms if term.axis == axis and type(term.step) is int and term.step > 0
        ]
        last = min((length - 1) // along[0].repeat * along[0].step, _MOST_PREFETCHED) if along else 0
        for ahead in (*range(0, last, 64), last):
            memory.prefetch(first + ahead)
