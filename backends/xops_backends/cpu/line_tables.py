"""The tables of `line_gathers`, and the reads that go by them."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import NamedTuple

from xops._ir.dtypes import DType, bool_, int64
from xops._ir.program import Program
from xops_backends.codegen import permutes
from xops_backends.codegen.builder import Variable, Vec, concatenated
from xops_backends.codegen.memory import Memory
from xops_backends.codegen.sites import Site
from xops_backends.cpu.kernel import Kernel

TABLE_LENGTH = 2048  # so that the tables stay in the first cache
_SPAN_PER_READ = 24  # bytes; past it, single reads are quicker


class Read(NamedTuple):
    """The instructions of a gather, and of the two parts of its address."""

    load: int
    row: int
    column: int


class Split(NamedTuple):
    program: Program
    steady: tuple[int, ...]  # the values that stay the same along a line
    tabled: tuple[int, ...]
    reads: tuple[tuple[Read, ...], ...]  # in groups whose every row is read at all the group's columns


class Room:
    """Scratch memory for tables."""

    def __init__(self, k: Kernel) -> None:
        self._k = k
        self._tables: list[Memory] = []

    def table(self, dtype: DType) -> Memory:
        self._tables.append(Memory(self._k.xp, "", dtype))
        return self._tables[-1]

    def allocate(self) -> None:
        # A line apart, or they would all compete for the same sets of the cache.
        sizes = [TABLE_LENGTH * table.dtype.itemsize + 64 for table in self._tables]
        scratch = self._k.scratch(self._k.b.constant(sum(sizes)))
        for number, table in enumerate(self._tables):
            table.pointer = self._k.b.emit(f"getelementptr i8, ptr {scratch}, i64 {sum(sizes[:number])}")


class Tables:
    """What one program needs for each vector of a line. The `place` of a vector counts elements."""

    def __init__(self, k: Kernel, split: Split, width: int, room: Room) -> None:
        self._k, self._split, self._width, self.program = k, split, width, split.program
        self._steady: dict[int, Vec] = {}
        self._values = {n: room.table(split.program.instructions[n].dtype) for n in split.tabled}
        self._groups = [_Group(k, split.program, reads, width, room) for reads in split.reads]

    def fill(self, site: Site, place: Vec) -> None:
        columns = [read.column for reads in self._split.reads for read in reads]
        values = self._k.evaluate(self.program, [*self._values, *columns], site)
        for number, table in self._values.items():
            _put(table, place, self._k.xp.astype(values[number], table.stored).splat(self._width))
        for group in self._groups:
            group.fill(values, place)

    def begin_row(self, site: Site, following: Site) -> None:
        """Compute what stays the same along it. Its reads will prefetch those of the `following` row."""
        rows = [read.row for reads in self._split.reads for read in reads if read.row in self._split.steady]
        ahead = self._k.evaluate(self.program, rows, following)
        for group in self._groups:
            group.ahead = {row: ahead[row] for row in rows}
        self._steady = self._k.evaluate(self.program, self._split.steady, site)

    def values(self, site: Site, place: Vec) -> dict[int, Vec]:
        rows = [read.row for reads in self._split.reads for read in reads]
        values = self._k.evaluate(self.program, rows, site, self._steady)
        for number, table in self._values.items():
            value = _get(table, place, self._width)
            values[number] = value != 0 if table.dtype is bool_ else value
        for group in self._groups:
            values |= group.read(values, place)
        return values


class _Group:
    """Gathers that share a span: from the least of their columns' offsets to the greatest."""

    def __init__(self, k: Kernel, program: Program, reads: Sequence[Read], width: int, room: Room) -> None:
        self._k, self._reads, self._width = k, reads, width
        self._dtype = dtype = program.instructions[reads[0].load].dtype
        self._arrays = {read: k.memory(program.data[read.load], dtype, is_input=True) for read in reads}
        self._offsets = {column: room.table(int64) for column in sorted({read.column for read in reads})}
        self._widest = _SPAN_PER_READ * width * min(len(reads), 3)
        self.ahead: dict[int, Vec] = {}  # for a row, the offset of the one to prefetch
        self._permutes = permutes.exist(k.b.machine, dtype)
        if self._permutes:
            self._picks = {column: room.table(permutes.pick_dtype(dtype)) for column in self._offsets}
            self._spans = room.table(int64)

    def fill(self, values: dict[int, Vec], place: Vec) -> None:
        xp, size = self._k.xp, self._dtype.itemsize
        offsets = {column: values[column].splat(self._width) for column in self._offsets}
        for column, table in self._offsets.items():
            _put(table, place, offsets[column])
        if not self._permutes:
            return
        low = permutes.across("smin", functools.reduce(xp.minimum, offsets.values()))
        span = permutes.across("smax", functools.reduce(xp.maximum, offsets.values())) - low + size
        for column, table in self._picks.items():
            distance = offsets[column] - low
            _put(table, place, xp.astype(distance >> size.bit_length() - 1, table.dtype))
            span = xp.where((distance & size - 1 != 0).any(), self._widest + 1, span)
        _put(self._spans, place // self._width * 2, concatenated([low, span]))

    def read(self, values: dict[int, Vec], place: Vec) -> dict[int, Vec]:
        if not self._permutes:
            return {read.load: self._one_by_one(read, values[read.row], place) for read in self._reads}
        b, xp = self._k.b, self._k.xp
        low, span = (_get(self._spans, (place >> self._width.bit_length() - 2) + i, 1) for i in (0, 1))
        nothing = b.constant(0, permutes.pick_dtype(self._dtype)).splat(self._width)
        results = {read: Variable(nothing) for read in self._reads}
        with b.when(span <= self._widest):
            picks = {column: _get(table, place, self._width) for column, table in self._picks.items()}
            wanted = [(self._arrays[read], values[read.row] + low, picks[read.column]) for read in results]
            rows = {read.row: self._arrays[read] for read in results if read.row in self.ahead}
            ahead = [(array, self.ahead[row] + low) for row, array in rows.items()]
            for result, value in zip(results.values(), permutes.picked(wanted, span, ahead)):
                result.set(value)
        with b.when(span > self._widest):
            for read, result in results.items():
                result.set(permutes.widened(xp, self._one_by_one(read, values[read.row], place)))
        return {
            read.load: permutes.narrowed(xp, result.get(), self._dtype) for read, result in results.items()
        }

    def _one_by_one(self, read: Read, row: Vec, place: Vec) -> Vec:
        offsets = [_get(self._offsets[read.column], place + lane, 1) for lane in range(self._width)]
        if read.row in self.ahead:
            self._arrays[read].prefetch(self.ahead[read.row] + offsets[0])
        return concatenated([self._arrays[read].load_run(row + offset, 1) for offset in offsets])


def _put(table: Memory, place: Vec, value: Vec) -> None:
    table.store_run(place * table.stored.itemsize, value)


def _get(table: Memory, place: Vec, lanes: int) -> Vec:
    return table.load_run(place * table.stored.itemsize, lanes)
