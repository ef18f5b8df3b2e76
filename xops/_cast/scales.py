"""Which numbers a QType takes and how it holds them, and the check of learned ones, which change later."""

from __future__ import annotations

import functools
import math
import struct
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from xops._cast.quantized import bits_dtype
from xops._ir import cast_rules, dtypes, formats, graph
from xops._ir.conversions import convert, widened
from xops._ir.dtypes import DType, bool_, float32, float64
from xops._ir.element import element, flat
from xops._ir.functions import detached, where
from xops._ir.graph import Node
from xops._ir.minifloat import LAYOUTS, widen
from xops._ir.namespace import Namespace, Value
from xops._runtime.definitions import Op
from xops._runtime.dispatch import run
from xops._runtime.operands import HostData, library_for
from xops._runtime.symbolic import Symbolic

_FLOAT32 = struct.Struct("f")


class Rule(NamedTuple):
    """What one of a QType's numbers must be."""

    argument: str
    dtype: DType  # that it is held as
    above: float  # it lies strictly between these two
    below: float
    wanted: str  # that in words
    vanishing: float = 0  # a number no larger, other than zero, would round to zero
    may_be_learned: bool = False

    def accepts(self, x: Any, trunc: Callable[[Any], object] = int) -> Any:
        """For a Python number, or for float64 elements."""
        inside = (x > self.above) & (x < self.below)
        if self.dtype.is_integer:
            return inside & (x == trunc(x))
        return inside & ((x > self.vanishing) | (x < -self.vanishing) | (x == 0))


_FLOAT32_END = 2.0**128 - 2.0**103  # it just rounds to infinity
LEARNED_SCALE = Rule("scale", float32, 2.0**-150, _FLOAT32_END, "finite and positive in float32")
TENSOR_SCALE = LEARNED_SCALE._replace(argument="tensor_scale")
OFFSET = Rule("offset", float32, -_FLOAT32_END, _FLOAT32_END, "finite in float32")


@functools.cache
def scale_rule(scale_dtype: str) -> Rule:
    dtype = dtypes.named(scale_dtype)
    if dtype is dtypes.e8m0:
        return Rule(
            "scale", dtype, dtype.min / 2, dtype.max * 1.5, f"positive and within the range of {dtype}"
        )
    mantissa, bias = (23, 127) if dtype is float32 else LAYOUTS[dtype.name][:2]
    end = dtype.max + 2.0 ** (math.frexp(dtype.max)[1] - mantissa - 2)
    wanted = f"finite and within the range of {dtype}"
    return Rule("scale", dtype, -end, end, wanted, 2.0 ** (-bias - mantissa), dtype is float32)


@functools.cache
def zero_point_rule(storage: str) -> Rule:
    low, high = (held := formats.named(storage)).zero_points
    wanted = f"a whole number from {low} to {high} for {storage}"
    # torch hardly supports uint16.
    dtype = dtypes.int8 if held.dtype.is_float else dtypes.int32 if high == 0xFFFF else held.carrier
    return Rule("zero_point", dtype, low - 1, high + 1, wanted, may_be_learned=True)


def checked(given: Any, rule: Rule) -> object:
    """`given` as a QType holds it: a private copy, unless it is learned."""
    # Calls often make their type on the spot.
    if type(given) is (int if rule.dtype.is_integer else float) and rule.accepts(given):
        if rule.dtype.is_integer or rule is OFFSET:  # which float64 arithmetic uses in full
            return given
        if rule.dtype is float32:
            return _FLOAT32.unpack(_FLOAT32.pack(given))[0]
    if isinstance(given, Symbolic):  # its values are checked when the fused function runs
        return snapshot("QType", given, rule)
    from_python = isinstance(given, int | float | list | tuple | np.generic)
    values: Any = HostData(given).array if from_python else given
    library = library_for(values, argument=rule.argument)
    values = library.admit(values)
    source = _real(dtypes.resolve(values.dtype, f"the dtype of {rule.argument}"), rule)
    is_learned = library.is_learned(given)
    if is_learned and not rule.may_be_learned and given.requires_grad:
        name = f"a {rule.dtype} scale" if rule.argument == "scale" else rule.argument
        raise TypeError(f"{name} cannot be learned; pass {rule.argument}.detach()")
    is_learned &= rule.may_be_learned
    rule = LEARNED_SCALE if is_learned and rule.dtype.is_float else rule
    xp = library.elements([values])
    with xp.quietly():
        values = xp.operand(values)
        values = xp.astype(widen(xp, values, source) if source.is_small_float else values, float64)
        if library.is_concrete(values) and not bool(xp.all(valid := _accepted(xp, values, rule, source))):
            first = xp.first_failure(valid, values)[1][0]
            raise ValueError(f"{rule.argument} must be {rule.wanted}, not {first!r}")
        if is_learned:
            return (given,)
        is_number = not values.shape and (from_python or isinstance(given, np.ndarray))
        if is_number and rule is OFFSET:
            return float(values)
        held = xp.result(_held(xp, values, rule.dtype, bool(values.shape)), copy=True)
    return held.item() if is_number else HostData(held) if from_python else held


def snapshot(op: str, given: object, rule: Rule) -> object:
    """A checked copy of a number that is learned, or that a fused function computed."""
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
        rule = self.rule
        _real(x.dtype, rule)
        wide = convert(x, float64)
        valid = graph.apply(_accepted, bool_, wide, options=(rule, x.dtype))

        def error(position: tuple[int, ...], value: float) -> Exception:
            at = f" at position {position}" if position else ""
            if not self.is_learned:
                return ValueError(f"{rule.argument} must be {rule.wanted}, not {value!r}{at}")
            return ValueError(
                f"the learned {rule.argument} must be {rule.wanted}, but has become {value!r}{at}"
            )

        if not self.may_raise and rule.dtype.is_float:
            x = where(valid, convert(x, float32), graph.constant(math.nan, float32))
        held = narrowed(x, rule.dtype) if rule.dtype.is_small_float else convert(x, rule.dtype)
        return graph.require(held, valid, error, rule.argument, wide) if self.may_raise else held


def narrowed(scale: Node, dtype: DType) -> Node:
    """`scale` rounded to the small float `dtype`, as a QType holds it."""
    rounded = convert(detached(widened(scale)), dtype, overflow="ieee")
    return formats.same_bits(rounded, bits_dtype(dtype)) if scale.shape else widened(rounded)


def _held(xp: Namespace, x: Value, dtype: DType, varies: bool) -> Value:
    """float64 `x` as a QType holds it. Calling `narrowed` would compile a kernel for a few numbers."""
    if not dtype.is_small_float:
        return xp.astype(x, dtype)
    rounded = cast_rules.convert(
        xp, xp.detach(x) if xp.differentiated else x, float64, dtype, "trunc", "ieee"
    )
    return xp.bitcast(rounded, bits_dtype(dtype)) if varies else widen(xp, rounded, dtype)


def _real(dtype: DType, rule: Rule) -> DType:
    if dtype.kind not in "iuf":
        raise TypeError(f"{rule.argument} must hold real numbers, not {dtype}")
    return dtype


@element(flat)
def _accepted(xp: Namespace, x: Value, rule: Rule, source: DType) -> Value:
    if source is dtypes.e8m0 and rule.argument == "scale":  # whose NaN marks a block that held one
        return rule.accepts(x, xp.trunc) | xp.isnan(x)
    return rule.accepts(x, xp.trunc)
