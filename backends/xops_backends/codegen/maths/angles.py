"""The trigonometric functions and their inverses."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from xops._ir.dtypes import float32, float64, int32
from xops._ir.polynomials import ASIN, ATAN, COS, SIN, TAN
from xops_backends.codegen.builder import Variable, Vec
from xops_backends.codegen.maths.floats import bits, multiply_add, nearest_whole, odd_polynomial, polynomial

if TYPE_CHECKING:
    from xops_backends.codegen.vectors import Vectors

# pi / 2 in two parts. The first has 25 bits, so below _LARGE its product with a count of turns is exact.
_HALF_PI_PARTS = (1.5707963109016418, 1.5893254773528196e-08)
_LARGE = 2.0**24
# 2 / pi in pieces of 28 bits, whose products with a float32 are exact in float64.
_TWO_OVER_PI = [
    piece * 2.0 ** (-28 * place)
    for place, piece in enumerate(
        (0xA2F9836, 0xE4E4415, 0x29FC275, 0x7D1F534, 0xDDC0DB6, 0x295993C, 0x439041F), start=1
    )
]


def _reduced(xp: Vectors, x: Vec) -> tuple[Vec, Vec]:
    """n modulo 4 and r, where the float32 ``|x| = n * pi / 2 + r`` and ``|r| <= pi / 4``."""
    size = xp.abs(x)
    rest = wide = xp.astype(size, float64)
    n, count = nearest_whole(xp, wide, 2 / math.pi)
    for part in _HALF_PI_PARTS:
        rest = multiply_add(n, -part, rest)
    usual = xp.astype(count, int32), xp.astype(rest, float32)
    quarters, angle = map(Variable, usual)
    large = size >= _LARGE
    with xp.builder.when(large.any()):
        for variable, rare, otherwise in zip((quarters, angle), _reduced_large(xp, wide), usual):
            variable.set(xp.where(large, rare, otherwise))
    return quarters.get(), angle.get()


def _reduced_large(xp: Vectors, x: Vec) -> tuple[Vec, Vec]:
    """Payne and Hanek's reduction: whole turns leave each partial product before they can cost precision."""
    count, fraction = xp.constant(0, int32), xp.constant(0, float64)
    for piece in _TWO_OVER_PI:
        turns = x * (piece / 4)
        fraction = multiply_add(turns - xp.round(turns), 4, fraction)
        n, more = nearest_whole(xp, fraction, 1)
        count, fraction = count + xp.astype(more, int32), fraction - n
    return count, xp.astype(fraction * (math.pi / 2), float32)


def _flipped(xp: Vectors, x: Vec, sign: Vec) -> Vec:
    """x, negated where the top bit of the int32 `sign` is set."""
    return xp.bitcast(bits(xp, x) ^ (sign & int32.min), float32)


def _sine(xp: Vectors, quarters: Vec, angle: Vec) -> Vec:
    square = angle * angle
    sine, cosine = odd_polynomial(angle, square, SIN[float32]), polynomial(square, (1, *COS[float32]))
    return _flipped(xp, xp.where(quarters & 1 == 0, sine, cosine), quarters << 30)


def sin(xp: Vectors, x: Vec) -> Vec:
    return _flipped(xp, _sine(xp, *_reduced(xp, x)), bits(xp, x))


def cos(xp: Vectors, x: Vec) -> Vec:
    quarters, angle = _reduced(xp, x)
    return _sine(xp, quarters + 1, angle)


def tan(xp: Vectors, x: Vec) -> Vec:
    quarters, angle = _reduced(xp, x)
    tangent = odd_polynomial(angle, angle * angle, TAN[float32])
    return _flipped(xp, xp.where(quarters & 1 == 0, tangent, -1 / tangent), bits(xp, x))


def _small_arcsine(xp: Vectors, x: Vec) -> tuple[Vec, Vec]:
    """Whether |x| is above a half; and there acos(|x|) / 2, elsewhere asin(|x|)."""
    size = xp.abs(x)
    steep = size > 0.5
    square = xp.where(steep, multiply_add(size, -0.5, 0.5), x * x)
    return steep, odd_polynomial(xp.where(steep, xp.sqrt(square), size), square, ASIN[x.dtype])


def asin(xp: Vectors, x: Vec) -> Vec:
    steep, angle = _small_arcsine(xp, x)
    return xp.copysign(xp.where(steep, multiply_add(angle, -2, math.pi / 2), angle), x)


def acos(xp: Vectors, x: Vec) -> Vec:
    steep, angle = _small_arcsine(xp, x)
    near_end = xp.where(x < 0, multiply_add(angle, -2, math.pi), angle + angle)
    return xp.where(steep, near_end, math.pi / 2 - xp.copysign(angle, x))


def atan2(xp: Vectors, y: Vec, x: Vec) -> Vec:
    rise, run = xp.abs(y), xp.abs(x)
    steep = rise > run
    slope = xp.where(steep, run, rise) / xp.where(steep, rise, run)
    slope = xp.where(rise == run, xp.where(run == 0, run, 1), slope)  # for 0 / 0 and inf / inf
    angle = odd_polynomial(slope, slope * slope, ATAN[x.dtype])
    flat = xp.where(xp.signbit(x), math.pi - angle, angle)
    return xp.copysign(xp.where(steep, math.pi / 2 - xp.copysign(angle, x), flat), y)


def atan(xp: Vectors, x: Vec) -> Vec:
    return atan2(xp, x, xp.constant(1, x.dtype))
