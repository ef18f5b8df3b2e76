"""Max, min, sum, mean and lp as graphs: what is folded, in which dtype, and what is made of it."""

from __future__ import annotations

import math
from typing import Any

from xops._cast.plan import constant, convert, widened
from xops._core import arguments, dtypes, graph
from xops._core.dtypes import DType, bool_, float32, float64, int16, int32, int64, uint8, uint64
from xops._core.graph import Node
from xops._pool import sums
from xops._pool.groups import Groups


def comparable(x: Node) -> Node:
    """`x` in a dtype that has a maximum."""
    if x.dtype.kind == "c":
        raise TypeError(f"x must hold real numbers, not {x.dtype}")
    return convert(x, uint8) if x.dtype is bool_ else widened(x)


def result_dtype(source: DType, op: str) -> DType:
    if source.is_float or op in ("max", "min"):
        return source
    if op == "sum":
        return uint64 if source.kind == "u" else int64
    return float64 if source.bits >= 32 else float32


def reduce(
    x: Node, op: str, groups: Groups, dtype: DType | None = None, skipna: bool = False, p: float = 2
) -> Node:
    target = dtype or result_dtype(x.dtype, op)
    if op in ("max", "min") and target is x.dtype and target.is_float:  # a selected infinity stays one
        return convert(groups.of(("nan" * skipna + op, widened(x)))[0], target, overflow="ieee")
    source, x = x.dtype, comparable(x)
    skipna = skipna and x.dtype.is_float
    if op in ("max", "min"):
        (value,) = groups.of(("nan" * skipna + op, x))
    elif op == "lp":
        value = sums.norm(x, source, target, groups, skipna, p)
    elif x.dtype.is_integer:
        value = _of_integers(x, op, groups, target, wraps=dtype is None)
    else:
        value = (sums.mean if op == "mean" else sums.summed)(x, source, target, groups, skipna)
    return convert(value, target, "half_even" if target.is_integer else None)


def _of_integers(x: Node, op: str, groups: Groups, target: DType, wraps: bool) -> Node:
    reach = groups.most * max(x.dtype.max, -x.dtype.min)
    if op == "sum" and wraps and reach > int64.max:
        return convert(groups.of(("sum", convert(x, int64, overflow="wrap")))[0], target, overflow="wrap")
    if target.is_float and reach > int64.max:
        return (sums.mean if op == "mean" else sums.summed)(x, x.dtype, float64, groups, False)
    if reach > int64.max or (op == "mean" and not target.is_float and reach >= 1 << 51):
        return _in_two_halves(x, op, groups, target)
    (total,) = groups.of(("sum", convert(x, next(d for d in (int16, int32, int64) if reach <= d.max))))
    if op == "sum":
        return total
    # Below these bounds a quotient is never rounded onto a tie, or off one.
    working = float32 if reach < 1 << (24 if target is float32 else 22) and target is not float64 else float64
    return graph.call("divide", working, convert(total, working), groups.size(working))


def _in_two_halves(x: Node, op: str, groups: Groups, target: DType) -> Node:
    """An exact sum or mean whose total may need more than 64 bits."""
    if groups.most >= 1 << 30:
        raise ValueError(
            f"an exact {op} of {x.dtype} is limited to windows of 2**30 elements, not {groups.most}"
        )
    unsigned = x.dtype is uint64
    x = convert(x, int64, overflow="wrap")
    high, low = groups.of(
        *(("sum", graph.apply(_half, int64, x, options=(upper, unsigned))) for upper in (True, False))
    )
    if op == "sum":
        result = uint64 if target.kind == "u" else int64
        return graph.apply(_saturated_total, result, high, low, options=(result,))
    mean = graph.apply(_rounded_quotient, int64, high, low, groups.size(int64))
    return convert(mean, uint64, overflow="wrap") if unsigned else mean


def _half(xp: Any, x: Any, upper: bool, unsigned: bool) -> Any:
    return x >> 32 if upper and not unsigned else (x >> 32 if upper else x) & 0xFFFFFFFF


def _saturated_total(xp: Any, high: Any, low: Any, dtype: DType) -> Any:
    total, high = xp.astype((high << 32) + low, dtype), high + (low >> 32)
    total = xp.where(high > dtype.max >> 32, xp.constant(dtype.max, dtype), total)
    return xp.where(high < dtype.min >> 32, xp.constant(dtype.min, dtype), total)


def _rounded_quotient(xp: Any, high: Any, low: Any, count: Any) -> Any:
    """``(high * 2**32 + low) / count`` by long division, rounded half to even."""
    count = xp.maximum(count, xp.constant(1, int64))  # a lane past the end may hold anything
    high = high + (low >> 32) + (count << 31)  # lifted, since `//` takes nothing negative
    rest = (high % count << 32) + (low & 0xFFFFFFFF)
    quotient = ((high // count - (1 << 31)) << 32) + rest // count
    return quotient + xp.astype(rest % count * 2 + (quotient & 1) > count, int64)


def clamp_limits(clamp: Any) -> tuple[Any, Any]:
    """The two ends of `clamp`, infinite where there is none."""
    if not arguments.is_sequence(clamp) or len(clamp) != 2:
        raise (ValueError if arguments.is_sequence(clamp) else TypeError)(
            f"clamp must be (low, high), not {clamp!r}"
        )
    low, high = (
        far if end is None else arguments.real(end, "clamp") for end, far in zip(clamp, (-math.inf, math.inf))
    )
    if not low <= high:
        raise ValueError(f"clamp {clamp!r} must have low <= high")
    return low, high


def clamped(x: Node, clamp: Any) -> Node:
    if clamp is None:
        return x
    low, high = clamp_limits(clamp)
    values = comparable(x)
    if x.dtype.is_float:
        ends = [
            widened(constant(float(end), x.dtype if x.dtype.bits > 8 else float32)) for end in (low, high)
        ]
    else:
        low, high = (min(max(end, x.dtype.min), x.dtype.max) for end in (low, high))
        if math.ceil(low) > math.floor(high):
            raise ValueError(f"clamp {clamp!r} holds no value of {x.dtype}")
        ends = [graph.constant(end, values.dtype) for end in (math.ceil(low), math.floor(high))]
    fits = x.dtype.is_float and all(math.isinf(end) or abs(end) <= x.dtype.max for end in (low, high))
    return convert(
        graph.call("clip", values.dtype, values, *ends), x.dtype, overflow="ieee" if fits else None
    )


def optional_dtype(name: str | None) -> DType | None:
    dtype = None if name is None else dtypes.named(name)
    if dtype is not None and dtype.kind == "c":
        raise TypeError(f"dtype must be real, not {dtype}")
    return dtype
