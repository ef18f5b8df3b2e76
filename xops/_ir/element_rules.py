"""Elementwise functions where libraries or devices differ, written so that all give NumPy's bits."""

from __future__ import annotations

import math

import numpy as np

from xops._ir import dtypes
from xops._ir.dtypes import DType, float64
from xops._ir.element import by_library, element
from xops._ir.minifloat import widen
from xops._ir.namespace import Namespace, Value


def _is(xp: Namespace, x: Value, value: int, dtype: DType) -> Value:
    return xp.equal(x, xp.constant(value, dtype))


def _lift(xp: Namespace, x: Value, dtype: DType) -> Value:
    """A power of two that makes the last bit of `x` a normal number. It is 1 for all but the smallest."""
    info = np.finfo(dtype.numpy)
    factor = 2.0**info.nmant
    is_small = xp.abs(x) < factor * float(info.smallest_normal)
    return xp.where(is_small, xp.constant(factor, dtype), xp.constant(1, dtype))


def _integer_divmod(xp: Namespace, a: Value, b: Value, dtype: DType) -> tuple[Value, Value]:
    """Python's divmod, except that a zero divisor gives zeros and MIN // -1 wraps. Hardware traps on both."""
    zero, by_zero = xp.constant(0, dtype), _is(xp, b, 0, dtype)
    if dtype.kind == "u":
        quotient = xp.floor_divide(a, xp.where(by_zero, xp.constant(1, dtype), b))
    else:
        unsigned = dtypes.integer("u", dtype.bits)
        # For a negative n and a positive d, n // d is ~(~n // d).
        flip = xp.where(b < 0, xp.constant(-1, dtype), zero)
        negative, (top, bottom) = (a ^ flip) < flip, ((x ^ flip) - flip for x in (a, b))
        top, bottom = (xp.astype(x, unsigned) for x in (xp.where(negative, ~top, top), bottom))
        size = xp.astype(xp.floor_divide(top, xp.where(by_zero, xp.constant(1, unsigned), bottom)), dtype)
        quotient = xp.where(negative, ~size, size)
    return xp.where(by_zero, zero, quotient), xp.where(
        by_zero, zero, xp.subtract(a, xp.multiply(quotient, b))
    )


def _float_remainder(xp: Namespace, a: Value, b: Value) -> tuple[Value, Value]:
    """C's fmod, and whether it has the wrong sign to be Python's remainder."""
    rest = xp.copysign(xp.remainder(xp.abs(a), xp.abs(b)), a)
    return rest, (rest != 0) & ((b < 0) != (rest < 0))


def remainder(xp: Namespace, a: Value, b: Value, dtype: DType) -> Value:
    if dtype.is_integer:
        return _integer_divmod(xp, a, b, dtype)[1]
    if not xp.flushes(dtype):
        return _floored_remainder(xp, a, b)
    # C's remainder may be subnormal where Python's is not. Reducing `a` first keeps it from overflowing.
    lift = _lift(xp, b, dtype)
    reduced = _float_remainder(xp, xp.where(lift == 1, xp.constant(0, dtype), a), b * lift)[0]  # 0 is quick
    a = xp.where(lift == 1, a, reduced)
    return _floored_remainder(xp, a * lift, b * lift) / lift


def _floored_remainder(xp: Namespace, a: Value, b: Value) -> Value:
    rest, wrong_sign = _float_remainder(xp, a, b)
    return xp.where(wrong_sign, rest + b, xp.where(rest == 0, xp.copysign(rest, b), rest))


def fmod(xp: Namespace, a: Value, b: Value, dtype: DType) -> Value:
    if dtype.is_float:
        return _float_remainder(xp, a, b)[0]
    rest = remainder(xp, a, b, dtype)
    return rest if dtype.kind == "u" else xp.where((rest != 0) & ((a < 0) != (b < 0)), rest - b, rest)


def exp2(xp: Namespace, x: Value, dtype: DType) -> Value:
    return xp.pow(xp.constant(2, dtype), x)


def deg2rad(xp: Namespace, x: Value, dtype: DType) -> Value:
    return x * (xp.constant(math.pi, dtype) / xp.constant(180, dtype))


def rad2deg(xp: Namespace, x: Value, dtype: DType) -> Value:
    return x * (xp.constant(180, dtype) / xp.constant(math.pi, dtype))


def heaviside(xp: Namespace, x: Value, at_zero: Value, dtype: DType) -> Value:
    return xp.where(x == 0, at_zero, xp.where(xp.isnan(x), x, xp.astype(x > 0, dtype)))


def floor_divide(xp: Namespace, a: Value, b: Value, dtype: DType) -> Value:
    if dtype.is_integer:
        return _integer_divmod(xp, a, b, dtype)[0]
    if xp.flushes(dtype):  # a subnormal remainder still decides which way the quotient rounds
        lift = _lift(xp, b, dtype)
        lift = xp.where(xp.isinf(a * lift), xp.constant(1, dtype), lift)  # the quotient overflows anyway
        a, b = a * lift, b * lift
    rest, wrong_sign = _float_remainder(xp, a, b)
    nearly = xp.divide(a - rest, b)
    nearly = xp.where(wrong_sign, nearly - 1, nearly)
    floor = xp.floor(nearly)
    floor = xp.where(nearly - floor > 0.5, floor + 1, floor)
    return xp.where(b == 0, a / b, xp.where(nearly == 0, xp.copysign(nearly, a / b), floor))


def _shift_count(xp: Namespace, count: Value, dtype: DType) -> tuple[Value, Value]:
    largest = xp.constant(dtype.bits - 1, dtype)
    in_range = xp.equal(xp.bitwise_and(count, largest), count)
    return xp.where(in_range, count, largest), in_range


def bitwise_left_shift(xp: Namespace, x: Value, count: Value, dtype: DType) -> Value:
    count, in_range = _shift_count(xp, count, dtype)
    return xp.where(in_range, xp.bitwise_left_shift(x, count), xp.constant(0, dtype))


def bitwise_right_shift(xp: Namespace, x: Value, count: Value, dtype: DType) -> Value:
    count, in_range = _shift_count(xp, count, dtype)
    shifted = xp.bitwise_right_shift(x, count)
    return shifted if dtype.kind == "i" else xp.where(in_range, shifted, xp.constant(0, dtype))


def pow(xp: Namespace, x: Value, exponent: Value, dtype: DType) -> Value:
    if dtype.is_float:
        return xp.pow(x, exponent)
    one = xp.constant(1, dtype)

    # Exponents past the width matter only modulo a power of two, so the rare long ones go on squaring.
    def multiply_in(result: Value, x: Value, bits: range) -> tuple[Value, Value]:
        for bit in bits:
            unset = _is(xp, xp.bitwise_and(exponent, xp.constant(1 << bit, dtype)), 0, dtype)
            result, x = xp.multiply(result, xp.where(unset, one, x)), xp.multiply(x, x)
        return result, x

    result, square = multiply_in(one, x, range(4))
    long = xp.greater(exponent, xp.constant(15, dtype))
    return xp.where_rare(
        long, lambda: multiply_in(result, square, range(4, dtype.max.bit_length()))[0], result
    )


def abs(xp: Namespace, x: Value, dtype: DType) -> Value:
    return x if dtype.kind == "u" else xp.abs(x)


def sign(xp: Namespace, x: Value, dtype: DType) -> Value:
    zero, one = xp.constant(0, dtype), xp.constant(1, dtype)
    if dtype.kind == "u":
        return xp.minimum(x, one)
    return xp.where(x > 0, one, xp.where(x < 0, -one, xp.where(x == 0, zero, x)))


def square(xp: Namespace, x: Value, dtype: DType) -> Value:
    return xp.multiply(x, x)


def reciprocal(xp: Namespace, x: Value, dtype: DType) -> Value:
    one = xp.constant(1, dtype)
    if dtype.is_float:
        return one / x
    return xp.where(xp.equal(abs(xp, x, dtype), one), x, xp.constant(0, dtype))


def fmax(xp: Namespace, a: Value, b: Value, dtype: DType) -> Value:
    return xp.where((b > a) | xp.isnan(a), b, a) if dtype.is_float else xp.maximum(a, b)


def fmin(xp: Namespace, a: Value, b: Value, dtype: DType) -> Value:
    return xp.where((b < a) | xp.isnan(a), b, a) if dtype.is_float else xp.minimum(a, b)


def nextafter(xp: Namespace, a: Value, b: Value, dtype: DType) -> Value:
    if xp.flushes(dtype):
        return _next_by_bits(xp, a, b, xp.isnan(a), xp.isnan(b), dtype)
    return xp.nextafter(a, b)


@element(by_library)
def next_small_float(xp: Namespace, a: Value, b: Value, dtype: DType) -> Value:
    """`nextafter` in a small float's own steps, which widening would lose."""
    return _next_by_bits(xp, a, b, xp.isnan(widen(xp, a, dtype)), xp.isnan(widen(xp, b, dtype)), dtype)


def _next_by_bits(xp: Namespace, a: Value, b: Value, a_is_nan: Value, b_is_nan: Value, dtype: DType) -> Value:
    """`nextafter` in integer arithmetic, which flushes nothing."""
    carrier, sign_bit = dtypes.integer("i", dtype.bits), -1 << dtype.bits - 1
    working = dtypes.integer("i", max(dtype.bits, 32))
    code, other = (xp.astype(xp.bitcast(x, carrier), working) for x in (a, b))
    start, goal = (xp.where(x < 0, -(x & ~sign_bit), x) for x in (code, other))  # ordered as the floats are
    stepped = xp.where(
        start == 0, (other & sign_bit) | 1, xp.where((start < goal) == (start > 0), code + 1, code - 1)
    )
    if dtype.name.endswith("fnuz"):  # the code of -0.0 is their NaN
        stepped = xp.where(stepped == sign_bit, xp.constant(0, working), stepped)
    stepped = xp.where(b_is_nan, other, xp.where(a_is_nan, code, xp.where(start == goal, other, stepped)))
    return xp.bitcast(xp.astype(stepped, carrier), dtype)


def logaddexp(xp: Namespace, a: Value, b: Value, dtype: DType) -> Value:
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
    total = high + xp.log1p(ratio)
    if dtype is float64 and xp.flushes(dtype):  # a subnormal ratio still counts beside a small `high`
        lift, root = _lift(xp, high, dtype), xp.exp(gap / 2)
        lifted = (high * lift + xp.rounded(root * lift) * root) / lift
        total = xp.where(ratio == 0, lifted, total)
    return xp.astype(total, dtype)
