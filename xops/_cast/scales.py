"""Which scales and zero points are valid, and the check of learned ones, which change later."""

from __future__ import annotations

import functools
import math
import struct
from collections.abc import Callable
from typing import Any, NamedTuple

from xops._ir import formats, graph
from xops._ir.conversions import convert
from xops._ir.dtypes import DType, bool_, float32, float64, int32
from xops._ir.element import element, flat
from xops._ir.functions import where
from xops._ir.graph import Node
from xops._ir.namespace import Namespace, Value
from xops._runtime.definitions import Op
from xops._runtime.dispatch import run
from xops._runtime.operands import library_for
from xops._runtime.symbolic import Symbolic

_FLOAT32 = struct.Struct("f")


class Rule(NamedTuple):
    """What a scale or a zero point must be."""

    argument: str
    dtype: DType  # that it is held as
    number: type  # that of one of them in Python
    above: float  # it lies strictly between these two
    below: float
    wanted: str  # that in words

    def accepts(self, x: Any, trunc: Callable[[Any], object] = int) -> Any:
        """For a Python number, or for float64 elements."""
        inside = (x > self.above) & (x < self.below)
        return inside & (x == trunc(x)) if self.number is int else inside

    def held(self, x: float) -> float:
        return x if self.number is int else _FLOAT32.unpack(_FLOAT32.pack(x))[0]


# Its ends are the numbers that just round to zero and to infinity.
SCALE = Rule("scale", float32, float, 2.0**-150, 2.0**128 - 2.0**103, "finite and positive in float32")


@functools.cache
def zero_point_rule(storage: str) -> Rule:
    low, high = formats.named(storage).zero_points
    return Rule(
        "zero_point", int32, int, low - 1, high + 1, f"a whole number from {low} to {high} for {storage}"
    )


def snapshot(op: str, given: object, rule: Rule) -> object:
    """A checked copy of a scale or zero point that is learned, or that a fused function computed."""
    is_learned = not isinstance(given, Symbolic)
    library = library_for(given.beside() if isinstance(given, Symbolic) else given)
    # The check is an op of xops, which a saved graph should not need.
    return run(_Snapshot.of(op, rule, not library.is_recorded(), is_learned), (given,))


class _Snapshot(Op):
    name: str  # type: ignore[misc]
    rule: Rule
    may_raise: bool
    is_learned: bool

    def define(self, x: Node) -> Node:
        if x.dtype.kind not in "iuf":
            raise TypeError(f"{self.rule.argument} must hold real numbers, not {x.dtype}")
        rule, wide, held = self.rule, convert(x, float64), convert(x, self.rule.dtype)
        valid = graph.apply(_accepted, bool_, wide, options=(rule,))

        def error(position: tuple[int, ...], value: float) -> Exception:
            at = f" at position {position}" if position else ""
            if not self.is_learned:
                return ValueError(f"{rule.argument} must be {rule.wanted}, not {value!r}{at}")
            return ValueError(
                f"the learned {rule.argument} must be {rule.wanted}, but has become {value!r}{at}"
            )

        if self.may_raise:
            return graph.require(held, valid, error, rule.argument, wide)
        return where(valid, held, graph.constant(math.nan, float32)) if rule is SCALE else held


@element(flat)
def _accepted(xp: Namespace, x: Value, rule: Rule) -> Value:
    return rule.accepts(x, xp.trunc)
