"""Elementwise functions that are made of the plain ones."""

from __future__ import annotations

import math
import operator

import numpy as np

from xops._broadcast.refusals import NotTraceable
from xops._broadcast.spellings import basics, formulas, indexing, shaping
from xops._broadcast.spellings.basics import Given, array, asked, call, cast, current, dtype_of
from xops._broadcast.spellings.formulas import Real, apply, evaluated
from xops._broadcast.stand_in import Traced
from xops._cast.straight_through import is_differentiated
from xops._ir import dtypes
from xops._runtime.dialects import Form, spelled


def plain(x: Given, name: str, other: Given = None) -> Traced:
    return call(name, x) if other is None else call(name, x, other)


def _shared_at_ties(best: Real, a: Real, b: Real) -> Real:
    return formulas.where(apply("equal", a - b, 0), a + (b - a) * 0.5, best)


def extreme_of_two(x: Given, other: Given, is_largest: bool) -> Traced:
    """torch's `maximum` or `minimum`, which give each side of a tie half of the gradient."""
    best = call("maximum" if is_largest else "minimum", x, other)
    if not (dtype := dtype_of(best)).is_float or not is_differentiated(best):
        return best
    return evaluated(_shared_at_ties, dtype, [best, cast(x, dtype), cast(other, dtype)])


def clip(x: Given, min: Given = None, max: Given = None, form: Form = "method") -> Traced:
    return current().apply(spelled("clip", form), x, min, max)


def where(condition: Given, x: Given = None, other: Given = None) -> Traced:
    if x is None or other is None:
        raise NotTraceable("where(condition), whose shape depends on values,", "use where(condition, a, b)")
    return call("where", condition, x, other)


def masked_fill(x: Given, mask: Given, value: Given) -> Traced:
    x = array(x)
    return call("where", mask, indexing.assigned(value, dtype_of(x)), x)


def _add_scaled(x: Real, other: Real, alpha: Real) -> Real:
    return x + alpha * other


def add(x: Given, other: Given, alpha: Given = 1, name: str = "add") -> Traced:
    result = call(name, x, other)
    if alpha == 1:
        return result
    if not (dtype := dtype_of(result)).is_float:
        return call(name, x, cast(other, dtype) * alpha)
    # torch makes this one multiply-add, whose product float64 holds exactly.
    operands = [cast(y, dtype) for y in (x, other, alpha if name == "add" else -alpha)]
    return cast(evaluated(_add_scaled, dtypes.float64, operands), dtype)


def divide(x: Given, other: Given, rounding_mode: str | None = None) -> Traced:
    if rounding_mode not in (None, "floor", "trunc"):
        raise ValueError(f"broadcast: rounding_mode must be 'floor' or 'trunc', not {rounding_mode!r}")
    if rounding_mode is None:
        return call("divide", x, other)
    floor = call("floor_divide", x, other)
    if rounding_mode == "floor":
        return floor
    if dtype_of(floor).is_float:
        return call("trunc", call("divide", x, other))
    return floor + ((floor < 0) & (call("remainder", x, other) != 0))


def add_product(x: Given, tensor1: Given, tensor2: Given, value: Given = 1, divides: bool = False) -> Traced:
    dtype = dtype_of(call("add", x, call("divide" if divides else "multiply", tensor1, tensor2)))
    x, a, b = (cast(y, basics.wide(dtype) if dtype.is_float else dtype) for y in (x, tensor1, tensor2))
    return cast(x + (a * value / b if divides else a * value * b), dtype)


def _lerp(x: Real, end: Real, weight: Real) -> Real:
    return formulas.where(apply("abs", weight) < 0.5, x + weight * (end - x), end - (end - x) * (1 - weight))


def lerp(x: Given, end: Given, weight: Given) -> Traced:
    return evaluated(_lerp, asked("tanh", dtype_of(array(x))), [x, end, weight])


def rounded(x: Given, decimals: Given = 0) -> Traced:
    x, decimals = array(x), operator.index(decimals)
    dtype = dtype_of(x)
    if decimals == 0 or (decimals > 0 and dtype.is_integer):
        return basics.copy(call("round", x))
    if x._trace.dialect.methods == "Tensor" or not dtype.is_float:  # NumPy rounds each step of a float16
        x = cast(x, basics.wide(dtype) if dtype.is_float else dtypes.float64)
    scale = 10.0 ** abs(decimals)
    x = call("round", x * scale) / scale if decimals > 0 else call("round", x / scale) * scale
    return cast(x if dtype.is_float or dtype.bits == 64 else cast(x, dtypes.int64), dtype)  # which wraps


def sign(x: Given) -> Traced:
    """torch's, which is 0 for NaN."""
    x = array(x)
    return call("sign", call("where", x == x, x, 0) if dtype_of(x).is_float else x)


def fraction(x: Given) -> Traced:
    return array(x) - call("trunc", x)


def nan_to_num(
    x: Given, nan: Given = 0.0, posinf: Given = None, neginf: Given = None, copy: bool = True
) -> Traced:
    x = result = array(x)
    if (dtype := dtype_of(x)).is_float:
        high, low = dtype.max if posinf is None else posinf, dtype.min if neginf is None else neginf
        for is_hit, value in (
            (x != x, 0.0 if nan is None else nan),
            (x == math.inf, high),
            (x == -math.inf, low),
        ):
            result = call("where", is_hit, cast(value, dtype), result)
    return basics.scalar_if_0d(basics.copy(result)) if copy else basics.store(x, result)


def is_infinity(x: Given, sign: int) -> Traced:
    return call("isinf", x) & (call("sign", x) == sign)


def isclose(
    x: Given, other: Given, rtol: Given = 1e-5, atol: Given = 1e-8, equal_nan: bool = False
) -> Traced:
    if isinstance(other, int):
        other = float(other)
    elif not isinstance(other, float) and not dtype_of(other := array(other)).is_float:
        other = other * 1.0
    x = array(x)
    near = abs(x - other) <= atol + rtol * abs(other)
    close = (near & call("isfinite", array(other))) | (x == other)
    return close | ((x != x) & call("isnan", array(other))) if equal_nan else close


def select(condlist: Given, choicelist: Given, default: Given = 0) -> Traced:
    choices = [x if type(x) in (int, float) else array(x) for x in (*choicelist, default)]
    dtype = dtypes.resolve(np.result_type(*[dtype_of(x).numpy if type(x) is Traced else x for x in choices]))
    result = cast(choices.pop(), dtype)
    for condition, choice in reversed(list(zip(condlist, choices, strict=True))):
        result = call("where", condition, cast(choice, dtype), result)
    return result


def bitwise_count(x: Given) -> Traced:
    """The set bits of the magnitude. Neighbouring counts are added in fields that double in width."""
    x = array(x)
    if (dtype := dtype_of(x)).is_float:
        raise TypeError(f"broadcast: bitwise_count is not defined for {dtype}")
    unsigned = dtypes.integer("u", dtype.bits)
    bits, ones = cast(abs(x) if dtype.kind == "i" else x, unsigned), unsigned.max
    bits = bits - ((bits >> 1) & ones // 3)
    bits = (bits & ones // 5) + ((bits >> 2) & ones // 5)
    bits = (bits + (bits >> 4)) & ones // 17
    return cast((bits * (ones // 255)) >> (dtype.bits - 8), dtypes.uint8)


def float_power(x: Given, other: Given) -> Traced:
    return call(
        "pow", cast(x, dtypes.float64), other if type(other) is float else cast(other, dtypes.float64)
    )


def outer(x: Given, other: Given) -> Traced:
    return shaping.ravel(x)[:, None] * shaping.ravel(other)


def _rsqrt(x: Real) -> Real:
    return 1 / apply("sqrt", x)


def rsqrt(x: Given) -> Traced:
    return evaluated(_rsqrt, asked("exp", dtype_of(array(x))), [x])


def _cube_root(x: Real) -> Real:
    guess = apply("copysign", apply("pow", apply("abs", x), 1 / 3), x)
    better = guess - (guess - x / (guess * guess)) / 3  # one step of Newton's method
    return formulas.where(apply("isfinite", better), better, guess)


def cube_root(x: Given) -> Traced:
    return evaluated(_cube_root, asked("tanh", dtype_of(array(x))), [x])


def _sinc(x: Real) -> Real:
    is_zero = apply("equal", x, 0)
    angle = formulas.where(is_zero, 1, x) * math.pi
    return formulas.where(is_zero, 1, apply("sin", angle) / angle)


def sinc(x: Given) -> Traced:
    return evaluated(_sinc, dtype_of(array(x) * 1.0), [x])


def _logit(x: Real, eps: Real | None) -> Real:
    if eps is not None:
        x = formulas.where(x < eps, eps, formulas.where(x > 1 - eps, 1 - eps, x))
    return apply("log", x / (1 - x))


def logit(x: Given, eps: Given = None) -> Traced:
    return evaluated(_logit, asked("tanh", dtype_of(array(x))), [x, eps])
