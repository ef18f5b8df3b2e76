"""What a cast does to one element: rounding, saturation and NaN."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from xops._ir import graph, minifloat
from xops._ir.dtypes import FLOAT8, DType, bfloat16, bool_, float16, float32, float64, int32, int64, uint64
from xops._ir.element import element, flat
from xops._ir.functions import where
from xops._ir.graph import Node
from xops._ir.minifloat import LAYOUTS, narrow, widen
from xops._ir.namespace import Namespace, Value


def _of_conversion(node: Node, number: int, gradient: Node) -> Node:
    source, target, rounding, overflow = node.op.options
    part = graph.apply(convert, source, gradient, options=(target, source, rounding, "ieee"))
    if overflow != "saturate" or target.max > source.max:
        return part
    saturates = graph.apply(_exceeds, bool_, *node.args, options=(source, target))
    zero = graph.apply(
        convert, source, graph.constant(0.0, float64), options=(float64, source, rounding, "ieee")
    )
    return where(saturates, zero, part)


@element(flat)
def _exceeds(xp: Namespace, x: Value, source: DType, target: DType) -> Value:
    return xp.abs(widen(xp, x, source) if source.is_small_float else x) > target.max


@element(_of_conversion)
def convert(xp: Namespace, x: Value, source: DType, target: DType, rounding: str, overflow: str) -> Value:
    """`x` as `target`. Under overflow="raise" it is `fits` that objects; this saturates."""
    if source in FLOAT8 and target is bool_ and not xp.converts(source):
        return minifloat.is_nonzero(xp, x, source)
    if source in (float16, bfloat16) and target in FLOAT8 and not xp.converts(target):
        return minifloat.narrow_from_16_bits(xp, x, source, target, overflow == "saturate")
    if source.is_small_float:
        x, source = widen(xp, x, source), float32
    if target is bool_:
        return x if source is bool_ else xp.not_equal(x, xp.constant(0, source))
    if target.is_float:
        return _to_float(xp, x, source, target, saturate=overflow == "saturate")
    if source.is_float:
        return _saturated(xp, x, source, target, rounding)
    if source is not bool_ and overflow != "wrap":
        if source.min < target.min:
            x = xp.maximum(x, xp.constant(target.min, source))
        if source.max > target.max:
            x = xp.minimum(x, xp.constant(target.max, source))
    return xp.astype(x, target)


@element(flat)
def fits(xp: Namespace, x: Value, source: DType, target: DType, rounding: str) -> Value:
    """Whether `x` converts without overflow."""
    if source.is_small_float:
        x, source = widen(xp, x, source), float32
    if target.is_float:
        result = _to_float(xp, x, source, target, saturate=False)
        finite = xp.isfinite(widen(xp, result, target) if target.is_small_float else result)
        if not source.is_float:
            return finite
        if target.is_packed:  # it has no code for overflow; 7 is the tie that rounds past its largest
            return xp.abs(x) < 7.0
        keeps_infinity = not target.is_small_float or LAYOUTS[target.name].has_infinity
        return finite | (~xp.isfinite(x) if keeps_infinity else xp.isnan(x))
    if source.is_float:
        return _within(whole(xp, x, source, rounding), target)
    low, high = (
        xp.constant(end, source) for end in (max(source.min, target.min), min(source.max, target.max))
    )
    return xp.greater_equal(x, low) & xp.less_equal(x, high)


def whole(xp: Namespace, x: Value, dtype: DType, rounding: str) -> Value:
    """Float `x` rounded to a whole number."""
    if rounding == "half_away":
        # Just under a half: adding a half itself would carry the largest number below 0.5 up to 1.
        nearly_half = float(np.nextafter(dtype.numpy.type(0.5), 0))
        return xp.trunc(x + xp.copysign(xp.constant(nearly_half, dtype), x))
    rounded: Callable[[Value], Value] = getattr(xp, "round" if rounding == "half_even" else rounding)
    return rounded(x)


@element(flat)
def quantize(
    xp: Namespace, x: Value, scale: Value, zero: Value, working: DType, storage: DType, rounding: str
) -> Value:
    """The integer code of `x`."""
    shift, carrier, scale = xp.astype(zero, working), storage.carrier, divisor(xp, scale, working)
    ends = float(storage.min) - shift, float(storage.max) - shift
    if rounding.startswith("half"):
        steps = xp.divide_for_rounding(x, scale, *ends)
    else:
        steps = xp.clip(_unflushed_quotient(xp, x, scale, working), *ends)
    code = _as_integer(xp, steps, working, int64 if storage is int32 else carrier, rounding)
    return xp.add(xp.astype(code, carrier), xp.astype(zero, carrier))  # what wraps here wraps back


def divisor(xp: Namespace, scale: Value, dtype: DType) -> Value:
    """`scale`, or infinity in place of zero, so that every value gets the zero point."""
    return xp.where(scale == 0, xp.constant(math.inf, dtype), scale)


def _unflushed_quotient(xp: Namespace, x: Value, scale: Value, dtype: DType) -> Value:
    """``x / scale``, or a small normal number in place of a subnormal one, which floor and ceil must see."""
    quotient = xp.divide(x, scale)
    if not xp.flushes(dtype):
        return quotient
    info = np.finfo(dtype.numpy)
    lifted = xp.divide(x * 2.0 ** (info.nmant + 1), scale)
    return xp.where((quotient == 0) & (xp.abs(lifted) > float(info.smallest_normal)), lifted, quotient)


@element(flat)
def quantize_fits(
    xp: Namespace, steps: Value, zero: Value, working: DType, storage: DType, rounding: str
) -> Value:
    return _within(whole(xp, steps, working, rounding) + xp.astype(zero, working), storage)


def _within(x: Value, target: DType) -> Value:
    return (x >= float(target.min)) & (x < float(target.max + 1))  # both bounds are exact


def _as_integer(xp: Namespace, x: Value, source: DType, target: DType, rounding: str) -> Value:
    return xp.as_integer(x if rounding == "trunc" else whole(xp, x, source, rounding), target)


def _saturated(xp: Namespace, x: Value, source: DType, target: DType, rounding: str) -> Value:
    """`x` rounded, as the nearest value of the integer `target`."""
    limit = float(target.max + 1)
    largest = math.floor(np.nextafter(source.numpy.type(limit), 0))
    inside = xp.clip(x, xp.constant(float(target.min), source), xp.constant(float(largest), source))
    result = _as_integer(xp, inside, source, target, rounding)
    if largest == target.max:
        return result
    return xp.where(x >= limit, xp.constant(target.max, target), result)


def _to_float(xp: Namespace, x: Value, source: DType, target: DType, saturate: bool) -> Value:
    saturate = saturate and target.max <= source.max
    if not target.is_small_float:
        if saturate:
            x = xp.clip(x, xp.constant(target.min, source), xp.constant(target.max, source))
        return xp.astype(x, target)
    if source is bool_ and not xp.converts(target):
        return minifloat.from_bool(xp, x, target)
    # Only bfloat16 reaches past 2**24, where float32 starts to round an integer.
    if source is float64 or (target is bfloat16 and source.is_integer and source.bits > 16):
        x = _rounded_harmlessly(xp, x, source, target)
    else:
        x = xp.astype(x, float32)
    if not saturate and xp.converts(target) and not LAYOUTS[target.name].has_infinity:
        # Libraries disagree here: some saturate. The largest code is even only in e4m3fn.
        half_step = 2.0 ** (math.floor(math.log2(target.max)) - LAYOUTS[target.name].mantissa - 1)
        beyond = xp.greater if target.name == "float8_e4m3fn" else xp.greater_equal
        too_large = beyond(xp.abs(x), xp.constant(target.max + half_step, float32))
        x = xp.where(too_large, xp.constant(math.nan, float32), x)
    return narrow(xp, x, target, saturate)


def _rounded_harmlessly(xp: Namespace, x: Value, source: DType, target: DType) -> Value:
    """`x` as a float32 that rounds to the same `target`. The nearest does, unless it lands on a tie."""
    nearest = xp.astype(x, float32)
    is_doubtful = (xp.bitcast(nearest, int32) & 0xFFF) == 0  # as at every tie of every small float
    if target.min < 0:  # without a sign, even a zero may stand for too little
        is_doubtful = is_doubtful & (xp.abs(nearest) > (2.0**24 if source.is_integer else 0.0))
    return xp.where_rare(
        is_doubtful, lambda: _rounded_to_odd(xp, xp.astype(_sticky(xp, x, source), float64)), nearest
    )


def _rounded_to_odd(xp: Namespace, x: Value) -> Value:
    """float64 `x` as float32, odd where inexact, so that rounding it again is like rounding once."""
    nearest = xp.astype(x, float32)
    back, bits = xp.astype(nearest, float64), xp.bitcast(nearest, int32)
    odd = xp.bitcast(xp.where(xp.abs(back) < xp.abs(x), bits + 1, bits - 1), float32)
    adjust = (back != x) & ((bits & 1) == 0) & xp.isfinite(nearest)
    if xp.differentiated:  # adding the step keeps the gradient, but a library may flush so small a number
        odd = nearest - (xp.bitcast(bits, float32) - odd)
    return xp.where(adjust, odd, nearest)


def _sticky(xp: Namespace, x: Value, source: DType) -> Value:
    """`x` with any bits that float64 would lose folded into the lowest that it keeps."""
    if source.bits < 64 or source.is_float:
        return x
    bits = xp.astype(x, int64)
    large = (bits >> 53 != 0) if source is uint64 else (bits >> 53) != (bits >> 63)
    return xp.astype(xp.where(large, (bits | ((bits & 0x7FF) + 0x7FF)) & ~0x7FF, bits), source)
