"""Loads and stores of a vector whose lanes lie anywhere.

Where the lanes' offsets are known while compiling, whole vectors are moved and shuffled. That one
rule serves contiguous, broadcast, strided, reversed, interleaved and transposed operands. No byte
is read outside the span of the live lanes, and none is written but theirs.

A partial vector takes masks where the processor has them, and otherwise a few shorter moves (`tails`).
For any other access that has no instruction, LLVM moves lane after lane, with a branch for each if they
may be dead. That runs well but compiles slowly, so past an allowance the lanes take a loop.
"""

from __future__ import annotations

import bisect
from collections.abc import Sequence
from typing import NamedTuple

from xops._ir import dtypes
from xops._ir.dtypes import DType, bool_, uint8
from xops_backends.codegen import tails
from xops_backends.codegen.builder import (
    Builder,
    Scalar,
    Vec,
    concatenated,
    mangled,
    scalar_type,
    vector_type,
)
from xops_backends.codegen.lane_loops import entry, move_lanes
from xops_backends.codegen.sites import Site
from xops_backends.codegen.vectors import Vectors

# Inputs are never what a kernel writes. Saying so lets LLVM lift their loads out of loops.
METADATA = "!0 = !{!0}\n!1 = !{!1, !0}\n!2 = !{!1}"
_INPUT, WRITTEN = ", !noalias !2", ", !alias.scope !2"
_SPARSEST = 8  # lanes further apart than this are moved one by one
_MOST_LANE_MOVES = 512  # in one function; each takes about 0.3 ms to compile
_MOVES_PER_ODD_PIECE = 4  # a span that no one instruction moves takes as long to compile as that many

# Short spans that hold all lanes: where each starts, its lanes, and which element each is.
_Pieces = list[tuple[Vec, list[int], list[int]]]


class Offsets(NamedTuple):
    """Lane l is at ``base + known[l] + sum(deltas[l] * step for deltas, step in loose) + varying[l]``."""

    base: Vec
    known: list[int]
    loose: list[tuple[tuple[int, ...], Vec]]
    varying: Vec | None

    def beyond_base(self, xp: Vectors, dtype: DType = dtypes.int64) -> Vec:
        b = xp.builder
        total = b.constants(self.known if any(self.known) else [0], dtype)
        for deltas, step in self.loose:
            total = total + b.constants(deltas, dtype) * xp.astype(step, dtype)
        return total if self.varying is None else total + xp.astype(self.varying, dtype)

    def groups(self) -> list[tuple[Vec, list[int]]] | None:
        """The lanes that lie at known distances from each other, with their base. None if few do."""
        members: dict[tuple[int, ...], list[int]] = {}
        for lane in range(len(self.known)):
            members.setdefault(tuple([deltas[lane] for deltas, _ in self.loose]), []).append(lane)
        if self.varying is not None or (self.loose and 2 * len(members) > len(self.known)):
            return None
        return [
            (sum([delta * step for delta, (_, step) in zip(key, self.loose) if delta], self.base), lanes)
            for key, lanes in members.items()
        ]


def offsets(
    b: Builder,
    site: Site,
    start: Scalar,
    terms: Sequence[tuple[int, int, Scalar]],
    indexed: Sequence[tuple[Vec, int, Scalar]] = (),
) -> Offsets:
    """Where a site's lanes are. `terms` are (axis, repeat, step), and `indexed` are (value, repeat, step)."""
    base, known, loose = b.constant(start), [0] * site.width, []
    computed = list(indexed)
    for axis, repeat, step in terms:
        at, deltas = b.constant(site.at[axis]), site.deltas.get(axis, ())
        if repeat != 1 and any(deltas):
            multiple = 0 if at.ref == "0" else site.multiples.get(axis)
            if multiple is None or (multiple % repeat and repeat % multiple):
                computed.append((at + b.constants(deltas), repeat, step))
                continue
            deltas = tuple([delta // repeat for delta in deltas])
        computed.append((at, repeat, step))
        if any(deltas) and type(step) is int:
            known = [offset + delta * step for offset, delta in zip(known, deltas)]
        elif any(deltas):
            loose.append((deltas, b.constant(step)))
    varying = None
    for value, repeat, step in computed:
        part = value if repeat == 1 else _divided(value, repeat)
        part = part * step
        if part.lanes == 1:
            base = base + part
        else:
            varying = part if varying is None else varying + part
    return Offsets(base, known, loose, varying)


def _divided(coordinate: Vec, repeat: int) -> Vec:
    return coordinate // repeat if repeat & repeat - 1 else coordinate >> repeat.bit_length() - 1


def _needs(lanes: list[int], elements: list[int], width: int) -> list[int]:
    """An element is safe to read once a lane at or before it, and one at or after it, are live."""
    needs = [width] * (max(elements) + 1)
    low = high = elements[0]
    for lane, element in zip(lanes, elements):
        for reached in (*range(element, low), *range(high, element + 1)):
            needs[reached] = min(needs[reached], lane)
        low, high = min(low, element), max(high, element)
    return needs


class Memory:
    """An array of `dtype` at `pointer`. A device may override how a `run` of elements is moved."""

    def __init__(
        self, xp: Vectors, pointer: str, dtype: DType, *, is_input: bool = False, swapped: bool = False
    ) -> None:
        self.xp = xp
        self.b = xp.builder
        self.pointer = pointer
        self.dtype = dtype
        self.stored = uint8 if dtype is bool_ else dtype
        self.swapped = swapped
        self._reading = _INPUT if is_input else ""

    @staticmethod
    def on_stack(xp: Vectors, dtype: DType, elements: int) -> Memory:
        return Memory(xp, xp.builder.stack_slot(f"[{elements * dtype.itemsize} x i8], align 64"), dtype)

    def load(self, where: Offsets, site: Site) -> Vec:
        if where.varying is None and not where.loose and not any(where.known):
            value = self.load_run(where.base, 1)
        elif (pieces := self._pieces(where)) is None:
            value = self.gather(where, site)
        elif not self._affords(self._piecewise_moves(pieces, site)):
            value = self._load_in_loop(where, site)
        else:
            parts: list[Vec] = []
            picks = [0] * site.width
            for base, lanes, elements in pieces:
                part, positions = self._load_span(base, lanes, elements, site)
                for lane, position in zip(lanes, positions):
                    picks[lane] = sum(x.lanes for x in parts) + position
                parts.append(part)
            value = concatenated(parts).shuffle(picks)
        value = self._byte_swapped(value)
        return value != 0 if self.dtype is bool_ else value

    def store(self, where: Offsets, site: Site, value: Vec) -> None:
        value = self._byte_swapped(self.xp.astype(value, self.stored)).splat(site.width)
        pieces = self._pieces(where)
        masks = self.b.machine.masks(self.stored.itemsize)
        if pieces is None or not (
            masks or all(max(elements) + 1 == len(elements) for *_, elements in pieces)
        ):
            self.scatter(where, site, value)
            return
        if not self._affords(self._piecewise_moves(pieces, site)):
            self._store_in_loop(where, site, value)
            return
        for base, lanes, elements in pieces:
            owners = dict(zip(elements[::-1], lanes[::-1]))  # a 0-d result belongs to the first lane
            picks = [owners.get(element, -1) for element in range(max(elements) + 1)]
            if picks == list(range(site.width)) and site.count is not None:
                self._store_leading(base, value, site)
            elif site.count is None and -1 not in picks:
                self.store_run(base, value.shuffle(picks))
            else:
                needs = [pick if pick >= 0 else site.width for pick in picks]
                self._store_masked(base, value.shuffle(picks), self._span_mask(site, needs))

    def viewed_as(self, dtype: DType, offset: Vec | None = None) -> Memory:
        """The same bytes, from any `offset` on, with plain moves."""
        pointer = self.pointer if offset is None else self.address(offset).removeprefix("ptr ")
        return Memory(self.xp, pointer, dtype, is_input=bool(self._reading))

    def prefetch(self, offset: Vec) -> None:
        self.b.call("llvm.prefetch.p0", "void", self.address(offset), "i32 0", "i32 3", "i32 1")

    def address(self, offset: Vec) -> str:
        return f"ptr {self.b.emit(f'getelementptr i8, ptr {self.pointer}, {offset}')}"

    def _odd_run_mask(self, lanes: int) -> Vec | None:
        """A mask for a run that would otherwise end in several short pieces."""
        machine, size = self.b.machine, self.stored.itemsize
        if not machine.masks(size) or lanes <= 4 or (lanes * size % machine.vector_bytes).bit_count() < 2:
            return None
        return self._span_mask(Site((), lanes), range(lanes))

    def _word_for(self, lanes: int) -> str | None:
        """An integer type for a few bytes. As a vector, they would be taken apart just to be copied."""
        nbytes = lanes * self.stored.itemsize
        return f"i{8 * nbytes}" if lanes > 1 and nbytes < 8 and not self.b.machine.is_gpu else None

    def load_run(self, offset: Vec, lanes: int) -> Vec:
        if (mask := self._odd_run_mask(lanes)) is not None:
            return self.load_masked(offset, mask).shuffle(range(lanes))
        if word := self._word_for(lanes):
            bits = self.b.emit(f"load {word}, {self.address(offset)}, align 1{self._reading}")
            return self.b.value(f"bitcast {word} {bits} to {self._type(lanes)}", self.stored, lanes)
        text = f"load {self._type(lanes)}, {self.address(offset)}, align 1{self._reading}"
        return self.b.value(text, self.stored, lanes)

    def store_run(self, offset: Vec, value: Vec) -> None:
        if (mask := self._odd_run_mask(value.lanes)) is not None:
            self._store_masked(offset, value, mask)
            return
        word = self._word_for(value.lanes)
        stored = f"{word} {self.b.emit(f'bitcast {value} to {word}')}" if word else value
        self.b.do(f"store {self._volatile(value)}{stored}, {self.address(offset)}, align 1{WRITTEN}")

    def _volatile(self, value: Vec) -> str:
        """For Arm, LLVM 22 ends the process at any other store of three bytes that were cut from 64 bits."""
        return "volatile " if self.b.machine.is_arm and value.type == "<3 x i8>" else ""

    def gather(self, where: Offsets, site: Site) -> Vec:
        if not self._affords(self._scattered_moves(site)):
            return self._load_in_loop(where, site)
        lanes, kind = site.width, self._type(site.width)
        name = f"llvm.masked.gather.{self._mangled(lanes)}.v{lanes}p0"
        args = self._addresses(where, lanes), "i32 1", self._mask(site), f"{kind} zeroinitializer"
        return Vec(self.b, self.b.call(name, kind, *args, suffix=self._reading), self.stored, lanes)

    def scatter(self, where: Offsets, site: Site, value: Vec) -> None:
        if not self._affords(self._scattered_moves(site)):
            self._store_in_loop(where, site, value)
            return
        name = f"llvm.masked.scatter.{self._mangled(site.width)}.v{site.width}p0"
        self.b.call(
            name,
            "void",
            value,
            self._addresses(where, site.width),
            "i32 1",
            self._mask(site),
            suffix=WRITTEN,
        )

    def _addresses(self, where: Offsets, lanes: int) -> str:
        each = where.beyond_base(self.xp).splat(lanes)
        return f"<{lanes} x ptr> {self.b.emit(f'getelementptr i8, {self.address(where.base)}, {each}')}"

    def _mask(self, site: Site) -> Vec:
        live = site.live()
        return self.b.constant(True, bool_).splat(site.width) if live is None else live

    def _span_mask(self, site: Site, needs: Sequence[int]) -> Vec:
        """For each element, whether the lane that it `needs` is live. A lane past the width never is.

        The mask covers whole registers. LLVM widens a shorter one itself, and can leave stray bits in it.
        """
        lanes = max(1 << (len(needs) - 1).bit_length(), 16 // self.stored.itemsize)
        needs = [*needs, *[site.width] * (lanes - len(needs))]
        live = site.live(needs)
        return self.b.constants([need < site.width for need in needs], bool_) if live is None else live

    def _type(self, lanes: int) -> str:
        return vector_type(scalar_type(self.stored), lanes)

    def _mangled(self, lanes: int) -> str:
        return "v1" * (lanes == 1) + mangled(scalar_type(self.stored), lanes)

    def _pieces(self, where: Offsets) -> _Pieces | None:
        groups, size = where.groups(), self.stored.itemsize
        if groups is None or any(offset % size for offset in where.known):
            return None
        pieces = []
        for base, lanes in groups:
            first = min([where.known[lane] for lane in lanes])
            elements = [(where.known[lane] - first) // size for lane in lanes]
            if max(elements) >= _SPARSEST * len(lanes):
                return None
            pieces.append((base + first if first else base, lanes, elements))
        return pieces

    def _load_span(
        self, base: Vec, lanes: list[int], elements: list[int], site: Site
    ) -> tuple[Vec, list[int]]:
        """A vector that holds `elements`, and the position of each in it."""
        span = max(elements) + 1
        if site.count is not None:
            return self._load_needed(base, _needs(lanes, elements, site.width), site), elements
        piece = min(1 << span.bit_length() - 1, max(self.b.machine.vector_bytes // self.stored.itemsize, 1))
        if span % piece == 0 or span == len(lanes):
            return self.load_run(base, span), elements
        # The last piece overlaps the one before, since reading on could leave the array.
        whole = span - span % piece
        last = self.load_run(base + (span - piece) * self.stored.itemsize, piece)
        positions = [element if element < whole else element + whole + piece - span for element in elements]
        return concatenated([self.load_run(base, whole), last]), positions

    def load_masked(self, offset: Vec, mask: Vec) -> Vec:
        kind = f"<{mask.lanes} x {scalar_type(self.stored)}>"
        args = self.address(offset), "i32 1", mask.as_vector(), f"{kind} zeroinitializer"
        ref = self.b.call(
            f"llvm.masked.load.{self._mangled(mask.lanes)}.p0", kind, *args, suffix=self._reading
        )
        if mask.lanes == 1:
            ref = self.b.emit(f"extractelement {kind} {ref}, i32 0")
        return Vec(self.b, ref, self.stored, mask.lanes)

    def _store_masked(self, offset: Vec, value: Vec, mask: Vec) -> None:
        value = value.shuffle([*range(value.lanes), *[-1] * (mask.lanes - value.lanes)])
        args = value.as_vector(), self.address(offset), "i32 1", mask.as_vector()
        self.b.call(f"llvm.masked.store.{self._mangled(mask.lanes)}.p0", "void", *args, suffix=WRITTEN)

    def _load_needed(self, offset: Vec, needs: list[int], site: Site) -> Vec:
        """Each element, if the lane that it `needs` is live."""
        if self.b.machine.masks(self.stored.itemsize) or needs != sorted(needs):
            return self.load_masked(offset, self._span_mask(site, needs))
        counts = [bisect.bisect_left(needs, live) for live in range(site.width + 1)]
        known = int(site.count.ref) if site.count is not None and site.count.ref.isdigit() else 0
        if count := counts[min(known, site.width)]:
            return self.load_run(offset, count).shuffle([*range(count), *[0] * (len(needs) - count)])
        return tails.load(self, offset, entry(self.b, counts, self._live_count(site)), len(needs))

    def _store_leading(self, offset: Vec, value: Vec, site: Site) -> None:
        if self.b.machine.masks(self.stored.itemsize):
            self._store_masked(offset, value, self._span_mask(site, range(site.width)))
        else:
            tails.store(self, offset, self._live_count(site), value)

    def _live_count(self, site: Site) -> Vec:
        if site.count is None:
            return self.b.constant(site.width)
        return self.xp.minimum(self.xp.maximum(site.count, 0), site.width)

    def _affords(self, moves: int) -> bool:
        """Whether the function's allowance covers that many moves of one lane. If so, they are charged."""
        if affords := self.b.lane_moves + moves <= _MOST_LANE_MOVES:
            self.b.lane_moves += moves
        return affords

    def _scattered_moves(self, site: Site) -> int:
        if site.width == 1 or self.b.machine.gathers(self.stored.itemsize):
            return 0
        return site.width if site.count is None else self._branching_moves(site.width)

    def _piecewise_moves(self, pieces: _Pieces, site: Site) -> int:
        masks = self.b.machine.masks(self.stored.itemsize)
        spans = [(max(elements) + 1, len(lanes)) for _, lanes, elements in pieces]
        is_plain = [span == lanes and (masks or span.bit_count() == 1) for span, lanes in spans]
        moves = sum([1 if plain else _MOVES_PER_ODD_PIECE for plain in is_plain[1:]])
        if site.count is not None and not masks:
            for *_, elements in pieces:
                span, is_tail = max(elements) + 1, elements == sorted(elements)
                moves += span.bit_length() if is_tail else self._branching_moves(span)
        return moves

    def _branching_moves(self, lanes: int) -> int:
        """LLVM carries every register of the vector through each lane's branch."""
        return lanes * -(-lanes * self.stored.itemsize // self.b.machine.vector_bytes)

    def _load_in_loop(self, where: Offsets, site: Site) -> Vec:
        kind = self._type(site.width)
        slot = self.b.stack_slot(kind)
        self.b.do(f"store {kind} zeroinitializer, ptr {slot}")
        self._move_live(where, site, slot, to_array=False)
        return self.b.value(f"load {kind}, ptr {slot}", self.stored, site.width)

    def _store_in_loop(self, where: Offsets, site: Site, value: Vec) -> None:
        slot = self.b.stack_slot(value.type)
        self.b.do(f"store {self._volatile(value)}{value}, ptr {slot}")
        self._move_live(where, site, slot, to_array=True)

    def _move_live(self, where: Offsets, site: Site, slot: str, to_array: bool) -> None:
        base, count = self.address(where.base), self._live_count(site)
        move_lanes(self.b, self._type(1), base, where, slot, count, to_array=to_array)

    def _byte_swapped(self, value: Vec) -> Vec:
        if not self.swapped:
            return value
        bits = (
            value
            if value.dtype.kind == "c"
            else self.xp.bitcast(value, dtypes.integer("u", value.dtype.bits))
        )
        bits = self.b.intrinsic("bswap", bits)
        if value.dtype.kind == "c":  # each half is swapped on its own, so they must change places again
            bits = self.b.intrinsic("fshl", bits, bits, value.dtype.bits // 2)
        return self.xp.bitcast(bits, value.dtype)
