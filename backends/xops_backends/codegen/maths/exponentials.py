"""exp, and the functions that are built on it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from xops._ir.dtypes import float32, float64
from xops._ir.polynomials import COTH, ERF, ERF_IS_ONE, ERF_PIECES, EXPM1
from xops_backends.codegen.builder import Vec, concatenated
from xops_backends.codegen.maths.floats import (
    LN2,
    at_least,
    at_most,
    bias,
    bits,
    fraction_bits,
    multiply_add,
    nearest_whole,
    ordered_sum,
    polynomial,
    with_exponent,
)

if TYPE_CHECKING:
    from xops_backends.codegen.vectors import Vectors

# log(2) in two parts. The first is so short that its product with any exponent is exact.
LN2_PARTS = {
    float32: (0.693145751953125, 1.4286068203094173e-06),
    float64: (0.6931471803691238, 1.9082149292705877e-10),
}


def _reduced(xp: Vectors, x: Vec, offset: int, ln2: Sequence[float] = ()) -> tuple[Vec, Vec]:
    """r and the exponent field of ``2**(n + offset)``, where ``x = n * log(2) + r``."""
    n, field = nearest_whole(xp, x, 1 / LN2, bias(x) + offset)
    for part in ln2 or LN2_PARTS[x.dtype]:
        x = multiply_add(n, -part, x)
    return x, field


def _small_expm1(r: Vec, terms: Sequence[float] = ()) -> Vec:
    return multiply_add(r * r, polynomial(r, terms or EXPM1[r.dtype]), r)


def _scaled_exp(xp: Vectors, x: Vec, offset: int, terms: Sequence[float] = ()) -> Vec:
    """``exp(x) * 2**offset``, where that is normal."""
    r, field = _reduced(xp, x, offset)
    scale = with_exponent(xp, field, x)
    return multiply_add(scale, _small_expm1(r, terms), scale)


def _scaled_expm1(xp: Vectors, x: Vec, offset: int, ln2: Sequence[float] = ()) -> Vec:
    """``expm1(x) * 2**offset``. A function that levels off as |x| grows can do with log(2) in one part."""
    r, field = _reduced(xp, x, offset, ln2)
    scale = with_exponent(xp, field, x)
    return multiply_add(scale, _small_expm1(r), scale - 2.0**offset)


def _overflowing(x: Vec) -> float:
    """Where half of exp overflows, but not a quarter."""
    return (bias(x) + 2.25) * LN2


def _vanishing(x: Vec) -> float:
    """Where exp rounds to zero."""
    return -(bias(x) + fraction_bits(x) + 1) * LN2


def _factors(xp: Vectors, fields: Vec, like: Vec) -> tuple[Vec, Vec]:
    """2**n may be out of range, so it comes in two factors. `fields` holds n and two biases."""
    half = fields >> 1
    return with_exponent(xp, half, like), with_exponent(xp, fields - half, like)


def _unreduced(xp: Vectors, r: Vec, fields: Vec) -> Vec:
    first, second = _factors(xp, fields, r)
    return multiply_add(first, _small_expm1(r), first) * second


def exp(xp: Vectors, x: Vec) -> Vec:
    x = at_most(xp, at_least(xp, x, _vanishing(x)), _overflowing(x))
    return _unreduced(xp, *_reduced(xp, x, bias(x)))


def exp2(xp: Vectors, x: Vec) -> Vec:
    x = at_most(xp, at_least(xp, x, _vanishing(x) / LN2), _overflowing(x) / LN2)
    n, fields = nearest_whole(xp, x, 1, 2 * bias(x))
    return _unreduced(xp, (x - n) * LN2, fields)


def exp_of_sum(xp: Vectors, high: Vec, low: Vec) -> Vec:
    """``exp(high + low)`` of float64. It is within a quarter of an ULP before its last rounding."""
    x = at_most(xp, at_least(xp, high, _vanishing(high)), _overflowing(high))
    low = xp.where(x == high, low, 0)
    (n, fields), (ln2_high, ln2_low) = nearest_whole(xp, x, 1 / LN2, 2 * bias(x)), LN2_PARTS[float64]
    r, low = ordered_sum(multiply_add(n, -ln2_high, x), multiply_add(n, -ln2_low, low))
    total, lost = ordered_sum(xp.constant(1, float64), r)
    total += multiply_add(r * r, polynomial(r, EXPM1[float64]), multiply_add(low, total, lost))
    first, second = _factors(xp, fields, x)
    return total * first * second


def narrow_exp(xp: Vectors, x: Vec) -> Vec:
    """exp of a float64, as a float32."""
    x = at_most(xp, at_least(xp, x, -200), 200)
    return xp.astype(_scaled_exp(xp, x, 0, EXPM1[float32]), float32)


def _itself_if_tiny(xp: Vectors, x: Vec, otherwise: Vec) -> Vec:
    """Scaling would cost a subnormal x its last bits, and a zero its sign."""
    return xp.where(xp.abs(x) < 2.0**-60, x, otherwise)


def expm1(xp: Vectors, x: Vec) -> Vec:
    quarter = _scaled_expm1(xp, at_most(xp, at_least(xp, x, -40), _overflowing(x)), -2)
    return _itself_if_tiny(xp, x, quarter * 4)


def sinh(xp: Vectors, x: Vec) -> Vec:
    quarter = _scaled_expm1(xp, at_most(xp, xp.abs(x), _overflowing(x)), -2)
    size = multiply_add(quarter / (quarter + 0.25), 0.25, quarter) * 2
    return _itself_if_tiny(xp, x, xp.copysign(size, x))


def cosh(xp: Vectors, x: Vec) -> Vec:
    quarter = _scaled_exp(xp, at_most(xp, xp.abs(x), _overflowing(x)), -2)
    return multiply_add(quarter, 2, 0.125 / quarter)


def _exp_numerator(r: Vec, k: int) -> Vec:
    """p, where ``exp(k * r) = p / (p - r)``. For a function that divides anyway, that takes fewer steps."""
    rest = polynomial(r * r, [term * (k / 2) ** (2 * i + 2) / k for i, term in enumerate(COTH[r.dtype])])
    return multiply_add(multiply_add(rest, r, 0.5), r, 1 / k)


def tanh(xp: Vectors, x: Vec) -> Vec:
    size = at_most(xp, xp.abs(x), 20)
    n, field = nearest_whole(xp, size, 2 / LN2, bias(x))
    r = multiply_add(n, -LN2 / 2, size)  # tanh levels off as n grows, so log(2) can be in one part
    p = _exp_numerator(r, 2)
    grown = multiply_add(with_exponent(xp, field, x) - 1, p, r)  # expm1(2 * size) * (p - r)
    return xp.copysign(grown / multiply_add(p - r, 2, grown), x)


def sigmoid(xp: Vectors, x: Vec) -> Vec:
    # Both sides of the fraction are 2**64 times too small, so that exp(-x) cannot overflow.
    r, field = _reduced(xp, -at_most(xp, at_least(xp, x, _vanishing(x)), 40), -64)
    p = _exp_numerator(r, 1)
    one = xp.bitcast(bits(xp, p - r) - (64 << fraction_bits(x)), x.dtype)
    return one / multiply_add(with_exponent(xp, field, x), p, one)


def erf(xp: Vectors, x: Vec) -> Vec:
    if x.dtype is float32 and "avx512bw" in xp.builder.machine.features:
        return xp.copysign(_erf_by_pieces(xp, xp.abs(x)), x)
    size = at_most(xp, xp.abs(x), ERF_IS_ONE[x.dtype])
    exponent = multiply_add(size, polynomial(size, ERF[x.dtype]), size)
    return xp.copysign(_scaled_expm1(xp, -exponent, 0, [LN2]), x)


def _erf_by_pieces(xp: Vectors, x: Vec) -> Vec:
    """Nearly twice as fast, where one instruction picks from 32 coefficients."""
    x = at_most(xp, x, 31 / 8)
    shifted = x + 2.0**20  # floats of this size are an eighth apart
    coefficients = [_look_up(column, bits(xp, shifted)) for column in zip(*ERF_PIECES)]
    return polynomial(x - (shifted - 2.0**20), coefficients)


def _look_up(table: Sequence[float], index: Vec) -> Vec:
    """``table[index % 32]`` as float32, with AVX-512."""
    b, parts = index.builder, []
    low, high = b.constants(table[:16], float32), b.constants(table[16:], float32)
    for first in range(0, index.lanes, 16):
        picks = index.shuffle([lane % index.lanes for lane in range(first, first + 16)])
        parts.append(
            Vec(b, b.call("llvm.x86.avx512.vpermi2var.ps.512", low.type, low, picks, high), float32, 16)
        )
    return concatenated(parts).shuffle(range(index.lanes))
