"""Reads of elements that lie close together, at places known only at run time. They need AVX-512."""

from __future__ import annotations

from collections.abc import Sequence

from xops._ir import dtypes
from xops._ir.dtypes import DType, bool_, int32, int64, uint64
from xops_backends.codegen.builder import Variable, Vec, mangled, scalar_type, vector_type
from xops_backends.codegen.machine import Machine
from xops_backends.codegen.memory import Memory
from xops_backends.codegen.vectors import Vectors

_REGISTER = 64  # bytes
_SUFFIXES = {1: "qi", 2: "hi", 4: "si", 8: "di"}


def exist(machine: Machine, dtype: DType) -> bool:
    return ("avx512vbmi" if dtype.itemsize == 1 else "avx512bw") in machine.features


def pick_dtype(dtype: DType) -> DType:
    """That of the numbers of elements. A vector of them fits one register."""
    return int64 if dtype.itemsize == 8 else int32


def across(operation: str, x: Vec) -> Vec:
    """One of LLVM's reductions of all lanes."""
    name = f"llvm.vector.reduce.{operation}.{mangled(scalar_type(x.dtype), x.lanes)}"
    return Vec(x.builder, x.builder.call(name, scalar_type(x.dtype), x), x.dtype)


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
        live = _recast(xp.astype(bits, dtypes.integer("u", _REGISTER // size)), bool_, _REGISTER // size)
        # The permute reads only the low bits of a pick, and leaves a narrow element in those of its lane.
        return [_permuted(array.load_masked(offset + start, live), picks) for array, offset, picks in wanted]

    results = [Variable(value) for value in from_register(b.constant(0))]
    with b.loop(_REGISTER, span, _REGISTER) as start:
        first = xp.astype(start >> size.bit_length() - 1, picks.dtype)
        for result, value, (*_, picks) in zip(results, from_register(start), wanted):
            result.set(xp.where(picks >= first, value, result.get()))
    return [result.get() for result in results]


def widened(xp: Vectors, x: Vec) -> Vec:
    """Elements as `picked` gives them: each in the low bits of a lane of its `pick_dtype`."""
    return xp.astype(xp.bitcast(x, dtypes.integer("u", 8 * x.dtype.itemsize)), pick_dtype(x.dtype))


def narrowed(xp: Vectors, x: Vec, dtype: DType) -> Vec:
    return xp.bitcast(xp.astype(x, dtypes.integer("u", 8 * dtype.itemsize)), dtype)


def _permuted(register: Vec, picks: Vec) -> Vec:
    b, size = register.builder, register.dtype.itemsize
    (filled,) = picks.split(_REGISTER)
    values, numbers = (_recast(x, dtypes.integer("u", 8 * size), register.lanes) for x in (register, filled))
    ref = b.call(f"llvm.x86.avx512.permvar.{_SUFFIXES[size]}.512", values.type, values, numbers)
    return _recast(Vec(b, ref, values.dtype, values.lanes), picks.dtype, filled.lanes).shuffle(
        range(picks.lanes)
    )


def _recast(x: Vec, dtype: DType, lanes: int) -> Vec:
    """The same bits, in another number of lanes."""
    return x.builder.value(f"bitcast {x} to {vector_type(scalar_type(dtype), lanes)}", dtype, lanes)
