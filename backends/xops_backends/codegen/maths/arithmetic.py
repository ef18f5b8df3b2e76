"""The maths functions that need no polynomial."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from xops._ir.dtypes import float32, float64
from xops_backends.codegen.builder import Variable, Vec
from xops_backends.codegen.maths.floats import bias, bits, multiply_add

if TYPE_CHECKING:
    from xops_backends.codegen.vectors import Vectors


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
    """For float32 that is not negative: long division in float64, where digits of 26 bits are exact."""
    x, y = xp.builder.matched(x, y)
    divisor = xp.astype(y, float64)
    remainder = Variable(xp.astype(xp.where((x < math.inf) & (y > 0), x, math.nan), float64))
    with xp.builder.repeat() as leave_if:
        rest = remainder.get()
        unfinished = rest >= divisor
        leave_if(~unfinished.any())
        excess = xp.maximum(((bits(xp, rest) - bits(xp, divisor)) >> 52) - 25, 0)
        shifted = xp.bitcast(bits(xp, divisor) + (excess << 52), float64)
        remainder.set(xp.where(unfinished, rest - xp.floor(rest / shifted) * shifted, rest))
    return xp.astype(remainder.get(), float32)
