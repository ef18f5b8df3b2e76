"""log, and the functions that are built on it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

from xops._ir.dtypes import float32, float64, int32
from xops._ir.polynomials import ATANH, ATANH_TAIL
from xops_backends.codegen.builder import Vec
from xops_backends.codegen.maths.exponentials import LN2_PARTS, exp2, exp_of_sum, narrow_exp
from xops_backends.codegen.maths.floats import (
    LN2,
    bias,
    bits,
    exact_product,
    fraction_bits,
    less_product,
    multiply_add,
    ordered_sum,
    polynomial,
)

if TYPE_CHECKING:
    from xops_backends.codegen.vectors import Vectors

# log10(2) in two parts, the first short, so that powers of ten come out whole.
_LOG10_2_PARTS = (0.301025390625, 4.605038981195214e-06)
_TWO_THIRDS_PARTS = (2 / 3, 2.0**-53 / 3)
_SQUARE_MAY_OVERFLOW = 2.0**60


def _fields_of_normal(xp: Vectors, x: Vec) -> tuple[Vec, Vec]:
    """n and f, where the positive normal ``x = 2**n * (1 + f)``, and 1 + f is within sqrt(2) times of 1."""
    code = bits(xp, x)
    n = (code - bits(xp, xp.constant(math.sqrt(0.5), x.dtype))) >> fraction_bits(x)
    return xp.astype(xp.astype(n, int32), x.dtype), xp.bitcast(code - (n << fraction_bits(x)), x.dtype) - 1


def _fields(xp: Vectors, x: Vec) -> tuple[Vec, Vec]:
    subnormal = x < 2.0 ** (1 - bias(x))
    n, f = _fields_of_normal(xp, xp.where(subnormal, x * 2.0**64, x))
    return xp.where(subnormal, n - 64, n), f


def _small_log1p(f: Vec, terms: Sequence[float] = ()) -> Vec:
    # log(1 + f) = 2 * atanh(s), and 2 * s = f - s * f, which leaves the rounding of s to a small term.
    s = f / (f + 2)
    square = s * s
    rest = polynomial(square, [2 * term for term in terms or ATANH[f.dtype]])
    return multiply_add(s, multiply_add(square, rest, -f), f)


def _split(xp: Vectors, x: Vec) -> tuple[Vec, Vec]:
    """n and log(m), where ``x = 2**n * m``."""
    n, f = _fields(xp, x)
    return n, _small_log1p(f)


def _with_edges(xp: Vectors, x: Vec, result: Vec) -> Vec:
    """`result` where x is positive and finite, and elsewhere what any logarithm of x is."""
    below = xp.where(x == 0, xp.constant(-math.inf, x.dtype), math.nan)
    return xp.where(x > 0, xp.where(x < math.inf, result, x), below)


def log(xp: Vectors, x: Vec) -> Vec:
    n, rest = _split(xp, x)
    return _with_edges(xp, x, multiply_add(n, LN2, rest))


def log2(xp: Vectors, x: Vec) -> Vec:
    n, rest = _split(xp, x)
    return _with_edges(xp, x, multiply_add(rest, 1 / LN2, n))


def log10(xp: Vectors, x: Vec) -> Vec:
    (n, rest), (high, low) = _split(xp, x), _LOG10_2_PARTS
    return _with_edges(xp, x, multiply_add(n, high, multiply_add(rest, math.log10(math.e), n * low)))


def log1p(xp: Vectors, x: Vec) -> Vec:
    total = x + 1
    n, f = _fields_of_normal(xp, total)
    lost = (x - (total - 1)) / total
    return _with_edges(xp, total, xp.copysign(multiply_add(n, LN2, _small_log1p(f) + lost), x))


def _log1p_or_log_twice(xp: Vectors, excess: Vec, x: Vec) -> Vec:
    """log1p(excess), which tends to log(2 * x) as x grows."""
    huge = x > _SQUARE_MAY_OVERFLOW
    result = log1p(xp, xp.where(huge, x, excess))
    return xp.where(huge, result + LN2, result)


def asinh(xp: Vectors, x: Vec) -> Vec:
    size, square = xp.abs(x), x * x
    return xp.copysign(_log1p_or_log_twice(xp, size + square / (xp.sqrt(square + 1) + 1), size), x)


def acosh(xp: Vectors, x: Vec) -> Vec:
    past = xp.where(x < 1, math.nan, x - 1)
    return _log1p_or_log_twice(xp, past + xp.sqrt(multiply_add(past, past, past + past)), x)


def atanh(xp: Vectors, x: Vec) -> Vec:
    size = xp.abs(x)
    return xp.copysign(log1p(xp, (size + size) / (1 - size)) * 0.5, x)


def _long_log(xp: Vectors, x: Vec) -> tuple[Vec, Vec]:
    """log of a positive float64 to 63 bits, as the sum of two floats."""
    n, f = _fields(xp, x)
    # log(1 + f) = 2 * s + s**3 * (2 / 3 + s**2 * tail), where only the tail is small enough to be rounded.
    inverse = 1 / (f + 2)
    s = f * inverse
    s_lost = less_product(xp, multiply_add(s, -2, f), s, f) * inverse
    square, square_lost = exact_product(xp, s, s)
    cube, cube_lost = exact_product(xp, square, s)
    tail = polynomial(square, [2 * term for term in ATANH_TAIL[float64]])
    factor, factor_lost = ordered_sum(xp.constant(_TWO_THIRDS_PARTS[0], float64), square * tail)
    rest, low = exact_product(xp, cube, factor)
    low = multiply_add(cube, factor_lost + _TWO_THIRDS_PARTS[1], low)
    low = multiply_add(multiply_add(square_lost, s, cube_lost), factor, low)
    low = multiply_add(s_lost, polynomial(square, (2, 2, 2)), low)
    small, small_lost = ordered_sum(s + s, rest)
    high, lost = ordered_sum(n * LN2_PARTS[float64][0], small)
    return high, multiply_add(n, LN2_PARTS[float64][1], lost + (small_lost + low))


def _power_of_size(xp: Vectors, size: Vec, y: Vec) -> Vec:
    """The exponent magnifies the logarithm's error, so that is taken to more bits than the result has."""
    if size.dtype is float32:
        wide = xp.astype(size, float64)
        n, f = _fields_of_normal(xp, wide)
        logarithm = multiply_add(n, LN2, _small_log1p(f, ATANH[float32]))
        return narrow_exp(xp, _with_edges(xp, wide, logarithm) * xp.astype(y, float64))
    high, low = _long_log(xp, size)
    product, lost = exact_product(xp, _with_edges(xp, size, high), y)
    return exp_of_sum(xp, product, multiply_add(low, y, lost))


def pow(xp: Vectors, x: Vec, y: Vec) -> Vec:
    if x.ref == xp.constant(2, x.dtype).ref:  # the rule of exp2, which not all libraries have
        return exp2(xp, y)
    if x.lanes < y.lanes:  # with no branch around it, the logarithm can be lifted out of the loop
        return xp.where(y == 1, x, _signed_power(xp, x, y))
    return xp.where_rare(y != 1, lambda: _signed_power(xp, x, y), x)


def _signed_power(xp: Vectors, x: Vec, y: Vec) -> Vec:
    size = xp.abs(x)
    result = xp.where((y == 0) | (size == 1), 1, _power_of_size(xp, size, y))

    def of_negative() -> Vec:
        whole = xp.round(y) == y
        signed = xp.where(whole & (xp.round(y * 0.5) != y * 0.5), -result, result)
        return xp.where(~whole & (x < 0) & (size < math.inf), math.nan, signed)

    return xp.where_rare(xp.signbit(x), of_negative, result)
