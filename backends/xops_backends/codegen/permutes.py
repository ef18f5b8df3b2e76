"""Reads of elements that lie close together, at places known only at run time.

AVX-512 permutes a whole register. NEON and AVX2 pick bytes within each *block* of 16.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence

from xops._ir import dtypes
from xops._ir.dtypes import DType, bool_, int32, int64, uint8, uint64
from xops_backends.codegen.builder import (
    Scalar,
    Variable,
    Vec,
    concatenated,
    fenced,
    from_table,
)
from xops_backends.codegen.machine import Machine
from xops_backends.codegen.memory import Memory
from xops_backends.codegen.vectors import Vectors

_REGISTER, BLOCK = 64, 16  # bytes
NO_BYTE = 0xF0  # a pick that gives 0, in any of the first seven blocks
_BIAS = 0x80 - BLOCK
_SUFFIXES = {1: "qi", 2: "hi", 4: "si", 8: "di"}


def span_registers(machine: Machine, dtype: DType) -> bool:
    return ("avx512vbmi" if dtype.itemsize == 1 else "avx512bw") in machine.features


def span_blocks(machine: Machine, dtype: DType) -> bool:
    """NEON loads a lane in one instruction, which is quicker where a block has few elements."""
    return "avx2" in machine.features or (machine.is_arm and dtype.itemsize < 4)


def pick_dtype(dtype: DType) -> DType:
    """That of the numbers of elements. A vector of them fits one register of AVX-512."""
    return int64 if dtype.itemsize == 8 else int32


def picked(
    wanted: Sequence[tuple[Memory, Vec, Vec]], span: Vec, ahead: Sequence[tuple[Memory, Vec]]
) -> list[Vec]:
    """For each array, offset and picks, those elements from the offset on.

    They lie within `span` bytes. As many are prefetched from each array and offset `ahead`.
    """
    like, _, picks = wanted[0]
    b, xp, size = like.b, like.xp, like.dtype.itemsize

    def from_register(start: Vec) -> list[Vec]:
        for array, offset in ahead:
            array.prefetch(offset + start)
        unused = xp.maximum(start + _REGISTER - span, 0) >> size.bit_length() - 1
        bits = b.constant((1 << _REGISTER // size) - 1, uint64) >> xp.bitcast(unused, uint64)
        lanes = _REGISTER // size
        live = b.value(
            f"bitcast {xp.astype(bits, dtypes.integer('u', lanes))} to <{lanes} x i1>", bool_, lanes
        )
        # The permute reads only the low bits of a pick, and leaves a narrow element in those of its lane.
        return [_permuted(array.load_masked(offset + start, live), picks) for array, offset, picks in wanted]

    results = [Variable(value) for value in from_register(b.constant(0))]
    with b.loop(_REGISTER, span, _REGISTER) as start:
        first = xp.astype(start >> size.bit_length() - 1, picks.dtype)
        for result, value, (*_, picks) in zip(results, from_register(start), wanted):
            result.set(xp.where(picks >= first, value, result.get()))
    return [result.get() for result in results]


def block_picks(numbers: Vec) -> Vec:
    """The numbers of bytes, as `from_blocks` takes them. x86 gives 0 where the top bit is set."""
    return (
        numbers if numbers.builder.machine.is_arm else numbers.builder.intrinsic("uadd.sat", numbers, _BIAS)
    )


def from_blocks(xp: Vectors, blocks: Sequence[Vec], picks: Vec, skipped: Scalar) -> Vec:
    """For each of `blocks`, the bytes at its own 16 of `picks`, or 0 for those that lie outside it.

    The picks count from `skipped` bytes before the block.
    """
    b = xp.builder
    if isinstance(skipped, Vec):
        picks = block_picks(picks - xp.astype(skipped + (0 if b.machine.is_arm else _BIAS), uint8))
    if b.machine.is_arm:
        return concatenated([from_table([block], own) for block, own in zip(blocks, picks.split(BLOCK))])
    return _shuffled_bytes(blocks, picks)


def _shuffled_bytes(blocks: Sequence[Vec], picks: Vec) -> Vec:
    b = picks.builder
    pairs = zip(concatenated(blocks).split(2 * BLOCK), picks.split(2 * BLOCK))
    found = [
        Vec(b, b.call("llvm.x86.avx2.pshuf.b", own.type, pair, own), uint8, 2 * BLOCK) for pair, own in pairs
    ]
    return concatenated(found).shuffle(range(picks.lanes))


def byte_table(xp: Vectors, entries: Vec) -> Callable[[Vec], Vec]:
    """A function that looks bytes up among the 256 `entries`."""
    b = xp.builder
    quarters, blocks = entries.split(_REGISTER), entries.split(BLOCK)

    def by_registers(codes: Vec) -> Vec:
        low, high = (
            Vec(b, b.call("llvm.x86.avx512.vpermi2var.qi.512", codes.type, first, codes, second), uint8, 64)
            for first, second in (quarters[:2], quarters[2:])
        )
        return xp.where(codes < 128, low, high)

    def by_quarters(codes: Vec) -> Vec:
        found = [
            [from_table(x.split(BLOCK), own - _REGISTER * n) for own in codes.split(BLOCK)]
            for n, x in enumerate(quarters)
        ]
        return functools.reduce(operator.or_, map(concatenated, found))

    def by_blocks(codes: Vec) -> Vec:
        """A code picks from each block of its half up to its own. They hold differences, which cancel."""
        halves = []
        for half, picks in ((blocks[:8], codes), (blocks[8:], codes ^ 0x80)):
            steps = [half[0], *map(operator.xor, half, half[1:])]
            found = [_shuffled_bytes([step] * 2, picks - BLOCK * n) for n, step in enumerate(steps)]
            halves.append(functools.reduce(operator.xor, found))
        return xp.where(codes < 128, *halves)

    return (
        by_registers if span_registers(b.machine, uint8) else by_quarters if b.machine.is_arm else by_blocks
    )


def widened(xp: Vectors, x: Vec) -> Vec:
    """Elements as `picked` gives them: each in the low bits of a lane of its `pick_dtype`.

    Without the fence, LLVM would narrow what was picked to meet these, and widen it again.
    """
    return fenced(xp.astype(xp.bitcast(x, dtypes.integer("u", 8 * x.dtype.itemsize)), pick_dtype(x.dtype)))


def narrowed(xp: Vectors, x: Vec, dtype: DType, is_clean: bool) -> Vec:
    """If `x` `is_clean`, the upper bits of its lanes are 0."""
    result = xp.bitcast(xp.astype(x, dtypes.integer("u", 8 * dtype.itemsize)), dtype)
    result.as_int32 = x if is_clean and dtype in (uint8, dtypes.uint16) else None
    return result


def _permuted(register: Vec, picks: Vec) -> Vec:
    b, size = register.builder, register.dtype.itemsize
    (filled,) = picks.split(_REGISTER)
    values, numbers = (x.recast(dtypes.integer("u", 8 * size)) for x in (register, filled))
    ref = b.call(f"llvm.x86.avx512.permvar.{_SUFFIXES[size]}.512", values.type, values, numbers)
    return Vec(b, ref, values.dtype, values.lanes).recast(picks.dtype).shuffle(range(picks.lanes))
