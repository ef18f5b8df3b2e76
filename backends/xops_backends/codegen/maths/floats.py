"""The steps that the maths functions share: multiply-adds, and work on a float's fields."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

from xops._ir import dtypes
from xops._ir.dtypes import float32
from xops_backends.codegen.builder import Operand, Vec

if TYPE_CHECKING:
    from xops_backends.codegen.vectors import Vectors

LN2 = math.log(2)


def fraction_bits(x: Vec) -> int:
    return 23 if x.dtype is float32 else 52


def bias(x: Vec) -> int:
    return 127 if x.dtype is float32 else 1023


def bits(xp: Vectors, x: Vec) -> Vec:
    return xp.bitcast(x, dtypes.integer("i", x.dtype.bits))


def multiply_add(a: Vec, b: Operand, c: Operand) -> Vec:
    """``a * b + c``, rounded once or twice as the processor prefers. Callers must be right with either."""
    return a.builder.intrinsic("fmuladd", a, b, c)


def _has_fma(x: Vec) -> bool:
    return x.builder.machine.fuses_multiply_add or x.builder.machine.is_gpu


def _halves(xp: Vectors, x: Vec) -> tuple[Vec, Vec]:
    """A float64 as the sum of two with 26 bits each, whose products are exact."""
    high = xp.bitcast((bits(xp, x) + (1 << 26)) & -(1 << 27), x.dtype)
    return high, x - high


def exact_product(xp: Vectors, a: Vec, b: Vec) -> tuple[Vec, Vec]:
    """``a * b`` of float64, and what its rounding lost."""
    product = a * b
    if _has_fma(a):
        return product, xp.builder.intrinsic("fma", a, b, -product)
    (a_high, a_low), (b_high, b_low) = _halves(xp, a), _halves(xp, b)
    return product, a_high * b_high - product + a_high * b_low + a_low * b_high + a_low * b_low


def less_product(xp: Vectors, x: Vec, a: Vec, b: Vec) -> Vec:
    """``x - a * b`` of float64, which stays accurate where the two cancel."""
    if _has_fma(a):
        return xp.builder.intrinsic("fma", a, -b, x)
    product, lost = exact_product(xp, a, b)
    return x - product - lost


def ordered_sum(larger: Vec, smaller: Vec) -> tuple[Vec, Vec]:
    """Their sum, and what its rounding lost."""
    total = larger + smaller
    return total, larger - total + smaller


def exact_sum(a: Vec, b: Vec) -> tuple[Vec, Vec]:
    """`ordered_sum`, whichever is larger."""
    total = a + b
    taken = total - a
    return total, (a - (total - taken)) + (b - taken)


def polynomial(x: Vec, coefficients: Sequence[float | Vec]) -> Vec:
    total = x.builder.constant(coefficients[-1], x.dtype)
    for coefficient in reversed(coefficients[:-1]):
        total = multiply_add(total, x, coefficient)
    return total


def odd_polynomial(x: Vec, square: Vec, coefficients: Sequence[float]) -> Vec:
    """``x + x**3 * P(x**2)``."""
    return multiply_add(x * square, polynomial(square, coefficients), x)


def at_most(xp: Vectors, x: Vec, limit: float) -> Vec:
    """One instruction on a CPU, and NaN stays NaN."""
    return xp.minimum(x, limit) if x.builder.machine.is_arm else xp.where(x > limit, limit, x)


def at_least(xp: Vectors, x: Vec, limit: float) -> Vec:
    return xp.maximum(x, limit) if x.builder.machine.is_arm else xp.where(x < limit, limit, x)


def nearest_whole(xp: Vectors, x: Vec, factor: float, offset: int = 0) -> tuple[Vec, Vec]:
    """n, the whole number nearest to ``x * factor``, and an integer whose low bits are ``n + offset``."""
    # Floats of this size are one apart.
    shift = 1.5 * 2.0 ** fraction_bits(x) + offset
    shifted = multiply_add(x, factor, shift)
    return shifted - shift, bits(xp, shifted)


def with_exponent(xp: Vectors, field: Vec, like: Vec) -> Vec:
    """The power of two whose exponent field is the low bits of `field`."""
    return xp.bitcast(field << fraction_bits(like), like.dtype)
