"""The `clamp` option, which pools and bags apply last."""

from __future__ import annotations

import math
from typing import Any

from xops._ir import arguments, graph
from xops._ir.conversions import Varying, comparable, constant, convert, likeness, stored, widened
from xops._ir.dtypes import DType, bool_, float32
from xops._ir.functions import call
from xops._ir.graph import Node

Clamp = tuple[float | None, float | None]


def _limits(clamp: object) -> tuple[float, float]:
    """The two ends of `clamp`, infinite where there is none."""
    if not arguments.is_sequence(clamp) or len(clamp) != 2:
        raise (ValueError if arguments.is_sequence(clamp) else TypeError)(
            f"clamp must be (low, high), not {clamp!r}"
        )
    low, high = (
        far if end is None else arguments.real(likeness(end), "clamp")
        for end, far in zip(clamp, (-math.inf, math.inf))
    )
    if not low <= high:
        raise ValueError(f"clamp {clamp!r} must have low <= high")
    return low, high


def float_limits(clamp: Any, dtype: DType) -> list[Node]:
    """The two ends of `clamp`, each rounded to `dtype`."""
    ends = _limits(clamp)
    return [
        stored(given if type(given) is Varying else end, dtype, "clamp") for given, end in zip(clamp, ends)
    ]


def clamped(x: Node, clamp: Any) -> Node:
    if clamp is None:
        return x
    limits, values = _limits(clamp), comparable(x)
    if not x.dtype.is_float:
        ends = _integer_limits(clamp, limits, x.dtype)
        return convert(call("clip", values.dtype, values, *map(comparable, ends)), x.dtype)
    ends = [widened(end) for end in float_limits(clamp, x.dtype if x.dtype.bits > 8 else float32)]
    if x.dtype.bits == 8:  # so that only an infinite end lets an infinity through
        reach = [constant(sign * x.dtype.max, float32) for sign in (-1, 1)]
        ends = [
            end if math.isinf(limit) else call("clip", float32, end, *reach)
            for end, limit in zip(ends, limits)
        ]
    return convert(call("clip", values.dtype, values, *ends), x.dtype, overflow="ieee")


def _integer_limits(clamp: Any, limits: tuple[float, float], dtype: DType) -> list[Node]:
    low, high = (min(max(end, dtype.min), dtype.max) for end in limits)
    if math.ceil(low) > math.floor(high):
        raise ValueError(f"clamp {clamp!r} holds no value of {dtype}")
    if dtype is bool_ and Varying in map(type, clamp):
        raise TypeError("clamp cannot vary for bool")
    return [
        convert(given.node, dtype, rounding) if type(given) is Varying else graph.constant(end, dtype)
        for given, end, rounding in zip(clamp, (math.ceil(low), math.floor(high)), ("ceil", "floor"))
    ]
