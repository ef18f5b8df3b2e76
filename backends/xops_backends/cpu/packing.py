"""Lists on the stack, to which the chosen lanes of vectors are added without a gap."""

from __future__ import annotations

from xops._ir.dtypes import int64, uint16
from xops_backends.codegen.builder import Variable, Vec, mangled, scalar_type
from xops_backends.codegen.memory import Memory
from xops_backends.codegen.vectors import Vectors

LANES = 16
_UNROLLED = 4


def appended(xp: Vectors, columns: list[tuple[Memory, Vec]], count: Vec, wanted: Vec) -> Vec:
    """Each buffer has `count` elements, and gets the `wanted` lanes of its value. Gives their new number.

    A whole vector may be written, so a buffer needs room for that.
    """
    b = xp.builder
    bits = xp.astype(b.value(f"bitcast {wanted} to i16", uint16), int64)
    if all(b.machine.packs(value.dtype.itemsize) for _, value in columns):
        for buffer, value in columns:
            first, size = 0, value.dtype.itemsize
            for part in value.split(min(LANES * size, b.machine.vector_bytes)):
                name = f"llvm.x86.avx512.mask.compress.{mangled(scalar_type(part.dtype), part.lanes)}"
                packed = b.call(name, part.type, part, part, wanted.shuffle(range(first, first + part.lanes)))
                at = count + b.intrinsic("ctpop", bits & (1 << first) - 1)
                buffer.store_run(at * size, Vec(b, packed, part.dtype, part.lanes))
                first += part.lanes
        return count + b.intrinsic("ctpop", bits)
    for buffer, value in columns:
        buffer.store_run(count * value.dtype.itemsize, value)
    end = Variable(count + LANES)
    with b.when((~wanted).any()):
        end.set(count)
        with b.loop(0, LANES, _UNROLLED) as group:
            for lane in [group + offset for offset in range(_UNROLLED)]:
                for buffer, value in columns:
                    size = value.dtype.itemsize
                    buffer.store_run(end.get() * size, buffer.load_run((count + lane) * size, 1))
                end.set(end.get() + (bits >> lane & 1))
    return end.get()
