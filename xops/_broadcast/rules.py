"""Elementwise functions where libraries or devices differ, written so that all give NumPy's bits."""

from __future__ import annotations

import math
from typing import Any

from xops._cast.minifloat import widen
from xops._core import dtypes
from xops._core.dtypes import DType, float64, int32


def _is(xp: Any, x: Any, value: int, dtype: DType) -> Any:
    return xp.equal(x, xp.constant(value, dtype))


def _integer_divmod(xp: Any, a: Any, b: Any, dtype: DType) -> tuple[Any, Any]:
    """Python's divmod, except that a zero divisor gives zeros and MIN // -1 wraps. Hardware traps on both."""
    zero, by_zero = xp.constant(0, dtype), _is(xp, b, 0, dtype)
    if dtype.kind == "u":
        quotient = xp.floor_divide(a, xp.where(by_zero, xp.constant(1, dtype), b))
    else:
        unsigned = dtypes.integer("u", dtype.bits)
        top, bottom = (xp.astype(xp.where(x < 0, -x, x), unsigned) for x in (a, b))
        size = xp.astype(xp.floor_divide(top, xp.where(by_zero, xp.constant(1, unsigned), bottom)), dtype)
        quotient = xp.where((a < 0) != (b < 0), xp.where(-size * b == a, -size, ~size), size)
    return xp.where(by_zero, zero, quotient), xp.where(
        by_zero, zero, xp.subtract(a, xp.multiply(quotient, b))
    )


def _float_remainder(xp: Any, a: Any, b: Any) -> tuple[Any, Any]:
    """C's fmod, and whether it has the wrong sign to be Python's remainder."""
    rest = xp.copysign(xp.remainder(xp.abs(a), xp.abs(b)), a)
    return rest, (rest != 0) & ((b < 0) != (rest < 0))


def remainder(xp: Any, a: Any, b: Any, dtype: DType) -> Any:
    if dtype.is_integer:
        return _integer_divmod(xp, a, b, dtype)[1]
    rest, wrong_sign = _float_remainder(xp, a, b)
    return xp.where(wrong_sign, rest + b, xp.where(rest == 0, xp.copysign(rest, b), rest))


def fmod(xp: Any, a: Any, b: Any, dtype: DType) -> Any:
    if dtype.is_float:
        return _float_remainder(xp, a, b)[0]
    rest = remainder(xp, a, b, dtype)
    return rest if dtype.kind == "u" else xp.where((rest != 0) & ((a < 0) != (b < 0)), rest - b, rest)


def exp2(xp: Any, x: Any, dtype: DType) -> Any:
    return xp.pow(xp.constant(2, dtype), x)


def deg2rad(xp: Any, x: Any, dtype: DType) -> Any:
    return x * (xp.constant(math.pi, dtype) / xp.constant(180, dtype))


def rad2deg(xp: Any, x: Any, dtype: DType) -> Any:
    return x * (xp.constant(180, dtype) / xp.constant(math.pi, dtype))


def heaviside(xp: Any, x: Any, at_zero: Any, dtype: DType) -> Any:
    return xp.where(x == 0, at_zero, xp.where(xp.isnan(x), x, xp.astype(x > 0, dtype)))


def floor_divide(xp: Any, a: Any, b: Any, dtype: DType) -> Any:
    if dtype.is_integer:
        return _integer_divmod(xp, a, b, dtype)[0]
    rest, wrong_sign = _float_remainder(xp, a, b)
    nearly = xp.divide(a - rest, b)
    nearly = xp.where(wrong_sign, nearly - 1, nearly)
    floor = xp.floor(nearly)
    floor = xp.where(nearly - floor > 0.5, floor + 1, floor)
    return xp.where(b == 0, a / b, xp.where(nearly == 0, xp.copysign(nearly, a / b), floor))


def _shift_count(xp: Any, count: Any, dtype: DType) -> tuple[Any, Any]:
    largest = xp.constant(dtype.bits - 1, dtype)
    in_range = xp.equal(xp.bitwise_and(count, largest), count)
    return xp.where(in_range, count, largest), in_range


def bitwise_left_shift(xp: Any, x: Any, count: Any, dtype: DType) -> Any:
    count, in_range = _shift_count(xp, count, dtype)
    return xp.where(in_range, xp.bitwise_left_shift(x, count), xp.constant(0, dtype))


def bitwise_right_shift(xp: Any, x: Any, count: Any, dtype: DType) -> Any:
    count, in_range = _shift_count(xp, count, dtype)
    shifted = xp.bitwise_right_shift(x, count)
    return shifted if dtype.kind == "i" else xp.where(in_range, shifted, xp.constant(0, dtype))


def pow(xp: Any, x: Any, exponent: Any, dtype: DType) -> Any:
    if dtype.is_float:
        return xp.pow(x, exponent)
    one = xp.constant(1, dtype)

    # Exponents past the width matter only modulo a power of two, so the rare long ones go on squaring.
    def multiply_in(result: Any, x: Any, bits: range) -> tuple[Any, Any]:
        for bit in bits:
            unset = _is(xp, xp.bitwise_and(exponent, xp.constant(1 << bit, dtype)), 0, dtype)
            result, x = xp.multiply(result, xp.where(unset, one, x)), xp.multiply(x, x)
        return result, x

    result, square = multiply_in(one, x, range(4))
    long = xp.greater(exponent, xp.constant(15, dtype))
    return xp.where_rare(
        long, lambda: multiply_in(result, square, range(4, dtype.max.bit_length()))[0], result
    )


def abs(xp: Any, x: Any, dtype: DType) -> Any:
    return x if dtype.kind == "u" else xp.abs(x)


def sign(xp: Any, x: Any, dtype: DType) -> Any:
    zero, one = xp.constant(0, dtype), xp.constant(1, dtype)
    if dtype.kind == "u":
        return xp.minimum(x, one)
    return xp.where(x > 0, one, xp.where(x < 0, -one, xp.where(x == 0, zero, x)))


def square(xp: Any, x: Any, dtype: DType) -> Any:
    return xp.multiply(x, x)


def reciprocal(xp: Any, x: Any, dtype: DType) -> Any:
    one = xp.constant(1, dtype)
    if dtype.is_float:
        return one / x
    return xp.where(xp.equal(abs(xp, x, dtype), one), x, xp.constant(0, dtype))


def fmax(xp: Any, a: Any, b: Any, dtype: DType) -> Any:
    return xp.where((b > a) | xp.isnan(a), b, a) if dtype.is_float else xp.maximum(a, b)


def fmin(xp: Any, a: Any, b: Any, dtype: DType) -> Any:
    return xp.where((b < a) | xp.isnan(a), b, a) if dtype.is_float else xp.minimum(a, b)


def next_small_float(xp: Any, a: Any, b: Any, dtype: DType) -> Any:
    """`nextafter` in a small float's own steps, which widening would lose."""
    carrier, sign_bit = dtypes.integer("i", dtype.bits), 1 << dtype.bits - 1
    start, goal = widen(xp, a, dtype), widen(xp, b, dtype)
    code, other = (xp.astype(xp.bitcast(x, carrier), int32) for x in (a, b))
    stepped = xp.where(
        start == 0, (other & sign_bit) | 1, xp.where((start < goal) == (start > 0), code + 1, code - 1)
    )
    if dtype.name.endswith("fnuz"):
        stepped = xp.where(
            (code & sign_bit - 1 == 1) & (stepped & 1 == 0) & (stepped < code), code & 0, stepped
        )
    stepped = xp.where(xp.isnan(goal) | (start == goal), other, xp.where(xp.isnan(start), code, stepped))
    return xp.bitcast(xp.astype(stepped, carrier), dtype)


def logaddexp(xp: Any, a: Any, b: Any, dtype: DType) -> Any:
    """In float64, as the final sum cancels where exp(a) + exp(b) is near 1.

    There the error is 4 float64 ULP of that sum's terms, rather than of the result.
    """
    a, b = xp.astype(a, float64), xp.astype(b, float64)
    high, low, zero = xp.where(a > b, a, b), xp.where(a > b, b, a), xp.constant(0, float64)
    gap = xp.where(xp.isinf(low) & (low == high), zero, low - high)
    ratio = xp.exp(gap)
    if dtype is float64:  # exp magnifies the rounding error of the gap, so that goes back in
        taken = gap - low
        lost = (low - (gap - taken)) - (high + taken)
        ratio = ratio + ratio * xp.where(xp.isfinite(lost), lost, zero)
    return xp.astype(high + xp.log1p(ratio), dtype)
