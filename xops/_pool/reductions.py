"""Max, min, sum, mean and lp as graphs: what is folded, in which dtype, and what is made of it."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from xops._cast.plan import constant, convert, widened
from xops._core import arguments, dtypes, graph
from xops._core.dtypes import DType, bool_, float32, float64, int16, int32, int64, uint8, uint64
from xops._core.graph import Node
from xops._pool.folds import Folding, identity

# A float32 sum of more terms than this drifts by more than its last few bits.
LONGEST_FLOAT32_SUM = 1024


class Groups(NamedTuple):
    """The windows or bags that a reduction runs over."""

    fold: Callable[[Folding, Sequence[Node]], list[Node]]
    counts: Sequence[Node]  # factors of the number of elements in each
    most: int  # a bound on that number
    typical: int
    present: Node | None = None  # which elements take part, if not all

    def of(self, *channels: tuple[str, Node]) -> list[Node]:
        """Fold each node by its kind."""
        kinds, nodes = zip(*channels)
        if self.present is not None:
            nodes = tuple(
                graph.where(self.present, x, graph.constant(identity(kind, x.dtype), x.dtype))
                for kind, x in channels
            )
        return self.fold(Folding(kinds, tuple(x.dtype for x in nodes)), nodes)


def product(factors: Sequence[Node], dtype: DType) -> Node:
    return functools.reduce(
        lambda a, b: graph.call("multiply", dtype, a, b), [convert(x, dtype) for x in factors]
    )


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
    squares_overflow = x.dtype.max > 1e19
    x = comparable(x)
    skipna = skipna and x.dtype.is_float
    if op in ("max", "min"):
        (value,) = groups.of(("nan" * skipna + op, x))
    elif op != "lp" and x.dtype.is_integer:
        value = _of_integers(x, op, groups, target, wraps=dtype is None)
    else:
        # Powers leave the range of float32 long before their root does.
        wide = op == "lp" and (1 if squares_overflow else 2) < p < math.inf
        rough = wide and target.is_float and float64 not in (x.dtype, target)
        value = _of_floats(x, op, groups, float64 if wide else target, skipna, p, rough)
    return convert(value, target, "half_even" if target.is_integer else None)


def float_accumulator(source: DType, target: DType, groups: Groups) -> DType:
    wide = float64 in (source, target) or target.is_integer or (source.is_integer and source.bits >= 32)
    return float64 if wide or groups.typical > LONGEST_FLOAT32_SUM or groups.most > 1 << 22 else float32


def _of_floats(
    x: Node, op: str, groups: Groups, target: DType, skipna: bool, p: float, rough: bool = False
) -> Node:
    """`rough` says that float64 is used for its range alone."""
    working = float_accumulator(x.dtype, target, groups)
    x = convert(x, working)
    if op == "lp" and p == math.inf:
        return groups.of(("nan" * skipna + "max", graph.call("abs", working, x)))[0]
    missing = graph.call("isnan", bool_, x)
    if skipna:  # before the power, whose slope at NaN would spoil the gradient
        x = graph.where(missing, constant(0.0, working), x)
    terms = _power(graph.call("abs", working, x), p, rough) if op == "lp" else x
    if not skipna:
        (total,) = groups.of(("sum", terms))
        count = product(groups.counts, working) if op == "mean" else total
    else:
        if op == "sum":
            return groups.of(("sum", terms))[0]
        channels = [("sum", terms), ("sum", convert(graph.call("logical_not", bool_, missing), working))]
        if groups.counts:  # padding counts, so the divisor is not the number of values seen
            channels.append(("sum", convert(missing, working)))
        total, count, *skipped = groups.of(*channels)
        total = graph.where(
            graph.call("equal", bool_, count, constant(0.0, working)), constant(math.nan, working), total
        )
        if skipped:
            count = graph.call("subtract", working, product(groups.counts, working), *skipped)
    if op == "lp":
        return graph.apply(
            _root, working, total, constant(1 / p, working), options=(p if p in (1, 2) else None, rough)
        )
    return graph.call("divide", working, total, count) if op == "mean" else total


def _power(x: Node, p: float, rough: bool) -> Node:
    if p == int(p) and p <= 16:
        return graph.apply(whole_power, x.dtype, x, options=(int(p),))
    return graph.apply(raised, x.dtype, x, constant(p, x.dtype), options=(rough,))


def raised(xp: Any, x: Any, exponent: Any, rough: bool) -> Any:
    """Kernels take an exact float64 power one element at a time, which is many times slower."""
    return xp.exp(xp.log(x) * exponent) if rough and not xp.differentiated else xp.pow(x, exponent)


def whole_power(xp: Any, x: Any, exponent: int) -> Any:
    if exponent == 1:
        return x
    half = whole_power(xp, x, exponent // 2)
    square = xp.multiply(half, half)
    return xp.multiply(square, x) if exponent % 2 else square


def _root(xp: Any, total: Any, inverse: Any, p: float | None, rough: bool) -> Any:
    if p == 1:
        return total
    # The slope at zero is infinite, which would make the gradient of a window of zeros NaN.
    base = xp.where(total == 0, inverse, total) if xp.differentiated else total
    root = xp.sqrt(base) if p == 2 else raised(xp, base, inverse, rough)
    return xp.where(total == 0, xp.detach(total), root) if xp.differentiated else root


def _of_integers(x: Node, op: str, groups: Groups, target: DType, wraps: bool) -> Node:
    reach = groups.most * max(x.dtype.max, -x.dtype.min)
    if op == "sum" and wraps and reach > int64.max:
        return convert(groups.of(("sum", convert(x, int64, overflow="wrap")))[0], target, overflow="wrap")
    if target.is_float and reach > int64.max:
        return _of_floats(x, op, groups, float64, False, 1)
    if reach > int64.max or (op == "mean" and not target.is_float and reach >= 1 << 51):
        return _in_two_halves(x, op, groups, target)
    (total,) = groups.of(("sum", convert(x, next(d for d in (int16, int32, int64) if reach <= d.max))))
    if op == "sum":
        return total
    # Below these bounds a quotient is never rounded onto a tie, or off one.
    working = float32 if reach < 1 << (24 if target is float32 else 22) and target is not float64 else float64
    return graph.call("divide", working, convert(total, working), product(groups.counts, working))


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
    mean = graph.apply(_rounded_quotient, int64, high, low, product(groups.counts, int64))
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
