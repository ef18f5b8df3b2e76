"""The portable route's transcendental functions, where a library lacks one or its own misses 4 ULP."""

from __future__ import annotations

from typing import TYPE_CHECKING

from xops._ir import dtypes
from xops._ir.dtypes import float64
from xops._ir.polynomials import ERF, ERF_IS_ONE

if TYPE_CHECKING:
    from xops._runtime.elements import Elements
    from xops._runtime.typing import Native

SIGMOID_TAIL = -80  # below it, ``1 / (1 + exp(-x))`` in float32 soon goes to zero, where it should not


def erf(xp: Elements[Native], x: Native) -> Native:
    dtype, negative = dtypes.resolve(x.dtype), x < 0
    size = xp.minimum(xp.where(negative, -x, x), xp.constant(ERF_IS_ONE[dtype], dtype))
    exponent = xp.constant(0, dtype)
    for coefficient in reversed(ERF[dtype]):
        exponent = (exponent + coefficient) * size
    result = xp.expm1(-(exponent + size))
    return xp.where(negative, result, -result)


def sigmoid(xp: Elements[Native], x: Native) -> Native:
    wide = xp.astype(x, float64)  # a library's float32 exp alone may take most of 4 ULP
    if x.dtype != wide.dtype and not xp.differentiated:  # where this overflows, the result is zero
        return xp.astype(xp.constant(1, float64) / (xp.exp(-wide) + 1), dtypes.resolve(x.dtype))
    negative = x < 0
    small = xp.exp(xp.where(negative, wide, -wide))  # never overflows, and keeps the tail's relative accuracy
    result = xp.where(negative, small, xp.constant(1, float64)) / (small + 1)
    return xp.astype(result, dtypes.resolve(x.dtype))
