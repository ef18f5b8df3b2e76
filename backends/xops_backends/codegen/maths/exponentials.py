"""exp, and the functions that are built on it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from xops._core.dtypes import float32, float64
from xops_backends.codegen.builder import Vec
from xops_backends.codegen.maths.floats import (
    LN2,
    at_least,
    at_most,
    bias,
    fraction_bits,
    multiply_add,
    nearest_whole,
    polynomial,
    with_exponent,
)
from xops_backends.polynomials import ERF, ERF_IS_ONE, EXPM1

if TYPE_CHECKING:
    from xops_backends.codegen.vectors import Vectors

# log(2) in two parts. The first is so short that its product with any exponent is exact.
_LN2_PARTS = {
    float32: (0.693145751953125, 1.4286068203094173e-06),
    float64: (0.6931471803691238, 1.9082149292705877e-10),
}


def _split(
    xp: Vectors, x: Vec, offset: int, ln2: Sequence[float] = (), terms: Sequence[float] = ()
) -> tuple[Vec, Vec]:
    """p and the exponent field of ``2**(n + offset)``, where ``exp(x) = 2**n * (1 + p)``."""
    n, field = nearest_whole(xp, x, 1 / LN2, bias(x) + offset)
    for part in ln2 or _LN2_PARTS[x.dtype]:
        x = multiply_add(n, -part, x)
    return multiply_add(x * x, polynomial(x, terms or EXPM1[x.dtype]), x), field


def _scaled_exp(xp: Vectors, x: Vec, offset: int, terms: Sequence[float] = ()) -> Vec:
    """``exp(x) * 2**offset``, where that is normal."""
    p, field = _split(xp, x, offset, terms=terms)
    scale = with_exponent(xp, field, x)
    return multiply_add(scale, p, scale)


def _scaled_expm1(xp: Vectors, x: Vec, offset: int, ln2: Sequence[float] = ()) -> Vec:
    """``expm1(x) * 2**offset``. A function that levels off as |x| grows can do with log(2) in one part."""
    p, field = _split(xp, x, offset, ln2)
    scale = with_exponent(xp, field, x)
    return multiply_add(scale, p, scale - 2.0**offset)


def _overflowing(x: Vec) -> float:
    """Where half of exp overflows, but not a quarter."""
    return (bias(x) + 2.25) * LN2


def _vanishing(x: Vec) -> float:
    """Where exp rounds to zero."""
    return -(bias(x) + fraction_bits(x) + 1) * LN2


def exp(xp: Vectors, x: Vec) -> Vec:
    x = at_most(xp, at_least(xp, x, _vanishing(x)), _overflowing(x))
    # 2**n may be out of range, so it comes in two factors. Each field holds about half of n and one bias.
    p, fields = _split(xp, x, bias(x))
    half = fields >> 1
    scale = with_exponent(xp, half, x)
    return multiply_add(scale, p, scale) * with_exponent(xp, fields - half, x)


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


def tanh(xp: Vectors, x: Vec) -> Vec:
    grown = _scaled_expm1(xp, at_most(xp, xp.abs(x + x), 40), 0, [LN2])
    return xp.copysign(grown / (grown + 2), x)


def sigmoid(xp: Vectors, x: Vec) -> Vec:
    # Both sides of the fraction are 2**64 times too large, so that only the quotient can be subnormal.
    small = _scaled_exp(xp, at_least(xp, -xp.abs(x), _vanishing(x)), 64)
    return xp.where(x < 0, small, 2.0**64) / (small + 2.0**64)


def erf(xp: Vectors, x: Vec) -> Vec:
    size = at_most(xp, xp.abs(x), ERF_IS_ONE[x.dtype])
    exponent = multiply_add(size, polynomial(size, ERF[x.dtype]), size)
    return xp.copysign(_scaled_expm1(xp, -exponent, 0, [LN2]), x)
