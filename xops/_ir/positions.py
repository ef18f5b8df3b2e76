"""The element logic of the index rule, which turns an index into a position along an axis of size `n`.

Each step leaves an integer in [0, n) as it is, and no check fails for one. Kernels count on that.
"""

from __future__ import annotations

from xops._ir.dtypes import DType, int64, uint64
from xops._ir.element import element, flat
from xops._ir.namespace import Namespace, Value


@element(flat)
def from_start(xp: Namespace, index: Value, n: Value, dtype: DType, wraps: bool) -> Value:
    """`index` counted from the start. It lies in [0, n) just if it is valid."""
    if dtype.is_float:
        usable = (xp.abs(index) <= xp.astype(n, dtype)) & (index == xp.trunc(index))
        index = xp.where(usable, xp.astype(xp.where(usable, index, xp.constant(0, dtype)), int64), n)
    else:
        index = xp.astype(index, int64)
    if dtype.kind == "u":
        return xp.where(index < 0, n, index) if dtype is uint64 else index
    return xp.where(index < 0, index + n, index) if wraps else index


@element(flat)
def clipped(xp: Namespace, position: Value, n: Value) -> Value:
    return xp.clip(position, xp.constant(0, int64), n - 1)


@element(flat)
def wrapped(xp: Namespace, position: Value, index: Value, n: Value, dtype: DType) -> Value:
    def modulo() -> Value:
        if dtype is uint64:
            return xp.astype(xp.remainder(index, xp.astype(n, uint64)), int64)
        signed = xp.astype(index, int64)
        rest = xp.remainder(xp.where(signed < 0, ~signed, signed), n)
        return xp.where(signed < 0, n - 1 - rest, rest)

    return xp.where_rare(~xp.below(position, n), modulo, position)


@element(flat)
def or_first(xp: Namespace, position: Value, found: Value) -> Value:
    return xp.where(found, position, xp.constant(0, int64))


AFTER_FROM_START = (clipped, wrapped, or_first)
