"""The trigonometric functions and their inverses."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from xops._ir.polynomials import ASIN, ATAN, COS, SIN, TAN
from xops_backends.codegen.builder import Vec
from xops_backends.codegen.maths.floats import bits, multiply_add, odd_polynomial, polynomial
from xops_backends.codegen.maths.turns import reduced

if TYPE_CHECKING:
    from xops_backends.codegen.vectors import Vectors


def _flipped(xp: Vectors, x: Vec, sign: Vec) -> Vec:
    """x, negated where the top bit of the integer `sign` is set."""
    return xp.bitcast(bits(xp, x) ^ (sign & sign.dtype.min), x.dtype)


def _sine(xp: Vectors, quarters: Vec, angle: Vec) -> Vec:
    square = angle * angle
    sine, cosine = odd_polynomial(angle, square, SIN[angle.dtype]), polynomial(square, (1, *COS[angle.dtype]))
    return _flipped(xp, xp.where(quarters & 1 == 0, sine, cosine), quarters << angle.dtype.bits - 2)


def sin(xp: Vectors, x: Vec) -> Vec:
    return _flipped(xp, _sine(xp, *reduced(xp, x)), bits(xp, x))


def cos(xp: Vectors, x: Vec) -> Vec:
    quarters, angle = reduced(xp, x)
    return _sine(xp, quarters + 1, angle)


def tan(xp: Vectors, x: Vec) -> Vec:
    quarters, angle = reduced(xp, x)
    tangent = odd_polynomial(angle, angle * angle, TAN[angle.dtype])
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
