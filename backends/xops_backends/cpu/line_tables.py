"""The tables of `line_gathers`, and the reads that go by them."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

from xops._ir.dtypes import DType, bool_, int64, uint8
from xops._ir.program import Program
from xops_backends.codegen import permutes
from xops_backends.codegen.builder import Scalar, Variable, Vec, across, concatenated
from xops_backends.codegen.memory import Memory
from xops_backends.codegen.sites import Site
from xops_backends.cpu.kernel import Kernel

TABLE_LENGTH = 2048  # so that the tables stay in the first cache
# Past these, single reads are quicker. They count for each of up to three reads that share the loads.
_SPAN_PER_READ, _BLOCKS_PER_READ = 24, 1  # the former in bytes for a lane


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
        for table, pointer in zip(self._tables, self._k.scratch_parts(sizes)):
            table.pointer = pointer


class Tables:
    """What one program needs for each vector of a line. The `place` of a vector counts elements."""

    def __init__(self, k: Kernel, split: Split, width: int, room: Room) -> None:
        self._k, self._split, self._width, self.program = k, split, width, split.program
        self._steady: dict[int, Vec] = {}
        self._values = {n: room.table(split.program.instructions[n].dtype) for n in split.tabled}
        self._groups = [_group(k, split.program, reads, width, room) for reads in split.reads]

    def fill(self, site: Site, place: Vec, first_place: Scalar) -> None:
        """`first_place` is that of the line's first vector, for the same entry of a bag."""
        columns = [read.column for reads in self._split.reads for read in reads]
        values = self._k.evaluate(self.program, [*self._values, *columns], site)
        for number, table in self._values.items():
            _put(table, place, self._k.xp.astype(values[number], table.stored).splat(self._width))
        for group in self._groups:
            group.fill(values, place, self._k.b.constant(first_place))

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


def _group(k: Kernel, program: Program, reads: Sequence[Read], width: int, room: Room) -> _Group:
    machine, dtype = k.b.machine, program.instructions[reads[0].load].dtype
    if permutes.span_registers(machine, dtype):
        return _ByRegisters(k, program, reads, width, room)
    return (_ByBlocks if permutes.span_blocks(machine, dtype) else _Group)(k, program, reads, width, room)


class _Group:
    """Gathers whose every row is read at all their columns. This class reads them one by one."""

    _fills_with_zeros = False  # the upper bits of a permuted lane

    def __init__(self, k: Kernel, program: Program, reads: Sequence[Read], width: int, room: Room) -> None:
        self._k, self._reads, self._width = k, reads, width
        self._dtype = dtype = program.instructions[reads[0].load].dtype
        self._arrays = {read: k.memory(program.data[read.load], dtype, is_input=True) for read in reads}
        self._offsets = {column: room.table(int64) for column in sorted({read.column for read in reads})}
        self.ahead: dict[int, Vec] = {}  # for a row, the offset of the one to prefetch

    def fill(self, values: dict[int, Vec], place: Vec, first_place: Vec) -> None:
        for column, table in self._offsets.items():
            _put(table, place, values[column].splat(self._width))

    def read(self, values: dict[int, Vec], place: Vec) -> dict[int, Vec]:
        return {read.load: self._one_by_one(read, values[read.row], place) for read in self._reads}

    def _one_by_one(self, read: Read, row: Vec, place: Vec) -> Vec:
        own = self._offsets[read.column].viewed_as(int64, place * 8)
        offsets = [_get(own, self._k.b.constant(lane), 1) for lane in range(self._width)]
        if read.row in self.ahead:
            self._arrays[read].prefetch(self.ahead[read.row] + offsets[0])
        return concatenated([self._arrays[read].load_run(row + offset, 1) for offset in offsets])

    def _read_either_way(
        self, values: dict[int, Vec], place: Vec, are_close: Vec, permuted: Callable[[], Sequence[Vec]]
    ) -> dict[int, Vec]:
        b, xp = self._k.b, self._k.xp
        nothing = b.constant(0, permutes.pick_dtype(self._dtype)).splat(self._width)
        results = {read: Variable(nothing) for read in self._reads}

        def keep(found: Sequence[Vec]) -> None:
            for result, value in zip(results.values(), found):
                result.set(value)

        def singly() -> list[Vec]:
            return [permutes.widened(xp, self._one_by_one(read, values[read.row], place)) for read in results]

        b.either(are_close, lambda: keep(permuted()), lambda: keep(singly()))
        return {
            read.load: permutes.narrowed(xp, result.get(), self._dtype, self._fills_with_zeros)
            for read, result in results.items()
        }


class _ByRegisters(_Group):
    """A vector's reads share a span, from the least of their columns' offsets to the greatest."""

    def __init__(self, k: Kernel, program: Program, reads: Sequence[Read], width: int, room: Room) -> None:
        super().__init__(k, program, reads, width, room)
        self._widest = _SPAN_PER_READ * width * min(len(reads), 3)
        self._picks = {column: room.table(permutes.pick_dtype(self._dtype)) for column in self._offsets}
        self._spans = room.table(int64)

    def fill(self, values: dict[int, Vec], place: Vec, first_place: Vec) -> None:
        super().fill(values, place, first_place)
        xp, size = self._k.xp, self._dtype.itemsize
        offsets = {column: values[column].splat(self._width) for column in self._offsets}
        low = across("smin", functools.reduce(xp.minimum, offsets.values()))
        span = across("smax", functools.reduce(xp.maximum, offsets.values())) - low + size
        for column, table in self._picks.items():
            distance = offsets[column] - low
            _put(table, place, xp.astype(distance >> size.bit_length() - 1, table.dtype))
            span = xp.where((distance & size - 1 != 0).any(), self._widest + 1, span)
        _put(self._spans, place // self._width * 2, concatenated([low, span]))

    def read(self, values: dict[int, Vec], place: Vec) -> dict[int, Vec]:
        low, span = (_get(self._spans, (place >> self._width.bit_length() - 2) + i, 1) for i in (0, 1))

        def permuted() -> list[Vec]:
            picks = {column: _get(table, place, self._width) for column, table in self._picks.items()}
            wanted = [
                (self._arrays[read], values[read.row] + low, picks[read.column]) for read in self._reads
            ]
            rows = {read.row: self._arrays[read] for read in self._reads if read.row in self.ahead}
            return permutes.picked(
                wanted, span, [(array, self.ahead[row] + low) for row, array in rows.items()]
            )

        return self._read_either_way(values, place, span <= self._widest, permuted)


class _ByBlocks(_Group):
    """Each *part* of a vector, which fills 16 bytes, is picked out of a few whole blocks of the row.

    Without masks, those blocks must lie between columns that are really read. So they may start before the
    part's own, but not before the line's first.
    """

    _fills_with_zeros = True

    def __init__(self, k: Kernel, program: Program, reads: Sequence[Read], width: int, room: Room) -> None:
        super().__init__(k, program, reads, width, room)
        self._lane = permutes.pick_dtype(self._dtype)
        self._most = permutes.BLOCK * (1 + _BLOCKS_PER_READ * min(len(reads), 3))
        self._parts = width * self._lane.itemsize // permutes.BLOCK
        self._picks = {column: room.table(self._lane) for column in self._offsets}
        self._starts = room.table(int64)  # for a vector: where each part's blocks start, and then their bytes

    def fill(self, values: dict[int, Vec], place: Vec, first_place: Vec) -> None:
        super().fill(values, place, first_place)
        xp, size, each = self._k.xp, self._dtype.itemsize, self._width // self._parts
        offsets = {column: values[column].splat(self._width) for column in self._offsets}

        def of_parts(extreme: Callable[[Vec, Vec], Vec]) -> Vec:
            found = functools.reduce(extreme, offsets.values())
            return functools.reduce(
                extreme, [found.shuffle(range(n, self._width, each)) for n in range(each)]
            )

        low, end = of_parts(xp.minimum), of_parts(xp.maximum) + size
        nbytes = across("smax", end - low) + (permutes.BLOCK - 1) & -permutes.BLOCK
        known = _get(next(iter(self._offsets.values())), first_place, 1)
        starts = xp.minimum(low, xp.maximum(end, known + size) - nbytes)
        nbytes = xp.where((starts < xp.minimum(low, known)).any(), self._most + 1, nbytes)
        _put(self._starts, place, starts)
        _put(self._starts, place + self._parts, nbytes)
        ones = int.from_bytes(bytes([1] * size), "little")
        within = int.from_bytes(
            bytes(range(size)).ljust(self._lane.itemsize, bytes([permutes.NO_BYTE])), "little"
        )
        for column, table in self._picks.items():
            distance = offsets[column] - starts.shuffle([lane // each for lane in range(self._width)])
            numbers = (xp.astype(distance, self._lane) * ones + within).recast(uint8)
            _put(table, place, permutes.block_picks(numbers).recast(self._lane))

    def read(self, values: dict[int, Vec], place: Vec) -> dict[int, Vec]:
        b, xp, nbytes = self._k.b, self._k.xp, _get(self._starts, place + self._parts, 1)
        rows = {read.row: self._arrays[read].viewed_as(uint8) for read in self._reads}

        def from_blocks(skipped: Scalar) -> list[Vec]:
            starts = [_get(self._starts, place + part, 1) + skipped for part in range(self._parts)]
            blocks = {
                row: [x.load_run(values[row] + at, permutes.BLOCK) for at in starts]
                for row, x in rows.items()
            }
            for row in rows.keys() & self.ahead.keys():
                rows[row].prefetch(self.ahead[row] + starts[0])
            picks = {column: _get(x, place, self._width).recast(uint8) for column, x in self._picks.items()}
            found = [permutes.from_blocks(xp, blocks[x.row], picks[x.column], skipped) for x in self._reads]
            return [value.recast(self._lane) for value in found]

        def permuted() -> list[Vec]:
            results = [Variable(value) for value in from_blocks(0)]
            with b.loop(permutes.BLOCK, nbytes, permutes.BLOCK) as skipped:
                for result, value in zip(results, from_blocks(skipped)):
                    result.set(result.get() | value)
            return [result.get() for result in results]

        return self._read_either_way(values, place, nbytes <= self._most, permuted)


def _put(table: Memory, place: Vec, value: Vec) -> None:
    table.store_run(place * table.stored.itemsize, value)


def _get(table: Memory, place: Vec, lanes: int) -> Vec:
    return table.load_run(place * table.stored.itemsize, lanes)
