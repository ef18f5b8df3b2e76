"""The `clamp` option, which pools and bags apply last."""

from __future__ import annotations

import math

from xops._ir import arguments, graph
from xops._ir.conversions import comparable, constant, convert, widened
from xops._ir.dtypes import float32
from xops._ir.functions import call
from xops._ir.graph import Node

Clamp = tuple[float | None, float | None]


def clamp_limits(clamp: object) -> tuple[float, float]:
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


def clamped(x: Node, clamp: object) -> Node:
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
    return convert(call("clip", values.dtype, values, *ends), x.dtype, overflow="ieee" if fits else None)
