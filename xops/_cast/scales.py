"""Which scales and zero points are valid, and the check of learned ones, which change later."""

from __future__ import annotations

import math
from typing import Any

from xops._cast.plan import convert
from xops._core import dtypes, graph
from xops._core.dispatch import run
from xops._core.dtypes import DType, bool_, float32, float64, int32
from xops._core.graph import Node
from xops._core.operands import library_for

VALID_SCALE = "finite and positive in float32"


def is_valid_scale(xp: Any, scale: Any) -> Any:
    held = xp.astype(scale, float32)
    return (held > 0) & (held < math.inf)


def zero_points(storage: DType) -> tuple[int, int, str]:
    """The least and the greatest zero point of `storage`, and that rule in words."""
    low, high = (0, 0) if storage.is_float else (storage.min, storage.max)
    return low, high, f"a whole number from {low} to {high} for {storage}"


def is_valid_zero(xp: Any, zero: Any, low: int, high: int) -> Any:
    return (zero >= low) & (zero <= high) & (zero == xp.trunc(zero))


def snapshot(op: str, learned: Any, storage: str | None = None) -> Any:
    """A checked copy of a scale or, given their `storage`, of zero points."""
    # The check is an op of xops, which a saved graph should not need.
    may_raise = not library_for(learned).is_recorded()
    return run(_SNAPSHOTS[op], (learned,), (storage, may_raise))


def _definition(op: str) -> Any:
    def define(x: Node, storage: str | None, may_raise: bool) -> Node:
        wide = convert(x, float64)
        if storage is None:
            name, wanted, held = "scale", VALID_SCALE, convert(x, float32)
            valid = graph.apply(is_valid_scale, bool_, held)
        else:
            low, high, wanted = zero_points(dtypes.named(storage))
            name, held = "zero_point", convert(x, int32)
            valid = graph.apply(is_valid_zero, bool_, wide, options=(low, high))

        def error(position: tuple[int, ...], value: float) -> Exception:
            at = f" at position {position}" if position else ""
            return ValueError(f"the learned {name} must be {wanted}, but has become {value!r}{at}")

        if may_raise:
            return graph.require(held, valid, error, name, wide)
        return held if storage else graph.where(valid, held, graph.constant(math.nan, float32))

    define.__name__ = op
    return define


_SNAPSHOTS = {op: _definition(op) for op in ("cast", "QArray")}
