"""The CPU schedule of a scatter. Each place belongs to one thread, which gives it its updates in order.

A kernel's tiles are *shares* of the places. Where stores along an axis do not meet and it is long enough, a
share is a range of it. Otherwise a hash gives each place its share, and every thread reads all the positions.

Each block of entries takes two steps. Vectors apply the index rule, and list the entries that are this
thread's. Then a short loop moves their updates.
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import NamedTuple

from xops._ir.dtypes import DType, int32, int64, uint16, uint32
from xops._ir.program import LOADS, Program, ScatterTask, Term
from xops._ir.sizes import is_short, least, plain
from xops_backends.codegen import axes
from xops_backends.codegen.arguments import Argument, Arguments, Size
from xops_backends.codegen.builder import Scalar, Variable, Vec
from xops_backends.codegen.machine import Machine
from xops_backends.codegen.memory import Memory, Offsets, offsets
from xops_backends.codegen.sites import Lanes, Range, Site, loops, single, sweep
from xops_backends.cpu.kernel import Kernel, Scheduled, bytes_per_element, fixed_steps

_SHARE_BITS = 8
_SHARES = 1 << _SHARE_BITS
_NEIGHBOUR_BITS = 12  # places within so many bytes have one share, or threads would fight over cache lines
_GOLDEN = 0x9E3779B1  # its multiples spread any run of numbers evenly
_FEWEST_OUTER, _FEWEST_INNER = 2, 32  # elements of the first axis, or else the last, to share by ranges
_BLOCK, _RULE_LANES, _UNROLLED = 128, 16, 8
_ENTRIES_AHEAD = 512
_MOST_REGISTERS = 8  # of a row that is moved as one vector
_ROWS_AHEAD, _MOST_PREFETCHED = 12, 512  # bytes of a row; by then the processor has seen the pattern
_ENTRY_WORK = 16


class ScatterSchedule(NamedTuple):
    program: Program
    sizes: tuple[Size, ...]
    axis: int  # of the entries. Any after it run along a row.
    lanes: Lanes  # for the rows
    free: int | None  # an axis along which stores do not meet
    run: int  # except within runs of this length
    splits: Argument  # whether shares are ranges of that


def schedule(task: ScatterTask, arguments: Arguments, machine: Machine) -> Scheduled[ScatterSchedule]:
    shape, program, ordered, _ = axes.simplify_scatter(task)
    last, axis = len(shape) - 1, max(*ordered, *axes.gathered_axes(program), 0)
    width = machine.lanes(program.instructions[program.results[0]].dtype.itemsize)
    is_whole = axis < last and is_short(shape[last], _MOST_REGISTERS * width)
    lanes = Lanes(plain(shape[last]), ragged=False) if is_whole else Lanes(width)
    sizes = [
        *map(arguments.integer, shape[:last]),
        lanes.width if is_whole else arguments.integer(shape[last]),
    ]
    runs = {term.axis: term.repeat for term in program.data[program.results[0]].terms}
    free = 0 if 0 in runs else last if last == axis and last in runs else None
    splits = 0 if free is None else least(shape[free] // (_FEWEST_INNER if free else _FEWEST_OUTER), 1)
    bound = arguments.program(program, fixed_steps({axis, last}))
    work = math.prod(shape) * bytes_per_element(program) + math.prod(shape[: axis + 1]) * _ENTRY_WORK
    scheduled = ScatterSchedule(
        bound, tuple(sizes), axis, lanes, free, runs.get(free, 1), arguments.integer(splits)
    )
    return Scheduled(write, scheduled, _SHARES, work, claim=_SHARES)


def write(k: Kernel, s: ScatterSchedule) -> None:
    b, xp = k.b, k.xp
    k.written = {s.program.data[s.program.results[0]].slot}
    first, stop, splits = Vec(b, "%first", int64), Vec(b, "%stop", int64), k.size(s.splits) != 0
    ranges: list[Range] = [(0, k.size(size)) for size in s.sizes]
    if s.free is not None:
        size = ranges[s.free][1]
        ends = xp.where(splits, first, 0), xp.where(splits, stop, _SHARES)
        start, end = (((size + s.run - 1) // s.run * share >> _SHARE_BITS) * s.run for share in ends)
        ranges[s.free] = start, xp.minimum(end, size)
    shares = xp.where(splits, 0, first), xp.where(splits, _SHARES, stop - first)
    with loops(b, ranges[: s.axis]) as outer, b.loop(*ranges[s.axis], _BLOCK) as start:
        entries = start, xp.minimum(start + _BLOCK, ranges[s.axis][1])
        block = _Block(k, s, outer, *entries)
        sweep(b, [*map(single, outer), entries], Lanes(_RULE_LANES), lambda site: block.choose(site, *shares))
        block.move(ranges[s.axis + 1 :])


class _Block:
    """The entries from `start` to `stop`, with the values that a program computes once for each."""

    def __init__(self, k: Kernel, s: ScatterSchedule, outer: list[Vec], start: Vec, stop: Vec) -> None:
        self._k, self._s, self._outer, self._start, self._stop = k, s, outer, start, stop
        steps, varying = s.program.instructions, axes.varying_axes(s.program)
        late = {n for n, along in enumerate(varying) if max(along, default=0) > s.axis}
        for number, (step, item) in enumerate(zip(steps, s.program.data)):
            if getattr(item, "slot", None) in k.written or not late.isdisjoint(step.args):
                late.add(number)
        # A position is staged even if it never changes: reading it again could give one that was not checked.
        places = steps[s.program.results[0]].args[:-1]
        staged = {arg for n in late for arg in steps[n].args if arg not in late and s.axis in varying[arg]}
        self._streams = [
            n for n in s.program.needed_by(staged) if steps[n].kind in LOADS and not steps[n].args
        ]
        self._buffers = {n: self._buffer(steps[n].dtype) for n in sorted({*staged, *places})}
        loads = [
            n for n in sorted(late) if steps[n].kind in LOADS and s.program.data[n].slot not in k.written
        ]
        self._rows = [*loads, s.program.results[0]]  # the instructions that move them
        self._chosen, self._count = self._buffer(int32), Variable(k.b.constant(0))

    def _buffer(self, dtype: DType) -> Memory:
        slot = self._k.b.stack_slot(f"[{(_BLOCK + _RULE_LANES) * dtype.itemsize} x i8], align 64")
        return Memory(self._k.xp, slot, dtype)

    def _place(self, buffer: Memory, site: Site) -> tuple[Offsets, Site]:
        size, whole = buffer.dtype.itemsize, site._replace(count=None)
        return offsets(self._k.b, whole, -self._start * size, [Term(self._s.axis, 1, size)]), whole

    def choose(self, site: Site, first: Vec, shares: Vec) -> None:
        """Stage the values at `site`, and list those of its entries whose place is in one of the `shares`."""
        k, b, xp, program = self._k, self._k.b, self._k.xp, self._s.program
        store, inside = program.results
        values = k.evaluate(program, [*self._buffers, inside], site)
        self._prefetch_entries(Site(site.at))
        for number, buffer in self._buffers.items():
            buffer.store(*self._place(buffer, site), values[number])
        positions = [xp.astype(values[number], uint32) for number in program.instructions[store].args[:-1]]
        steps = [xp.astype(b.constant(k.size(term.step)), uint32) for term in program.data[store].indexed]
        offset = sum([at * step for at, step in zip(positions, steps)], b.constant(0, uint32))
        share = (offset >> _NEIGHBOUR_BITS) * _GOLDEN >> 32 - _SHARE_BITS
        is_own = values[inside] & (share - xp.astype(first, uint32) < xp.astype(shares, uint32))
        is_own = is_own if (live := site.live()) is None else is_own & live
        numbers = xp.astype(site.at[-1] - self._start, int32) + b.constants(range(_RULE_LANES), int32)
        self._append(numbers, is_own.splat(_RULE_LANES))

    def _append(self, numbers: Vec, wanted: Vec) -> None:
        b, xp, count = self._k.b, self._k.xp, self._count.get()
        if b.machine.vector_bytes == 64:
            packed = b.call("llvm.x86.avx512.mask.compress.v16i32", numbers.type, numbers, numbers, wanted)
            self._chosen.store_run(count * int32.itemsize, Vec(b, packed, int32, _RULE_LANES))
            bits = b.value(f"bitcast {wanted} to i16", uint16)
            count += xp.astype(b.intrinsic("ctpop", bits), int64)
        else:
            for lane in range(_RULE_LANES):
                self._chosen.store_run(count * int32.itemsize, numbers.shuffle([lane]))
                count += xp.astype(wanted.shuffle([lane]), int64)
        self._count.set(count)

    def _chosen_at(self, turn: Vec) -> Vec:
        return self._k.xp.astype(self._chosen.load_run(turn * int32.itemsize, 1), int64)

    def _values(self, number: Vec) -> tuple[tuple[Scalar, ...], dict[int, Vec]]:
        """The coordinates of an entry of the block, and its values."""
        site = Site((*self._outer, self._start + number))
        return site.at, {n: buffer.load(*self._place(buffer, site)) for n, buffer in self._buffers.items()}

    def move(self, row: list[Range]) -> None:
        k, program, count = self._k, self._s.program, self._count.get()

        def update(number: Vec) -> None:
            at, given = self._values(number)
            box, lanes = [*map(single, at), *row], self._s.lanes if row else Lanes(1)
            sweep(k.b, box, lanes, lambda site: k.evaluate(program, program.results[:1], site, given))

        done = k.b.constant(0)
        if not row:  # where every entry is chosen, reading the list would be a third of the work
            done = k.xp.where(count == self._stop - self._start, count & -_UNROLLED, 0)
            with k.b.loop(0, done, _UNROLLED) as first:
                for offset in range(_UNROLLED):
                    update(first + offset)
        with k.b.loop(done, count) as turn:
            if row:
                self._prefetch_rows(self._chosen_at(k.xp.minimum(turn + _ROWS_AHEAD, count - 1)), len(row))
            update(self._chosen_at(turn))

    def _prefetch_entries(self, site: Site) -> None:
        """The processor's own prefetcher falls behind, since the two steps take turns."""
        s, store, entry = self._s, self._s.program.results[0], self._k.b.constant(site.at[-1])
        for number in self._streams:
            lines = range(0, _RULE_LANES * self._itemsize(number), 64)
            self._prefetch(number, site.moved(s.axis, entry + _ENTRIES_AHEAD), [], lines)
        if (
            s.free == 0 and 0 < s.axis == len(s.sizes) - 1
        ):  # the next line of places, which is read in no order
            indices = [entry] * len(s.program.data[store].indexed)
            self._prefetch(store, site.moved(0, site.at[0] + 1), indices, [0])

    def _prefetch_rows(self, entry: Vec, row_axes: int) -> None:
        program, lanes, (at, given) = self._s.program, self._s.lanes, self._values(entry)
        for number in self._rows:
            indices = program.instructions[number].args[: len(program.data[number].indexed)]
            if set(indices) <= given.keys():
                nbytes = _MOST_PREFETCHED // 2 if lanes.ragged else lanes.width * self._itemsize(number)
                lines = sorted({*range(0, min(nbytes, _MOST_PREFETCHED), 64), nbytes - 1})
                self._prefetch(number, Site((*at, *[0] * row_axes)), [given[n] for n in indices], lines)

    def _itemsize(self, number: int) -> int:
        return self._s.program.instructions[number].dtype.itemsize

    def _prefetch(self, number: int, site: Site, indices: list[Vec], lines: Iterable[int]) -> None:
        access, dtype = self._s.program.data[number], self._s.program.instructions[number].dtype
        first = self._k.locate(access, site, indices).base
        for line in lines:
            self._k.memory(access, dtype, is_input=True).prefetch(first + line)
