"""Floats narrower than float32, to and from float32 by their bits."""

from __future__ import annotations

from typing import NamedTuple

from xops._ir import dtypes
from xops._ir.dtypes import DType, bfloat16, float16, float32, int8, int16, int32
from xops._ir.namespace import Namespace, Value


class Layout(NamedTuple):
    """A format's fields, and its special codes without the sign."""

    mantissa: int
    bias: int
    overflow: int  # what a number too large becomes
    nan: int
    has_infinity: bool = False


LAYOUTS = {
    "float16": Layout(10, 15, 0x7C00, 0x7E00, has_infinity=True),
    "bfloat16": Layout(7, 127, 0x7F80, 0x7FC0, has_infinity=True),
    "float8_e5m2": Layout(2, 15, 0x7C, 0x7E, has_infinity=True),
    "float8_e4m3fn": Layout(3, 7, 0x7F, 0x7F),
    # In these two, the code that would be -0.0 is the only NaN.
    "float8_e4m3fnuz": Layout(3, 8, 0x80, 0x80),
    "float8_e5m2fnuz": Layout(2, 16, 0x80, 0x80),
    "float8_e8m0fnu": Layout(0, 127, 0xFF, 0xFF),  # with no sign and no zero
    "float4_e2m1fn": Layout(1, 1, 0x7, 0),
}
_INFINITY = 0x7F800000


def _carrier(dtype: DType) -> DType:
    return int16 if dtype.bits == 16 else dtypes.uint8


def narrow(xp: Namespace, x: Value, target: DType, saturate: bool = False) -> Value:
    """float32 `x` as `target`, rounded to nearest even. Overflow gives infinity, or NaN if it has none."""
    if saturate and (xp.converts(target) or target in (bfloat16, dtypes.e8m0)):
        x = xp.clip(x, xp.constant(target.min, float32), xp.constant(target.max, float32))
    if target is dtypes.e8m0:
        return _nearest_power(xp, x)
    if xp.converts(target):
        return xp.astype(x, target)
    mantissa, bias, _, nan, _ = LAYOUTS[target.name]
    bits, dropped = xp.bitcast(x, int32), 23 - mantissa
    if target is bfloat16:  # float32's own exponent, so the carry does all the work
        return _held(xp, xp.where(xp.isnan(x), xp.constant(nan, int32), _rounded(bits, dropped)), target)
    largest = (_last_code(target, saturate) << dropped) + (127 - bias << 23)
    size = xp.minimum(bits & 0x7FFFFFFF, xp.constant(largest, int32))
    # Adding a power of two whose spacing is the target's rounds to that, and leaves a count of steps.
    least = 128 - bias << 23
    power = xp.maximum(size & _INFINITY, xp.constant(least, int32)) + (dropped << 23)
    steps = xp.bitcast(xp.bitcast(size, float32) + xp.bitcast(power, float32), int32)
    code = steps + (steps >> dropped) - (least + (dropped << 23) >> dropped)
    return _signed(xp, code, bits, xp.isnan(x), int32, target)


def narrow_from_16_bits(xp: Namespace, x: Value, source: DType, target: DType, saturate: bool) -> Value:
    """As `narrow` for an 8-bit `target`, in lanes of 16 bits, of which a vector has twice as many."""
    own, (mantissa, bias, *_) = LAYOUTS[source.name], LAYOUTS[target.name]
    bits, rebias = xp.bitcast(x, int16), own.bias - bias
    largest = _last_code(target, saturate) + (rebias << mantissa) << own.mantissa - mantissa
    size = xp.minimum(bits & 0x7FFF, xp.constant(largest, int16))
    # `exact` is the code, with 8 bits of fraction.
    if rebias <= 0:  # the target has float16's exponents, and perhaps one more below
        exact = size + xp.minimum(size, xp.constant(0x400, int16)) if rebias else size
    else:
        least = rebias - mantissa << own.mantissa  # half of the smallest subnormal
        size = xp.maximum(size, xp.constant(least, int16)) - least
        if source is float16:
            size = (size | ((size & 7) + 7)) >> 3  # odd where inexact, so that it rounds as before
        doublings = xp.minimum(size >> 7, xp.constant(mantissa + 1, int16))
        exact = (size + 128 - (doublings << 7)) << doublings
    return _signed(xp, _rounded(exact, 8), bits, (bits & 0x7FFF) > own.overflow, int16, target)


def _last_code(target: DType, saturate: bool) -> int:
    return LAYOUTS[target.name].overflow - (saturate and not target.is_packed)


def _rounded(bits: Value, dropped: int) -> Value:
    return (bits + ((1 << dropped - 1) - 1) + ((bits >> dropped) & 1)) >> dropped


def _signed(xp: Namespace, code: Value, bits: Value, is_nan: Value, lane: DType, target: DType) -> Value:
    """The `target` whose size is in the low bits of `code`, and whose sign is that of `bits`."""
    nan, sign_bit = LAYOUTS[target.name].nan, 1 << target.bits - 1
    signed = code | ((bits >> lane.bits - target.bits) & sign_bit)
    if nan == sign_bit:
        signed = xp.where((code & 0xFF) == 0, code, signed)
    return _held(xp, xp.where(is_nan, xp.constant(nan, lane), signed), target)


def _held(xp: Namespace, code: Value, target: DType) -> Value:
    code = xp.astype(code, _carrier(target))
    return code if target.is_packed else xp.bitcast(code, target)


def from_bool(xp: Namespace, x: Value, target: DType) -> Value:
    mantissa, bias, *_ = LAYOUTS[target.name]
    return _held(xp, xp.astype(x, _carrier(target)) * (bias << mantissa), target)


def is_nonzero(xp: Namespace, x: Value, source: DType) -> Value:
    """For 8-bit `x`."""
    code = xp.bitcast(x, int8)
    return (code if LAYOUTS[source.name].nan == 0x80 else code & 0x7F) != 0


def widen(xp: Namespace, x: Value, source: DType) -> Value:
    """`x` as float32, exactly."""
    if source is dtypes.e8m0:
        return _power_of_two(xp, x)
    if xp.converts(source):
        return xp.astype(x, float32)
    mantissa, bias, overflow, nan, has_infinity = LAYOUTS[source.name]
    if source.bits == 8 and bias <= 15 and xp.converts(float16):
        return xp.astype(_as_float16(xp, x, source), float32) * 2.0 ** (15 - bias)
    code = xp.astype(xp.bitcast(x, _carrier(source)), int32)
    if source is bfloat16:
        return xp.bitcast(code << 16, float32)
    sign_bit = 1 << source.bits - 1
    size = code & sign_bit - 1
    subnormal = xp.bitcast(xp.astype(size, float32) * 2.0 ** (1 - bias - mantissa), int32)
    bits = xp.where(size < 1 << mantissa, subnormal, (size << 23 - mantissa) + (127 - bias << 23))
    if has_infinity:
        bits = xp.where(size >= overflow, bits | _INFINITY, bits)
    elif nan:
        bits = xp.where((code if nan == sign_bit else size) == nan, xp.constant(0x7FC00000, int32), bits)
    return xp.bitcast(bits | ((code & sign_bit) << 32 - source.bits), float32)


def _as_float16(xp: Namespace, x: Value, source: DType) -> Value:
    """The float16 with the fields of 8-bit `x`, whose value differs only by its bias."""
    mantissa, _, _, nan, has_infinity = LAYOUTS[source.name]
    code = xp.astype(xp.bitcast(x, int8), int16)
    bits = code << 10 - mantissa
    if not has_infinity:
        is_nan = (code & (0xFF if nan == 0x80 else nan)) == nan
        bits = xp.where(is_nan, xp.constant(LAYOUTS["float16"].nan, int16), bits & ~0x4000)
    return xp.bitcast(bits, float16)


def _nearest_power(xp: Namespace, x: Value) -> Value:
    """float32 `x` as e8m0. A tie goes up, zero becomes the least power, and a negative number NaN."""
    bits = xp.bitcast(x, int32)
    size = xp.minimum(bits & 0x7FFFFFFF, xp.constant(_INFINITY, int32))
    code = xp.where(size < 0x600000, xp.constant(0, int32), (size + 0x400000) >> 23)
    code = xp.where((bits < 0) & (size != 0), xp.constant(0xFF, int32), code)
    return xp.bitcast(xp.astype(code, dtypes.uint8), dtypes.e8m0)


def _power_of_two(xp: Namespace, x: Value) -> Value:
    code = xp.astype(xp.bitcast(x, dtypes.uint8), int32)
    bits = code << 23
    # The top bit of the mantissa makes the first code a subnormal, and the last NaN.
    return xp.bitcast(xp.where((code + 1 & 0xFE) == 0, bits | 0x400000, bits), float32)
