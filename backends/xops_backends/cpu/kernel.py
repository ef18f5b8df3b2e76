"""What all CPU kernels share. Each is ``kernel(arguments, first tile, last tile + 1) -> status``."""

from __future__ import annotations

import contextlib
import itertools
import math
from collections.abc import Callable, Container, Iterator, Sequence
from typing import Generic, NamedTuple, TypeVar

from xops._ir.dtypes import DType, int64
from xops._ir.element import Cost
from xops._ir.graph import Shape
from xops._ir.program import Access, Program, Term
from xops._ir.sizes import greatest, is_long, is_open, is_short, least
from xops_backends.codegen.arguments import Arguments, Size
from xops_backends.codegen.builder import Builder, Scalar, Vec
from xops_backends.codegen.frame import Frame
from xops_backends.codegen.memory import WRITTEN, Memory
from xops_backends.codegen.sites import Range
from xops_backends.cpu import float_status

_STREAM_AHEAD = 1536  # bytes
_MOST_AHEAD = 16 << 10  # a fetch from further ahead would crowd the first cache
_UNCACHED_BYTES = 28 << 20  # read and written
_STEPS = {Cost.STEP: 1, Cost.POLYNOMIAL: 16, Cost.LONG: 48}
NO_MEMORY = 2  # a status; 1 is a failed check

Schedule = TypeVar("Schedule")


class Scheduled(NamedTuple, Generic[Schedule]):
    """``write(kernel, schedule)`` gives the code. It sees nothing else, so equal schedules share it."""

    write: Callable[[Kernel, Schedule], None]
    schedule: Schedule
    tiles: int
    work: int
    claim: int = 0  # if given, the fewest tiles that a thread takes at once, within one thread's range


class Tiling(NamedTuple):
    """For each axis its size, a tile's extent along it, and the number of tiles."""

    axes: tuple[tuple[Size, Size, Size], ...]


def tiling(
    arguments: Arguments, shape: Shape, extents: Sequence[int], fixed_last: bool
) -> tuple[Tiling, int]:
    """A tiling and its number of tiles. With `fixed_last`, the last axis is compiled in, and whole."""
    counts = [-(-size // extent) for size, extent in zip(shape, extents)]
    axes: list[tuple[Size, Size, Size]] = [
        (arguments.integer(size), arguments.integer(extent), arguments.integer(count))
        for size, extent, count in zip(shape, extents, counts)
    ]
    if fixed_last:
        axes[-1] = (shape[-1], shape[-1], 1)
    return Tiling(tuple(axes)), math.prod(counts)


def even_extent(size: int, most: int, multiple: int = 1) -> int:
    """A tile's extent, of about `most` at most, which leaves no small last tile. It may pass `size`."""
    return -(-size // (-(-size // most) * multiple)) * multiple


def extents_within(shape: Shape, elements: int, multiples: Sequence[int]) -> list[int]:
    """A tile of about that many elements, with whole inner axes, and extents that are `multiples`."""
    extents = []
    for size, multiple in zip(reversed(shape), reversed(multiples)):
        extent = least(size, even_extent(size, greatest(elements, 1), multiple))
        extents.append(extent)
        elements //= extent
    return extents[::-1]


def bytes_per_element(program: Program) -> int:
    """About how long one element takes, as the bytes that could be moved meanwhile."""
    moved = sum(
        step.dtype.itemsize + 8 * bool(item.indexed and not item.terms)
        for step, item in zip(program.instructions, program.data)
        if type(item) is Access and item.slot is not None and (item.terms or item.indexed)
    )
    steps = sum(_STEPS[step.detail.function.cost] for step in program.instructions if step.kind == "Apply")
    return max(moved + steps // 2, 1)


def overflows_caches(program: Program, shape: Shape) -> bool:
    """Whether so much memory passes through that the caches could not keep the results."""
    bits = sum(
        8 * step.dtype.itemsize // math.prod([term.repeat for term in item.terms])
        for step, item in zip(program.instructions, program.data)
        if type(item) is Access and item.slot is not None and len(item.terms) >= len(shape)
    )
    return is_long(math.prod(shape) * bits, 8 * _UNCACHED_BYTES)


def fixed_steps(
    along: Container[int], channels: int = 0, rows: int | None = None
) -> Callable[[Term, int], bool]:
    """Which steps to compile in: single elements, and short steps `along` the axes that vectors run over.

    Along `rows` they run over indices alone, so that an open step there is a row's, of any length.
    """

    def is_fixed(term: Term, itemsize: int) -> bool:
        if term.axis not in along or (term.axis == rows and is_open(term.step)):
            return not is_open(term.step) and term.step == itemsize
        return term.step == itemsize or (
            is_short(abs(term.step), itemsize * max(4, channels)) and term.step % itemsize == 0
        )

    return is_fixed


def _widest(program: Program, along: set[int]) -> list[Access]:
    """The arrays worth prefetching, of those that change `along` all these axes. More would slow it."""
    sizes = {
        access: step.dtype.itemsize
        for step, access in zip(program.instructions, program.data)
        if type(access) is Access and not access.indexed and along <= {term.axis for term in access.terms}
        if access.slot is not None
    }
    return [access for access, size in sizes.items() if size == max(sizes.values())]


class _Stream(Memory):
    """An array that is walked in order. Asking for it ahead beats the processor's own prefetcher."""

    ahead: Scalar  # bytes

    def _fetch_ahead(self, offset: Vec, lanes: int) -> None:
        for line in range(0, lanes * self.stored.itemsize - 31, 64):
            self.prefetch(offset + (self.ahead + line))

    def load_run(self, offset: Vec, lanes: int) -> Vec:
        self._fetch_ahead(offset, lanes)
        return super().load_run(offset, lanes)

    def store_run(self, offset: Vec, value: Vec) -> None:
        self._fetch_ahead(offset, value.lanes)
        super().store_run(offset, value)


class _Uncached(Memory):
    """A result too large for the caches. Written past them, its old bytes need not be read first."""

    def store_run(self, offset: Vec, value: Vec) -> None:
        b, register = self.b, self.b.machine.vector_bytes
        if value.lanes * self.stored.itemsize % register:
            super().store_run(offset, value)
            return
        address = self.address(offset)
        aligned = b.value(f"ptrtoint {address} to i64", int64) & register - 1 == 0
        with b.when(aligned):
            b.do(f"store {value}, {address}, align {register}, !nontemporal !{{i32 1}}{WRITTEN}")
        with b.when(~aligned):
            super().store_run(offset, value)


class Kernel(Frame):
    def __init__(self, builder: Builder) -> None:
        super().__init__(builder)
        self._scratch: str | None = None
        self._streams: dict[Access, Scalar] = {}  # how far ahead each is fetched
        self._watches: set[str] = set()
        self.bypasses_caches = False
        self.written: Container[int | None] = ()  # slots that it reads back, which are thus no inputs

    def before_folding(self, store: Program) -> None:
        """Call it first in a kernel whose `store` may check the sums that it is given."""
        self._watches = {step.detail for step in store.instructions if step.kind == "Require" and step.detail}
        if self._watches:
            float_status.clear(self.b)

    def stream(self, program: Program, along: set[int], ahead: int = _STREAM_AHEAD) -> None:
        """Prefetch the arrays that change `along` all these axes."""
        self._streams = dict.fromkeys(_widest(program, along), ahead)

    @contextlib.contextmanager
    def fetching_rows(self, program: Program, axis: int, rows: int, otherwise: Size) -> Iterator[None]:
        """Each vector that the block loads for `program` asks for the one `rows` further along `axis`.

        If that is too far, it asks for the one `otherwise` bytes on.
        """
        streams, self._streams = self._streams, {}
        for access in _widest(program, {axis}):
            terms = [term for term in access.terms if term.axis == axis]
            ahead = self.b.constant(sum([self.size(term.step) * (rows // term.repeat) for term in terms]))
            near, far = self.xp.maximum(ahead, _STREAM_AHEAD), self.b.constant(self.size(otherwise))
            self._streams[access] = self.xp.where(ahead > _MOST_AHEAD, far, near)
        yield
        self._streams = streams

    @contextlib.contextmanager
    def rereading(self, condition: bool) -> Iterator[None]:
        """If `condition`, what the block loads was loaded a moment ago and needs no prefetch."""
        streams, self._streams = self._streams, {} if condition else self._streams
        yield
        self._streams = streams

    def memory(self, access: Access, dtype: DType, is_input: bool) -> Memory:
        is_input = is_input and access.slot not in self.written
        memory = super().memory(access, dtype, is_input)
        if self.bypasses_caches and not is_input:
            return _Uncached(self.xp, memory.pointer, dtype, swapped=access.swapped)
        if access in self._streams:
            memory = _Stream(self.xp, memory.pointer, dtype, is_input=is_input, swapped=access.swapped)
            memory.ahead = self._streams[access]
        return memory

    @contextlib.contextmanager
    def tiles(self, tiled: Tiling) -> Iterator[list[Range]]:
        """The loop over this call's tiles, giving each one's range along every axis."""
        with self.b.loop(Vec(self.b, "%first", int64), Vec(self.b, "%stop", int64)) as tile:
            rest = tile
            ranges: list[Range] = []
            for axis in reversed(range(len(tiled.axes))):
                size, extent, count = map(self.size, tiled.axes[axis])
                if type(count) is int:
                    ranges.append((0, size))
                    continue
                start = (rest % count if axis else rest) * extent
                rest = rest // count if axis else rest
                ranges.append((start, self.xp.minimum(start + extent, size)))
            yield ranges[::-1]

    def scratch(self, nbytes: Vec) -> str:
        """Memory for this call alone, aligned to a cache line."""
        b = self.b
        if self._watches:  # vectors add up its slack too, where old bytes could overflow
            self._scratch = b.call("calloc", "ptr", nbytes + 64, "i64 1")
        else:
            self._scratch = b.call("malloc", "ptr", nbytes + 64)
        address = b.value(f"ptrtoint ptr {self._scratch} to i64", int64)
        with b.when(address == 0):
            b.do(f"ret i64 {NO_MEMORY}\n{b.name('unreached')}:")
        # By way of an integer, or LLVM would treat the slack that vectors read as undefined.
        return b.emit(f"inttoptr {(address + 63) & -64} to ptr")

    def scratch_parts(self, sizes: Sequence[Scalar]) -> list[str]:
        """`scratch`, cut into consecutive parts of that many bytes."""
        *starts, total = itertools.accumulate(sizes, initial=0)
        pointer = self.scratch(self.b.constant(total))
        return [self.b.emit(f"getelementptr i8, ptr {pointer}, {self.b.constant(at)}") for at in starts]

    def scratch_arrays(self, dtypes: Sequence[DType], elements: Scalar) -> list[Memory]:
        """An array of that many elements for each value of a fold's state."""
        pointers = self.scratch_parts([elements * dtype.itemsize for dtype in dtypes])
        return [Memory(self.xp, pointer, dtype) for pointer, dtype in zip(pointers, dtypes)]

    def finish(self) -> str:
        if self._scratch:
            self.b.call("free", "void", f"ptr {self._scratch}")
        if self.bypasses_caches:
            self.b.call("llvm.x86.sse.sfence", "void")  # or another thread might not see those stores yet
        failed = self.failed.get()
        if self._watches:
            overflowed, underflowed = float_status.read(self.b)
            failed |= (overflowed | underflowed) & self.doubted.get()
            failed |= overflowed & ("overflow" in self._watches)
        self.b.do(f"ret {self.xp.astype(failed, int64)}")
        attributes = 'nounwind "min-legal-vector-width"="512" "prefer-vector-width"="512"'
        return self.b.function(f"i64 @kernel(ptr %arguments, i64 %first, i64 %stop) {attributes}")
