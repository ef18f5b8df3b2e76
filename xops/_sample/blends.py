"""What `sample` and `resize` share: their dtypes, and the value between two elements."""

from __future__ import annotations

from xops._ir import graph
from xops._ir.conversions import convert
from xops._ir.dtypes import DType
from xops._ir.element import element, flat
from xops._ir.functions import by_formulas
from xops._ir.graph import Node
from xops._ir.means import float_for
from xops._ir.namespace import Namespace, Value


def result_dtype(source: DType, dtype: DType | None, method: str) -> DType:
    if source.kind == "c" and not (method == "nearest" and dtype is None):
        raise TypeError(f"x must hold real numbers, not {source}")
    if dtype is not None and dtype.kind == "c":
        raise TypeError(f"dtype must be real, not {dtype}")
    return dtype or (source if method == "nearest" else float_for(source))


def rounded(x: Node, target: DType) -> Node:
    return convert(x, target, "half_even" if target.is_integer else None)


def rounded_blend(x: Node, source: DType, target: DType) -> Node:
    """`rounded`, for an `x` that lies between values of `source`. Where those fit, it needs no clipping."""
    if source is target and target.is_integer and target.bits <= 16 and x.dtype.is_float:
        return graph.apply(_nearest_integer, target, x, options=(target,))
    return rounded(x, target)


@element(flat)
def _nearest_integer(xp: Namespace, x: Value, target: DType) -> Value:
    return xp.as_integer(xp.round(x), target)


def blend(low: Node, high: Node, share: Node, are_small: bool) -> Node:
    """The value at `share` of the way from `low` to `high`. Ends that `are_small` differ finitely."""
    return graph.apply(_step if are_small else _mix, low.dtype, low, high, share)


_SLOPE = by_formulas(
    lambda g, y, low, high, share: g * (1 - share),
    lambda g, y, low, high, share: g * share,
    lambda g, y, low, high, share: g * (high - low),
)


@element(_SLOPE)
def _step(xp: Namespace, low: Value, high: Value, share: Value) -> Value:
    return low + xp.rounded((high - low) * share)


@element(_SLOPE)
def _mix(xp: Namespace, low: Value, high: Value, share: Value) -> Value:
    """Equal ends give themselves, even infinite ones, and an end that has no share cannot leak a NaN."""
    mixed = xp.rounded(low * (1 - share)) + xp.rounded(high * share)
    is_low = (low == high) | (share == 0)
    if xp.differentiated:
        low = xp.where(xp.isfinite(mixed), xp.detach(low) + (mixed - xp.detach(mixed)), low)
    return xp.where(is_low, low, mixed)
