"""log, and the functions that are built on it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

from xops._ir.dtypes import float32, float64, int32
from xops._ir.polynomials import ATANH
from xops_backends.codegen.builder import Vec
from xops_backends.codegen.maths.exponentials import narrow_exp
from xops_backends.codegen.maths.floats import LN2, bias, bits, fraction_bits, multiply_add, polynomial

if TYPE_CHECKING:
    from xops_backends.codegen.vectors import Vectors

# log10(2) in two parts, the first short, so that powers of ten come out whole.
_LOG10_2_PARTS = (0.301025390625, 4.605038981195214e-06)
_SQUARE_MAY_OVERFLOW = 2.0**60


def _split_normal(xp: Vectors, x: Vec, terms: Sequence[float] = ()) -> tuple[Vec, Vec]:
    """n and log(m), where ``x = 2**n * m`` is positive and normal, and m is within a factor sqrt(2) of 1."""
    code = bits(xp, x)
    n = (code - bits(xp, xp.constant(math.sqrt(0.5), x.dtype))) >> fraction_bits(x)
    f = xp.bitcast(code - (n << fraction_bits(x)), x.dtype) - 1
    # log(1 + f) = 2 * atanh(s), and 2 * s = f - s * f, which leaves the rounding of s to a small term.
    s = f / (f + 2)
    square = s * s
    rest = polynomial(square, [2 * term for term in terms or ATANH[x.dtype]])
    return xp.astype(xp.astype(n, int32), x.dtype), multiply_add(s, multiply_add(square, rest, -f), f)


def _split(xp: Vectors, x: Vec) -> tuple[Vec, Vec]:
    subnormal = x < 2.0 ** (1 - bias(x))
    n, rest = _split_normal(xp, xp.where(subnormal, x * 2.0**64, x))
    return xp.where(subnormal, n - 64, n), rest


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
    n, rest = _split_normal(xp, total)
    lost = (x - (total - 1)) / total
    return _with_edges(xp, total, xp.copysign(multiply_add(n, LN2, rest + lost), x))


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


def pow(xp: Vectors, x: Vec, y: Vec) -> Vec:
    """For float32. The exponent magnifies the logarithm's error, so that is taken in float64."""
    size = xp.abs(x)
    wide = xp.astype(size, float64)
    n, rest = _split_normal(xp, wide, ATANH[float32])
    result = narrow_exp(xp, _with_edges(xp, wide, multiply_add(n, LN2, rest)) * xp.astype(y, float64))
    whole = xp.round(y) == y
    result = xp.where(whole & (xp.round(y * 0.5) != y * 0.5), xp.copysign(result, x), result)
    result = xp.where(~whole & (x < 0) & (size < math.inf), math.nan, result)
    return xp.where((y == 0) | (x == 1) | ((size == 1) & xp.isinf(y)), 1, result)
