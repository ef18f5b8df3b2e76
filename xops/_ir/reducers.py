"""The reducers that users name as an `op`. To add one, write its record and enter it here."""

from __future__ import annotations

from typing import Literal

from xops._ir.conversions import comparable, convert
from xops._ir.dtypes import DType
from xops._ir.extremes import MAX, MIN
from xops._ir.folds import Groups, Reduction, Request
from xops._ir.graph import Node
from xops._ir.means import Mean
from xops._ir.norms import Norm
from xops._ir.sums import SUM

BagOp = Literal["sum", "mean", "max", "min"]
PoolOp = BagOp | Literal["lp"]
REDUCTIONS: dict[str, Reduction] = {"max": MAX, "min": MIN, "sum": SUM, "mean": Mean(), "lp": Norm()}


def reduced(
    x: Node,
    reduction: Reduction,
    groups: Groups,
    dtype: DType | None = None,
    skipna: bool = False,
    p: float = 2,
) -> Node:
    """Each of the `groups` of `x`, reduced to one element of `dtype` or of the reduction's own choice."""
    if dtype is not None and dtype.kind == "c":
        raise TypeError(f"dtype must be real, not {dtype}")
    target, values = dtype or reduction.result_dtype(x.dtype), comparable(x)
    request = Request(x.dtype, target, dtype is not None, skipna and x.dtype.is_float, p)
    return convert(
        reduction.reduce(values, groups, request), target, "half_even" if target.is_integer else None
    )
