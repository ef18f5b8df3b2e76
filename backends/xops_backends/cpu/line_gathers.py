"""Gathers that read every row at the same computed columns, as a resize does.

A *line* is the last axis, with the channels if there are a few. All that changes only along it goes into
tables, once for a tile of many rows. Where the lanes of a vector then lie close together, the bytes that
span them are read a register or a block at a time, and permuted. Otherwise they are read one by one.
"""

from __future__ import annotations

import functools
import math
from typing import NamedTuple

from xops._ir.dtypes import bool_, float32, int32, int64
from xops._ir.folds import Folding
from xops._ir.program import LOADS, Access, BagTask, Instruction, MapTask, Program, Term
from xops._ir.sizes import greatest, is_one, is_short, key_of, least
from xops._ir.sums import SUM
from xops_backends.codegen import axes
from xops_backends.codegen.arguments import Arguments, Size
from xops_backends.codegen.builder import Scalar, Variable, Vec
from xops_backends.codegen.machine import Machine
from xops_backends.codegen.sites import Lanes, Range, Site, loops
from xops_backends.cpu import gathers
from xops_backends.cpu.kernel import (
    Kernel,
    Scheduled,
    Tiling,
    bytes_per_element,
    extents_within,
    fixed_steps,
    tiling,
)
from xops_backends.cpu.line_tables import TABLE_LENGTH, Read, Room, Split, Tables

_FEWEST_ROWS, _TILE_ROWS = 8, 64  # filling the tables takes as long as a few rows do
_MOST_TILE_ROWS, _ENOUGH_TILES = 256, 16  # so tiles grow while the threads still have that many to share
_TILE_ELEMENTS = 16 << 10
_MOST_CHANNELS = 8
_MOST_ENTRIES = TABLE_LENGTH // 16


class LineSchedule(NamedTuple):
    store: Split
    load: Split | None  # of a bag, whose `entries` are summed
    folding: Folding | None
    entries: Size
    tiled: Tiling
    line: int  # its first axis
    width: int


def schedule(
    task: MapTask | BagTask, arguments: Arguments, machine: Machine
) -> Scheduled[LineSchedule] | None:
    """None unless `task` is such a gather. The axes of a map have been simplified."""
    if isinstance(task, MapTask):
        shape, programs, folding, entries = task.shape, [task.program], None, 1
    elif task.bounds is None and task.folding.reducers == (SUM,):
        shape, _, entries, folding, _, loads, stores = axes.simplify_bags(task)
        kept = [[axis] for axis in range(len(shape)) if not is_one(shape[axis])]
        programs = [axes.regrouped(program, [*kept, [len(shape)]]) for program in (stores, loads)]
        shape = axes.sizes_of(kept, shape)
    else:
        return None
    rank = len(shape)
    line = max(axes.gathered_axes(programs[-1]) - {rank}, default=0)
    if line < max(rank - 2, 1):
        return None
    found = [_split(program, range(line, rank), rank) for program in programs]
    splits = [split for split in found if split]
    if len(splits) < len(found) or (line < rank - 1 and shape[-1] > _MOST_CHANNELS):
        return None
    if entries > _MOST_ENTRIES or is_short(math.prod(shape[:line]), _FEWEST_ROWS - 1):
        return None
    if not folding and line == rank - 1 and is_short(shape[-1], gathers.MOST_UNROLLED):
        return None
    others = [_untabled(split, line, rank) for split in splits]
    if any(others[1:]) or (line < rank - 1 and not axes.is_contiguous(others[0], line, line + 1, shape[-1])):
        return None

    first = splits[-1].reads[0][0]
    order = _channels_last(splits[-1].program.data[first.load], line)
    groups = [[axis] for axis in (*order, *range(line, rank + 1))]
    shape = axes.sizes_of(groups[:-1], shape)
    pixels = TABLE_LENGTH // entries // 16 * 16 // math.prod(shape[line + 1 :])
    blocks = -(-shape[line] // pixels)
    rows = greatest(_TILE_ELEMENTS // math.prod(shape[line:]), _TILE_ROWS)
    rows = greatest(rows, least(math.prod(shape[:line]) * blocks // _ENOUGH_TILES, _MOST_TILE_ROWS))
    extents = [
        *extents_within(shape[:line], rows, [1] * line),
        -(-shape[line] // blocks),
        *shape[line + 1 :],
    ]
    tiled, tiles = tiling(arguments, shape, extents, fixed_last=False)
    work = sum([bytes_per_element(program) for program in programs]) * least(entries, 8) // 4 + 1
    widest = max(
        split.program.instructions[group[0].load].dtype.itemsize for split in splits for group in split.reads
    )
    fixed = fixed_steps([rank - 1])
    store, *load = (
        split._replace(program=arguments.program(axes.regrouped(split.program, groups), fixed))
        for split in splits
    )
    width = max(machine.vector_bytes, 32) // max(widest, 4)
    if widest == 1 and not folding and len(store.reads[0]) == 1:  # moved bytes fill a register
        width = 16
    count = arguments.integer(entries) if folding else 1
    bound = LineSchedule(store, load[0] if load else None, folding, count, tiled, line, width)
    return Scheduled(write, bound, tiles, work * math.prod(shape))


def _split(program: Program, line: range, entry: int) -> Split | None:
    """`program`, with instructions for the parts of each gather's address. None if one has no such parts."""
    steps, data, varying = list(program.instructions), list(program.data), axes.varying_axes(program)
    is_along = [not along.isdisjoint(line) for along in varying]
    in_table = [is_along[n] and along <= {*line, entry} for n, along in enumerate(varying)]
    added: dict[object, int] = {}

    def part(step: Instruction, access: Access, of_line: bool) -> int:
        terms = tuple([term for term in access.terms if (term.axis in line) == of_line])
        picked = [term for term in access.indexed if is_along[step.args[term.axis]] == of_line]
        indexed = tuple([Term(place, repeat, stride) for place, (_, repeat, stride) in enumerate(picked)])
        args = tuple([step.args[term.axis] for term in picked])
        offset = Access(None, 0 if of_line else access.start, terms, indexed)
        if (key := (args, key_of(offset))) not in added:
            added[key] = len(steps)
            steps.append(Instruction("Index", int64, args))
            data.append(offset)
        return added[key]

    late: set[int] = set()  # what has to be computed for every element
    rows: dict[object, list[Read]] = {}
    for number, (step, access) in enumerate(zip(program.instructions, program.data)):
        if step.kind == "Store" and access.indexed:
            return None
        is_mixed = is_along[number] and not in_table[number]
        if is_mixed or step.kind in ("Store", "Folded") or not late.isdisjoint(step.args):
            late.add(number)
        if number in late and step.kind in LOADS and any(is_along[arg] or arg in late for arg in step.args):
            is_plain = step.dtype is not bool_ and step.dtype.itemsize <= 8 and not access.swapped
            if not (is_plain and late.isdisjoint(step.args)):
                return None
            read = Read(number, part(step, access, False), part(step, access, True))
            rows.setdefault((access.slot, step.dtype, read.row), []).append(read)
    groups: dict[object, list[Read]] = {}
    for reads in rows.values():
        columns = frozenset(read.column for read in reads)
        groups.setdefault((steps[reads[0].load].dtype, columns), []).extend(reads)
    if not groups and not any(step.kind == "Folded" for step in steps):
        return None
    loads = {read.load: read.row for reads in groups.values() for read in reads}
    used = sorted({arg for n in late if n not in loads for arg in steps[n].args if arg not in late})
    program = Program(tuple(steps), tuple(data), program.results)
    columns_need = program.needed_by([read.column for reads in groups.values() for read in reads])
    if any(steps[number].kind in LOADS for number in columns_need):
        return None  # stored indices may lie anywhere, and `gathers` then reads them sooner
    varying = axes.varying_axes(program)
    steady = [n for n in (*used, *loads.values()) if varying[n].isdisjoint([*line, entry])]
    tabled = [number for number in used if in_table[number]]
    return Split(program, tuple(steady), tuple(tabled), tuple(map(tuple, groups.values())))


def _untabled(split: Split, line: int, rank: int) -> list[Access]:
    """The accesses that move along the line in the loop itself."""
    program, given = split.program, [*split.tabled, *(read.load for group in split.reads for read in group)]
    items = [program.data[number] for number in program.needed_by(program.results, given)]
    return [x for x in items if type(x) is Access and any(line <= term.axis < rank for term in x.terms)]


def _channels_last(source: Access, line: int) -> list[int]:
    """The outer axes. Those whose elements lie between the gathered ones come last, to share their reads."""
    nearest = functools.reduce(least, [abs(term.step) for term in source.indexed])
    return sorted(range(line), key=lambda axis: bool(0 < abs(source.step(axis)) < nearest))


def write(k: Kernel, s: LineSchedule) -> None:
    b, xp, entries = k.b, k.xp, k.size(s.entries)
    k.before_folding(s.store.program)
    room, has_channels = Room(k), s.line < len(s.tiled.axes) - 1
    store, load = Tables(k, s.store, s.width, room), s.load and Tables(k, s.load, s.width, room)
    room.allocate()
    channels, rows = k.size(s.tiled.axes[-1][0]) if has_channels else 1, k.size(s.tiled.axes[s.line - 1][0])

    def summed(load: Tables, folding: Folding, outer: tuple[Scalar, ...], first: Vec) -> dict[int, Vec]:
        total, (result,) = Variable(folding.identities(xp)[0].splat(s.width)), load.program.results
        with b.loop(0, entries) as entry:
            site = Site((*outer, *[0] * (1 + has_channels), entry))
            given = load.values(site, first * entries + entry * s.width)
            total.set(_added(total.get(), k.evaluate(load.program, [result], site, given)[result]))
        return {n: total.get() for n, step in enumerate(store.program.instructions) if step.kind == "Folded"}

    with k.tiles(s.tiled) as ranges:
        start, stop = ranges[s.line]
        length = b.constant((stop - start) * channels)
        with b.loop(0, length, s.width) as first:
            at: tuple[Scalar, ...] = (0,) * s.line
            at += tuple(_coordinates(k, first, length, ranges[s.line :], channels, s.width))
            store.fill(Site(at, s.width), first, 0)
            if load:
                with b.loop(0, entries) as entry:
                    load.fill(Site((*at, entry), s.width), first * entries + entry * s.width, entry * s.width)

        with loops(b, ranges[: s.line]) as outer:
            row, following = Site(tuple(outer)), Site((*outer[:-1], xp.minimum(outer[-1] + 1, rows - 1)))
            for tables in filter(None, (store, load)):
                tables.begin_row(row, following)
            with b.loop(0, length, s.width) as first:
                given = store.values(row, first)
                if load and s.folding:
                    given |= summed(load, s.folding, row.at, first)
                # The lanes run on past the channels, into the next pixels.
                at = (*outer, start, first) if has_channels else (*outer, start + first)
                _store(k, store.program, Lanes(s.width).sites(at, length - first)[0], given)


def _store(k: Kernel, program: Program, site: Site, given: dict[int, Vec]) -> None:
    """Only what touches memory is written twice: for a whole vector, and for a partial one."""
    whole = site._replace(count=None)
    for number in program.needed_by(program.results, given):
        step = program.instructions[number]
        if step.kind in ("Apply", "Constant", "Number") and all(arg in given for arg in step.args):
            given = k.evaluate(program, [number], whole, given)
    assert site.count is not None
    k.b.either(
        site.count >= site.width,
        lambda: k.evaluate(program, program.results, whole, given),
        lambda: k.evaluate(program, program.results, site, given),
    )


def _added(total: Vec, term: Vec) -> Vec:
    """As the schedule of bags adds, since the sizes choose between the two."""
    return total.builder.intrinsic("fmuladd", *term.factors, total) if term.factors else total + term


def _coordinates(
    k: Kernel, first: Vec, length: Vec, line: list[Range], channels: Scalar, width: int
) -> list[Vec]:
    """Those of the elements from `first` on. A lane past the end repeats the last, so it is safe to read."""
    xp = k.xp
    element = xp.minimum(first + k.b.constants(range(width)), length - 1)
    if len(line) == 1:
        return [element + line[0][0]]
    middle, size = (xp.astype(xp.astype(k.b.constant(x), int32), float32) for x in (element, channels))
    pixel = xp.astype(xp.astype((middle + 0.5) * (1 / size), int32), int64)
    return [pixel + line[0][0], element - pixel * channels]
