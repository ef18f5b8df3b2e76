"""Global memory, where an access faults unless it is aligned to its size, and 16 bytes is the widest."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from xops._ir.dtypes import DType, bool_, uint32
from xops._ir.program import Access
from xops_backends.codegen.builder import Vec, concatenated, scalar_type, vector_type
from xops_backends.codegen.memory import Memory, Offsets
from xops_backends.codegen.sites import Site
from xops_backends.codegen.vectors import Vectors

WIDEST = 16  # bytes that one instruction can move
POINTER = "ptr addrspace(1)"


class Run(NamedTuple):
    """`length` neighbouring elements that one instruction moves, and which of them each lane is."""

    offset: Vec
    length: int
    alignment: int
    elements: dict[int, int]


class GlobalMemory(Memory):
    """`alignment` divides the pointer and every part of `access` but its compiled-in steps."""

    def __init__(self, xp: Vectors, pointer: str, dtype: DType, access: Access, alignment: int) -> None:
        super().__init__(xp, pointer, dtype)
        self._access = access
        self._alignment = alignment

    def address(self, offset: Vec) -> str:
        return f"{POINTER} {self.b.emit(f'getelementptr i8, {POINTER} {self.pointer}, {offset}')}"

    def load(self, where: Offsets, site: Site) -> Vec:
        parts, picks, loaded = [], [0] * site.width, 0
        for run in self._runs(where, site, dense=False):
            moved, kind = self._types(run.length)
            ref = self.b.emit(f"load {moved}, {self.address(run.offset)}, align {run.alignment}")
            if run.length > 1:  # or LLVM splits a load whose lanes are used one by one
                ref = self.b.emit(f"freeze {moved} {ref}")
            parts.append(self.b.value(f"bitcast {moved} {ref} to {kind}", self.stored, run.length))
            for lane, element in run.elements.items():
                picks[lane] = loaded + element
            loaded += run.length
        value = parts[0] if loaded == 1 else concatenated(parts).shuffle(picks)
        return value != 0 if self.dtype is bool_ else value

    def store(self, where: Offsets, site: Site, value: Vec) -> None:
        value = self.xp.astype(value, self.stored).splat(site.width)
        for run in self._runs(where, site, dense=True):
            moved, _ = self._types(run.length)
            owners = {element: lane for lane, element in run.elements.items()}
            part = value.shuffle([owners[element] for element in range(run.length)])
            ref = self.b.emit(f"bitcast {part} to {moved}")
            self.b.do(f"store {moved} {ref}, {self.address(run.offset)}, align {run.alignment}")

    def store_maximum(self, where: Offsets, value: Vec) -> None:
        """Raise one element that is not negative to `value`, atomically."""
        self.b.emit(
            f"atomicrmw umax {self.address(where.base)}, {value} monotonic, align {value.dtype.itemsize}"
        )

    def _types(self, length: int) -> tuple[str, str]:
        """A run as it is moved and as it is used. PTX has no vector of more than four elements."""
        kind, size = vector_type(scalar_type(self.stored), length), self.stored.itemsize
        if length * size >= 4 and size not in (4, 8):
            return vector_type(scalar_type(uint32), length * size // 4), kind
        return kind, kind

    def _alignment_at(self, site: Site) -> int:
        alignment = self._alignment
        for axis, repeat, step in self._access.terms:
            if type(step) is int:
                multiple = site.multiples.get(axis, 1)
                alignment = math.gcd(alignment, step * (1 if multiple % repeat else multiple // repeat))
        return alignment

    def _runs(self, where: Offsets, site: Site, dense: bool) -> Iterator[Run]:
        size, alignment, groups = self.stored.itemsize, self._alignment_at(site), where.groups()
        if groups is None:
            each = where.beyond_base(self.xp).splat(site.width)
            for lane in range(site.width):
                yield Run(where.base + each.shuffle([lane]), 1, min(alignment, size), {lane: 0})
            return
        for base, lanes in groups:
            for first, nbytes in _cover(
                sorted({where.known[lane] for lane in lanes}), size, alignment, dense
            ):
                inside = [lane for lane in lanes if first <= where.known[lane] < first + nbytes]
                elements = {lane: (where.known[lane] - first) // size for lane in inside}
                yield Run(base + first, nbytes // size, min(alignment, nbytes), elements)


def _cover(wanted: Sequence[int], size: int, alignment: int, dense: bool) -> Iterator[tuple[int, int]]:
    """The starts and lengths of aligned runs that hold the elements at `wanted`, and end with the last."""
    while wanted:
        first, nbytes = wanted[0], max(alignment, size)
        while True:
            held = sum(offset < first + nbytes for offset in wanted)
            useful = held * size == nbytes or (not dense and held > 1 and first + nbytes <= wanted[-1] + size)
            if nbytes == size or (useful and first % nbytes == 0):
                break
            nbytes //= 2
        yield first, nbytes
        wanted = wanted[held:]
