"""Casts in exact arithmetic: every value is a ratio of two Python integers until its one rounding."""

import math

import ml_dtypes
import numpy as np

WITH_INFINITY = ("float16", "bfloat16", "float32", "float64", "float8_e5m2")


def is_float(dtype):
    return "float" in np.dtype(dtype).name


def numbers(x):
    """The elements of `x`, in row-major order, as Python numbers of the same value."""
    with np.errstate(invalid="ignore"):  # widening a signalling NaN
        return (x.astype("float64") if is_float(x.dtype) else x).ravel().tolist()


def round_ratio(numerator, denominator, rounding):
    below, rest = divmod(numerator, denominator)
    if rest == 0 or rounding == "floor":
        return below
    if rounding == "ceil":
        return below + 1
    if rounding == "trunc":
        return below + (below < 0)
    if 2 * rest != denominator:
        return below + (2 * rest > denominator)
    return below + {"half_even": below % 2, "half_away": below >= 0}[rounding]


def to_integer(value, low, high, rounding, overflow, zero_point=0):
    if value != value:
        if overflow == "raise":
            raise OverflowError(value)
        return zero_point
    if abs(value) != math.inf:
        value = round_ratio(*value.as_integer_ratio(), rounding) + zero_point
    if low <= value <= high:
        return value
    if overflow == "raise":
        raise OverflowError(value)
    if overflow == "wrap":
        return (value - low) % (high - low + 1) + low
    return low if value < low else high


def nearest_float(magnitude, fraction_bits, least_exponent):
    """Rounds a positive finite number to nearest even, in a format that has no largest exponent."""
    numerator, denominator = magnitude.as_integer_ratio()
    exponent = numerator.bit_length() - denominator.bit_length()
    if numerator << max(-exponent, 0) < denominator << max(exponent, 0):
        exponent -= 1
    step = max(exponent, least_exponent) - fraction_bits
    steps = round_ratio(numerator << max(-step, 0), denominator << max(step, 0), "half_even")
    return steps << step if step >= 0 else math.ldexp(steps, step)


def to_floats(values, dtype, overflow):
    info = ml_dtypes.finfo(dtype)
    largest, fraction_bits, least_exponent = float(info.max), int(info.nmant), int(info.minexp)
    beyond = largest if overflow == "saturate" else math.inf if dtype in WITH_INFINITY else math.nan
    for value in values:
        if value == 0 or value != value:
            yield math.nan if value else float(value)
            continue
        magnitude = abs(value)
        if magnitude != math.inf:
            magnitude = nearest_float(magnitude, fraction_bits, least_exponent)
        if magnitude > largest and overflow == "raise":
            raise OverflowError(value)
        yield math.copysign(beyond if magnitude > largest else magnitude, value)


def from_numbers(values, shape, dtype, *, rounding=None, overflow=None):
    """An array of `dtype` from exact Python numbers (ints, floats and Fractions)."""
    dtype = np.dtype(dtype).name
    if dtype == "bool":
        cells = np.array([value != 0 for value in values], bool)
    elif is_float(dtype):
        overflow = overflow or ("ieee" if ml_dtypes.finfo(dtype).bits > 8 else "saturate")
        cells = np.array(list(to_floats(values, dtype, overflow)), "float64").astype(dtype)  # already exact
    else:
        rule = np.iinfo(dtype).min, np.iinfo(dtype).max, rounding or "trunc", overflow or "saturate"
        cells = np.array([to_integer(value, *rule) for value in values], dtype)
    return cells.reshape(shape)


def cast(x, dtype, *, rounding=None, overflow=None):
    return from_numbers(numbers(x), x.shape, dtype, rounding=rounding, overflow=overflow)
