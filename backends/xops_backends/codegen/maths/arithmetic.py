"""The maths functions that need no polynomial."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from xops._ir.dtypes import float32, float64
from xops_backends.codegen.builder import Variable, Vec
from xops_backends.codegen.maths.floats import bias, bits, multiply_add

if TYPE_CHECKING:
    from xops_backends.codegen.vectors import Vectors

_EXPONENT = 0x7FF << 52  # its bits in a float64


def hypot(xp: Vectors, x: Vec, y: Vec) -> Vec:
    # Sizes outside the middle of the range move into it, where squares neither overflow nor vanish.
    limit, step = (xp.constant(2.0 ** round(bias(x) * share), x.dtype) for share in (0.3, 0.7))
    size = xp.abs(x) + xp.abs(y)
    scale = xp.where(size > limit, 1 / step, xp.where(size < 1 / limit, step, 1))
    a, b = x * scale, y * scale
    return xp.where(xp.isinf(x) | xp.isinf(y), math.inf, xp.sqrt(multiply_add(a, a, b * b)) / scale)


def nextafter(xp: Vectors, x: Vec, goal: Vec) -> Vec:
    code = bits(xp, x)
    stepped = xp.bitcast(xp.where((x < goal) == (x > 0), code + 1, code - 1), x.dtype)
    smallest = xp.bitcast(xp.constant(1, code.dtype), x.dtype)
    stepped = xp.where(x == 0, xp.copysign(smallest, goal), stepped)
    return xp.where((x < goal) | (x > goal), stepped, xp.where(xp.isnan(x), x, goal))


def fmod(xp: Vectors, x: Vec, y: Vec) -> Vec:
    """For operands that are not negative: long division in float64, where digits of 25 bits are exact."""

    def masked(value: Vec, mask: int) -> Vec:
        return xp.bitcast(bits(xp, value) & mask, float64)

    divisor = xp.astype(y, float64)
    normal = xp.where(divisor < 1, divisor * 2.0**64, divisor)
    significand = xp.bitcast(bits(xp, normal) & ~_EXPONENT | (bias(normal) - 24) << 52, float64)  # by 2**24
    remainder = Variable(xp.astype(xp.where((x < math.inf) & (y > 0), x, math.nan), float64))
    with xp.builder.repeat() as leave_if:
        rest = remainder.get()
        unfinished = rest >= divisor
        leave_if(~unfinished.any())
        shifted = significand * masked(rest, _EXPONENT)
        shifted = xp.where(shifted > divisor, shifted, divisor)
        digit = xp.floor(rest / shifted)
        if x.dtype is float32:
            less = multiply_add(digit, -shifted, rest)
        else:  # the divisor needs two parts, and the quotient may have been rounded up to the next digit
            high = masked(shifted, -1 << 27)
            less = multiply_add(digit, high - shifted, multiply_add(digit, -high, rest))
            less = xp.where(less < 0, less + shifted, less)
        remainder.set(xp.where(unfinished, less, rest))
    return xp.astype(remainder.get(), x.dtype)
