"""The CPU schedule of a scatter. Each place belongs to one thread, which gives it its updates in order.

A kernel's tiles are *shares* of the places. Where stores along an axis do not meet and it is long enough, a
share is a range of it. Otherwise it is a range of the places, and every thread reads all the positions.

Each block of entries takes two steps. Vectors apply the index rule, and pack the positions and values of the
entries that are this thread's. Then a short loop moves their updates. Short rows that are all this
thread's skip the first step, for as long as their indices need no rule.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from typing import NamedTuple

from xops._ir.dtypes import DType, int32, int64
from xops._ir.program import LOADS, Access, Program, ScatterTask
from xops._ir.scatters import NOWHERE, run_number
from xops._ir.sizes import greatest, is_short, least, plain
from xops_backends.codegen import axes
from xops_backends.codegen.arguments import Argument, Arguments, Size
from xops_backends.codegen.builder import Scalar, Variable, Vec
from xops_backends.codegen.machine import Machine
from xops_backends.codegen.memory import Memory
from xops_backends.codegen.sites import Lanes, Range, Site, loops, single, sweep
from xops_backends.cpu.indices import as_written, in_groups
from xops_backends.cpu.kernel import Kernel, Scheduled, bytes_per_element, fixed_steps
from xops_backends.cpu.packing import LANES, appended

_SHARE_BITS = 8
_SHARES = 1 << _SHARE_BITS
_LEAST_SHARED_BYTES = 64 << 10  # fewer stay with the first threads, or all would fight over cache lines
_FEWEST_OUTER, _FEWEST_INNER = 2, 32  # elements of the first axis, or else the last, to share by ranges
_BLOCK, _UNROLLED = 1024, 4
_ENTRIES_AHEAD = 512
_MOST_REGISTERS = 8  # of a row that is moved as one vector
_SHORT_ROW = 16  # bytes; such a row is moved like a single element
_ROWS_AHEAD, _MOST_PREFETCHED = 24, 512  # bytes of a row; by then the processor has seen the pattern
_ENTRY_WORK = 16
_MOST_SCALAR_STEPS = 16  # for each entry, the index rule included; more are quicker in vectors
_NUMBER = -1  # stands for an instruction that gives the number of an entry within its block


class ScatterSchedule(NamedTuple):
    program: Program
    sizes: tuple[Size, ...]
    axis: int  # of the entries. Any after it run along a row.
    lanes: Lanes  # for the rows
    has_short_rows: bool  # or none
    free: int | None  # an axis along which stores do not meet
    run: Argument | None  # except within runs of this length, which the first position numbers
    splits: Argument  # whether shares are ranges of that
    addressed: tuple[Argument, ...]  # the size of the axis of each position after those and the next
    places: Argument  # how many the shares cover otherwise


def schedule(task: ScatterTask, arguments: Arguments, machine: Machine) -> Scheduled[ScatterSchedule]:
    shape, program, ordered, addressed, _ = axes.simplify_scatter(task)
    last, axis, store = len(shape) - 1, max(*ordered, *axes.gathered_axes(program), 0), program.results[0]
    itemsize = program.instructions[store].dtype.itemsize
    width = machine.lanes(itemsize)
    is_whole = axis < last and is_short(shape[last], _MOST_REGISTERS * width)
    lanes = Lanes(plain(shape[last]), ragged=False) if is_whole else Lanes(1 if axis == last else width)
    sizes = [
        *map(arguments.integer, shape[:last]),
        lanes.width if is_whole else arguments.integer(shape[last]),
    ]
    run, apart = _run_length(program), {term.axis for term in program.data[store].terms}
    free = 0 if run is not None or 0 in apart else last if last == axis and last in apart else None
    splits = 0 if free is None else least(shape[free] // (_FEWEST_INNER if free else _FEWEST_OUTER), 1)
    places = greatest(math.prod(addressed), _LEAST_SHARED_BYTES // itemsize // math.prod(shape[axis + 1 :]))
    scheduled = ScatterSchedule(
        arguments.program(program, fixed_steps({axis, last})),
        tuple(sizes),
        axis,
        lanes,
        axis == last or (is_whole and axis == last - 1 and lanes.width * itemsize <= _SHORT_ROW),
        free,
        None if run is None else arguments.integer(run),
        arguments.integer(splits if run is None else 1),
        tuple(map(arguments.integer, addressed[1 + (run is not None) :])),
        arguments.integer(places),
    )
    work = math.prod(shape) * bytes_per_element(program) + math.prod(shape[: axis + 1]) * _ENTRY_WORK
    return Scheduled(write, scheduled, _SHARES, work, claim=_SHARES)


def _run_length(program: Program) -> int | None:
    """Of the runs along the first axis that each have a private copy, if there are such."""
    first = program.instructions[program.results[0]].args[0]
    while (step := program.instructions[first]).kind == "BroadcastMove":
        (first,) = step.args
    is_run = step.kind == "Apply" and step.detail.function is run_number
    return program.data[step.args[1]] if is_run and axes.varying_axes(program)[first] == {0} else None


def write(k: Kernel, s: ScatterSchedule) -> None:
    b, xp, store = k.b, k.xp, s.program.results[0]
    k.written = {s.program.data[store].slot}
    first, stop, splits = Vec(b, "%first", int64), Vec(b, "%stop", int64), k.size(s.splits) != 0
    ranges: list[Range] = [(0, k.size(size)) for size in s.sizes]
    run, places = 1 if s.run is None else k.size(s.run), k.size(s.places)
    if s.free is not None:
        size = ranges[s.free][1]
        ends = xp.where(splits, first, 0), xp.where(splits, stop, _SHARES)
        start, end = (((size + run - 1) // run * share >> _SHARE_BITS) * run for share in ends)
        ranges[s.free] = start, xp.minimum(end, size)
    low, high = (places * share >> _SHARE_BITS for share in (first, stop))
    own = xp.where(splits, 0, low), xp.where(splits, places, high - low)

    def write_blocks(ranges: list[Range], fixed: dict[int, Vec]) -> None:
        with loops(b, ranges[: s.axis]) as outer, b.loop(*ranges[s.axis], _BLOCK) as start:
            end = xp.minimum(start + _BLOCK, ranges[s.axis][1])
            block, rest = _Block(k, s, (*outer, start), ranges[s.axis + 1 :], fixed), Variable(start)
            if s.has_short_rows and block.is_plain:
                with b.when(own[1] == places):
                    rest.set(block.move_at_once(end))
            entries = [*map(single, outer), (rest.get(), end)]
            sweep(b, entries, Lanes(LANES), lambda site: block.choose(site, *own))
            block.move_chosen()

    if s.run is None:
        write_blocks(ranges, {})
        return
    with b.loop(*ranges[0], run) as start:
        copy = {s.program.instructions[store].args[0]: start // run}
        write_blocks([(start, xp.minimum(start + run, ranges[0][1])), *ranges[1:]], copy)


class _Block:
    """The entries from a `corner` on, with the values that a program computes once for each.

    The `fixed` values are the same for them all.
    """

    def __init__(
        self, k: Kernel, s: ScatterSchedule, corner: tuple[Vec, ...], row: list[Range], fixed: dict[int, Vec]
    ) -> None:
        self._k, self._s, self._row, self._fixed = k, s, row, fixed
        *self._outer, self._start = corner
        steps, data, varying = s.program.instructions, s.program.data, axes.varying_axes(s.program)
        late = {n for n, along in enumerate(varying) if max(along, default=0) > s.axis}
        for number, (step, item) in enumerate(zip(steps, data)):
            if getattr(item, "slot", None) in k.written or not late.isdisjoint(step.args):
                late.add(number)
        # A position is staged even if it never changes: reading it again could give one that was not checked.
        self._positions = [n for n in steps[s.program.results[0]].args[:-1] if n not in fixed]
        early = {arg for n in late for arg in steps[n].args if arg not in late and s.axis in varying[arg]}
        self._staged = sorted({*early, *self._positions} - fixed.keys())
        self._streams = [
            n for n in s.program.needed_by(early) if steps[n].kind in LOADS and not steps[n].args
        ]
        work = [n for n in s.program.needed_by(self._staged) if s.axis in varying[n]]
        self.is_plain = sum(steps[n].kind == "Apply" for n in work) <= _MOST_SCALAR_STEPS
        self._buffers = {n: self._buffer(steps[n].dtype) for n in self._staged}
        if any(term.axis == s.axis for n in late if type(data[n]) is Access for term in data[n].terms):
            self._buffers[_NUMBER] = self._buffer(int32)
        loads = [n for n in sorted(late) if steps[n].kind in LOADS and data[n].slot not in k.written]
        self._rows = [*loads, s.program.results[0]]  # the instructions that move them
        self._count = Variable(k.b.constant(0))

    def _buffer(self, dtype: DType) -> Memory:
        return Memory.on_stack(self._k.xp, dtype, _BLOCK + LANES)

    def move_at_once(self, stop: Vec) -> Vec:
        """Move whole groups of entries, up to one whose index needs the rule. Gives the next entry."""
        k, group = self._k, _UNROLLED if self._row else LANES

        def move(entry: Vec, number: int, leave_if: Callable[[Vec], None]) -> None:
            site = Site((*self._outer, entry))
            if not number:
                self._prefetch_entries(site, group)
            values, are_right = self._as_written(site)
            leave_if(~are_right)
            self._update(site.at, k.evaluate(self._s.program, self._staged, site, values))

        return in_groups(k.b, self._start, stop, group, move)

    def _as_written(self, site: Site) -> tuple[dict[int, Vec], Vec]:
        """The positions at `site`, and for each lane whether they are right and in the array."""
        k, program, inside = self._k, self._s.program, self._s.program.results[1]
        values, are_right = as_written(k, program, self._positions, site)
        return values, are_right & k.evaluate(program, [inside], site, values | self._fixed)[inside]

    def _place(self, values: dict[int, Vec]) -> Vec:
        number, *others = [values[n] for n in self._positions] or [self._k.b.constant(0)]
        for position, size in zip(others, self._s.addressed, strict=True):
            number = number * self._k.size(size) + position
        return number

    def _located(self, site: Site) -> tuple[dict[int, Vec], Vec]:
        """The positions at `site`, and the row-major number of each one's place, or -1."""
        k, (values, are_right), inside = self._k, self._as_written(site), self._s.program.results[1]
        positions = {n: Variable(x.splat(site.width)) for n, x in values.items()}
        place = Variable(self._place(values).splat(site.width))
        with k.b.when((~are_right).any()):
            ruled = k.evaluate(self._s.program, [*positions, inside], site, self._fixed)
            place.set(k.xp.where(ruled[inside], self._place(ruled), NOWHERE))
            for number, position in positions.items():
                position.set(ruled[number])
        return {n: position.get() for n, position in positions.items()}, place.get()

    def choose(self, site: Site, first: Vec, places: Vec) -> None:
        """Stage the values of the entries at `site` that go to one of the `places` from `first` on."""
        k, b, xp, (values, place) = self._k, self._k.b, self._k.xp, self._located(site)
        values = k.evaluate(self._s.program, self._staged, site, values)
        values[_NUMBER] = xp.astype(site.at[-1] - self._start, int32) + b.constants(range(LANES), int32)
        self._prefetch_entries(Site(site.at), LANES)
        is_own = xp.below(place - first, places)
        is_own = is_own if (live := site.live()) is None else is_own & live
        columns = [(x, xp.astype(values[n], x.stored).splat(LANES)) for n, x in self._buffers.items()]
        self._count.set(appended(xp, columns, self._count.get(), is_own.splat(LANES)))

    def _chosen(self, turn: Vec) -> tuple[tuple[Scalar, ...], dict[int, Vec]]:
        """The coordinates of a staged entry, and its values."""
        xp, buffers = self._k.xp, self._buffers.items()
        values = {n: xp.astype(x.load_run(turn * x.stored.itemsize, 1), x.dtype) for n, x in buffers}
        number = xp.astype(values.pop(_NUMBER), int64) if _NUMBER in values else 0  # else nothing reads it
        return (*self._outer, self._start + number), values | self._fixed

    def move_chosen(self) -> None:
        k, count, done = self._k, self._count.get(), self._k.b.constant(0)
        if self._s.has_short_rows:
            done = count & -_UNROLLED
            with k.b.loop(0, done, _UNROLLED) as first:
                for offset in range(_UNROLLED):
                    self._update(*self._chosen(first + offset))
        with k.b.loop(done, count) as turn:
            if not self._s.has_short_rows:
                self._prefetch_rows(k.xp.minimum(turn + _ROWS_AHEAD, count - 1))
            self._update(*self._chosen(turn))

    def _update(self, at: tuple[Scalar, ...], values: dict[int, Vec]) -> None:
        k, program, given = self._k, self._s.program, values | self._fixed
        box = [*map(single, at), *self._row]
        sweep(k.b, box, self._s.lanes, lambda site: k.evaluate(program, program.results[:1], site, given))

    def _prefetch_entries(self, site: Site, entries: int) -> None:
        """The processor's own prefetcher falls behind, since the two steps take turns."""
        s, store, entry = self._s, self._s.program.results[0], self._k.b.constant(site.at[-1])
        for number in self._streams:
            lines = range(0, entries * self._itemsize(number), 64)
            self._prefetch(number, site.moved(s.axis, entry + _ENTRIES_AHEAD), [], lines)
        if s.free == 0 and s.run is None and s.axis and not self._row:  # the next line is read in no order
            indices = [entry] * len(s.program.data[store].indexed)
            self._prefetch(store, site.moved(0, site.at[0] + 1), indices, [0])

    def _prefetch_rows(self, turn: Vec) -> None:
        program, lanes, (at, given) = self._s.program, self._s.lanes, self._chosen(turn)
        for number in self._rows:
            indices = program.instructions[number].args[: len(program.data[number].indexed)]
            if set(indices) <= given.keys():
                nbytes = _MOST_PREFETCHED // 2 if lanes.ragged else lanes.width * self._itemsize(number)
                lines = sorted({*range(0, min(nbytes, _MOST_PREFETCHED), 64), nbytes - 1})
                self._prefetch(number, Site((*at, *[0] * len(self._row))), [given[n] for n in indices], lines)

    def _itemsize(self, number: int) -> int:
        return self._s.program.instructions[number].dtype.itemsize

    def _prefetch(self, number: int, site: Site, indices: list[Vec], lines: Iterable[int]) -> None:
        access, dtype = self._s.program.data[number], self._s.program.instructions[number].dtype
        first = self._k.locate(access, site, indices).base
        for line in lines:
            self._k.memory(access, dtype, is_input=True).prefetch(first + line)
