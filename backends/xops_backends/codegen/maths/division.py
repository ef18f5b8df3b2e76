"""Quotients of integer vectors that are not negative. No CPU has an instruction for them."""

from __future__ import annotations

from typing import TYPE_CHECKING

from xops._ir import dtypes
from xops._ir.dtypes import float32, float64, uint16, uint64
from xops_backends.codegen.builder import Vec, concatenated, vector_type

if TYPE_CHECKING:
    from xops_backends.codegen.vectors import Vectors

_LOW_HALF = (1 << 32) - 1
_HIGH_PRODUCT_OF_WORDS = {16: "sse2.pmulhu.w", 32: "avx2.pmulhu.w", 64: "avx512.pmulhu.w.512"}


def quotient(xp: Vectors, a: Vec, b: Vec) -> Vec:
    if a.lanes == b.lanes == 1 or xp.builder.machine.is_gpu:
        return a // b
    if b.lanes == 1:
        unsigned = dtypes.integer("u", a.dtype.bits)
        return xp.bitcast(_by_one_number(xp, xp.bitcast(a, unsigned), xp.bitcast(b, unsigned)), a.dtype)
    found = _through_floats(xp, a, b)
    return found if a.dtype.bits < 64 else xp.where_rare((a | b) >> 52 != 0, lambda: a // b, found)


def _through_floats(xp: Vectors, a: Vec, b: Vec) -> Vec:
    """The float quotient of exact operands truncates right."""
    exact = float32 if a.dtype.bits <= 16 else float64
    return xp.astype(xp.astype(a, exact) / xp.astype(b, exact), a.dtype)


def _by_one_number(xp: Vectors, a: Vec, b: Vec) -> Vec:
    if a.dtype.bits == 8:  # with twice the bits, the reciprocal needs no correction
        above = xp.astype(a, uint16) + 1
        return xp.astype(_high_product(xp, above, _reciprocal(xp, xp.astype(b, uint16))), a.dtype)
    estimate = _high_product(xp, a, _reciprocal(xp, b))  # it is right, or one too small
    return xp.where(a - estimate * b >= b, estimate + 1, estimate)


def _reciprocal(xp: Vectors, b: Vec) -> Vec:
    """As a fraction, rounded down. LLVM lifts a float division out of any loop, since it cannot trap."""
    largest = xp.constant(b.dtype.max, b.dtype)
    return _through_floats(xp, largest, b) if b.dtype.bits < 64 else largest // b


def _high_product(xp: Vectors, a: Vec, b: Vec) -> Vec:
    """The high half of the product of unsigned integers."""
    builder, bits = xp.builder, a.dtype.bits
    if bits == 64:
        b = b.splat(a.lanes)
        (a_high, a_low), (b_high, b_low) = ((x >> 32, x & _LOW_HALF) for x in (a, b))
        middle = a_high * b_low + (a_low * b_low >> 32)
        return a_high * b_high + (middle >> 32) + (a_low * b_high + (middle & _LOW_HALF) >> 32)
    if bits == 16 and builder.machine.is_x86:  # LLVM misses the instruction once b is outside the loop
        nbytes = builder.machine.vector_bytes
        name, b = f"llvm.x86.{_HIGH_PRODUCT_OF_WORDS[nbytes]}", b.splat(nbytes // 2)
        parts = [
            Vec(builder, builder.call(name, b.type, part, b), uint16, b.lanes) for part in a.split(nbytes)
        ]
        return concatenated(parts).shuffle(range(a.lanes))
    if bits == 32 and a.lanes % 2 == 0:  # even and odd lanes where they lie, which needs no shuffle
        pairs = builder.value(f"bitcast {a} to {vector_type('i64', a.lanes // 2)}", uint64, a.lanes // 2)
        factor = builder.value(f"bitcast {b.splat(a.lanes)} to {pairs.type}", uint64, pairs.lanes) & _LOW_HALF
        highs = (pairs & _LOW_HALF) * factor >> 32 | (pairs >> 32) * factor & ~_LOW_HALF
        return builder.value(f"bitcast {highs} to {a.type}", a.dtype, a.lanes)
    wide = dtypes.integer("u", 2 * bits)
    return xp.astype(xp.astype(a, wide) * xp.astype(b, wide) >> bits, a.dtype)
